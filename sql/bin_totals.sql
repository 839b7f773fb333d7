-- What several checks ask of each bin of the correlators, so that one pass serves them all.
SELECT mc_time, count(*) AS cells, count(correlation) AS present,
       min(correlation) AS low, max(correlation) AS high, sum(correlation) AS total
FROM correlators GROUP BY mc_time
