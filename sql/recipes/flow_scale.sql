-- The scale t0 / a^2 of each ensemble from openQCD's gradient flow: where t^2 E(t) reaches 0.3, with the clover action
-- y. As in pyerrors' extract_t0, a line is fitted to five flow times on either side, weighted by their errors.
-- The files do not state the spatial volume, which is tmax^3 here. With open boundaries, keep only the middle of t.
WITH densities AS (
  SELECT ensemble, nc, flow, max(flow * dn * eps) AS tau, avg(y) / max(tmax)^3 AS e
  FROM read_binary('glue/{ensemble}/run*.ms.dat',
    header => 'dn i4, nn i4, tmax i4, eps f8',
    record => 'nc i4, w f8[flow = nn + 1, t = tmax], y f8[flow, t], q f8[flow, t]')
  GROUP BY ensemble, nc, flow
),
curve AS (SELECT ensemble, flow, tau, tau^2 * obs_mean(e, ensemble, nc) - 0.3 AS f FROM densities GROUP BY 1, 2, 3),
crossing AS (SELECT *, min(flow) FILTER (WHERE obs_value(f) > 0) OVER (PARTITION BY ensemble) AS first_above FROM curve),
near AS (SELECT *, obs_error(f)^-2 AS w FROM crossing WHERE flow - first_above BETWEEN -5 AND 4)
SELECT ensemble,
       (sum(w * tau) * sum(w * tau * f) - sum(w * tau^2) * sum(w * f)) / (sum(w) * sum(w * tau * f) - sum(w * tau) * sum(w * f)) AS t0
FROM near GROUP BY ensemble ORDER BY ensemble;
