-- severity: warning
-- optional: vevs
-- No bin is all zeros, as a crashed job leaves it. VEVs that are zero in every bin are fine: in
-- most channels they vanish by symmetry.
SELECT 'correlators' AS source, mc_time
FROM bin_totals WHERE abs(low) + abs(high) = 0
UNION ALL
SELECT 'vevs', mc_time
FROM vevs GROUP BY mc_time HAVING sum(abs(vac_exp)) = 0 AND (SELECT sum(abs(vac_exp)) FROM vevs) <> 0
