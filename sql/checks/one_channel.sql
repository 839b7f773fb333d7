-- severity: warning
-- needs: several files of correlators, as a whole table | SELECT count(*) > 1 FROM headers WHERE kind = 'correlators' AND whole AND format IN ('binary', 'text')
-- The files of the correlators are of one channel, and not of several that a glob has chained: their headers
-- would be equal. A file is reported if its name differs from that of the file before in more than numbers.
-- A binary file is also reported if the mean of its bins' totals differs from that file's by more than twice
-- the deviation of a single bin, and by more than 8 errors.
WITH files AS (
  SELECT position, file, format, nbin, sum(nbin) OVER (ORDER BY position) AS last_bin,
         regexp_replace(regexp_replace(file, '^.*/|\.(gz|txt|csv)$', '', 'g'), '[\d._-]+', '', 'g') AS stem
  FROM headers WHERE kind = 'correlators'
),
bins AS (SELECT row_number() OVER (ORDER BY mc_time)::BIGINT AS bin, total FROM bin_totals),
levels AS (
  SELECT position, avg(total) AS mean, var_samp(total) AS variance, count(*) AS bins
  FROM files JOIN bins ON bin > last_bin - nbin AND bin <= last_bin
  WHERE format = 'binary' AND nbin >= 5 GROUP BY position
),
described AS (
  SELECT files.position, file, stem, mean, variance, bins FROM files LEFT JOIN levels ON files.position = levels.position
),
pairs AS (
  SELECT b.file, a.file AS previous,
         CASE WHEN a.stem <> b.stem THEN 'another name'
              WHEN abs(a.mean - b.mean) > greatest(2 * sqrt(greatest(a.variance, b.variance)),
                                                   8 * sqrt(a.variance / a.bins + b.variance / b.bins))
              THEN 'other values' END AS problem
  FROM described a JOIN described b ON b.position = a.position + 1
)
SELECT * FROM pairs WHERE problem IS NOT NULL
