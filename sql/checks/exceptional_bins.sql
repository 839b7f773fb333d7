-- severity: warning
-- needs: at least 5 bins | SELECT count(*) >= 5 FROM bin_totals
-- No bin of the correlators is of another order of magnitude than the rest. A bin's size is its largest
-- absolute value. It is reported if that differs from the median size by a factor of more than 5, and on a
-- logarithmic scale by more than 12 times the median deviation, which is 8 sigmas of Gaussian noise.
WITH sizes AS (
  SELECT mc_time, greatest(abs(low), abs(high)) AS size FROM bin_totals
  WHERE (low <> 0 OR high <> 0) AND abs(total) < 'Infinity'::DOUBLE  -- other checks report these
),
deviations AS (
  SELECT *, abs(ln(size / usual_size)) AS deviation
  FROM (SELECT *, median(size) OVER () AS usual_size FROM sizes)
)
SELECT mc_time, size, usual_size
FROM (SELECT *, median(deviation) OVER () AS usual_deviation FROM deviations)
WHERE deviation > ln(5) AND deviation > 12 * usual_deviation
