"""Array work with more arithmetic than the everyday queries have, timed in the same way."""

import os
from typing import Any

import numpy as np
from everyday import BY_DAY, Cases, Files, case, compare, tables
from harness import Bench
from make_weather import TIME

CASES: Cases = []
MONTH_OF_DAY = TIME[::4].astype("M8[M]").astype(int) % 12


@case(
    "Vapour pressure",
    """SELECT time, avg(6.112 * exp(17.67 * (t2m - 273.15) / (t2m - 29.65)) * ln(2 + u10 * u10))
    FROM w GROUP BY time ORDER BY time""",
    CASES,
)
def vapour_pressure(files: Files) -> Any:
    return [
        (6.112 * np.exp(17.67 * (t - 273.15) / (t - 29.65)) * np.log(2 + u * u)).mean()
        for t, u in zip(files.read("t2m"), files.read("u10"), strict=True)
    ]


@case(
    "Degree days",
    """SELECT lat, lon, sum(CASE WHEN t2m > 290 THEN least(t2m, 300) - 290 ELSE 0 END) + 1 FROM w
    GROUP BY lat, lon ORDER BY lat DESC, lon""",
    CASES,
)
def degree_days(files: Files) -> Any:
    t2m = files.read("t2m")
    np.clip(t2m, 290, 300, out=t2m)
    t2m -= 290
    return t2m.sum(0) + 1


@case(
    "Rare cells",
    "SELECT t2m FROM w WHERE t2m > 316 AND u10 > 5 ORDER BY time, lat DESC, lon",
    CASES,
)
def rare_cells(files: Files) -> Any:
    t2m = files.read("t2m")
    return t2m[(t2m > 316) & (files.read("u10") > 5)]


@case(
    "Mean daily range",
    """SELECT date_part('month', day) AS month, lat, lon, avg(high - low) FROM (
        SELECT date_trunc('day', time) AS day, lat, lon, max(t2m) AS high, min(t2m) AS low FROM w
        GROUP BY 1, 2, 3)
    GROUP BY 1, 2, 3 ORDER BY month, lat DESC, lon""",
    CASES,
)
def daily_range(files: Files) -> Any:
    days = files.read("t2m").reshape(BY_DAY)
    spread = days.max(1) - days.min(1)
    return [spread[month == MONTH_OF_DAY].mean(0) for month in range(12)]


@case(
    "Vorticity",
    """SELECT time, avg(abs(dv - du)) FROM (
        SELECT time, lead(v10) OVER x - lag(v10) OVER x AS dv,
            lead(u10) OVER y - lag(u10) OVER y AS du
        FROM w
        WINDOW x AS (PARTITION BY time, lat ORDER BY lon),
            y AS (PARTITION BY time, lon ORDER BY lat))
    GROUP BY time ORDER BY time""",
    CASES,
)
def vorticity(files: Files) -> Any:
    return [
        np.abs(v[1:-1, 2:] - v[1:-1, :-2] - u[:-2, 1:-1] + u[2:, 1:-1]).mean()
        for u, v in zip(files.read("u10"), files.read("v10"), strict=True)
    ]


@case(
    "Classes by a `CASE`",
    """SELECT CASE WHEN t2m < 273 THEN 'frost' WHEN t2m < 298 THEN 'mild' ELSE 'warm' END AS class,
        count(*)
    FROM w GROUP BY class ORDER BY class""",
    CASES,
)
def classes(files: Files) -> Any:
    t2m = files.read("t2m")
    return np.diff([0, np.count_nonzero(t2m < 273), np.count_nonzero(t2m < 298), t2m.size])


def queries(bench: Bench) -> None:
    compare(bench, "Further queries", CASES)
    bench.heading("Cores")
    on_cores = tables() + "SET datafusion.execution.target_partitions = {};"
    total = "SELECT sum(t2m) FROM w"
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    alone = bench.ours(on_cores.format(1), total)
    os.sched_setaffinity(0, sorted(cores)[:2])
    bench.row("A sum on two cores", bench.ours(on_cores.format(2), total), "the same on one", alone)
    os.sched_setaffinity(0, cores)
