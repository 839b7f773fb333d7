-- severity: warning
-- needs: at least 3 bins | SELECT count(DISTINCT mc_time) >= 3 FROM vevs
-- No VEV lies far from the same operator's other bins. This is Grubbs' test: with n values of mean m
-- and variance s^2, let x = 1 - n (v - m)^2 / ((n - 1) s)^2. The chance of a value as far out as v
-- is about x^((n-2)/2) / sqrt(pi (n - 3/2) (1 - x) / 2), and it is reported if that would happen in
-- fewer than 0.1% of tables of this size.
-- So that several outliers cannot hide each other, each of the outermost fifth is tested without
-- the values that lie further from the median than itself.
WITH finite AS (SELECT mc_time, internal, vac_exp FROM vevs WHERE abs(vac_exp) < 'Infinity'::DOUBLE),
centres AS (SELECT internal, median(vac_exp) AS median, count(*) AS bins FROM finite GROUP BY internal),
ranked AS (
  SELECT mc_time, internal, vac_exp, median, bins,
         count(*) OVER inside AS n, avg(vac_exp) OVER inside AS m, var_samp(vac_exp) OVER inside AS variance
  FROM finite JOIN centres USING (internal)
  WINDOW inside AS (PARTITION BY internal ORDER BY abs(vac_exp - median), mc_time ROWS UNBOUNDED PRECEDING)
),
tested AS (
  SELECT *, power(x, (n - 2) / 2.0) / sqrt(pi() * (n - 1.5) * (1 - x) / 2) AS chance
  FROM (SELECT *, greatest(0, 1 - n * power(vac_exp - m, 2) / (power(n - 1.0, 2) * variance)) AS x FROM ranked)
  WHERE n > 0.8 * bins AND n >= 3 AND abs(vac_exp - m) > 1e-9 * abs(m)  -- beyond rounding
)
SELECT mc_time, internal, vac_exp, median
FROM (SELECT *, min(chance) OVER (PARTITION BY internal ORDER BY n) AS least_chance FROM tested)
WHERE least_chance * (SELECT count(*) FROM vevs) < 0.001
