-- From the files of the demo's study to each channel's mass in the continuum, as a table and a figure.
-- The true values of m * sqrt(t0) are 1.2 and 1.7.
CREATE VIEW c AS SELECT * FROM read_correlators('glue/{ensemble}/corr{channel}.dat*');
CREATE VIEW v AS SELECT '0RPpR' AS channel, * FROM read_vevs('glue/{ensemble}/avac0.dat*');
SELECT * FROM validate(c, v, by => ['ensemble', 'channel'], fail => true) WHERE status = 'warning';

CREATE TABLE windows(ensemble VARCHAR, tmin INT, tmax INT) AS VALUES ('A', 1, 3), ('B', 1, 3), ('C', 1, 4), ('D', 1, 5);

-- t0 / a^2 is where t^2 E(t) crosses 0.3, between two flow times. flow_scale.sql fits it to ten.
CREATE TABLE scales AS
WITH densities AS (
  SELECT ensemble, nc, flow * dn * eps AS tau, avg(y) / max(tmax)^3 AS e
  FROM read_binary('glue/{ensemble}/run*.ms.dat',
    header => 'dn i4, nn i4, tmax i4, eps f8',
    record => 'nc i4, w f8[flow = nn + 1, t = tmax], y f8[flow, t], q f8[flow, t]')
  GROUP BY 1, 2, 3
),
curve AS (SELECT ensemble, tau, tau^2 * obs_mean(e, ensemble, nc) - 0.3 AS f FROM densities GROUP BY 1, 2),
steps AS (SELECT *, lead(tau) OVER later AS next_tau, lead(f) OVER later AS next_f FROM curve WINDOW later AS (PARTITION BY ensemble ORDER BY tau))
SELECT ensemble, tau - f * (next_tau - tau) / (next_f - f) AS t0 FROM steps WHERE obs_value(f) <= 0 AND obs_value(next_f) > 0;

CREATE TABLE points AS
SELECT channel, 1 / t0 AS a2, value * sqrt(t0) AS value
FROM fit_mass(c, v, by => ['ensemble', 'channel'], per_group => windows, obs => true) JOIN scales USING (ensemble);

COPY (
  SELECT channel, value AS mass, round(chi2, 1) AS chi2, dof
  FROM fit_curve(points, model => 'm + slope * a2', by => ['channel'], at => [0])
) TO 'continuum.tex';

COPY (
  SELECT channel, obs_value(a2) AS a2, value FROM points
  UNION ALL BY NAME
  SELECT channel, a2, value AS fit
  FROM fit_curve(points, model => 'm + slope * a2', by => ['channel'], at => (SELECT value / 20.0 AS a2 FROM range(12)))
) TO 'continuum.svg' OPTIONS (x 'a2', series 'channel', band 'fit', xlabel 'a^2 / t0', ylabel 'm sqrt(t0)');
