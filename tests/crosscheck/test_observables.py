"""Observables against pyerrors and gvar."""

import gvar as gv
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pyerrors as pe
import pytest
from chains import Study, numbers, ours
from numpy.testing import assert_allclose

pytestmark = pytest.mark.filterwarnings("ignore")

# Each keeps a positive number positive and of a moderate size.
UNARY = {
    "sqrt({})": np.sqrt,
    "ln(1 + {})": lambda x: np.log(1 + x),
    "exp(-{})": lambda x: np.exp(-1 * x),
    "(2 + sin({}))": lambda x: 2 + np.sin(x),
    "cosh(atan({}))": lambda x: np.cosh(np.arctan(x)),
    "acosh(2 + tanh({}))": lambda x: np.arccosh(2 + np.tanh(x)),
    "({} ^ 0.7)": lambda x: x**0.7,
    "(3 / {})": lambda x: 3 / x,
}
BINARY = {
    "({} + {})": lambda a, b: a + b,
    "({} * {})": lambda a, b: a * b,
    "({} / {})": lambda a, b: a / b,
    "exp(tanh({}) - tanh({}))": lambda a, b: np.exp(np.tanh(a) - np.tanh(b)),
    "power({}, tanh({}))": lambda a, b: a ** np.tanh(b),
}


def expression(random, leaves, depth):
    """Random SQL, and its value."""
    if depth == 0:
        name = random.choice(list(leaves))
        return name, leaves[name]
    forms = UNARY if random.random() < 0.4 else BINARY
    form = random.choice(list(forms))
    parts = [expression(random, leaves, depth - 1) for _ in range(form.count("{}"))]
    return form.format(*(sql for sql, _ in parts)), forms[form](*(value for _, value in parts))


def side_by_side(names):
    columns = (f"max(value) FILTER (WHERE name = '{name}') AS {name}" for name in names)
    return f"(SELECT {', '.join(columns)} FROM means)"


@pytest.mark.parametrize("seed", range(6))
def test_random_expressions_equal_pyerrors(lql, seed):
    study = Study(seed)
    for name, ensemble in zip("abcde", "AABBB", strict=True):
        study.measure(name, ensemble, 2.0, 0.3)
    table, setup = side_by_side(study.obs), study.save(lql)
    leaves = {**study.obs, "obs('1.5(1)', 'z')": pe.cov_Obs(1.5, 0.01, "z")}
    sqls, theirs = zip(*(expression(study.random, leaves, 3) for _ in range(15)), strict=True)
    rows = f"(SELECT unnest([{', '.join(sqls)}]) AS value FROM {table})"
    assert_allclose(ours(lql, setup, rows), numbers(theirs), 1e-9, 1e-13)
    read = "obs_tau(value, 'B') AS tau, obs_budget(value, 'B') AS share"
    for row, obs in zip(
        lql.table(f"{setup} SELECT {read} FROM {rows}").to_pylist(), theirs, strict=True
    ):
        if obs.e_dvalue.get("B", 0) > 1e-12:
            share = (obs.e_dvalue["B"] / obs.dvalue) ** 2
            assert_allclose([row["tau"], row["share"]], [obs.e_tauint["B"], share], 1e-8)


def test_random_expressions_and_covariances_equal_gvars(lql):
    random, texts = np.random.default_rng(1), ["1.23(4)", "2.5(1.0)e-1", "3.0 +- 0.2"]
    leaves = {f"obs('{text}', '{text}')": gv.gvar(text) for text in texts}
    for _ in range(20):
        (a, x), (b, y) = expression(random, leaves, 3), expression(random, leaves, 2)
        (row,) = lql.table(f"SELECT obs_value({a}), obs_error({a}), obs_cov({a}, {b})").to_pylist()
        assert_allclose(list(row.values()), [x.mean, x.sdev, gv.cov(x, y)], 1e-10, 1e-14)


def test_aggregates_and_covariances_equal_pyerrors(lql):
    study = Study(7)
    a, b, c = (
        study.measure(name, "B", mean, 0.3, False)
        for name, mean in {"a": 2, "b": 3, "c": 1}.items()
    )
    setup = study.save(lql)
    rows = "(SELECT unnest([sum(value), avg(value), min(value), max(value)]) AS value FROM means)"
    assert_allclose(ours(lql, setup, rows), numbers([a + b + c, (a + b + c) / 3, c, b]), 1e-10)
    numbers([a, b])
    covariance = lql.column(f"{setup} SELECT obs_cov(a, b) FROM {side_by_side('ab')}")
    assert_allclose(covariance, [pe.covariance([a, b])[0, 1]], 1e-10)


def test_means_that_share_half_their_configurations_are_half_correlated(lql):
    pq.write_table(
        pa.table({"n": range(30000), "x": np.random.default_rng(2).normal(size=30000)}),
        lql.folder / "x.parquet",
    )
    mean = "obs_mean(x, 'e', n) FILTER (WHERE {})".format
    means = f"SELECT {mean('n < 20000')} a, {mean('n >= 10000')} b FROM 'x.parquet'"
    sql = f"SELECT obs_cov(a, b) / obs_error(a) / obs_error(b) FROM ({means})"
    assert_allclose(lql.column(sql), [0.5], 1e-3)


def test_reweighting_is_a_ratio_of_means(lql):
    x, w = np.random.default_rng(3).uniform(1, 2, size=(2, 200))
    pq.write_table(pa.table({"mc_time": range(1, 201), "x": x, "w": w}), lql.folder / "x.parquet")
    theirs = numbers(pe.reweight(pe.Obs([w], ["e"]), [pe.Obs([x], ["e"])]))
    ratio = "obs_mean(w * x, 'e', mc_time) / obs_mean(w, 'e', mc_time)"
    assert_allclose(ours(lql, "", f"(SELECT {ratio} AS value FROM 'x.parquet')"), theirs, 1e-10)
    resampled = "resample('x.parquet', weight => 'w', obs => true, ensemble => 'e')"
    assert_allclose(ours(lql, "", resampled, "x"), theirs, 2e-3)


def test_json_of_several_ensembles_and_inputs_is_read_whole(lql):
    study = Study(4)
    a, b = study.measure("a", "A", 2, 0.3), study.measure("b", "B", 3, 0.3)
    z = pe.cov_Obs([1.0, 2.0], [[0.01, 0.004], [0.004, 0.02]], "z")
    mixed = [a * b * z[0] * z[1] ** power for power in range(1, 7)]
    entries = {"one": mixed[0], "grid": np.reshape(mixed, (3, 2)), "c": pe.Corr([None, *mixed[:2]])}
    pe.input.json.dump_dict_to_json(entries, str(lql.folder / "all"))
    table = "read_observables('all.json.gz')"
    assert_allclose(ours(lql, "", table), numbers([mixed[0], *mixed, *mixed[:2]]), 1e-10)
    keys = lql.table(f"SELECT channel, t, i, j FROM {table}").to_pylist()
    assert [tuple(keys[at].values()) for at in (0, 4, 8)] == [
        ("one", None, None, None),
        ("grid", None, 1, 1),
        ("c", 2, None, None),
    ]
    # What is read pairs up with what is measured here.
    rest = f"(SELECT value / b AS value FROM {table}, {side_by_side('b')} WHERE channel = 'one')"
    assert_allclose(ours(lql, study.save(lql), rest), numbers([mixed[0] / b]), 1e-9)
    assert "read_observables" in lql.error("FROM read_correlators('all.json.gz')")


def test_a_parquet_file_that_pyarrow_has_rewritten_is_read(lql):
    study = Study(5)
    theirs = numbers([study.measure("a", "B", 2, 0.3)])
    lql.run("-c", f"{study.save(lql)} COPY means TO 'a.parquet'")
    pq.write_table(
        pq.read_table(lql.folder / "a.parquet"), lql.folder / "b.parquet", store_schema=False
    )
    for name in "ab":
        assert_allclose(ours(lql, "", f"'{name}.parquet'"), theirs, 1e-10)


@pytest.mark.parametrize(
    "call, columns",
    [
        ("connected(corr, vev{}) WHERE internal1 = 2", ["value"]),
        ("gevp(corr, vev, ts => 1, states => 2{})", ["value"]),
        ("effective_mass(corr, vev, ts => 1{}) WHERE t < 3", ["value"]),
        ("fit_mass(corr, vev, tmin => [1, 2], tmax => 4{})", ["value", "amplitude"]),
        (
            "fit_states(one, vev, tmin => 1, tmax => 4, amplitudes => true{})",
            ["value", "amplitude"],
        ),
    ],
)
def test_the_analysis_gives_what_pyerrors_makes_of_its_samples(lql, call, columns):
    assert lql.run("demo", "run").returncode == 0
    setup = """
        CREATE VIEW corr AS SELECT * FROM read_correlators('run/corr0RPpR.dat*')
            WHERE internal1 < 3 AND internal2 < 3;
        CREATE VIEW one AS SELECT * FROM corr WHERE internal1 = 1 AND internal2 = 1;
        CREATE VIEW vev AS SELECT * FROM read_vevs('run/avac0.dat*');"""
    samples = lql.table(f"{setup} SELECT * FROM {call.format(', samples => true')}")
    for column in columns:
        jackknives = np.reshape(samples[column], (-1, max(samples["sample"].to_pylist()) + 1))
        theirs = numbers([pe.import_jackknife(jackknife, "e") for jackknife in jackknives])
        query = call.format(", obs => true, ensemble => 'e'")
        assert_allclose(ours(lql, setup, query, column), theirs, 1e-6)


def test_the_analysis_keeps_replicas_and_configuration_numbers(lql):
    study = Study(6)
    theirs = numbers([study.measure("a", "B", 2, 0.3), study.measure("b", "A", 2, 0.3)])
    cells = """SELECT *, 1 AS internal1, 1 AS internal2, 1 AS time, x AS correlation
        FROM 'measured.parquet'"""
    connected = f"connected(({cells}), by => 'name', obs => true)"
    assert_allclose(ours(lql, study.save(lql), connected), theirs, 1e-9)
    differences = (
        f"(SELECT c.value - m.value AS value FROM {connected} c JOIN means m USING (name))"
    )
    assert_allclose(ours(lql, study.save(lql), differences), 0, atol=1e-12)


def test_priors_and_vectors_have_their_errors(lql):
    assert lql.run("demo", "run").returncode == 0
    tables = """(SELECT * FROM read_correlators('run/corr0RPpR.dat*')
        WHERE internal1 < 3 AND internal2 < 3), 'run/avac0.dat*'"""
    obs = ", obs => true, ensemble => 'e'"
    priors = "priors => {gap: '0.5(5)', amplitude: '0(100)'}, svdcut => 0.1"
    fit = f"fit_states({tables}, states => 2, tmin => 1, tmax => 4, {priors}"
    posterior = lql.table(f"FROM {fit})")
    expected = np.transpose([posterior["value"], posterior["error"]])
    assert_allclose(ours(lql, "", fit + obs + ")"), expected, 0.25)
    # Each sample's vector is normalised, so v' C(t0) v has no error to first order.
    vectors = f"gevp_vectors({tables}, t0 => 0, ts => 1{obs})"
    norm = f"""(SELECT sum(a.value * c.value * b.value) AS value FROM connected({tables}{obs}) c
        JOIN {vectors} a ON a.internal = internal1
        JOIN {vectors} b ON b.internal = internal2 WHERE c.t = 0)"""
    ((value, error),), relative = ours(lql, "", norm), np.divide(*ours(lql, "", vectors).T[::-1])
    assert abs(value - 1) < 1e-9 and error < 0.2 * abs(relative).min()
