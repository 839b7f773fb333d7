-- severity: warning
-- needs: at least 2 bins | SELECT count(DISTINCT mc_time) >= 2 FROM correlators
-- The mean matrix is symmetric within its statistical error. For each pair of cells, `sigmas` is
-- the difference of the means over its error. It follows Student's t with `dof` degrees of freedom,
-- whose two tails hold about x^(dof/2) / sqrt(pi (dof + 1/2) (1 - x) / 2), x = dof / (dof + t^2).
-- A pair is reported if chance would give that in fewer than 0.1% of tables of this size.
WITH means AS (
  SELECT internal1, internal2, time, correlation AS mean FROM cell_means
),
-- Most files are symmetric to rounding, and need no errors worked out.
unequal AS (
  SELECT a.internal1, a.internal2, a.time, a.mean - b.mean AS difference
  FROM means a JOIN means b ON a.internal1 = b.internal2 AND a.internal2 = b.internal1 AND a.time = b.time
  WHERE a.internal1 < a.internal2 AND b.internal1 > b.internal2
    AND abs(a.mean - b.mean) > 1e-6 * (abs(a.mean) + abs(b.mean))
),
spreads AS (
  SELECT internal1 AS i, internal2 AS j, time AS t, count(correlation) AS bins, var_samp(correlation) AS variance
  FROM correlators GROUP BY 1, 2, 3
),
pairs AS (
  SELECT internal1, internal2, time, difference, sqrt(sum(variance / bins)) AS error, sum(bins) - 2.0 AS dof
  FROM unequal JOIN spreads ON internal1 = least(i, j) AND internal2 = greatest(i, j) AND time = t
  GROUP BY 1, 2, 3, 4
),
size AS (SELECT count(DISTINCT internal1) AS operators, count(DISTINCT time) AS times FROM correlators)
SELECT internal1, internal2, time, difference, error
FROM (SELECT *, dof / (dof + power(difference / error, 2)) AS x FROM pairs) CROSS JOIN size
WHERE NOT isnan(x)
  AND power(x, dof / 2) / sqrt(pi() * (dof + 0.5) * (1 - x) / 2) * operators * (operators - 1) / 2 * times < 0.001
