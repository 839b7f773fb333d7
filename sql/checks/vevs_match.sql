-- severity: error
-- There is a VEV for each of the correlators' bins and operators, and for no others.
WITH bins AS (SELECT DISTINCT mc_time FROM correlators),
operators AS (
  SELECT internal1 AS internal FROM correlators GROUP BY internal1
  UNION SELECT internal2 FROM correlators GROUP BY internal2
),
expected AS (SELECT mc_time, internal, true AS wanted FROM bins CROSS JOIN operators),
found AS (SELECT DISTINCT mc_time, internal FROM vevs)
SELECT CASE WHEN wanted THEN 'correlators' ELSE 'vevs' END AS source,
       coalesce(e.mc_time, f.mc_time) AS mc_time,
       coalesce(e.internal, f.internal) AS internal,
       CASE WHEN wanted THEN 'no VEV' ELSE 'no correlator' END AS problem
FROM expected e
FULL JOIN found f ON e.mc_time = f.mc_time AND e.internal = f.internal
WHERE wanted IS NULL OR f.mc_time IS NULL
