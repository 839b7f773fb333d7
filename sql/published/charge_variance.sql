-- The variance of the topological charge on CalLat's a09m135. The file has two replicas of 505 lines each.
-- pyerrors has 145.942(10.431).
CREATE EXTERNAL TABLE charges (q DOUBLE) STORED AS CSV LOCATION 'a09m135_Q.dat' OPTIONS (has_header false);

WITH history AS (
  SELECT q, line % 505 AS mc_time, line / 505 AS replica
  FROM (SELECT q, row_number() OVER () - 1 AS line FROM charges)
)
SELECT obs_mean(q ^ 2, 'a09m135', mc_time, replica) - obs_mean(q, 'a09m135', mc_time, replica) ^ 2 AS value
FROM history;
