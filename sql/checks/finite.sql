-- severity: error
-- optional: vevs
-- No value is NaN, infinite or NULL, and no index is NULL. (NaN counts as larger than infinity.)
-- The totals show which bins to search.
WITH suspects AS (SELECT mc_time FROM bin_totals WHERE abs(total) >= 'Infinity'::DOUBLE OR present < cells)
SELECT 'correlators' AS source, mc_time, internal1, internal2, time, correlation AS value
FROM suspects JOIN correlators USING (mc_time)
WHERE (abs(correlation) >= 'Infinity'::DOUBLE OR correlation IS NULL)
  AND internal1 IS NOT NULL AND internal2 IS NOT NULL AND time IS NOT NULL
UNION ALL
SELECT 'correlators', mc_time, internal1, internal2, time, correlation
FROM correlators
WHERE mc_time IS NULL OR internal1 IS NULL OR internal2 IS NULL OR time IS NULL
UNION ALL
SELECT 'vevs', mc_time, internal, NULL, NULL, vac_exp
FROM vevs
WHERE abs(vac_exp) >= 'Infinity'::DOUBLE OR vac_exp IS NULL OR mc_time IS NULL OR internal IS NULL
