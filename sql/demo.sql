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
