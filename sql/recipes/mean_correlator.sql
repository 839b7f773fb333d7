-- One operator's correlator, with an error that allows for autocorrelation.
SELECT time - 1 AS t, avg(correlation) AS value, gamma_error(correlation, mc_time) AS error,
       tau_int(correlation, mc_time) AS tau_int
FROM corr WHERE internal1 = 1 AND internal2 = 1
GROUP BY time ORDER BY time;
