-- The same data with one state, averaged over the start of the window: 0.416245(123).
SELECT value, error, format_error(value, error, 3) AS mass
FROM (
  SELECT model_average(value, aic) AS value, model_error(value, error, aic) AS error
  FROM fit_mass('etas.data', lt => 64, fold => true, correlated => true, tmin => range(5, 29), tmax => 32)
);
