"""From the files to a fitted mass, beside the same steps in numpy and scipy."""

from typing import Any

import ensemble
import numpy as np
from harness import Bench, agree, timed
from make_ensemble import BIN_SIZE, LT
from scipy import linalg, optimize

FIT = "SELECT value, error FROM fit_mass(corr, vev, ts => 1, tmin => 1, tmax => 5)"


def direct(corr: Any, vev: Any) -> list[float]:
    bins, t = len(corr), np.arange(1, 6)
    mean = corr.mean(0) - np.outer(vev.mean(0), vev.mean(0))[..., None] / (LT * BIN_SIZE)
    mean = (mean + mean.transpose(1, 0, 2)) / 2
    vector = linalg.eigh(mean[..., 1], mean[..., 0])[1][:, -1]

    def samples(values: Any) -> Any:
        return np.concatenate([[values.mean(0)], (values.sum(0) - values) / (bins - 1)])

    projected = np.outer(vector, vector).ravel() @ corr.reshape(bins, -1, corr.shape[-1])
    points = samples(projected)[:, t] - samples(vev @ vector)[:, None] ** 2 / (LT * BIN_SIZE)
    errors = np.sqrt(bins - 1) * points[1:].std(0)

    def model(t: Any, amplitude: float, mass: float) -> Any:
        return amplitude * (np.exp(-mass * t) + np.exp(-mass * (LT - t)))

    masses = [optimize.curve_fit(model, t, sample, (1, 0.5), errors)[0][1] for sample in points]
    return [masses[0], np.sqrt(bins - 1) * np.std(masses[1:])]


def fits(bench: Bench) -> None:
    bench.heading("Fitted masses")
    for scale, size in [(1, "400 MB"), (10, "4 GB")]:
        corr = ensemble.mapped(ensemble.file_of(bench, scale))
        vev = np.fromfile(bench.folder / f"scale{scale}/avac0.dat.1", offset=72)
        theirs, expected = timed(lambda: direct(corr, vev.reshape(len(corr), -1)), 5)  # noqa: B023
        found = bench.answer(ensemble.tables(scale), FIT)
        agree([column[0].as_py() for column in found.columns], expected, 1e-6)
        ours = bench.ours(ensemble.tables(scale), FIT, runs=7)
        bench.row(size, ours, "numpy and scipy", theirs)
    tables = ensemble.tables(1)
    scan = FIT.replace("tmin => 1, tmax => 5", "tmin => range(1, 4), tmax => range(5, 13)")
    bench.row(
        "A scan of 24 windows", bench.ours(tables, scan), "one `fit_mass`", bench.ours(tables, FIT)
    )
