-- HPQCD's eta_b, from the 4 x 4 matrix in corrfitter's examples/etab.h5. corrfitter has 0.25616(28).
SELECT value, error, format_error(value, error) AS mass
FROM fit_states('etab.h5', pattern => '1s0.{operator1}{operator2}', first_t => 1, model => 'exp',
                states => 4, tmin => 2, tmax => 23, svdcut => 0.007,
                priors => {gap: '0.5(5)', amplitude: '0(1)'})
WHERE state = 0;
