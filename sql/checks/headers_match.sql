-- severity: error
-- needs: the VEVs, and header fields for both tables | SELECT count(DISTINCT kind) = 2 FROM headers WHERE coalesce(lx, ly, lz, lt, nc, bin_size, nop, nbl) IS NOT NULL
-- The correlators and the VEVs have the same header fields, and the same number of bins in all.
WITH tables AS (
  SELECT kind, min(file) AS file, lx, ly, lz, lt, nc, bin_size, nop, nbl,
         sum(CASE WHEN whole THEN nbin END) AS nbin
  FROM headers
  GROUP BY kind, lx, ly, lz, lt, nc, bin_size, nop, nbl
),
fields AS (
  SELECT kind, file,
         unnest(['lx', 'ly', 'lz', 'lt', 'nc', 'nbin', 'bin_size', 'nop', 'nbl']) AS field,
         unnest([lx, ly, lz, lt, nc, nbin, bin_size, nop, nbl]) AS value
  FROM tables
)
SELECT c.field, c.value AS correlators, v.value AS vevs, c.file, v.file AS vev_file
FROM fields c JOIN fields v ON c.field = v.field
WHERE c.kind = 'correlators' AND v.kind = 'vevs' AND c.value <> v.value
