-- Each file's header says what it holds.
SELECT file, kind, lt, nbin, nop, nbl, first_mc_time FROM read_headers('*.dat*');

-- All the files of a run are one table. Nothing is loaded.
CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION 'corr0RPpR.dat*';

CREATE EXTERNAL TABLE vev STORED AS VEVS LOCATION 'avac0.dat*';

SELECT * FROM corr LIMIT 3;

-- Validation is a set of SQL queries. With fail => true, an error would stop the script here.
SELECT * FROM validate(corr, vev, fail => true);

-- One operator's correlator, averaged over bins. Only its own values are read.
SELECT time, avg(correlation) FROM corr
  WHERE operator1 = 3 AND blocking1 = 2 AND internal2 = internal1 GROUP BY time ORDER BY time;

-- Conversion to Parquet is one statement.
COPY corr TO 'corr.parquet';

SELECT count(*) FROM 'corr.parquet';

-- So is conversion to Zarr, and any Zarr store is a table.
COPY vev TO 'vev.zarr' STORED AS ZARR OPTIONS (overwrite 'true');

SELECT blocking, avg(vac_exp) FROM 'vev.zarr' WHERE mc_time <= 20 GROUP BY blocking ORDER BY blocking;

-- Subtract the vacuum, solve the generalised eigenvalue problem, and take jackknife errors.
SELECT * FROM effective_mass(corr, vev, ts => 1, variant => 'cosh') WHERE t < 5;

SELECT value AS fitted_mass, error, $MASS AS true_mass FROM fit_mass(corr, vev, tmin => 1, tmax => 5);

-- A name in braces becomes a column, so a whole study is one table. Only the scalar channel has VEVs.
SELECT ensemble, channel, format_error(value, error) AS mass
FROM fit_mass('glue/{ensemble}/corr{channel}.dat*', (SELECT '0RPpR' AS channel, * FROM read_vevs('glue/{ensemble}/avac0.dat*')),
  by => ['ensemble', 'channel'], tmin => 1, tmax => 3);

-- A Zarr store or a NetCDF file is a table with a column for each dimension and each variable.
SELECT * FROM 'weather.zarr' WHERE lat = 50 AND lon = 10 LIMIT 3;

-- The mean temperature of each continent, weighted by the area that each cell has in it.
SELECT name, round(weighted_avg(t2m, weight) - 273.15, 1) AS celsius
FROM in_regions('weather.zarr', 'regions.geojson') GROUP BY name ORDER BY name;
