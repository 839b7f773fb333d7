"""The analysis against pyerrors, numpy and known masses."""

import autograd.numpy as anp
import numpy as np
import pyerrors as pe
import pytest

pytestmark = pytest.mark.filterwarnings("ignore")

LT, BIN_SIZE, MASSES = 16, 20, np.array([0.45, 0.85, 1.3])


def simulate(folder, seed, bins, operators):
    """Writes `corr<seed>` and `vev<seed>` from Gaussian fields of the known masses."""
    rng = np.random.default_rng(seed)
    apart = np.abs(np.subtract.outer(np.arange(LT), np.arange(LT)))
    roots = [np.linalg.cholesky(np.exp(-m * apart) + np.exp(-m * (LT - apart))) for m in MASSES]
    fields = np.stack([rng.normal(size=(bins, BIN_SIZE, LT)) @ root.T for root in roots], -1)
    ops = fields @ rng.normal(size=(len(MASSES), operators)) + rng.uniform(0.5, 1.5, operators)
    ops += 0.3 * rng.normal(size=ops.shape)
    shifted = [np.roll(ops, -t, 2).reshape(bins, -1, operators) for t in range(LT // 2 + 1)]
    corr = np.stack([shifted[0].transpose(0, 2, 1) @ later for later in shifted], -1)
    vev = ops.sum((1, 2))
    for name, values in [("corr", corr), ("vev", vev)]:
        header = [8, 8, 8, LT, 3, bins, BIN_SIZE, operators, 1]
        np.concatenate([header, values.ravel()]).tofile(folder / f"{name}{seed}")
    return corr, vev


def observable(values):
    return pe.Obs([values], ["run"])


def assert_agrees(column, correlator):
    theirs = [np.nan if slot is None else slot[0].value for slot in correlator.content]
    np.testing.assert_allclose(column.to_numpy(), theirs[-len(column) :], rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_central_values_agree_with_pyerrors(lql, seed):
    corr, vev = simulate(lql.folder, seed, 40, 3 + seed)
    means = np.array([observable(column) for column in vev.T])
    cells = np.apply_along_axis(lambda bins: np.array(observable(bins), object), 0, corr)
    matrix = pe.Corr([at - np.outer(means, means) / (LT * BIN_SIZE) for at in cells.T])

    def ours(function, arguments):
        return lql.table(f"SELECT * FROM {function}('corr{seed}', 'vev{seed}', {arguments})")

    # Beyond t = 0 the matrix has no more directions than there are masses.
    t0 = 1 if len(means) <= len(MASSES) else 0
    assert_agrees(ours("gevp", f"t0 => {t0}")["value"], matrix.Eigenvalue(t0))
    both = ours("gevp", "ts => 1, states => 2")["value"]
    assert_agrees(both[9:], matrix.Eigenvalue(0, 1, state=1, sort=None))
    ground = matrix.Eigenvalue(0, 1, sort=None)
    assert_agrees(both[:9], ground)
    for variant in ("log", "arccosh"):
        masses = ours("effective_mass", f"ts => 1, variant => '{variant}'")["value"]
        assert_agrees(masses, ground.m_eff(variant))
    periodic = pe.Corr([ground[min(t, LT - t)] for t in range(LT)]).m_eff("cosh")
    masses = ours("effective_mass", "ts => 1, variant => 'cosh'")["value"][:5]
    np.testing.assert_allclose(masses, [periodic[t].value for t in range(5)], rtol=1e-8)

    def model(p, t):
        return p[0] * (anp.exp(-p[1] * t) + anp.exp(-p[1] * (LT - t)))

    ground.gamma_method(S=0)
    for correlated in (False, True):
        options = {"correlated_fit": correlated, "initial_guess": [1, 0.5], "silent": True}
        fit = ground.fit(model, [1, 5], **options)
        (row,) = ours("fit_mass", f"tmin => 1, tmax => 5, correlated => {correlated}").to_pylist()
        # pyerrors propagates errors linearly, and the vacuum's term is not linear in a jackknife.
        assert row["value"] == pytest.approx(fit[1].value, abs=2e-2 * row["error"])
        alone = lql.table(f"""SELECT * FROM fit_mass(
            (SELECT * FROM read_correlators('corr{seed}') WHERE internal1 = 1 AND internal2 = 1),
            tmin => 1, tmax => 5, correlated => {correlated})""").to_pylist()[0]
        linear = pe.Corr(list(cells[0, 0] / cells[0, 0, 0].value))
        linear.gamma_method(S=0)
        fit = linear.fit(model, [1, 5], **options)
        expected = [fit[0].value, fit[1].value, fit.chisquare, 3]
        found = [alone[name] for name in ("amplitude", "value", "chi2", "dof")]
        assert found == pytest.approx(expected, rel=1e-6)


def test_connected_equals_a_direct_jackknife(lql):
    corr, vev = (values[:9] for values in simulate(lql.folder, 0, 10, 2))
    samples = []
    for left_out in (None, 0, 1, 2):
        kept = np.arange(9) // 3 != left_out
        vacuum = np.outer(vev[kept].mean(0), vev[kept].mean(0)) / (LT * BIN_SIZE)
        samples.append((corr[kept].mean(0) - vacuum[..., None]).ravel())
    query = "SELECT * FROM connected('corr0', 'vev0', rebin => 3, samples => {})"
    np.testing.assert_allclose(
        lql.table(query.format(True))["value"], np.transpose(samples).ravel()
    )
    errors = np.sqrt(2) * np.std(samples[1:], axis=0)
    np.testing.assert_allclose(lql.table(query.format(False))["error"], errors)


@pytest.mark.parametrize(("step", "kept"), [(1, 1), (20, 1), (1, 0.8), (4, 0.6)])
def test_gamma_method_agrees_with_pyerrors(lql, step, kept):
    rng = np.random.default_rng(step)
    chain = np.convolve(rng.normal(size=320), 0.8 ** np.arange(21), "valid")
    slots = np.flatnonzero(rng.random(len(chain)) < kept)
    theirs = pe.Obs([chain[slots]], ["run"], idl=[list(map(int, 7 + step * slots))])
    theirs.gamma_method(S=2)
    rows = ",".join(f"({chain[slot]}, {7 + step * slot})" for slot in rng.permutation(slots))
    ours = lql.table(f"SELECT gamma_error(v, t), tau_int(v, t) FROM (VALUES {rows}) chain(v, t)")
    expected = [theirs.dvalue, theirs.e_tauint["run"]]
    assert [column[0].as_py() for column in ours.columns] == pytest.approx(expected, rel=1e-10)


def test_errors_cover_the_true_mass(lql):
    for seed in range(200):
        simulate(lql.folder, seed, 50, 8)
    fit = "SELECT value, error FROM fit_mass('corr{0}', 'vev{0}', ts => 1, tmin => 1, tmax => 5);"
    fits = [table.to_pylist()[0] for table in lql.results("".join(map(fit.format, range(200))))]
    covered = np.mean([abs(fit["value"] - MASSES[0]) <= fit["error"] for fit in fits])
    print(f"{covered:.1%} of the fits lie within one error")
    assert 0.58 <= covered <= 0.78


def test_reference_ensemble_gives_its_known_masses(lql, workloads):
    tables = f"'{workloads}/corr0RPpR.dat.1', '{workloads}/avac0.dat.1'"
    masses = lql.table(f"SELECT value FROM effective_mass({tables}) WHERE t <= 4")["value"]
    assert masses.to_pylist() == pytest.approx([0.4431, 0.4421, 0.437, 0.419], abs=5e-4)
    (fit,) = lql.table(f"SELECT * FROM fit_mass({tables}, tmin => 1, tmax => 5)").to_pylist()
    assert (round(fit["value"], 4), round(fit["error"], 3)) == (0.4493, 0.007)
