-- The matrix element between HPQCD's eta_s and D_s, from corrfitter's examples/etas-Ds.h5: 0.76716(85).
-- corrfitter folds with weights; with this plain mean, it has 0.76729 too.
-- Each kind has three states. The D_s has two kinds: k = 0, and k = 1, which oscillates. `de` and `dd` are gaps.
WITH folded AS (
  SELECT channel, mc_time, least(time - 1, 65 - time) AS t, avg(correlation) AS correlation
  FROM read_correlators('etas-Ds.h5') GROUP BY 1, 2, 3
), points AS (
  SELECT channel, t, CASE channel WHEN '3ptT15' THEN 15 WHEN '3ptT16' THEN 16 ELSE 64 END AS span,
         obs_mean(correlation, 'coarse', mc_time) AS value
  FROM folded GROUP BY 1, 2
)
SELECT value, chi2, dof FROM fit_curve(points, keep => 't BETWEEN 5 AND span - 5', svdcut => 8e-5,
  model => 'CASE channel
    WHEN ''etas'' THEN sum_over(i, 3, a[i]^2
      * (exp(-sum_over(n, i + 1, de[n]) * t) + exp(-sum_over(n, i + 1, de[n]) * (span - t))))
    WHEN ''Ds'' THEN sum_over(k, 2, (-1)^(k * (t + 1)) * sum_over(j, 3, b[k][j]^2
      * (exp(-sum_over(n, j + 1, dd[k][n]) * t) + exp(-sum_over(n, j + 1, dd[k][n]) * (span - t)))))
    ELSE sum_over(i, 3, a[i] * exp(-sum_over(n, i + 1, de[n]) * t)
      * sum_over(k, 2, (-1)^(k * (span - t + 1)) * sum_over(j, 3, v[k][i][j] * b[k][j]
      * exp(-sum_over(n, j + 1, dd[k][n]) * (span - t))))) END',
  priors => {
    a: 'lognormal 0.3(3)', de: 'lognormal 0.5(5)', 'de[0]': 'lognormal 0.4(2)', v: '0(1)',
    'b[0]': 'lognormal 0.3(3)', 'b[1]': 'lognormal 0.1(1)',
    dd: 'lognormal 0.5(5)', 'dd[0][0]': 'lognormal 1.2(2)', 'dd[1][0]': 'lognormal 1.50(36)'})
WHERE parameter = 'v[0][0][0]';
