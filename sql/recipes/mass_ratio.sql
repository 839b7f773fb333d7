-- The first excited mass over the ground state's. They come from the same bins, so the ratio is
-- taken in every sample.
WITH masses AS (SELECT * FROM fit_mass(corr, vev, states => 2, tmin => 1, tmax => 4, samples => true)),
ratios AS (
  SELECT sample, max(value) FILTER (WHERE state = 1) / max(value) FILTER (WHERE state = 0) AS value
  FROM masses GROUP BY sample
)
SELECT max(value) FILTER (WHERE sample = 0) AS value, jackknife_error(value, sample) AS error FROM ratios;
