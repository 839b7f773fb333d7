-- One observable on 32 replicas, from pyerrors' tests/data. Its error is 0.00221507796.
SELECT avg(correlation) AS value, gamma_error(correlation, mc_time, replica) AS error,
       tau_int(correlation, mc_time, replica) AS tau_int
FROM read_correlators('compute_drho_fails.json.gz');
