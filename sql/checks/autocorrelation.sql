-- severity: warning
-- needs: at least 20 bins | SELECT count(*) >= 20 FROM bin_totals
-- Neighbouring bins are independent. The correlation r of the ranks of their totals is about 1 / sqrt(n) by
-- chance, and is reported beyond 3.1 times that, which happens in 0.1% of tables. If it decays exponentially,
-- the integrated autocorrelation time is (1 + r) / (2 (1 - r)) bins.
WITH ranked AS (
  SELECT mc_time, rank() OVER (ORDER BY total)::DOUBLE AS place FROM bin_totals
  WHERE abs(total) < 'Infinity'::DOUBLE
),
neighbours AS (
  SELECT corr(place, previous) AS r, count(*) AS bins
  FROM (SELECT place, lag(place) OVER (ORDER BY mc_time) AS previous FROM ranked)
)
SELECT round(r, 2) AS correlation_of_neighbours, round((1 + r) / (2 * (1 - r)), 1) AS tau_int
FROM neighbours WHERE r > 3.1 / sqrt(bins)
