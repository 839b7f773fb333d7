-- HPQCD's eta_s, from corrfitter's examples/etas.data: 0.41623(12).
-- corrfitter folds with weights, and prints 0.41620(12).
SELECT value, error, format_error(value, error) AS mass
FROM fit_states('etas.data', lt => 64, fold => true, states => 3, tmin => 5, tmax => 32,
                priors => {gap: '0.5(5)', amplitude: '1(1)'})
WHERE state = 0;
