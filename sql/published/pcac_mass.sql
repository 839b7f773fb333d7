-- The PCAC mass of pyerrors' example, from its f_A and f_P: 0.00503432(53884).
WITH masses AS (
  SELECT i + 1 AS x0, ((lead(a.value) OVER w - lag(a.value) OVER w) / 2
             - 0.03888694628624465 * (lead(p.value) OVER w - 2 * p.value + lag(p.value) OVER w)) / (2 * p.value) AS m
  FROM read_observables('f_A.json.gz') a JOIN read_observables('f_P.json.gz') p USING (i)
  WINDOW w AS (ORDER BY i)
)
SELECT sum(m / obs_error(m) ^ 2) / sum(1 / obs_error(m) ^ 2) AS value FROM masses WHERE x0 BETWEEN 7 AND 16;
