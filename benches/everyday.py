"""Everyday array work, in SQL beside hand-written numpy.

Both sides read and decode in every run: latticeql with its chunk cache off, numpy through
tensorstore or a memory map.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ensemble
import numpy as np
import pandas as pd
import xarray as xr
from harness import Bench, duration, open_tensorstore, timed
from in_xarray import IN_XARRAY, computed
from make_ensemble import BIN_SIZE, LT, SIZE
from make_weather import INIT, LAT, LEAD, LON, TIME

LOCATIONS = {"w": "weather.zarr", "f": "forecast.zarr"} | {
    name: f"{name}.parquet" for name in ("stations", "events", "regions", "weights")
}
BY_DAY = (-1, 4, len(LAT), len(LON))


@dataclass
class Files:
    """What numpy reads."""

    folder: Path

    def lazy(self, name: str, store: str = "weather") -> Any:
        return open_tensorstore(self.folder / f"{store}.zarr" / name)

    def read(self, name: str, store: str = "weather") -> Any:
        return self.lazy(name, store).read().result()

    def corr(self) -> Any:
        return ensemble.mapped(self.folder / "corr0RPpR.dat.1")

    def table(self, name: str) -> Any:
        return pd.read_parquet(self.folder / f"{name}.parquet")


def positions(points: Any) -> tuple[Any, Any]:
    return ((90 - points.lat) / 1.5).to_numpy(int), (points.lon / 1.5).to_numpy(int)


Peer = Callable[[Files], Any]
Cases = list[tuple[str, str, Peer]]
CASES: Cases = []


def case(work: str, sql: str, cases: Cases = CASES) -> Callable[[Peer], None]:
    """The function below gives the last column of `sql`."""
    return lambda peer: cases.append((work, sql, peer))


@case(
    "Mean wind speed",
    "SELECT time, avg(sqrt(u10 * u10 + v10 * v10)) FROM w GROUP BY time ORDER BY time",
)
def wind_speed(files: Files) -> Any:
    u, v = files.read("u10"), files.read("v10")
    return np.sqrt(u * u + v * v).mean((1, 2))


@case(
    "Climatology",
    """SELECT date_part('hour', time) AS h, lat, lon, avg(t2m) FROM w
    GROUP BY h, lat, lon ORDER BY h, lat DESC, lon""",
)
def climatology(files: Files) -> Any:
    return files.read("t2m").reshape(BY_DAY).mean(0)


@case(
    "Area-weighted mean",
    """SELECT time, sum(sst * cos(radians(lat)))
        / sum(cos(radians(lat))) FILTER (WHERE sst IS NOT NULL)
    FROM w GROUP BY time ORDER BY time""",
)
def area_weighted_mean(files: Files) -> Any:
    sst, weight = files.read("sst"), np.cos(np.radians(LAT))
    return (np.nansum(sst, 2) @ weight) / ((~np.isnan(sst)).sum(2) @ weight)


@case("Mean by mask", "SELECT zone, avg(t2m) FROM w GROUP BY zone ORDER BY zone")
def mean_by_mask(files: Files) -> Any:
    zone = files.read("zone").ravel()
    return np.bincount(zone, files.read("t2m").mean(0).ravel()) / np.bincount(zone)


@case("Histogram", "SELECT floor(t2m) AS kelvin, count(*) FROM w GROUP BY kelvin ORDER BY kelvin")
def histogram(files: Files) -> Any:
    counts = np.bincount(files.read("t2m").astype("i2").ravel())
    return counts[counts > 0]


@case(
    "Correlation map",
    "SELECT lat, lon, corr(u10, v10) + 2 FROM w GROUP BY lat, lon ORDER BY lat DESC, lon",
)
def correlation_map(files: Files) -> Any:
    """The 2 keeps the values from zero, where they could not be compared by ratio."""
    u, v = files.read("u10"), files.read("v10")
    u -= u.mean(0)
    v -= v.mean(0)
    product = partial(np.einsum, "tij,tij->ij")
    return product(u, v) / np.sqrt(product(u, u) * product(v, v)) + 2


@case("Median map", "SELECT lat, lon, median(t2m) FROM w GROUP BY lat, lon ORDER BY lat DESC, lon")
def median_map(files: Files) -> Any:
    return np.median(files.read("t2m"), axis=0)


@case(
    "Day of the maximum",
    """SELECT lat, lon, date_part('doy', first_value(time ORDER BY u10 DESC, time)) FROM w
    GROUP BY lat, lon ORDER BY lat DESC, lon""",
)
def day_of_maximum(files: Files) -> Any:
    return files.read("u10").argmax(0) // 4 + 1


@case(
    "Running mean",
    """SELECT lat, lon, max(week) FROM (
        SELECT lat, lon, avg(t2m) OVER (PARTITION BY lat, lon ORDER BY time ROWS 27 PRECEDING)
        AS week FROM w)
    GROUP BY lat, lon ORDER BY lat DESC, lon""",
)
def running_mean(files: Files) -> Any:
    t2m = files.read("t2m")
    total, best = np.zeros((2, *t2m.shape[1:]))
    for t, plane in enumerate(t2m):
        total += plane - t2m[t - 28] if t >= 28 else plane
        np.maximum(best, total / min(t + 1, 28), out=best)
    return best


@case(
    "Change by `lag`",
    """SELECT lat, avg(abs(change)) FROM (
        SELECT lat, t2m - lag(t2m) OVER (PARTITION BY lat, lon ORDER BY time) AS change FROM w)
    GROUP BY lat ORDER BY lat DESC""",
)
def step_change(files: Files) -> Any:
    change = np.diff(files.read("t2m"), axis=0)
    return np.abs(change, out=change).mean(2).mean(0)


@case(
    "Anomaly against a climatology",
    """WITH normal AS (
        SELECT date_part('hour', time) AS h, lat, lon, avg(t2m) AS t2m FROM w GROUP BY h, lat, lon)
    SELECT w.time, avg(abs(w.t2m - n.t2m)) FROM w
    JOIN normal n ON w.lat = n.lat AND w.lon = n.lon AND date_part('hour', w.time) = n.h
    GROUP BY w.time ORDER BY w.time""",
)
def anomaly(files: Files) -> Any:
    t2m = files.read("t2m").reshape(BY_DAY)
    t2m -= t2m.mean(0)
    return np.abs(t2m, out=t2m).mean((2, 3))


@case(
    "Forecast error",
    """SELECT f.lead, sqrt(avg(power(f.t2m - w.t2m, 2))) FROM f
    JOIN w ON w.time = f.init + f.lead AND w.lat = f.lat AND w.lon = f.lon
    GROUP BY f.lead ORDER BY f.lead""",
)
def forecast_error(files: Files) -> Any:
    valid, error = INIT[:, None] + LEAD, files.read("t2m", "forecast")
    error -= files.lazy("t2m")[: valid.max() + 1].read().result()[valid]
    return np.sqrt(np.square(error, out=error).mean((2, 3)).mean(0))


@case(
    "Means of 8 boxes",
    """SELECT r.id, avg(t2m) FROM w
    JOIN regions r ON lat BETWEEN south AND north AND lon BETWEEN west AND east
    GROUP BY r.id ORDER BY r.id""",
)
def region_means(files: Files) -> Any:
    mean = files.read("t2m").mean(0)
    return [
        mean[(r.south <= LAT) & (r.north >= LAT)][:, (r.west <= LON) & (r.east >= LON)].mean()
        for r in files.table("regions").itertuples()
    ]


@case(
    "Maxima at 200 stations",
    "SELECT s.id, max(t2m) FROM stations s JOIN w USING (lat, lon) GROUP BY s.id ORDER BY s.id",
)
def station_series(files: Files) -> Any:
    i, j = positions(files.table("stations"))
    return files.lazy("t2m").vindex[:, i, j].read().result().max(1)


@case("50 points", "SELECT e.id, t2m FROM events e JOIN w USING (time, lat, lon) ORDER BY e.id")
def point_lookups(files: Files) -> Any:
    events = files.table("events")
    cells = (np.searchsorted(TIME, events.time), *positions(events))
    return files.lazy("t2m").vindex[cells].read().result()


@case(
    "Regridding by weights",
    """SELECT time, max(v) FROM (
        SELECT time, target, sum(t2m * weight) AS v FROM w JOIN weights USING (lat, lon)
        GROUP BY time, target)
    GROUP BY time ORDER BY time""",
)
def regrid(files: Files) -> Any:
    weights = files.table("weights").sort_values("target")
    i, j = positions(weights)
    picked = files.read("t2m").reshape(len(TIME), -1).take(i * len(LON) + j, axis=1)
    factors = weights.weight.to_numpy("f4").reshape(-1, 4)
    return np.einsum("tck,ck->tc", picked.reshape(len(TIME), -1, 4), factors).max(1)


@case(
    "The latest step",
    """SELECT lat, avg(t2m) FROM w WHERE time = (SELECT max(time) FROM w)
    GROUP BY lat ORDER BY lat DESC""",
)
def latest_step(files: Files) -> Any:
    return files.lazy("t2m")[len(TIME) - 1].read().result().mean(1)


@case(
    "Vacuum subtraction by a join",
    f"""SELECT c.mc_time, avg(abs(c.correlation - a.vac_exp * b.vac_exp / {LT * BIN_SIZE}))
    FROM corr c JOIN vev a ON a.mc_time = c.mc_time AND a.internal = c.internal1
    JOIN vev b ON b.mc_time = c.mc_time AND b.internal = c.internal2
    GROUP BY c.mc_time ORDER BY c.mc_time""",
)
def vacuum_by_join(files: Files) -> Any:
    vev = np.fromfile(files.folder / "avac0.dat.1", offset=72).reshape(-1, SIZE)
    bins = zip(files.corr(), vev, strict=True)
    return [np.abs(c - (np.outer(v, v) / (LT * BIN_SIZE))[..., None]).mean() for c, v in bins]


@case(
    "Transposition by a join",
    """SELECT a.time, avg(a.correlation * b.correlation) FROM corr a
    JOIN corr b ON a.mc_time = b.mc_time AND a.time = b.time
        AND a.internal1 = b.internal2 AND a.internal2 = b.internal1
    GROUP BY a.time ORDER BY a.time""",
)
def transpose_by_join(files: Files) -> Any:
    corr = files.corr()
    return np.einsum("bijt,bjit->t", corr, corr) / corr[..., 0].size


@case(
    "Union of two runs",
    """SELECT part, time, avg(correlation) FROM (
        SELECT 1 AS part, * FROM corr WHERE mc_time <= 70
        UNION ALL SELECT 2 AS part, * FROM corr WHERE mc_time > 70)
    GROUP BY part, time ORDER BY part, time""",
)
def union_of_runs(files: Files) -> Any:
    return [part.mean(0).mean((0, 1)) for part in np.split(files.corr(), [70])]


def tables(stores: str = "scale1") -> str:
    """`stores` is the folder of the weather and the forecast."""
    made = (
        f"CREATE EXTERNAL TABLE {name} STORED AS {path.split('.')[1]} "
        f"LOCATION '{stores if path.endswith('zarr') else 'scale1'}/{path}';"
        for name, path in LOCATIONS.items()
    )
    return "SET latticeql.cache_bytes = 0;" + ensemble.tables() + "".join(made)


def floor(sql: str) -> str | None:
    """A query that only decodes the variables of `sql`, unless that selects few of their chunks."""
    if " corr " in sql:
        return "SELECT sum(correlation) FROM corr"
    if any(table in sql for table in ("FROM f", "FROM events", "SELECT max(time)")):
        return None
    counts = [f"count({name})" for name in ("t2m", "u10", "v10", "sst") if name in sql]
    return f"SELECT {', '.join(counts)} FROM w"


def compare(bench: Bench, title: str, cases: Cases) -> None:
    columns = ["Work", "latticeql", "Anon. memory", "Floor", "numpy", "Ratio", "xarray", "Ratio"]
    bench.write("", f"### {title}", "", f"| {' | '.join(columns)} |", "|---" + "|--:" * 7 + "|")
    files, setup = Files(bench.folder / "scale1"), tables()
    weather = xr.open_zarr(files.folder / LOCATIONS["w"])
    for work, sql, peer in cases:
        found = bench.answer(setup, sql).columns[-1]
        peers = [timed(partial(peer, files))]
        ours, decoding = bench.ours(setup, sql, runs=9), floor(sql)
        if work in IN_XARRAY:
            peers.append(timed(partial(computed, IN_XARRAY[work], weather), runs=3))
        cells = [work, duration(ours.ms), f"{ours.anon_mb:.0f} MB"]
        cells.append(duration(bench.ours(setup, decoding, runs=9).ms) if decoding else "")
        for theirs, expected in peers:
            # The peers sum in single precision.
            np.testing.assert_allclose(found, np.ravel(expected), rtol=2e-4, err_msg=work)
            cells += [duration(theirs.ms), f"{ours.ms / theirs.ms:.2g}"]
        bench.write(f"| {' | '.join(cells + [''] * (len(columns) - len(cells)))} |")


def queries(bench: Bench) -> None:
    compare(bench, "Everyday queries", CASES)
