"""Windows, groups and joins that cut across the chunks, beside numpy and at ten times the size."""

import shutil
from pathlib import Path
from typing import Any

import further
import numpy as np
from everyday import Cases, Files, case, compare, tables
from harness import Bench, Timing
from make_weather import INIT, LAT, LEAD, LON, TIME
from numpy.lib.stride_tricks import sliding_window_view

CASES: Cases = []
POINTS = len(LAT) * len(LON)
SMALL_MEMORY = ("--memory-limit", "500M")


@case(
    "Smoothing over 3 x 3 cells",
    """SELECT time, max(smooth) FROM (
        SELECT a.time, a.lat, a.lon, sum(b.t2m) AS smooth FROM w a JOIN w b ON a.time = b.time
            AND b.lat BETWEEN a.lat - 2 AND a.lat + 2 AND b.lon BETWEEN a.lon - 2 AND a.lon + 2
        GROUP BY 1, 2, 3)
    GROUP BY time ORDER BY time""",
    CASES,
)
def smoothing(files: Files) -> Any:
    """The greatest sum is never at an edge, where a box has fewer cells."""

    def of_three(field: Any) -> Any:
        return (field[:-2] + field[1:-1] + field[2:]).T

    return [of_three(of_three(field)).max() for field in files.read("t2m")]


@case(
    "Longest spell",
    """SELECT lat, lon, max(length) FROM (
        SELECT lat, lon, spell, count(*) FILTER (WHERE u10 > 0) AS length FROM (
            SELECT lat, lon, u10, sum(CASE WHEN u10 > 0 THEN 0 ELSE 1 END)
                OVER (PARTITION BY lat, lon ORDER BY time) AS spell
            FROM w)
        GROUP BY lat, lon, spell)
    GROUP BY lat, lon ORDER BY lat DESC, lon""",
    CASES,
)
def longest_spell(files: Files) -> Any:
    length, longest = np.zeros((2, len(LAT), len(LON)), "i4")
    for wind in files.read("u10"):
        length += 1
        length *= wind > 0
        np.maximum(length, longest, out=longest)
    return longest


@case(
    "Cells above their percentile",
    """SELECT time, count(*) FILTER (WHERE t2m > p) + 1000000 FROM w JOIN (
        SELECT lat, lon, percentile_cont(0.9) WITHIN GROUP (ORDER BY t2m) AS p FROM w GROUP BY 1, 2
    ) q USING (lat, lon) GROUP BY time ORDER BY time""",
    CASES,
)
def above_percentile(files: Files) -> Any:
    """The million hides the few cells that numpy's single precision puts on the other side."""
    t2m = files.read("t2m")
    return 1_000_000 + np.count_nonzero(t2m > np.quantile(t2m, 0.9, axis=0), axis=(1, 2))


@case(
    "The ten hottest steps",
    """SELECT lat, lon, avg(t2m) FROM (
        SELECT lat, lon, t2m, row_number() OVER (PARTITION BY lat, lon ORDER BY t2m DESC) AS n
        FROM w)
    WHERE n <= 10 GROUP BY lat, lon ORDER BY lat DESC, lon""",
    CASES,
)
def ten_hottest(files: Files) -> Any:
    t2m = files.read("t2m")
    t2m.partition(-10, axis=0)
    return t2m[-10:].mean(0)


@case(
    "Forward fill",
    """SELECT lat, avg(filled) FROM (
        SELECT lat, last_value(CASE WHEN u10 > -3 THEN t2m END) IGNORE NULLS
            OVER (PARTITION BY lat, lon ORDER BY time) AS filled
        FROM w)
    GROUP BY lat ORDER BY lat DESC""",
    CASES,
)
def forward_fill(files: Files) -> Any:
    t2m, last = files.read("t2m"), np.float32("nan")
    for field, wind in zip(t2m, files.read("u10"), strict=True):
        np.copyto(field, last, where=wind <= -3)
        last = field
    return np.nanmean(np.nanmean(t2m, 2), 0)


@case(
    "Running median",
    """SELECT time, avg(m) FROM (
        SELECT time, median(t2m) OVER (PARTITION BY lat, lon ORDER BY time ROWS 4 PRECEDING) AS m
        FROM w WHERE time < '2021-04-01')
    WHERE time >= '2021-01-02' GROUP BY time ORDER BY time""",
    CASES,
)
def running_median(files: Files) -> Any:
    frames = sliding_window_view(files.lazy("t2m")[:360].read().result(), 5, axis=0)
    return [np.median(frame, axis=-1).mean() for frame in frames]


@case(
    "Matrix of second moments",
    """SELECT a.lat, b.lat, avg(a.t2m * b.t2m) FROM w a
    JOIN w b ON a.time = b.time AND a.lon = b.lon GROUP BY 1, 2 ORDER BY 1 DESC, 2 DESC""",
    CASES,
)
def second_moments(files: Files) -> Any:
    total = np.zeros((len(LAT), len(LAT)))
    for field in files.read("t2m"):
        total += field @ field.T
    return total / len(TIME) / len(LON)


@case(
    "Subtotals",
    """SELECT lat, lon, avg(t2m) FROM w GROUP BY ROLLUP (lat, lon)
    ORDER BY lat DESC NULLS LAST, lon NULLS LAST""",
    CASES,
)
def subtotals(files: Files) -> Any:
    means = files.read("t2m").mean(0)
    return [*np.column_stack([means, means.mean(1)]).flat, means.mean()]


@case("Median by mask", "SELECT zone, median(t2m) FROM w GROUP BY zone ORDER BY zone", CASES)
def median_by_mask(files: Files) -> Any:
    t2m, zones = files.read("t2m").reshape(-1, POINTS), files.read("zone").ravel()
    parts = (t2m.compress(zones == zone, axis=1) for zone in np.unique(zones))
    return [np.median(part, overwrite_input=True) for part in parts]


@case(
    "Means of named zones",
    """SELECT time, name, avg(t2m) FROM w
    JOIN (VALUES (0, 'sea'), (1, 'coast'), (2, 'coast'), (8, 'peak')) z(id, name) ON zone = id
    GROUP BY time, name ORDER BY time, name""",
    CASES,
)
def named_zones(files: Files) -> Any:
    zones = files.read("zone").ravel()
    members = np.column_stack([(zones == 1) | (zones == 2), zones == 8, zones == 0])
    return files.read("t2m").reshape(-1, POINTS) @ (members / members.sum(0)).astype("f4")


@case(
    "Map of histograms",
    """SELECT lat, lon, floor(u10 / 10) AS bin, count(*) FROM w
    GROUP BY 1, 2, 3 ORDER BY lat DESC, lon, bin""",
    CASES,
)
def histograms(files: Files) -> Any:
    bins = 8
    counts, centres = np.zeros(POINTS * bins, int), bins * np.arange(POINTS) + bins // 2
    for winds in np.split(files.read("u10").reshape(-1, POINTS), 20):
        places = centres + np.floor(winds / 10).astype(int)
        counts += np.bincount(places.ravel(), minlength=counts.size)
    return counts[counts > 0]


@case(
    "Spread by valid time",
    """SELECT init + lead AS valid, lat, lon, stddev_pop(t2m) + 1 FROM f
    GROUP BY 1, 2, 3 ORDER BY valid, lat DESC, lon""",
    CASES,
)
def by_valid_time(files: Files) -> Any:
    t2m, valid = files.read("t2m", "forecast"), np.add.outer(INIT, LEAD)
    return [1 + t2m[valid == time].std(0) for time in np.unique(valid)]


@case(
    "Full join of two periods",
    """SELECT coalesce(a.lat, b.lat) AS y, avg(coalesce(a.t2m, b.t2m))
    FROM (SELECT * FROM w WHERE time < '2021-09-01') a
    FULL JOIN (SELECT time, lat, lon, t2m + 9 AS t2m FROM w WHERE time >= '2021-05-01') b
        ON a.time = b.time AND a.lat = b.lat AND a.lon = b.lon
    GROUP BY y ORDER BY y DESC""",
    CASES,
)
def full_join(files: Files) -> Any:
    t2m = files.read("t2m")
    t2m[np.searchsorted(TIME, np.datetime64("2021-09-01")) :] += 9
    return t2m.mean(2).mean(0)


@case(
    "Correlated subquery",
    """SELECT lat, count(*) FROM w a
    WHERE u10 > (SELECT 0.9 * max(u10) FROM w b WHERE b.lat = a.lat AND b.lon = a.lon)
    GROUP BY lat ORDER BY lat DESC""",
    CASES,
)
def correlated_subquery(files: Files) -> Any:
    wind = files.read("u10")
    return np.count_nonzero(wind > 0.9 * wind.max(0).astype("f8"), axis=(0, 2))


@case(
    "Distinct values",
    "SELECT time, count(DISTINCT round(t2m)) FROM w GROUP BY time ORDER BY time",
    CASES,
)
def distinct_values(files: Files) -> Any:
    rounded = ((field + 0.5).astype("i2").ravel() for field in files.read("t2m"))
    return [np.count_nonzero(np.bincount(kelvin)) for kelvin in rounded]


def queries(bench: Bench) -> None:
    compare(bench, "Across the chunks", CASES)


def copy(bench: Bench, chunks: str) -> Timing:
    target = Path(bench.folder, "rechunked.zarr")
    sql = f"COPY (SELECT time, lat, lon, t2m FROM w) TO '{target.name}' OPTIONS (chunks '{chunks}')"
    times = []
    for _ in range(3):
        shutil.rmtree(target, ignore_errors=True)
        times.append(bench.ours(tables("scale10"), sql, *SMALL_MEMORY, runs=1))
    shutil.rmtree(target)
    return sorted(times, key=lambda timing: timing.ms)[1]


def ten_times(bench: Bench) -> None:
    bench.heading("Ten times the steps in 500 MB")
    for work, sql, _ in further.CASES + CASES:
        long = bench.ours(tables("scale10"), sql, *SMALL_MEMORY, runs=1)
        bench.row(work, long, "one year", bench.ours(tables(), sql, runs=3))
    series, maps = copy(bench, f"{10 * len(TIME)},1,16"), copy(bench, f"8,{len(LAT)},{len(LON)}")
    bench.row("Rechunking maps to series", series, "a copy in maps", maps)
