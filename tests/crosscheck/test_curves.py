"""`fit_curve` on observables, against pyerrors and lsqfit."""

import time

import autograd.numpy as anp
import gvar as gv
import lsqfit
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyerrors as pe
import pytest
from chains import Study, numbers, ours
from numpy.testing import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore")

POINTS = "(SELECT CAST(substr(name, 2) AS DOUBLE) AS t, value FROM means WHERE name LIKE 'y%')"


def without_autocorrelation(observables):
    for observable in observables:
        observable.gamma_method(S=0)
    return observables


@pytest.mark.parametrize("seed", range(4))
def test_a_fit_over_ragged_ensembles_equals_pyerrors(lql, seed):
    study, times = Study(seed), np.arange(1, 8)
    values = [study.measure(f"y{t}", "AB"[t % 2], 2 * np.exp(-0.3 * t) + 0.1, 0.1) for t in times]
    theirs = pe.least_squares(
        times,
        without_autocorrelation(values),
        lambda p, t: p[0] * anp.exp(-p[1] * t) + p[2],
        initial_guess=[2, 0.3, 0.1],
        silent=True,
    )
    setup, fit = study.save(lql), f"fit_curve({POINTS}, model => 'a * exp(-m * t) + c'"
    assert_allclose(ours(lql, setup, f"{fit})"), numbers(theirs.fit_parameters), 2e-4)
    assert_allclose(lql.column(f"{setup} SELECT chi2 FROM {fit})")[0], theirs.chisquare, 1e-6)
    a, m, c = theirs.fit_parameters
    assert_allclose(ours(lql, setup, f"{fit}, at => [9])"), numbers([a * np.exp(-9 * m) + c]), 5e-3)
    assert "autocorrelated" in lql.warnings(f"{setup} FROM {fit})")


def test_a_correlated_fit_equals_pyerrors(lql):
    study, times = Study(5, memory=0), np.arange(1, 8)
    values = [study.measure(f"y{t}", "A", 2 * np.exp(-0.3 * t), 0.1, False) for t in times]
    theirs = pe.least_squares(
        times,
        without_autocorrelation(values),
        lambda p, t: p[0] * anp.exp(-p[1] * t),
        correlated_fit=True,
        silent=True,
    )
    setup = study.save(lql)
    # `greatest` has no exact slopes, and takes the other path.
    for model in ["a * exp(-m * t)", "greatest(a * exp(-m * t), -1)"]:
        fit = f"fit_curve({POINTS}, model => '{model}', correlated => true)"
        assert_allclose(ours(lql, setup, fit), numbers(theirs.fit_parameters), 1e-6)
    quality = lql.table(f"{setup} SELECT chi2, p_value FROM {fit}").to_pylist()[0]
    assert_allclose(list(quality.values()), [theirs.chisquare, theirs.p_value], 1e-6)
    assert "warning" not in lql.warnings(f"{setup} FROM {fit}")


def test_errors_of_the_abscissae_count_as_in_pyerrors(lql):
    study, places = Study(6), range(1, 7)
    xs = [study.measure(f"x{n}", "AB"[n % 2], 0.3 * n, 0.4) for n in places]
    ys = [study.measure(f"y{n}", "AB"[n % 2], 1 + (0.3 * n) ** 2, 0.3) for n in places]
    without_autocorrelation(xs + ys)
    theirs = pe.total_least_squares(xs, ys, lambda p, x: p[0] + p[1] * x**2, silent=True)
    points = """(SELECT x.value AS x, y.value FROM means x
        JOIN means y ON y.name = replace(x.name, 'x', 'y') AND x.name < 'y')"""
    setup, fit = study.save(lql), f"fit_curve({points}, model => 'a + b * x^2')"
    assert_allclose(ours(lql, setup, fit), numbers(theirs.fit_parameters), 2e-4)
    assert_allclose(lql.column(f"{setup} SELECT chi2 FROM {fit}")[0], theirs.odr_chisquare, 1e-6)


def test_an_abscissa_in_samples_counts_as_an_observable_does(lql):
    ensemble, mc_time = np.indices((6, 50)).reshape(2, -1)
    noise = np.random.default_rng(3).normal(size=(2, 300))
    columns = {"x": ensemble + 0.5 * noise[0], "value": 1 + 2 * ensemble + 0.05 * noise[1]}
    table = pa.table({"ensemble": ensemble, "mc_time": mc_time, **columns})
    pq.write_table(table, lql.folder / "xy.parquet")
    samples = "(SELECT * FROM resample('xy.parquet', by => 'ensemble'))"
    each = "obs_of_samples({0}, sample, ensemble, 'jackknife') AS {0}".format
    points = f"(SELECT {each('x')}, {each('value')} FROM {samples} GROUP BY ensemble)"
    call = "fit_curve({}, model => 'a + b * x', correlated => true)".format
    fit = lql.table(f"FROM {call(samples)}")
    assert fit["p_value"][0].as_py() > 0.01
    assert_allclose(np.transpose([fit["value"], fit["error"]]), ours(lql, "", call(points)), 0.02)


def test_abscissae_of_one_scale_move_together(lql):
    """The scale drops out of chi2, and its whole error goes to the slope."""
    points = """(SELECT n * obs('2.0(1)', 'scale') AS x, obs(6 * n, 0.01, n) AS value
        FROM range(1, 5) r(n))"""
    fit = f"fit_curve({points}, model => 'b * x', correlated => true)"
    assert_allclose(ours(lql, "", fit), [[3, np.hypot(0.15, 0.01 / 2 / 30**0.5)]], 1e-9)


def bootstrap_of_two_channels(lql, seed):
    """Two correlators that share their energies, as samples in a file and as gvars."""
    random, times = np.random.default_rng(seed), np.arange(1, 11)
    decays = np.exp(-np.outer([0.4, 0.9], times))
    truth = np.concatenate([np.square([0.8, 0.6]) @ decays, np.square([0.5, 0.9]) @ decays])
    drift = random.normal(size=(301, 20)).cumsum(axis=1)
    samples = truth * (1 + 0.003 * drift)
    samples[1:] += samples[0] - truth
    sample, point = np.indices(samples.shape).reshape(2, -1)
    columns = {"channel": np.where(point < 10, "pi", "a1"), "t": times[point % 10]}
    table = pa.table({**columns, "sample": sample, "value": samples.ravel()})
    pq.write_table(table, lql.folder / "s.parquet")
    return times, gv.gvar(samples[0], np.cov(samples[1:].T))


@pytest.mark.parametrize("seed, svdcut", [(0, 0), (1, 0), (2, 0.02)])
def test_priors_and_svdcut_equal_lsqfit(lql, seed, svdcut):
    times, data = bootstrap_of_two_channels(lql, seed)

    def model(p):
        decays = gv.exp(-np.outer(np.cumsum(p["de"]), times))
        return np.concatenate([p["a"][1] ** 2 @ decays, p["a"][0] ** 2 @ decays])

    prior = gv.BufferDict(a=gv.gvar(2 * [2 * ["0.7(3)"]]))
    prior["log(de)"] = gv.log(gv.gvar(["0.4(1)", "0.5(2)"]))
    theirs = lsqfit.nonlinear_fit(data=data, fcn=model, prior=prior, svdcut=svdcut, tol=1e-14)
    results = np.concatenate([theirs.p["a"].ravel(), theirs.p["de"]])
    expected = np.transpose([gv.mean(results), gv.sdev(results)])
    arguments = f"""
        model => 'sum_over(i, 2, a[channel][i]^2 * exp(-sum_over(k, i + 1, de[k]) * t))',
        priors => {{a: '0.7(3)', de: 'lognormal 0.5(2)', 'de[0]': 'lognormal 0.4(1)'}},
        svdcut => {svdcut}"""
    points = """(SELECT channel, t, obs_of_samples(value, sample, 'e', 'bootstrap') AS value
        FROM 's.parquet' GROUP BY 1, 2)"""
    fit = f"fit_curve({points}, {arguments})"
    assert_allclose(ours(lql, "", fit), expected, 1e-5)
    quality = lql.table(f"SELECT chi2, dof, p_value FROM {fit}").to_pylist()[0]
    assert_allclose(list(quality.values()), [theirs.chi2, theirs.dof, theirs.Q], 1e-6)
    ratio = """max(value) FILTER (WHERE parameter = 'de[0]')
        / max(value) FILTER (WHERE parameter = 'a[pi][0]')"""
    derived = theirs.p["de"][0] / theirs.p["a"][1, 0]
    assert_allclose(
        ours(lql, "", f"(SELECT {ratio} AS value FROM {fit})"), [[derived.mean, derived.sdev]], 1e-5
    )
    # Fits to each sample see the curvature that the linear errors do not.
    refitted = lql.table(f"FROM fit_curve('s.parquet', {arguments}, resampling => 'bootstrap')")
    assert_allclose(np.transpose([refitted["value"], refitted["error"]]), expected, 0.15)


def test_one_fit_feeds_the_next(lql):
    """The line through all points is that through half, with the other half's as its prior."""
    x, y = np.arange(8.0), np.random.default_rng(3).normal(size=8)
    pq.write_table(pa.table({"x": x, "y": y}), lql.folder / "p.parquet")
    half = """(SELECT x, obs(y, 0.5, x) AS value FROM 'p.parquet' WHERE x {} 4),
        model => 'b * x + a'""".format
    priors = f"(SELECT parameter, value AS prior FROM fit_curve({half('<')}))"
    line, covariance = np.polyfit(x, y, 1, w=np.full(8, 2), cov="unscaled")
    expected = np.transpose([line, np.diag(covariance) ** 0.5])
    assert_allclose(ours(lql, "", f"fit_curve({half('>=')}, priors => {priors})"), expected, 1e-8)


def test_a_large_fit_gives_up_within_seconds(lql):
    points = "(SELECT t, obs(cos(t * t), 1e-6, t) AS value FROM range(200) r(t))"
    began = time.monotonic()
    ran = lql.run(
        "-c", f"FROM fit_curve({points}, model => 'sum_over(i, 12, a[i] * exp(-e[i] * t / 50))')"
    )
    assert ran.returncode == 1 and b"fit_curve: the " in ran.stderr
    assert time.monotonic() - began < 120
