"""A fit of three states with priors to HPQCD's eta_s, beside corrfitter."""

import os
from pathlib import Path
from typing import Any

import corrfitter as cf
import gvar as gv
import numpy as np
from harness import Bench, agree, timed

PRIORS = "priors => {gap: '0.5(5)', amplitude: '1(1)'}"


def with_corrfitter(path: Path) -> Any:
    """One fit, and a bootstrap fit for each configuration."""
    configurations = gv.dataset.Dataset(str(path))
    model = cf.Corr2("etas", tp=64, tmin=5, a="a", b="a", dE="dE")
    prior = gv.BufferDict({"a": gv.gvar(3 * ["1(1)"]), "log(dE)": gv.log(gv.gvar(3 * ["0.5(5)"]))})
    start = {"a": [0.2, 0.2, 0.3], "log(dE)": np.log([0.4, 0.6, 0.5])}
    fitter = cf.CorrFitter([model])
    fit = fitter.lsqfit(data=gv.dataset.avg_data(configurations), prior=prior, p0=start)
    for _ in fitter.bootstrapped_fit_iter(len(configurations["etas"])):
        pass
    return fit.p["dE"][0].mean


def fits(bench: Bench) -> None:
    path = Path(
        os.environ.get("ETAS_DATA", "../shared/lattice-corpus/corrfitter/etas.data")
    ).resolve()
    if not path.exists():
        bench.write(
            "", "The fit of several states needs corrfitter's etas.data, named by ETAS_DATA."
        )
        return
    bench.heading("Several states")
    theirs, mass = timed(lambda: with_corrfitter(path), 3)
    call = f"'{path}', lt => 64, fold => true, states => 3, tmin => 5, tmax => 32, {PRIORS}"
    for work, more in [
        ("The eta_s with its error", ""),
        ("With 225 bootstrap fits", ", bootstrap => 225, samples => true"),
    ]:
        sql = f"SELECT value FROM fit_states({call}{more})"
        agree([bench.answer("", sql)["value"][0].as_py()], [mass], 2e-4)
        bench.row(work, bench.first("", sql), "corrfitter, with 225 bootstrap fits", theirs)
