-- severity: warning
-- The bins are evenly spaced: every step in mc_time is the most common one.
WITH steps AS (
  SELECT mc_time, lag(mc_time) OVER (ORDER BY mc_time) AS previous
  FROM (SELECT DISTINCT mc_time::BIGINT AS mc_time FROM correlators)
),
usual AS (
  SELECT mc_time - previous AS usual_step FROM steps WHERE previous IS NOT NULL
  GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1
)
SELECT mc_time, previous, usual_step FROM steps CROSS JOIN usual WHERE mc_time - previous <> usual_step
