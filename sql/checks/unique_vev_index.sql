-- severity: error
-- No cell of the VEVs appears twice.
SELECT mc_time, internal, count(*) AS copies
FROM vevs
GROUP BY mc_time, internal
HAVING count(*) > 1
