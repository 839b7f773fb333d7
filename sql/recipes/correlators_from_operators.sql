-- The correlator matrix from the operators' time slices in `operators` (read_operators), if each
-- bin is one configuration: C_ij(t) = sum over s of (O_i(s) O_j(s + t) + O_j(s) O_i(s + t)) / 2.
WITH period AS (SELECT max(time) AS lt FROM operators),
products AS (
  SELECT a.mc_time, a.internal AS internal1, b.internal AS internal2, lt,
         least((b.time - a.time + lt) % lt, (a.time - b.time + lt) % lt) AS t, a.value * b.value AS product
  FROM operators a JOIN operators b USING (mc_time) CROSS JOIN period
)
-- Both directions give the same distance; at 0 and at lt / 2 they are one and the same.
SELECT mc_time, internal1, internal2, t + 1 AS time, avg(product) * max(lt) AS correlation
FROM products GROUP BY mc_time, internal1, internal2, t ORDER BY 1, 2, 3, 4;
