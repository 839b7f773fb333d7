-- The string tension from the mass m of a torelon of length L, here 16:
-- m = sigma L sqrt(1 - 2 pi / (3 sigma L^2)), so sigma = (pi + sqrt(pi^2 + 9 m^2 L^2)) / (3 L^2).
WITH tensions AS (
  SELECT sample, (pi() + sqrt(pi() * pi() + 9 * power(value * l, 2))) / (3 * l * l) AS value
  FROM fit_mass(corr, vev, tmin => 1, tmax => 4, samples => true) CROSS JOIN (SELECT 16 AS l)
)
SELECT max(value) FILTER (WHERE sample = 0) AS value, jackknife_error(value, sample) AS error FROM tensions;
