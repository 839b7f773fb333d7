-- The ratio of masses from two independent ensembles; here, two parts of one run. Their samples
-- have nothing to do with each other, so the relative errors add in quadrature.
SELECT a.value / b.value AS value,
       a.value / b.value * sqrt(power(a.error / a.value, 2) + power(b.error / b.value, 2)) AS error
FROM fit_mass((SELECT * FROM corr WHERE mc_time <= 30), vev, tmin => 1, tmax => 4) a
JOIN fit_mass((SELECT * FROM corr WHERE mc_time > 30), vev, tmin => 1, tmax => 4) b USING (state);
