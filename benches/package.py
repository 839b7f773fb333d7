"""The Python package with its conversions, beside the libraries that its users have now."""

import subprocess
import sys
from typing import Any

import ensemble
import numpy as np
import stores
import tensorstore as ts
import xarray as xr
import xarray_sql
import xbatcher
from harness import Bench, Timing, agree, open_tensorstore, timed

SIZE = {"time": 5, "x": 10, "y": 10}


def from_python(bench: Bench) -> None:
    import latticeql

    bench.heading("From Python")
    session = latticeql.connect()
    session.sql(ensemble.tables().replace("'scale", f"'{bench.folder}/scale"))
    values = ensemble.mapped(ensemble.file_of(bench))
    theirs, expected = timed(lambda: values.mean(0))
    ours, found = timed(lambda: session.sql(ensemble.MEAN).to_numpy())
    agree(found, expected)
    bench.row("Mean over bins into numpy", ours, "numpy on a memmap", theirs)

    cells = np.random.default_rng(0).integers(0, values.shape, (1000, 4))
    np.savetxt(bench.folder / "cells.csv", cells + 1, "%d", ",")
    sql = ensemble.CELL_LOOKUP.format("$1", "$2", "$3", "$4")
    lookup, calls = session.prepare(sql), (cells + 1).tolist()
    ours, found = timed(lambda: [lookup(*call).to_numpy() for call in calls])
    agree(found, values[tuple(cells.T)])
    theirs = bench.ours(ensemble.tables(), sql, "--params", "cells.csv")
    bench.row("1000 prepared lookups into numpy", ours, "the same from Rust", theirs)

    windows(bench, session)
    bench.row("`import latticeql`", importing("latticeql"), "`import duckdb`", importing("duckdb"))


def windows(bench: Bench, session: Any) -> None:
    paths = sorted(bench.folder.glob("scale1/part_*.zarr"))
    session.sql("SET latticeql.cache_bytes = 0")
    drawn = session.windows(f"read_zarr('{bench.folder}/scale1/part_*.zarr')", SIZE, n=1000, seed=0)
    ours, found = timed(lambda: [item["data"] for item in drawn])
    starts, work = drawn.starts.tolist(), "1000 windows, cache off"
    whole = ts.concat([open_tensorstore(path / "data") for path in paths], 0)
    dataset = xr.open_mfdataset(paths, engine="zarr", chunks={})
    context = xarray_sql.XarrayContext()
    context.from_dataset("z", dataset)
    # xbatcher lists every window of its stride, so it gets those that tile the stores.
    batches = xbatcher.BatchGenerator(dataset, SIZE)
    numbers = np.random.default_rng(0).integers(len(batches), size=100).tolist()

    theirs, expected = timed(
        lambda: [stores.cut(whole, *start).read().result() for start in starts]
    )
    agree(found, expected)
    bench.row(work, ours, "tensorstore, no cache", theirs)
    theirs, _ = timed(lambda: [batches[number]["data"].values for number in numbers], 1)
    bench.row(work, ours, "xbatcher, from 100", Timing(theirs.ms * 10))
    theirs, expected = timed(lambda: [stores.by_sql(context, *start) for start in starts[:20]], 1)
    agree(found[:20], expected)
    bench.row(work, ours, "xarray-sql, from 20", Timing(theirs.ms * 50))


def importing(module: str) -> Timing:
    """With the start of the interpreter."""
    return timed(lambda: subprocess.run([sys.executable, "-c", f"import {module}"], check=True))[0]
