-- The mean of the effective mass over t = 1..3. avg would skip an undefined mass, and so average
-- another window in that sample; the CASE makes the result NULL instead.
WITH plateau AS (
  SELECT sample, CASE WHEN count(value) = count(*) THEN avg(value) END AS value
  FROM effective_mass(corr, vev, ts => 1, variant => 'cosh', samples => true)
  WHERE t BETWEEN 1 AND 3 GROUP BY sample
)
SELECT max(value) FILTER (WHERE sample = 0) AS value, jackknife_error(value, sample) AS error FROM plateau;
