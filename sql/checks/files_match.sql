-- severity: warning
-- needs: tables that were opened from files by latticeql | SELECT count(file) > 0 FROM headers
-- The numbers in the names of files and folders have no gaps, and the correlator and VEV files pair
-- up. Bins are numbered by position, so nothing else shows that a batch is missing.
WITH named AS (
  SELECT kind, position, file, format, nbin, regexp_replace(file, '\.(gz|parquet|txt|csv)$', '') AS name
  FROM headers WHERE file IS NOT NULL
),
-- The first of corr.dat, corr.dat.2, ... counts as number 1; of corr.dat, corr.dat.1, ... as 0.
files AS (
  SELECT kind, position, file, format, nbin, name ~ '\.\d+$' AS has_suffix,
         CASE WHEN name ~ '\.\d+$' THEN name
              WHEN bool_or(name ~ '\.0*1$') OVER (PARTITION BY kind) THEN name || '.0'
              ELSE name || '.1' END AS name
  FROM named
),
-- One row for each number in each path, with the numbers that come before it.
numbers AS (
  SELECT kind, position, file, place, try_cast(list[place] AS BIGINT) AS number,
         array_to_string(array_slice(list, 1, place - 1), ' ') AS before, place = array_length(list) AS is_suffix
  FROM (
    SELECT *, unnest(generate_series(1, array_length(list)::BIGINT)) AS place
    FROM (SELECT *, string_to_array(trim(regexp_replace(name, '\D+', ' ', 'g')), ' ') AS list FROM files)
  )
),
steps AS (
  SELECT *, number - lag(number) OVER (PARTITION BY kind, place, before ORDER BY number, position) AS step
  FROM numbers
),
-- Numbers count in ones, unless they all lie ten or more apart, as those of configurations do.
gaps AS (
  SELECT *, min(step) OVER (PARTITION BY kind, place) AS least_step FROM steps WHERE step > 0
),
-- A file is known by its suffix and by the numbers that set it apart from the others.
batches AS (
  SELECT kind, position, string_agg(number::TEXT, '/' ORDER BY place) AS batch
  FROM (SELECT *, min(number) OVER same_place <> max(number) OVER same_place AS varies
        FROM numbers WINDOW same_place AS (PARTITION BY kind, place))
  WHERE varies OR is_suffix
  GROUP BY kind, position
),
known AS (SELECT * FROM files JOIN batches USING (kind, position)),
pairs AS (
  SELECT c.file, v.file AS vev_file,
         CASE WHEN c.file IS NULL THEN 'no correlator file'
              WHEN v.file IS NULL THEN 'no VEV file'
              WHEN c.batch <> v.batch THEN 'numbered ' || c.batch || ' and ' || v.batch
              WHEN c.nbin <> v.nbin THEN c.nbin || ' and ' || v.nbin || ' bins' END AS problem
  FROM (SELECT * FROM known WHERE kind = 'correlators') c
  FULL JOIN (SELECT * FROM known WHERE kind = 'vevs') v ON c.position = v.position
)
SELECT file, NULL AS vev_file, 'number ' || number || ' follows ' || (number - step) AS problem
FROM gaps WHERE step > CASE WHEN least_step >= 10 THEN least_step ELSE 1 END
UNION ALL
SELECT * FROM pairs
WHERE problem IS NOT NULL AND (SELECT count(DISTINCT kind) = 2 AND count(DISTINCT format) = 1 FROM named)
