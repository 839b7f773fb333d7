-- The error of one VEV as neighbouring bins are merged. It levels off once they are independent.
WITH numbered AS (SELECT vac_exp, row_number() OVER (ORDER BY mc_time) - 1 AS n FROM vev WHERE internal = 1),
merged AS (
  SELECT width, avg(vac_exp) AS value
  FROM numbered CROSS JOIN (VALUES (1), (2), (4), (8)) widths(width)
  GROUP BY width, n::BIGINT / width HAVING count(*) = width
)
SELECT width, count(*) AS bins, stddev(value) / sqrt(count(*)) AS error FROM merged GROUP BY width ORDER BY width;
