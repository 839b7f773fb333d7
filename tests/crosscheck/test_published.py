"""Real files, against their published results and the programs that they come from."""

import corrfitter as cf
import gvar as gv
import h5py
import numpy as np
import pyarrow.parquet as pq
import pyerrors as pe
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def corpus(lql, shared):
    for path in (shared / "lattice-corpus").glob("*/*"):
        if not (lql.folder / path.name).exists():
            (lql.folder / path.name).symlink_to(path)
    return lql


def row(lql, sql):
    return lql.table(sql).to_pylist()[0]


def recipe(lql, name):
    return row(lql, (lql.repository / f"sql/published/{name}.sql").read_text())


@pytest.mark.parametrize(
    "name, mass", [("eta_s", "0.41623(12)"), ("eta_s_windows", "0.416245(123)")]
)
def test_the_eta_s(corpus, name, mass):
    assert recipe(corpus, name)["mass"] == mass


@pytest.mark.parametrize("name, value, error", [("eta_b", 0.25616, 28e-5), ("d_s", 1.20165, 16e-5)])
def test_masses_lie_within_one_error(corpus, name, value, error):
    ours = recipe(corpus, name)
    assert abs(ours["value"] - value) < error and 0.7 < ours["error"] / error < 1.4


def test_the_results_of_pyerrors(corpus):
    assert_allclose(recipe(corpus, "j_psi")["value"], 1.02093328, 1e-8)
    ours = recipe(corpus, "replicas")
    assert_allclose([ours["error"], ours["tau_int"]], [0.00221507796, 5.0452395], 2e-8)


@pytest.mark.parametrize(
    "name, digits, printed",
    [
        ("decay_constant", 5, "2.584707(24474)"),
        ("charge_variance", 5, "145.942(10.431)"),
        ("pcac_mass", 5, "0.00503432(53884)"),
    ],
)
def test_observables_have_the_digits_of_pyerrors(corpus, name, digits, printed):
    recipe_into_table(corpus, name)
    assert corpus.column(f"SELECT format_error(value, {digits}) FROM 'result.parquet'") == [printed]


def recipe_into_table(lql, name):
    pq.write_table(
        lql.table((lql.repository / f"sql/published/{name}.sql").read_text()),
        lql.folder / "result.parquet",
    )


def test_the_three_point_function(corpus):
    recipe_into_table(corpus, "three_point")
    ours = row(
        corpus, "SELECT obs_value(value) AS v, obs_error(value) AS e, dof FROM 'result.parquet'"
    )
    assert abs(ours["v"] - 0.76716) < 85e-5 / 5 and abs(ours["e"] - 85e-5) < 85e-5 / 5
    assert ours["dof"] == 69


def test_results_of_numpy_and_scipy(corpus):
    columns = "columns => {mc_time: 7, t: 1, correlation: 2}"
    etab = "'etab.h5', pattern => '1s0.{operator1}{operator2}', first_t => 1, model => 'exp'"
    folded = "lt => 64, fold => true, tmax => 32"
    for call, value, error in [
        (f"'etas.data', {folded}, tmin => 14, correlated => true", 0.41623763, 0.00012025),
        (f"'etas.data', {folded}, tmin => 14", 0.41621126, 0.00012617),
        (
            f"'etas-Ds.h5', pattern => 'Ds', {folded}, tmin => 20, correlated => true",
            1.20181082,
            0.00024043,
        ),
        (
            f"'corr_pure.dat.gz', {columns}, lt => 64, tmin => 10, tmax => 53, correlated => true"
            ", rebin => 1",
            0.29500301,
            0.00037917,
        ),
        (f"{etab}, ts => 2, tmin => 6, tmax => 23, correlated => true", 0.25609272, 0.00034799),
    ]:
        ours = row(corpus, f"FROM fit_mass({call})")
        assert_allclose([ours["value"], ours["error"]], [value, error], atol=2e-8, err_msg=call)
    call = f"gevp({etab}, ts => 2, states => 4, vectors => 'per_sample')"
    sql = f"SELECT value, error FROM {call} WHERE t = 2"
    expected = [[0.760801, 0.409498, 0.285440, 0.148652], [0.002301, 0.004860, 0.004079, 0.031676]]
    assert_allclose(corpus.table(sql).columns, expected, atol=1e-6)


def test_a_fit_with_priors_is_corrfitters(corpus):
    raw = np.array(gv.dataset.Dataset(str(corpus.folder / "etas.data"))["etas"])
    folded = ((raw + np.roll(raw[:, ::-1], 1, 1)) / 2)[:, 5:33]
    data = {"C": gv.gvar(folded.mean(0), np.cov(folded.T) / len(raw))}
    model = cf.Corr2("C", tp=64, tdata=range(5, 33), tfit=range(5, 33), a="a", b="a", dE="dE")
    prior = gv.BufferDict({"a": gv.gvar(3 * ["1(1)"]), "log(dE)": gv.log(gv.gvar(3 * ["0.5(5)"]))})
    start = {"a": [0.2, 0.2, 0.3], "log(dE)": np.log([0.4, 0.6, 0.5])}
    fit = cf.CorrFitter([model]).lsqfit(data=data, prior=prior, p0=start, svdcut=1e-3, tol=1e-12)
    ours = corpus.table(
        "FROM fit_states('etas.data', lt => 64, fold => true, states => 3, tmin => 5, tmax => 32,"
        " priors => {gap: '0.5(5)', amplitude: '1(1)'}, svdcut => 1e-3, amplitudes => true)"
    )
    for value, error, theirs in [
        ("value", "error", np.cumsum(fit.p["dE"])),
        ("amplitude", "amplitude_error", fit.p["a"]),
    ]:
        assert (abs(ours[value].to_numpy() - gv.mean(theirs)) < 0.01 * gv.sdev(theirs)).all()
        assert_allclose(ours[error], gv.sdev(theirs), 0.01)
    assert_allclose(
        [ours[name][0].as_py() for name in ["chi2", "dof", "p_value"]],
        [fit.chi2, fit.dof, fit.Q],
        1e-4,
    )


def test_files_read_as_their_programs_read_them(corpus):
    def values(source, channel=None):
        where = f"WHERE channel = '{channel}'" if channel else ""
        order = "ORDER BY mc_time, time, internal1, internal2"
        sql = f"SELECT correlation FROM read_correlators({source}) {where} {order}"
        return corpus.table(sql)[0].to_numpy()

    with h5py.File(corpus.folder / "etas-Ds.h5") as file:
        assert_array_equal(values("'etas.data'"), file["etas"][:].ravel())
        for name in file:
            assert_array_equal(values("'etas-Ds.h5'", name), file[name][:].ravel())
    (lalibe,) = corpus.folder.glob("lalibe*.h5")
    name = "PS/fh_proton_A3_DD/spin_dn/x0_y0_z0_t0/px0_py0_pz0"
    with h5py.File(lalibe) as file:
        assert_array_equal(values(f"'{lalibe}', part => 'imag'", name), file[name][:].imag)
    for name in ["f_P", "matrix_correlator_V1V1"]:
        theirs = pe.input.json.load_json(str(corpus.folder / name), verbose=False)
        cells = [cell for slot in getattr(theirs, "content", theirs) for cell in np.ravel(slot)]
        measured = [cell.deltas[cell.names[0]] + cell.r_values[cell.names[0]] for cell in cells]
        assert_allclose(values(f"'{name}.json.gz'"), np.ravel(measured, "F"), 1e-9)
