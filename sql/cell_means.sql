-- The mean over bins, which several checks ask for. It has the columns of correlators with one bin, so that it
-- is found to be a grid again once it is kept.
SELECT 1 AS mc_time, internal1, internal2, time, avg(correlation) AS correlation
FROM correlators GROUP BY internal1, internal2, time
