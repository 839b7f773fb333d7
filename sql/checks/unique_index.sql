-- severity: error
-- No cell of the correlators appears twice.
SELECT mc_time, internal1, internal2, time, count(*) AS copies
FROM correlators
GROUP BY mc_time, internal1, internal2, time
HAVING count(*) > 1
