"""Observables and `fit_curve`, beside pyerrors, lsqfit and corrfitter."""

import os
from pathlib import Path
from typing import Any

import corrfitter as cf
import gvar as gv
import lsqfit
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyerrors as pe
from harness import Bench, agree, timed

RECIPE = Path(__file__).parents[1] / "sql/published/three_point.sql"


def matrix_means(bench: Bench) -> None:
    """A binary file of 2,000 configurations, 10 operators and 64 separations."""
    path, shape = bench.folder / "matrix.dat", (2000, 10, 10, 64)
    with path.open("wb") as file:
        np.array([16, 16, 16, 126, 3, 2000, 1, 10, 1], "<f8").tofile(file)
        np.random.default_rng(0).normal(1, 0.1, size=shape).tofile(file)

    def with_pyerrors() -> list[float]:
        chains = np.fromfile(path, offset=72).reshape(2000, -1).T.copy()
        means = [pe.Obs([chain], ["e"]) for chain in chains]
        for mean in means:
            mean.gamma_method()
        return [mean.dvalue for mean in means]

    theirs, errors = timed(with_pyerrors, 3)
    sql = f"""SELECT internal1, internal2, time, obs_value(mean), obs_error(mean) AS error FROM (
        SELECT internal1, internal2, time, obs_mean(correlation, 'e', mc_time) AS mean
        FROM read_correlators('{path}') GROUP BY 1, 2, 3)"""
    agree(bench.answer("", f"{sql} ORDER BY 1, 2, 3")["error"], errors)
    bench.row("6,400 means with their errors", bench.first("", sql), "pyerrors", theirs)


def linear_fit(bench: Bench) -> None:
    """22 ensembles, each with 5,000 bootstrap samples beside its value."""
    path, random, x = (
        bench.folder / "ensembles.parquet",
        np.random.default_rng(1),
        np.arange(22) / 22,
    )
    values = (1 + x + 0.01 * random.normal(size=22))[:, None] + 0.01 * random.normal(
        size=(22, 5001)
    )
    ensemble, sample = np.indices(values.shape).reshape(2, -1)
    columns = {"ensemble": ensemble, "x": x[ensemble], "sample": sample, "value": values.ravel()}
    pq.write_table(pa.table(columns), path)

    def with_lsqfit() -> Any:
        rows = pq.read_table(path).to_pandas().sort_values(["ensemble", "sample"])
        samples = rows["value"].to_numpy().reshape(22, -1)
        data = gv.gvar(samples[:, 0], samples[:, 1:].std(axis=1, ddof=1))
        return lsqfit.nonlinear_fit(data=(x, data), fcn=lambda x, p: p[0] + p[1] * x, p0=[1, 1]).p

    theirs, line = timed(with_lsqfit)
    means = f"""SELECT x, obs_of_samples(value, sample, ensemble, 'bootstrap') AS value
        FROM '{path}' GROUP BY ensemble, x"""
    model = "model => 'a + b * x'"
    for work, sql in [
        (
            "A line through 22 ensembles",
            f"SELECT obs_error(value) FROM fit_curve(({means}), {model})",
        ),
        (
            "The same, from the samples",
            f"SELECT error FROM fit_curve('{path}', {model}, resampling => 'bootstrap')",
        ),
    ]:
        agree(bench.answer("", sql)[0], gv.sdev(line), 1e-7)
        bench.row(work, bench.ours("", sql), "lsqfit", theirs)


def with_corrfitter(path: Path) -> float:
    """One fit of the recipe's model, from the means of its priors."""
    eta, ds = {"a": "a", "dE": "de"}, {"a": ("b", "bo"), "dE": ("dd", "ddo")}
    models = [
        cf.Corr2("etas", tp=64, tmin=5, b=eta["a"], **eta),
        cf.Corr2("Ds", tp=64, tmin=5, b=ds["a"], s=(1, -1), **ds),
    ]
    sink = {"b": ds["a"], "dEb": ds["dE"], "sb": (1, -1), "Vnn": "v", "Vno": "vo"}
    models += [cf.Corr3(f"3ptT{T}", T=T, tmin=5, a="a", dEa="de", **sink) for T in (15, 16)]
    prior = gv.BufferDict({name: gv.gvar(3 * [3 * ["0(1)"]]) for name in ("v", "vo")})
    for name, amplitude in [("a", "0.3(3)"), ("b", "0.3(3)"), ("bo", "0.1(1)")]:
        prior[f"log({name})"] = gv.log(gv.gvar(3 * [amplitude]))
    for name, lowest in [("de", "0.4(2)"), ("dd", "1.2(2)"), ("ddo", "1.50(36)")]:
        prior[f"log({name})"] = gv.log(gv.gvar([lowest, "0.5(5)", "0.5(5)"]))
    data = gv.dataset.avg_data(cf.read_dataset(str(path)))
    fit = cf.CorrFitter(models).lsqfit(data=data, prior=prior, svdcut=8e-5, maxit=10000)
    return float(fit.p["v"][0, 0].mean)


def three_point(bench: Bench) -> None:
    path = Path(
        os.environ.get("ETAS_DS", "../shared/lattice-corpus/corrfitter/etas-Ds.h5")
    ).resolve()
    if not path.exists():
        bench.write("", "The three-point fit needs corrfitter's etas-Ds.h5, named by ETAS_DS.")
        return
    theirs, element = timed(lambda: with_corrfitter(path), 5)
    sql = RECIPE.read_text().replace("'etas-Ds.h5'", f"'{path}'")
    agree([bench.answer("", sql)["value"][0]["value"].as_py()], [element], 85e-5 / 5)
    bench.row("The three-point fit", bench.first("", sql), "corrfitter", theirs)


def work(bench: Bench) -> None:
    bench.heading("Observables")
    matrix_means(bench)
    linear_fit(bench)
    three_point(bench)
