-- The history of one VEV beside its running mean. Drop the bins before it settles, with
-- (SELECT * FROM corr WHERE mc_time > ...) in place of corr.
SELECT mc_time, vac_exp, avg(vac_exp) OVER (ORDER BY mc_time) AS running_mean
FROM vev WHERE internal = 1 ORDER BY mc_time;
