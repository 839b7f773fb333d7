"""Queries on Zarr stores, beside tensorstore, zarr-python, xarray and xarray-sql."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts
import xarray as xr
import xarray_sql
import zarr
from harness import Bench, Timing, agree, evict, open_tensorstore, timed

TABLE = "CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION 'scale1/part_*.zarr';"
NO_CACHE = TABLE + "SET latticeql.cache_bytes = 0;"
MEAN = "SELECT avg(data) FROM z GROUP BY x, y"
WINDOW = "SELECT data FROM z WHERE time BETWEEN $1 AND $1 + 4"
WINDOW += " AND x BETWEEN $2 AND $2 + 9 AND y BETWEEN $3 AND $3 + 9"
POINT = "SELECT data FROM z WHERE time = $1 AND x = $2 AND y = $3"


def queries(bench: Bench) -> None:
    bench.heading("Reading Zarr")
    paths = sorted(bench.folder.glob("scale1/part_*.zarr"))
    parts = [open_tensorstore(path / "data") for path in paths]
    dataset = xr.open_mfdataset(paths, engine="zarr", chunks={})

    def mean() -> Any:
        return sum(part.read().result().sum(0) for part in parts) / 2000

    theirs, expected = timed(mean)
    agree(bench.answer(NO_CACHE, MEAN)[0], expected)
    ours = bench.ours(NO_CACHE, MEAN)
    bench.row("Mean over time, cache off", ours, "tensorstore and numpy", theirs)
    theirs, result = timed(lambda: dataset["data"].mean("time").values, 1)
    agree(result, expected)
    bench.row("Mean over time, cache off", ours, "xarray with dask", theirs)
    scan = bench.ours(NO_CACHE, "SELECT * FROM z", runs=5)
    theirs, _ = timed(lambda: [part.read().result() for part in parts], 5)
    bench.row("Every row, cache off", scan, "tensorstore, values only", theirs)
    theirs, _ = timed(mean, 3, lambda: evict(file for path in paths for file in path.rglob("*")))
    ours = bench.ours(NO_CACHE, MEAN, "--flush-cache", runs=3)
    bench.row("Mean over time, cold cache", ours, "tensorstore and numpy", theirs)
    windows(bench, paths, parts, dataset)


def cut(array: Any, t: int, x: int, y: int) -> Any:
    return array[t : t + 5, x : x + 10, y : y + 10]


def by_sql(context: Any, *start: int) -> Any:
    sql = WINDOW.replace("$1", "{0}").replace("$2", "{1}").replace("$3", "{2}")
    return context.sql(sql.format(*start) + " ORDER BY time, x, y").to_pandas()["data"]


def windows(bench: Bench, paths: list[Path], parts: list[Any], dataset: Any) -> None:
    rng = np.random.default_rng(0)
    starts = rng.integers(0, (996, 141, 141), (1000, 3))
    starts[:, 0] += 1000 * rng.integers(0, 2, 1000)
    np.savetxt(bench.folder / "windows.csv", starts, "%d", ",")
    params = ("--params", "windows.csv")

    def each(read: Callable[[int, int, int], Any], count: int = 1000) -> tuple[Timing, Any]:
        """Slow peers get fewer windows, and their time is scaled to 1000."""
        calls = starts[:count].tolist()
        timing, result = timed(lambda: [read(*call) for call in calls], 5 if count == 1000 else 1)
        return Timing(timing.ms * 1000 / count), result

    whole = ts.concat(parts, 0)
    theirs, expected = each(lambda t, x, y: whole[t, x, y].read().result())
    agree(bench.answer(NO_CACHE, POINT, *params)["data"], expected)
    ours = bench.ours(NO_CACHE, POINT, *params)
    bench.row("1000 prepared cells, cache off", ours, "tensorstore, no cache", theirs)

    theirs, expected = each(lambda t, x, y: cut(whole, t, x, y).read().result())
    agree(bench.answer(NO_CACHE, WINDOW, *params)["data"], expected)
    warm, ours = bench.ours(TABLE, WINDOW, *params), bench.ours(NO_CACHE, WINDOW, *params)
    bench.row("1000 prepared windows, cache warm", warm, "tensorstore, no cache", theirs)
    work = "1000 prepared windows, cache off"
    bench.row(work, ours, "tensorstore, no cache", theirs)

    arrays = [zarr.open_array(path / "data", mode="r") for path in paths]
    context = xarray_sql.XarrayContext()
    context.from_dataset("z", dataset)

    peers: list[tuple[str, Callable[[int, int, int], Any], int]] = [
        ("zarr-python", lambda t, x, y: cut(arrays[t // 1000], t % 1000, x, y), 1000),
        ("xarray with dask, from 100", lambda t, x, y: cut(dataset["data"], t, x, y).values, 100),
        ("xarray-sql, from 20", lambda t, x, y: by_sql(context, t, x, y), 20),
    ]
    for peer, read, count in peers:
        theirs, result = each(read, count)
        agree(result, expected[:count])
        bench.row(work, ours, peer, theirs)


def many_chunks(bench: Bench) -> None:
    bench.heading("A store of many chunks")
    times = []
    for name, length in [("many", 100_000), ("few", 10)]:
        path = bench.folder / f"{name}.zarr"
        options = {"chunks": (1, 10, 10), "dtype": "f4", "dimension_names": ["t", "y", "x"]}
        group = zarr.create_group(path, overwrite=True)
        group.create_array("a", shape=(length, 100, 100), **options)[5, 50, 50] = 7  # type: ignore
        group.create_array("t", data=np.arange(length), dimension_names=["t"])
        sql = f"SELECT a FROM '{path.name}' WHERE t = 5 AND y = 50 AND x = 50"
        agree(bench.answer("", sql)[0], 7)
        times.append(bench.ours("", sql, runs=50))
    bench.row("Open it and read one cell", times[0], "latticeql on 1000 chunks", times[1])
