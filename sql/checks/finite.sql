-- severity: error
-- optional: vevs
-- No value is NaN, infinite or NULL, and no index is NULL. (NaN counts as larger than infinity.)
SELECT 'correlators' AS source, mc_time, internal1, internal2, time, correlation AS value
FROM correlators
WHERE abs(correlation) >= 'Infinity'::DOUBLE OR correlation IS NULL
   OR mc_time IS NULL OR internal1 IS NULL OR internal2 IS NULL OR time IS NULL
UNION ALL
SELECT 'vevs', mc_time, internal, NULL, NULL, vac_exp
FROM vevs
WHERE abs(vac_exp) >= 'Infinity'::DOUBLE OR vac_exp IS NULL OR mc_time IS NULL OR internal IS NULL
