-- HPQCD's staggered D_s, from corrfitter's examples/etas-Ds.h5. corrfitter has 1.20165(16).
SELECT value, error, format_error(value, error) AS mass
FROM fit_states('etas-Ds.h5', pattern => 'Ds', lt => 64, fold => true, states => 3, oscillating => 2,
                tmin => 5, tmax => 32, priors => {gap: '0.5(5)', amplitude: '1(1)'})
WHERE state = 0 AND NOT oscillating;
