"""`read_binary` and `read_columns`, beside numpy, scipy and pyerrors."""

import gzip
import os

import numpy as np
import pandas as pd
import pyerrors as pe
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import FortranFile

OPENQCD = """header => 'dn i4, nn i4, tmax i4, eps f8',
    record => 'nc i4, w f8[flow = nn + 1, t = tmax], y f8[flow, t], q f8[flow, t]'"""
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16", "b1", "S3"]


def random_values(rng, code, shape):
    numbers = rng.integers(0, 100, shape)
    if code[0] in "fc":
        numbers = numbers / 8 + (1j * numbers if code[0] == "c" else 0)
    return numbers.astype(code)


def as_numpy(column):
    values = column.to_pylist()
    if isinstance(values[0], dict):
        return np.array([complex(value["re"], value["im"]) for value in values])
    return np.array([value.encode() if isinstance(value, str) else value for value in values])


@pytest.mark.parametrize("seed", range(int(os.environ.get("LATTICEQL_SEEDS", "12"))))
def test_a_random_layout_reads_as_numpy_reads_it(lql, seed):
    rng = np.random.default_rng(seed)
    order, sizes = rng.choice(["<", ">"]), dict(zip("abc", rng.integers(1, 5, 3), strict=True))
    fields = [
        (f"v{n}", rng.choice(TYPES), rng.permutation(list("abc"))[: rng.integers(4)])
        for n in range(4)
    ]
    shapes = {name: tuple(sizes[dim] for dim in dims) for name, _, dims in fields}
    record = np.dtype([(name, order + code, shapes[name]) for name, code, _ in fields])
    records = np.zeros(7, record)
    for name, code, _ in fields:
        records[name] = random_values(rng, code, (7, *shapes[name]))
    header = np.array([2 * size + 1 for size in sizes.values()], order + "i2").tobytes()
    for number, part in enumerate(np.split(records, [3, 3])):
        (lql.folder / f"f.{number}").write_bytes(header + part.tobytes())
    spelt = [
        f"{name} {code}"
        + f"[{', '.join(f'{dim} = (n{dim} - 1) / 2' for dim in dims)}]" * (len(dims) > 0)
        for name, code, dims in fields
    ]
    options = f"endian => '{order}', mmap => {seed % 2 == 0}, record => '{', '.join(spelt)}'"
    found = lql.table(f"FROM read_binary('f.*', header => 'na i2, nb i2, nc i2', {options})")
    for name, _, dims in fields:
        cells = tuple(found[dim].to_numpy() for dim in ["record", *dims])
        assert_array_equal(as_numpy(found[name]), records[name][cells])
    used = {dim for _, _, dims in fields for dim in dims}
    assert found.num_rows == 7 * np.prod([sizes[dim] for dim in used])
    assert set(found["nb"].to_pylist()) == {2 * sizes["b"] + 1}


@pytest.mark.parametrize("order", "<>")
def test_fortran_records(lql, order):
    values = np.random.default_rng(0).normal(size=(5, 3, 2)).astype(order + "f8")
    with FortranFile(lql.folder / "f", "w", order + "u4") as file:
        file.write_record(np.array([3], order + "i4"))
        for number, matrix in enumerate(values):
            file.write_record(np.array([10 * number], order + "i4"))
            file.write_record(matrix)
    layout = f"'f', endian => '{order}', header => 'n i4', record => 'nc i4; m f8[i = n, j = 2]'"
    found = lql.table(f"FROM read_binary({layout}, fortran => true)")
    assert found["m"].to_pylist() == values.ravel().tolist()
    assert found["nc"].to_pylist()[::6] == [0, 10, 20, 30, 40]
    assert "fits with fortran => true" in lql.error(f"FROM read_binary({layout})")


def test_openqcd_flow_reads_as_numpy_reads_it(lql, shared):
    path = shared / "lattice-corpus/pyerrors/openqcd2r1.ms.dat"
    record = [("nc", "<i4"), *((name, "<f8", (101, 4)) for name in "wyq")]
    expected = np.fromfile(path, record, offset=20)
    found = lql.table(f"FROM read_binary('{path}', {OPENQCD})")
    for name in "wyq":
        assert_array_equal(found[name], expected[name].ravel())
    assert_array_equal(found["nc"][::404], expected["nc"])
    assert_allclose(
        lql.column(f"SELECT avg(y) FROM read_binary('{path}', {OPENQCD})"), 50.65526703851944
    )


def test_the_flow_scale_is_that_of_pyerrors(lql):
    assert lql.run("demo", ".").returncode == 0
    recipe = (lql.repository / "sql/recipes/flow_scale.sql").read_text()
    found = lql.table(
        f"CREATE VIEW scales AS {recipe} "
        "SELECT obs_value(t0), obs_error(t0) FROM scales ORDER BY ensemble"
    )
    for at, (name, length) in enumerate(zip("ABCD", [10, 12, 14, 16], strict=True)):
        first, second = [(lql.folder / f"glue/{name}/run{n}.ms.dat").read_bytes() for n in (1, 2)]
        (lql.folder / f"{name}r1.ms.dat").write_bytes(first + second[20:])
        t0 = pe.input.openQCD.extract_t0(str(lql.folder), name, 1, 0, length)
        t0.gamma_method()
        assert_allclose(
            [column[at].as_py() for column in found.columns], [t0.value, t0.dvalue], 1e-6
        )


def test_a_layout_is_exported_as_a_grid_and_read_by_ranges(lql, s3):
    records = np.zeros(
        6, [("nc", "i4"), ("w", "f8", (3, 2)), ("y", "f8", (3, 2)), ("q", "f8", (3, 2))]
    )
    records["nc"], records["y"] = np.arange(6) * 5, np.random.default_rng(0).normal(size=(6, 3, 2))
    content = np.array([1, 2, 2], "i4").tobytes() + np.float64(0.25).tobytes() + records.tobytes()
    (lql.folder / "flow").mkdir()
    (lql.folder / "flow/A.ms.dat").write_bytes(content)
    lql.results(f"COPY (FROM read_binary('flow/A.ms.dat', {OPENQCD})) TO 'flow.zarr'")
    exported = xr.open_zarr(lql.folder / "flow.zarr")
    assert (exported.y.dims, exported.nc.dims) == (("record", "flow", "t"), ("record",))
    assert_array_equal(exported.y, records["y"])
    assert exported.eps == 0.25
    s3.put(lql.folder / "flow", "flow/")
    remote = f"read_binary('s3://box/flow/{{run}}.ms.dat', {OPENQCD})"
    assert (
        lql.column(f"SELECT y FROM {remote} WHERE t = 1 AND run = 'A'")
        == records["y"][..., 1].ravel().tolist()
    )


TABLE = pd.DataFrame(
    {
        "n": np.arange(30) * 10,
        "plaquette": np.random.default_rng(0).random(30),
        "dH": np.linspace(-1, 1, 30),
    }
)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.savetxt(
            path, TABLE, ["%d", "%.17e", "%.17g"], header="A run\nn plaquette dH"
        ),
        lambda path: TABLE.to_csv(path, index=False),
        lambda path: TABLE.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
        lambda path: TABLE.to_csv(path, index=False, sep="\t", encoding="utf-16"),
        lambda path: path.write_bytes(
            gzip.compress(b"HMC of beta 6\n\n" + TABLE.to_csv(index=False).encode())
        ),
    ],
)
def test_columns_with_a_header(lql, save):
    save(lql.folder / "log")
    found = lql.table("FROM read_columns('log')").to_pandas()
    assert found.pop("line").tolist() == list(range(1, 31))
    pd.testing.assert_frame_equal(found, TABLE, check_exact=True)


def test_columns_in_a_file_for_each_configuration(lql):
    values = np.random.default_rng(0).normal(size=(3, 4, 2))
    for number, rows in enumerate(values):
        np.savetxt(lql.folder / f"cfg{5 * number + 5}.txt", rows, "%.17g")
    table = "read_columns('cfg{mc_time}.txt', names => ['re', 'im'])"
    lql.results(f"COPY (FROM {table}) TO 'all.zarr'")
    exported = xr.open_zarr(lql.folder / "all.zarr")
    assert_array_equal(exported.im, values[..., 1])
    assert (exported.mc_time.values.tolist(), exported.line.values.tolist()) == (
        [5, 10, 15],
        [1, 2, 3, 4],
    )
