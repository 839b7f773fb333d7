-- severity: error
-- optional: headers
-- Every bin has a value for each pair of operators and each time, and no time is left out between
-- two others. An export that carries a binary file's header also has all that the header promises.
WITH promised AS (
  SELECT max(nop * nbl) AS operators, max(lt / 2 + 1) AS times, sum(nbin) AS bins
  FROM headers WHERE kind = 'correlators' AND whole AND format <> 'text' AND lx IS NOT NULL
),
sources AS (
  SELECT internal1 FROM correlators GROUP BY internal1
  UNION SELECT unnest(generate_series(1, least(coalesce(operators, 0), 10000))) FROM promised
),
sinks AS (
  SELECT internal2 FROM correlators GROUP BY internal2
  UNION SELECT unnest(generate_series(1, least(coalesce(operators, 0), 10000))) FROM promised
),
-- Of a gap, only the first time is listed: a garbled index must not make a billion rows.
times AS (
  SELECT DISTINCT unnest([time, least(time + 1, last)]) AS time
  FROM (SELECT time, max(time) OVER () AS last FROM (SELECT DISTINCT time FROM correlators))
  UNION SELECT unnest(generate_series(1, least(coalesce(times, 0), 10000))) FROM promised
),
expected AS (SELECT * FROM sources CROSS JOIN sinks CROSS JOIN times),
present AS (SELECT DISTINCT mc_time, internal1, internal2, time FROM correlators),
bins AS (SELECT mc_time, count(*) AS cells FROM present GROUP BY mc_time),
short_bins AS (
  SELECT mc_time FROM bins
  WHERE cells < (SELECT count(*) FROM sources) * (SELECT count(*) FROM sinks) * (SELECT count(*) FROM times)
)
SELECT mc_time, internal1, internal2, time, 'no such row' AS problem
FROM (SELECT * FROM short_bins CROSS JOIN expected) wanted
LEFT ANTI JOIN (SELECT * FROM correlators WHERE mc_time IN (SELECT mc_time FROM short_bins)) found
USING (mc_time, internal1, internal2, time)
UNION ALL
SELECT NULL, NULL, NULL, NULL, found || ' bins, but the header says ' || promised.bins
FROM promised CROSS JOIN (SELECT count(DISTINCT mc_time) AS found FROM correlators)
WHERE found < promised.bins
