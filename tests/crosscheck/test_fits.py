"""Models, groups, scans, resampling and curves, against numpy, scipy, pyerrors and known masses."""

import h5py
import numpy as np
import pandas as pd
import pyerrors as pe
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

pytestmark = pytest.mark.filterwarnings("ignore")

LT, IMAGES = 16, {"cosh": 1, "sinh": -1, "exp": 0}
PRIORS = "priors => {gap: '0.5(5)', amplitude: '1(1)'}"


def curve(model, mass, t, lt=LT):
    return np.exp(-mass * t) + IMAGES[model] * np.exp(-mass * (lt - t))


def noisy(seed, truth, bins=60, size=0.02):
    """`[bin, t]`, with noise that neighbouring times share."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(bins, len(truth))) + rng.normal(size=(bins, 1))
    return truth + size * noise * np.maximum(abs(truth), 1e-2 * abs(truth).max())


def save(lql, channels):
    with h5py.File(lql.folder / "c.h5", "w") as file:
        file.update(channels)


def jackknife(values):
    return np.concatenate([[values.mean(0)], (values.sum(0) - values) / (len(values) - 1)])


def error_of(samples):
    return np.sqrt(len(samples) - 2) * np.std(samples[1:], axis=0)


def scipy_fit(values, model, t):
    """The mass, its error and chi2 of a correlated fit."""
    covariance, samples = np.cov(values[:, t].T) / len(values), jackknife(values)[:, t]

    def shape(t, amplitude, mass):
        return amplitude * curve(model, mass, t)

    options = {"p0": (1, 0.4), "sigma": covariance, "xtol": 1e-14, "ftol": 1e-14}
    fits = np.array([optimize.curve_fit(shape, t, sample, **options)[0] for sample in samples])
    rest = samples[0] - shape(t, *fits[0])
    return fits[0, 1], error_of(fits[:, 1]), rest @ linalg.solve(covariance, rest)


@pytest.mark.parametrize(
    "model, fold", [("cosh", True), ("sinh", True), ("sinh", False), ("exp", False)]
)
def test_a_scan_of_each_model(lql, model, fold):
    values = noisy(1, curve(model, 0.4, np.arange(LT)))
    save(lql, {"pi": values})
    lt = "" if model == "exp" else f"lt => {LT},"
    ours = lql.table(
        f"FROM fit_mass('c.h5', {lt} model => '{model}', fold => {fold},"
        " correlated => true, tmin => [2, 3, 7], tmax => 7)"
    ).to_pylist()
    if fold:
        values = (values + IMAGES[model] * np.roll(values[:, ::-1], 1, 1)) / 2
    for row in ours[:2]:
        mass, error, chi2 = scipy_fit(values, model, np.arange(row["tmin"], 8))
        found = [row[name] for name in ["value", "error", "chi2", "p_value"]]
        assert_allclose(found, [mass, error, chi2, stats.chi2.sf(chi2, 6 - row["tmin"])], 1e-4)
    assert_allclose(ours[1]["aic"] - ours[0]["aic"], ours[1]["chi2"] - ours[0]["chi2"] + 2)
    assert ours[2]["value"] is None and "two points" in ours[2]["problem"]


def test_the_sinh_mass_is_pyerrors(lql):
    values = noisy(2, curve("sinh", 0.4, np.arange(LT)), size=0.002)
    save(lql, {"pi": values})
    theirs = pe.Corr([pe.Obs([chain], ["run"]) for chain in values.T]).m_eff("sinh")
    ours = lql.table(f"FROM effective_mass('c.h5', lt => {LT}, model => 'sinh', ts => 2)")
    times = [1, 2, 5, 6, 9, 12]
    assert_allclose(ours["value"].take(times), [theirs[t].value for t in times], 1e-6)


def test_groups_have_their_own_period(lql):
    sizes = {"a": 16, "b": 24}
    save(lql, {name: noisy(3, curve("cosh", 0.3, np.arange(lt), lt)) for name, lt in sizes.items()})
    window, period = "tmin => 2, tmax => 12", "CASE channel WHEN 'a' THEN 16 ELSE 24 END"
    apart = [
        lql.table(f"FROM fit_mass('c.h5', pattern => '{name}', lt => {lt}, {window})")["value"][
            0
        ].as_py()
        for name, lt in sizes.items()
    ]
    union = " UNION ALL ".join(
        f"SELECT *, '{name}' AS ensemble"
        f" FROM read_correlators('c.h5', pattern => '{name}', lt => {lt})"
        for name, lt in sizes.items()
    )
    for call in [
        "'c.h5', by => ['channel'], lt => {a: 16, b: 24}",
        f"({union}), by => ['ensemble']",
        f"(SELECT *, {period} AS lt FROM read_correlators('c.h5')), by => 'channel'",
    ]:
        ours = lql.table(f"FROM fit_mass({call}, {window})")
        assert ours[0].to_pylist() == ["a", "b"]
        assert_allclose(ours["value"], apart, 1e-9)
    assert_allclose(apart, 0.3, 0.01)
    ours = lql.table("FROM fit_mass('c.h5', by => 'channel', lt => 24, tmin => 9, tmax => 20)")
    assert ours["value"].is_null().to_pylist() == [True, False]
    assert "outside the data" in ours["problem"][0].as_py()
    assert "2 values of channel" in lql.error(f"FROM fit_mass('c.h5', lt => 24, {window})")


def test_a_bootstrap_changes_only_the_error(lql):
    save(lql, {"pi": noisy(4, curve("cosh", 0.4, np.arange(LT)))})
    call = f"fit_mass('c.h5', lt => {LT}, tmin => 2, tmax => 5, correlated => true{{}})".format
    drawn = ", bootstrap => 400, seed => 1"
    plain, first, again, other = [
        lql.table(f"FROM {call(more)}").to_pylist()[0] for more in ["", drawn, drawn, drawn + "0"]
    ]
    assert first == again and first["error"] != other["error"]
    assert (first["value"], first["chi2"]) == (plain["value"], plain["chi2"])
    assert_allclose(first["error"], plain["error"], 0.15)
    samples = call(drawn + ", samples => true")
    assert_allclose(
        lql.table(f"FROM {samples}")["value"].to_numpy()[1:].std(ddof=1), first["error"]
    )
    assert_allclose(
        lql.table(f"SELECT bootstrap_error(value, sample) FROM {samples}")[0], first["error"]
    )
    lql.results(f"COPY (FROM {samples}) TO 's.parquet'")
    for source in [
        samples,
        "'s.parquet'",
        f"(SELECT sample, max(value) AS value FROM {samples} GROUP BY 1)",
    ]:
        assert "Use bootstrap_error" in lql.error(
            f"SELECT jackknife_error(value, sample) FROM {source}"
        )
    plain = call(", samples => true")
    assert "Use jackknife_error" in lql.error(f"SELECT bootstrap_error(value, sample) FROM {plain}")
    assert "joined" in lql.error(f"SELECT 1 FROM {plain} a JOIN {samples} b USING (sample)")


@pytest.mark.parametrize("shift", [0, 100])
def test_rebinning_stays_within_replicas(lql, shift):
    rng = np.random.default_rng(5)
    chains = [rng.normal(size=size).cumsum() for size in (11, 8)]
    labels = [range(1, 12), range(shift + 2, shift + 18, 2)]
    parts = [
        pd.DataFrame({"replica": f"r{at}", "mc_time": labels[at], "correlation": chains[at]})
        for at in range(2)
    ]
    pd.concat(parts).assign(internal1=1, internal2=1, time=1).to_parquet(lql.folder / "r.parquet")
    bins = np.concatenate([chains[0][:9], chains[1][:6]]).reshape(-1, 3).mean(1)
    rows = "(SELECT * FROM 'r.parquet')"
    assert_allclose(
        lql.table(f"FROM connected({rows}, rebin => 3, samples => true)")["value"], jackknife(bins)
    )
    assert_allclose(lql.table(f"FROM resample({rows}, rebin => 3)")["correlation"], jackknife(bins))
    theirs = pe.Obs(chains, ["A|r0", "A|r1"], idl=labels)
    theirs.gamma_method()
    assert_allclose(
        lql.table("SELECT gamma_error(correlation, mc_time, replica) FROM 'r.parquet'")[0],
        theirs.dvalue,
    )


def test_reweighted_samples(lql):
    x, w = np.random.default_rng(6).uniform(1, 2, (2, 20))
    pd.DataFrame({"mc_time": range(20), "x": x, "w": w})[::-1].to_parquet(lql.folder / "x.parquet")
    ours = lql.table("FROM resample((SELECT * FROM 'x.parquet'), weight => 'w')")
    assert ours.column_names == ["sample", "x"]
    assert_allclose(ours["x"], jackknife(w * x) / jackknife(w))


@pytest.mark.parametrize("seed", range(3))
def test_states_of_a_matrix_without_starting_values(lql, seed):
    rng, t = np.random.default_rng(seed), np.arange(LT)
    energies = np.array([0.3, 0.8]) * rng.uniform(0.7, 1.5)
    amplitudes = np.array([[1.0, 0.6], [-0.5, 1.0]]) * rng.uniform(0.5, 1.5, (2, 2)) * 1e-4
    truth = np.einsum("in,jn,nt->ijt", amplitudes, amplitudes, curve("exp", energies[:, None], t))
    save(
        lql, {f"{i}.{j}": noisy([seed, i, j], truth[i, j], 40, 0.003) for i, j in np.ndindex(2, 2)}
    )
    ours = lql.table(
        "FROM fit_states('c.h5', pattern => '{operator1}.{operator2}', model => 'exp',"
        " states => 2, tmin => 1, tmax => 5, amplitudes => true)"
    ).to_pandas()
    assert (abs(ours.value - energies.repeat(2)) < 5 * ours.error).all() and (
        ours.error < 0.01
    ).all()
    assert (abs(abs(ours.amplitude) - abs(amplitudes.T.ravel())) < 5 * ours.amplitude_error).all()
    assert ours.dof[0] == 15 - 6


def test_an_oscillating_state(lql):
    t = np.arange(LT)
    save(lql, {"D": noisy(7, curve("cosh", 0.5, t) - 0.5 * (-1.0) ** t * curve("cosh", 0.9, t))})
    ours = lql.table(
        f"FROM fit_states('c.h5', lt => {LT}, oscillating => 1, tmin => 1, tmax => 8)"
    ).to_pandas()
    assert ours.oscillating.tolist() == [False, True]
    assert (abs(ours.value - [0.5, 0.9]) < 4 * ours.error).all() and (ours.error < 0.05).all()


def test_curves_through_errors_and_samples(lql):
    rng, a2 = np.random.default_rng(8), np.array([0.01, 0.02, 0.04, 0.09])
    samples = [
        jackknife(rng.normal(1 + 3 * x, 0.1, size))
        for x, size in zip(a2, [20, 30, 25, 40], strict=True)
    ]
    values, errors = (
        [draws[0] for draws in samples],
        np.array([error_of(draws) for draws in samples]),
    )
    pd.DataFrame({"a2": a2, "value": values, "error": errors}).to_parquet(lql.folder / "e.parquet")
    parts = [
        pd.DataFrame({"ensemble": at, "a2": a2[at], "sample": range(len(draws)), "value": draws})
        for at, draws in enumerate(samples)
    ]
    pd.concat(parts).to_parquet(lql.folder / "s.parquet")
    line, covariance = np.polyfit(a2, values, 1, w=1 / errors, cov="unscaled")
    for name in "es":
        call = (
            f"FROM fit_curve((SELECT * FROM '{name}.parquet'), model => 'c0 + c1 * a2'{{}})".format
        )
        ours = lql.table(call(""))
        assert ours["parameter"].to_pylist() == ["c0", "c1"]
        assert_allclose(
            [ours["value"], ours["error"]], [line[::-1], np.diag(covariance)[::-1] ** 0.5], 1e-5
        )
        ours, at = lql.table(call(", at => [0.05]")), np.array([0.05, 1])
        assert_allclose(
            [ours["value"], ours["error"]], [[line @ at], [(at @ covariance @ at) ** 0.5]], 1e-5
        )
    theirs = optimize.curve_fit(lambda x, a, b: a * np.exp(b * x), a2, values, sigma=errors)[0]
    assert_allclose(
        lql.table("FROM fit_curve('e.parquet', model => 'a * exp(b * a2)')")["value"],
        theirs,
        1e-5,
    )
    # Two copies of one ensemble's samples know no more than one.
    twice = "(SELECT * FROM 's.parquet', range(2) r(copy) WHERE ensemble = 0)"
    assert_allclose(lql.table(f"FROM fit_curve({twice}, model => 'c')")["error"], errors[0], 1e-6)
    unnamed = "(SELECT a2, sample, value FROM 's.parquet')"
    assert "column ensemble" in lql.error(f"FROM fit_curve({unnamed}, model => 'c')")


def test_errors_cover_the_truth(lql):
    """On 200 ensembles, a share of 68% has a standard deviation of 3.3%."""
    t = np.arange(9)
    save(lql, {f"e{seed}": noisy([9, seed], curve("cosh", 0.4, t), 40) for seed in range(200)})
    common = f"'c.h5', by => 'channel', lt => {LT}, tmax => 5"
    scan = f"fit_mass({common}, tmin => [1, 2], correlated => true)"
    averaged = "model_average(value, aic) AS value, model_error(value, error, aic) AS error"
    for source, most in [
        (f"fit_mass({common}, tmin => 2)", 0.78),
        (f"fit_mass({common}, tmin => 2, bootstrap => 60)", 0.78),
        (f"fit_states({common}, tmin => 2, {PRIORS})", 1),
        (f"fit_states({common}, tmin => 2, svdcut => 0.3)", 1),
        (f"(SELECT {averaged} FROM {scan} GROUP BY channel)", 1),
    ]:
        ours = lql.table(f"SELECT value, error FROM {source}").to_pandas()
        assert len(ours) == 200 and 0.58 < (abs(ours.value - 0.4) < ours.error).mean() <= most, (
            source
        )


def test_gamma_errors_of_replicas_cover_the_truth(lql):
    chains = np.random.default_rng(10).normal(size=(200, 2, 500))
    for step in range(1, 500):
        chains[..., step] += 0.6 * chains[..., step - 1]
    index = pd.MultiIndex.from_product(
        map(range, chains.shape), names=["ensemble", "replica", "mc_time"]
    )
    pd.DataFrame({"x": chains.ravel()}, index).reset_index().to_parquet(lql.folder / "x.parquet")
    sql = "SELECT abs(avg(x)) < gamma_error(x, mc_time, replica) FROM 'x.parquet' GROUP BY ensemble"
    assert 0.58 < np.mean(lql.table(sql)[0].to_numpy()) < 0.78


def test_doubtful_groups_are_reported(lql):
    values = noisy(11, curve("cosh", 0.4, np.arange(LT)))
    save(lql, {"a": values, "b": values[:50], "one_bin": values[:1], "short": values[:, :4]})
    common = f"'c.h5', by => 'channel', lt => {LT}, fold => true, tmin => 1, tmax => 3"
    for function in ["fit_mass", "fit_states"]:
        a, b, one_bin, short = lql.table(f"FROM {function}({common})")["problem"].to_pylist()
        assert a is b is None and "2 bins" in one_bin and "fold needs" in short
    vevs = "(SELECT value AS mc_time, 1 AS internal, 0.0 AS vac_exp FROM range(1, 61))"
    for call, warning in [
        (f"fit_mass({common}, samples => true)", "different bins"),
        (f"fit_mass({common}, {vevs}, vev_norm => 1)", "no column 'channel'"),
    ]:
        assert warning in lql.run("-c", f"FROM {call}").stderr.decode()
