-- severity: warning
-- needs: at least 2 bins | SELECT count(DISTINCT mc_time) >= 2 FROM correlators
-- The mean matrix is symmetric within its statistical error. For each pair of cells, `sigmas` is
-- the difference of the means over its error. It follows Student's t with `dof` degrees of freedom,
-- whose two tails hold about x^(dof/2) / sqrt(pi (dof + 1/2) (1 - x) / 2), x = dof / (dof + t^2).
-- A pair is reported if chance would give that in fewer than 0.1% of tables of this size.
WITH means AS (
  SELECT internal1, internal2, time, count(correlation) AS bins,
         avg(correlation) AS mean, var_samp(correlation) AS variance
  FROM correlators GROUP BY internal1, internal2, time
),
pairs AS (
  SELECT least(internal1, internal2) AS internal1, greatest(internal1, internal2) AS internal2, time,
         sum(CASE WHEN internal1 < internal2 THEN mean ELSE -mean END) AS difference,
         sqrt(sum(variance / bins)) AS error, sum(bins) - 2.0 AS dof
  FROM means WHERE internal1 <> internal2
  GROUP BY 1, 2, 3
  HAVING count(*) = 2 AND abs(difference) > 1e-6 * sum(abs(mean))  -- beyond rounding
),
size AS (SELECT count(DISTINCT internal1) AS operators, count(DISTINCT time) AS times FROM correlators)
SELECT internal1, internal2, time, difference, error
FROM (SELECT *, dof / (dof + power(difference / error, 2)) AS x FROM pairs) CROSS JOIN size
WHERE NOT isnan(x)
  AND power(x, dof / 2) / sqrt(pi() * (dof + 0.5) * (1 - x) / 2) * operators * (operators - 1) / 2 * times < 0.001
