"""Validation and a fit on text and on exports, as the first statement of a process."""

from pathlib import Path

import ensemble
import numpy as np
import pandas as pd
import polars as pl
from harness import Bench, Timing, agree, timed
from masses import FIT

TEXT_BINS = 30


def tables(corr: str, vev: str) -> str:
    create = "CREATE EXTERNAL TABLE {} STORED AS {} LOCATION '{}';"
    return create.format("corr", "CORRELATORS", corr) + create.format("vev", "VEVS", vev)


def write_text(bench: Bench, clean: Path, damaged: Path) -> None:
    """The damaged file is shuffled, with one row doubled and one lost."""
    values = ensemble.mapped(ensemble.file_of(bench))[:TEXT_BINS]
    b, i, j, t = np.add(np.unravel_index(np.arange(values.size), values.shape), 1)
    columns = {"Bin_index": b, "Time": t, "Op1_index": i, "Op2_index": j}
    frame = pl.DataFrame({**columns, "Correlation": values.ravel()})
    frame.write_csv(clean, separator=" ")
    order = np.random.default_rng(0).permutation(values.size)
    order[values.size // 2] = order[0]
    frame[order].write_csv(damaged, separator=" ")


def text(bench: Bench) -> None:
    bench.heading("Text")
    clean, damaged = bench.folder / "clean.txt", bench.folder / "damaged.txt"
    if not damaged.exists():
        write_text(bench, clean, damaged)
    for work, path, faults in [
        ("All checks", clean, {}),
        ("All checks, damaged", damaged, {"unique_index": 1, "complete_grid": 1}),
    ]:
        theirs, parsed = timed(lambda: pd.read_csv(path, sep=r"\s+"), 5)  # noqa: B023
        rows = f"read_correlators('{path.name}')"
        sums = "sum(mc_time), sum(time), sum(internal1), sum(internal2), sum(correlation)"
        totals = bench.answer("", f"SELECT {sums} FROM {rows}")
        agree([column[0].as_py() for column in totals.columns], parsed.sum())
        sql = f"SELECT * FROM validate('{path.name}')"
        report = bench.answer("", sql).to_pylist()
        assert faults == {
            check["name"]: check["violations"] for check in report if check["status"] == "error"
        }
        bench.row(work, bench.first("", sql), "`pandas.read_csv`", theirs)
        if not faults:
            every = bench.first("", f"SELECT * FROM {rows}")
            bench.row("Every row", every, "`pandas.read_csv`", theirs)


def polars_reads(path: Path) -> Timing:
    return timed(lambda: pl.read_parquet(path).height, 5)[0]


def exports(bench: Bench) -> None:
    bench.heading("Exports of the ensemble")
    binary = ensemble.tables()
    for suffix in ["parquet", "zarr"]:
        corr, vev = f"stored_corr.{suffix}", f"stored_vev.{suffix}"
        if not (bench.folder / vev).exists():
            bench.output("-c", f"{binary} COPY corr TO '{corr}'; COPY vev TO '{vev}'")
        setup = tables(corr, vev)
        if suffix == "parquet":
            peer, theirs = "`polars.read_parquet`", polars_reads(bench.folder / corr)
        else:
            peer, theirs = "latticeql's `sum`", bench.first(setup, ensemble.SUM)
        assert set(bench.answer(setup, ensemble.VALIDATE)["status"].to_pylist()) <= {
            "ok",
            "skipped",
        }
        agree(bench.answer(setup, FIT).to_pandas(), bench.answer(binary, FIT).to_pandas(), 1e-6)
        for work, sql in [("All checks", ensemble.VALIDATE), ("A fitted mass", FIT)]:
            bench.row(f"{work}, {suffix.title()}", bench.first(setup, sql), peer, theirs)
