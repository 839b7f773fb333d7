-- The J/psi of pyerrors' examples/data, averaged over its three polarisations: 1.02093328.
WITH vector AS (
  SELECT mc_time, internal1, internal2, time, avg(correlation) AS correlation
  FROM read_correlators('matrix_correlator_V*.json.gz') GROUP BY 1, 2, 3, 4
), plateau AS (
  SELECT sample, avg(value) AS value
  FROM effective_mass(vector, lt => 64, t0 => 3, ts => 6, variant => 'cosh', samples => true)
  WHERE t BETWEEN 5 AND 24 GROUP BY sample
)
SELECT max(value) FILTER (WHERE sample = 0) AS value, jackknife_error(value, sample) AS error FROM plateau;
