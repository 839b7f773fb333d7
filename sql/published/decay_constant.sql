-- The decay constant of the ETM collaboration's pion, from hadron's samplecf. Its chain is autocorrelated.
-- pyerrors has 2.584707(24474).
WITH pion AS (
  SELECT time - 1 AS t, obs_mean(correlation, 'B55', mc_time) AS value
  FROM read_correlators('samplecf.txt') WHERE time BETWEEN 13 AND 24 GROUP BY 1
)
SELECT 0.008 * sqrt(max(value) FILTER (WHERE parameter = 'a')) / max(value) FILTER (WHERE parameter = 'm') ^ 1.5 AS value
FROM fit_curve(pion, model => 'a * (exp(-m * t) + exp(-m * (48 - t)))', correlated => true);
