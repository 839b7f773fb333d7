-- severity: warning
-- optional: vevs, headers
-- needs: diagonal values at time 1 | SELECT count(*) > 0 FROM correlators WHERE internal1 = internal2 AND time = 1
-- At zero separation an operator's mean correlator is a variance, and so is positive. The vacuum,
-- <V>^2 / (lt * bin_size), is subtracted if there are VEVs and those two fields are known.
WITH diagonal AS (
  SELECT internal1 AS internal, correlation AS mean FROM cell_means WHERE internal1 = internal2 AND time = 1
),
vacuum AS (
  SELECT internal, power(avg(vac_exp), 2) / (SELECT max(lt)::DOUBLE * max(bin_size) FROM headers) AS vacuum
  FROM vevs GROUP BY internal
)
SELECT internal, mean, vacuum
FROM diagonal LEFT JOIN vacuum USING (internal)
WHERE mean - coalesce(vacuum, 0) <= 0 AND NOT isnan(mean - coalesce(vacuum, 0))
