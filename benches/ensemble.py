"""Queries on the correlator ensemble, beside numpy, DuckDB and Polars."""

from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
from harness import Bench, Timing, agree, evict, timed

CELL = "internal1, internal2, time"
SUM = "SELECT sum(correlation) FROM corr"
MEAN = f"SELECT avg(correlation) FROM corr GROUP BY {CELL}"
SPREAD = f"SELECT avg(correlation), stddev(correlation) FROM corr GROUP BY {CELL}"
CELL_LOOKUP = "SELECT correlation FROM corr WHERE mc_time = {} AND internal1 = {}"
CELL_LOOKUP += " AND internal2 = {} AND time = {};"
VALIDATE = "SELECT * FROM validate(corr, vev)"


def tables(scale: int = 1) -> str:
    create = "CREATE EXTERNAL TABLE {} STORED AS {} LOCATION 'scale{}/{}.dat.1';"
    corr = create.format("corr", "CORRELATORS", scale, "corr0RPpR")
    return corr + create.format("vev", "VEVS", scale, "avac0")


def file_of(bench: Bench, scale: int = 1) -> Path:
    return bench.folder / f"scale{scale}/corr0RPpR.dat.1"


def mapped(path: Path) -> Any:
    """The values as `[bin, i, j, t]`."""
    _, _, _, lt, _, nbin, _, nop, nbl = np.fromfile(path, "<f8", 9).astype(int)
    shape = (int(nbin), int(nop * nbl), int(nop * nbl), int(lt // 2 + 1))
    return np.asarray(np.memmap(path, "<f8", "r", offset=72, shape=shape))


def queries(bench: Bench) -> None:
    bench.heading("One ensemble")
    values, setup, base = mapped(file_of(bench)), tables(), {}
    for work, sql, peer in [
        ("Sum of all values", SUM, lambda: [values.sum()]),
        ("Mean over bins", MEAN, lambda: [values.mean(0)]),
        ("Mean and deviation", SPREAD, lambda: [values.mean(0), values.std(0, ddof=1)]),
    ]:
        theirs, expected = timed(peer)
        agree([column.to_numpy() for column in bench.answer(setup, sql).columns], expected)
        base[work, sql] = bench.ours(setup, sql)
        bench.row(work, base[work, sql], "numpy on a memmap", theirs)

    theirs, is_finite = timed(lambda: np.isfinite(values).all())
    assert is_finite == ("error" not in bench.answer(setup, VALIDATE)["status"].to_pylist())
    ours = base["All checks", VALIDATE] = bench.ours(setup, VALIDATE)
    bench.row("All checks", ours, "one numpy `isfinite` pass", theirs)

    rows = "SELECT * FROM corr ORDER BY correlation LIMIT 10"
    theirs, least = timed(lambda: np.sort(np.partition(values.ravel(), 10)[:10]), 3)
    agree(bench.answer(setup, rows)["correlation"], least)
    ours = base["The 10 least rows", rows] = bench.ours(setup, rows, "--memory-limit", "256M")
    bench.row("The 10 least rows", ours, "numpy `partition`", theirs)

    engines(bench, base["Mean over bins", MEAN], values)
    lookups(bench, values)
    values = None
    path = file_of(bench)
    theirs, _ = timed(lambda: mapped(path).mean(0), 5, lambda: evict([path]))
    ours = bench.ours(setup, MEAN, "--flush-cache", runs=5)
    bench.row("Mean over bins, cold cache", ours, "numpy on a memmap", theirs)

    bench.heading("Ten times the bins")
    agree(bench.answer(tables(10), MEAN)[0], mapped(file_of(bench, 10)).mean(0))
    for (work, sql), small in base.items():
        bench.row(work, bench.ours(tables(10), sql, runs=5), "latticeql on 400 MB", small)


def engines(bench: Bench, ours: Timing, values: Any) -> None:
    rows = bench.answer(tables(), f"SELECT {CELL}, correlation FROM corr")
    database, frame = duckdb.connect(), pl.DataFrame(rows).rechunk()
    database.register("source", rows)
    database.execute("CREATE TABLE corr AS FROM source")
    keys = CELL.split(", ")
    theirs, result = timed(lambda: database.sql(f"{MEAN} ORDER BY {CELL}").fetchnumpy(), 3)
    agree(next(iter(result.values())), values.mean(0))
    bench.row("Mean over bins", ours, "DuckDB, already loaded", theirs)
    theirs, result = timed(lambda: frame.group_by(keys).mean(), 3)
    agree(result.sort(keys)["correlation"], values.mean(0))
    bench.row("Mean over bins", ours, "Polars, already loaded", theirs)


def lookups(bench: Bench, values: Any) -> None:
    cells = np.random.default_rng(0).integers(0, values.shape, (1000, 4))
    np.savetxt(bench.folder / "cells.csv", cells + 1, "%d", ",")
    prepared, params = CELL_LOOKUP.format("$1", "$2", "$3", "$4"), ("--params", "cells.csv")
    theirs, expected = timed(lambda: [values[b, i, j, t] for b, i, j, t in cells.tolist()])
    agree(bench.answer(tables(), prepared, *params)["correlation"], expected)
    ours = bench.ours(tables(), prepared, *params)
    plain = bench.ours(tables(), "".join(CELL_LOOKUP.format(*cell) for cell in cells + 1), runs=5)
    bench.row("1000 prepared lookups", ours, "the same as plain SQL", plain)
    bench.row("1000 prepared lookups", ours, "numpy on a memmap", theirs)
