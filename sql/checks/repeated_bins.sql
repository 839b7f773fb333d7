-- severity: warning
-- optional: vevs
-- No bin is a copy of an earlier one, as happens when a file is included twice. Bins are compared
-- by their least value, their greatest and their sum. The sum is rounded to single precision,
-- because its last digits depend on the order of the rows.
WITH bins AS (
  SELECT 'correlators' AS source, mc_time, low, high, total FROM bin_totals
  UNION ALL
  SELECT 'vevs', mc_time, min(vac_exp), max(vac_exp), sum(vac_exp) FROM vevs GROUP BY mc_time
)
SELECT * FROM (
  SELECT source, mc_time, min(mc_time) OVER (PARTITION BY source, low, high, total::REAL) AS same_as
  FROM bins
  WHERE (low <> 0 OR high <> 0) AND abs(total) < 'Infinity'::DOUBLE  -- other checks report these
)
WHERE mc_time <> same_as
