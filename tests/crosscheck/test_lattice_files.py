"""Correlators as gvar, pyerrors, h5py and numpy write them."""

import gzip

import h5py
import numpy as np
import pyerrors as pe
import pytest
from numpy.testing import assert_allclose, assert_array_equal

VALUES = np.random.default_rng(0).normal(size=(6, 4))


def column(lql, source, name="correlation", where="true"):
    order = "mc_time, internal1, internal2, time"
    sql = f"SELECT {name} FROM read_correlators({source}) WHERE {where} ORDER BY {order}"
    return lql.table(sql)[0].to_pylist()


def tagged(tag, rows):
    return "".join(f"{tag} {' '.join(map(repr, row))}\n" for row in rows.tolist())


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: ("# a run\n\n" + text).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_tags_are_channels_of_any_length(lql, saved):
    (lql.folder / "data").write_bytes(saved(tagged("pi", VALUES) + tagged("rho", VALUES[:5, :3])))
    assert column(lql, "'data'", where="channel = 'pi'") == VALUES.ravel().tolist()
    assert column(lql, "'data'", where="channel = 'rho'") == VALUES[:5, :3].ravel().tolist()
    assert column(lql, "'data', first_t => 2", "time", "channel = 'pi'")[:4] == [3, 4, 5, 6]
    checks = lql.table("SELECT status FROM validate('data') WHERE name = 'complete_grid'")
    assert checks[0].to_pylist() == ["ok"]
    lql.results("COPY (FROM read_correlators('data')) TO 'data.parquet'")
    assert column(lql, "'data.parquet'", where="channel = 'rho'") == VALUES[:5, :3].ravel().tolist()


def test_columns_in_any_order(lql):
    rows = np.array([[value, 7, t, 10 * at] for (at, t), value in np.ndenumerate(VALUES)])
    np.savetxt(lql.folder / "plain", np.random.default_rng(1).permutation(rows), "%.17g")
    source = "'plain', columns => {mc_time: 4, t: 3, correlation: 1}"
    assert column(lql, source) == VALUES.ravel().tolist()
    assert column(lql, source, "mc_time")[::4] == list(range(0, 60, 10))


def test_pyerrors_replicas(lql):
    names, labels = ["A|r1", "A|r2"], [range(1, 7), range(2, 14, 2)]
    series = [pe.Obs([chain, 2 * chain], names, idl=labels) for chain in VALUES.T]
    for name, saved in [("list", [series]), ("corr", pe.Corr(series)), ("obs", series[0])]:
        pe.input.json.dump_to_json(saved, str(lql.folder / name))
        times = 1 if name == "obs" else 4
        assert_allclose(
            column(lql, f"'{name}.json.gz'", where="replica = 'A|r2'"),
            2 * VALUES[:, :times].ravel(),
        )
    assert column(lql, "'obs.json.gz'", "mc_time", "replica = 'A|r2'") == list(labels[1])


def test_a_file_for_each_configuration(lql):
    for at, row in enumerate(VALUES):
        with h5py.File(lql.folder / f"meson_m01.{80 + 10 * at}.h5", "w") as file:
            file["meson/meson_0/corr"] = np.rec.fromarrays([row, -row], names="re,im")
    assert column(lql, "'meson*.h5'") == VALUES.ravel().tolist()
    assert column(lql, "'meson*.h5', part => 'imag'") == (-VALUES).ravel().tolist()
    assert column(lql, "'meson*.h5'", "mc_time")[::4] == list(range(80, 140, 10))


def test_a_pattern_makes_matrices(lql):
    matrix = np.random.default_rng(2).normal(size=(6, 2, 2, 4))
    with h5py.File(lql.folder / "m.h5", "w") as file:
        for i, j in np.ndindex(2, 2):
            file[f"pi.{'gl'[i]}{'gl'[j]}"] = matrix[:, i, j]
        file["half.gg"] = file["half.ll"] = file["half.gl"] = VALUES
    source = "'m.h5', pattern => 'pi.{operator1}{operator2}'"
    assert_array_equal(column(lql, source), matrix.ravel())
    assert column(lql, source, "name1 || name2")[:16:4] == ["gg", "gl", "lg", "ll"]
    for pattern, cause in [
        ("rho", "matches nothing"),
        ("half.{operator1}{operator2}", "lacks the element (l, g)"),
    ]:
        error = lql.error(f"FROM read_correlators('m.h5', pattern => '{pattern}')")
        assert "m.h5" in error and cause in error


def test_bad_files_name_their_cause(lql):
    for text, options, cause in [
        ("pi 1 2\npi 3 4\npi 5\n", "", "ragged: 'pi' has 1 values in line 3"),
        ("pi 1 2\npi 3 4\npi 5 x\n", "", "line 3"),
        ("0 1.0\n1 2.0 3\n", ", columns => {t: 1, correlation: 2}", "ragged: line 2"),
        ("", ", columns => {t: 1, correlation: 2}", "the file is empty"),
        ("0,1.0\n,\n1,x\n", ", columns => {t: 1, correlation: 2}", "line 3: expected a number"),
        ("0 1.0\n", ", columns => {t: 1, correlation: 3}", "there are only 2"),
        ("0 1.0 1\n0 2.0 1\n", ", columns => {t: 1, correlation: 2, mc_time: 3}", "a second value"),
        ("pi 1 2\npi 3 4\n", ", part => 'imag'", "the option part is for HDF5"),
    ]:
        (lql.folder / "bad").write_text(text)
        error = lql.error(f"FROM read_correlators('bad'{options})")
        assert "bad" in error and cause in error


def test_ensembles_are_no_replicas(lql):
    for name in "AB":
        pe.input.json.dump_to_json(pe.Obs([VALUES[:, 0]], [f"{name}|r1"]), str(lql.folder / name))
    assert set(column(lql, "'*.json.gz'", "channel")) == {"A", "B"}


def test_names_with_two_numbers_get_a_warning(lql):
    for name in ["pion.1000.t13.h5", "pion.1010.t2.h5"]:
        with h5py.File(lql.folder / name, "w") as file:
            file["corr"] = VALUES[0]
    assert b"several numbers" in lql.run("-c", "FROM read_correlators('*.h5')").stderr


def test_a_dropped_imaginary_signal_gets_a_warning(lql):
    noise = np.random.default_rng(3).normal(0, 0.01, (2, 50, 4))
    with h5py.File(lql.folder / "c.h5", "w") as file:
        file["noisy"] = 1 + noise[0] + 30j * noise[1]
        file["signal"] = 1 + noise[0] + 1j * (0.3 + noise[1])
    for options, is_lost in [
        ("'signal'", True),
        ("'noisy'", False),
        ("'signal', part => 'real'", False),
    ]:
        said = lql.run("-c", f"FROM read_correlators('c.h5', pattern => {options})").stderr
        assert (b"imaginary part" in said) == is_lost, said


def test_hadrons_entries_are_matched_by_their_gamma_matrices(lql):
    gammas = {"Gamma5": VALUES, "GammaX": -VALUES}
    for at in range(len(VALUES)):
        with h5py.File(lql.folder / f"meson.{at}.h5", "w") as file:
            for number, gamma in enumerate(sorted(gammas, reverse=at % 2 == 1)):
                entry = file.create_group(f"meson/meson_{number}")
                entry.attrs.update(gamma_snk=[gamma.encode()], gamma_src=[b"Gamma5"])
                entry["corr"] = gammas[gamma][at] + 0j
    for number, values in enumerate(gammas.values()):
        where = f"channel = 'meson/meson_{number}/corr'"
        assert column(lql, "'meson.*.h5'", where=where) == values.ravel().tolist()


def test_a_last_dimension_of_two_parts(lql):
    pairs = np.stack([VALUES, 2 * VALUES], -1)
    for name, array in {"all": pairs, **dict(enumerate(pairs))}.items():
        with h5py.File(lql.folder / f"{name}.h5", "w") as file:
            file["pion"] = array
    for files in "'all.h5'", "'?.h5'":
        assert column(lql, files) == VALUES.ravel().tolist()
        assert column(lql, f"{files}, part => 'imag'") == (2 * VALUES).ravel().tolist()
    assert "[t][re, im]" in lql.warnings("FROM read_correlators('0.h5')")


def test_packing_fill_values_and_scalars(lql):
    with h5py.File(lql.folder / "c.h5", "w") as file:
        file["pion"], file["plaquette"] = np.int16([[8, 4, 2], [6, -1, 0]]), [0.5, 0.625]
        file["pion"].attrs.update(scale_factor=0.25, _FillValue=np.int16(-1))
    assert column(lql, "'c.h5'", where="channel = 'pion'") == [2, 1, 0.5, 1.5, 0]
    assert column(lql, "'c.h5'", where="channel = 'plaquette'") == [0.5, 0.625]


def test_the_keys_of_a_pyerrors_dictionary_are_channels(lql):
    first, second = (pe.Obs([chain], ["A"]) for chain in VALUES.T[:2])
    pe.input.json.dump_dict_to_json({"w0": first, "light": {"mass": second}}, str(lql.folder / "d"))
    assert_allclose(column(lql, "'d.json.gz'", where="channel = 'w0'"), VALUES[:, 0])
    assert_allclose(column(lql, "'d.json.gz'", where="channel = 'light/mass'"), VALUES[:, 1])
