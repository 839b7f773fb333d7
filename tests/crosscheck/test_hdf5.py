"""Plain HDF5 files against h5py's reading."""

import os

import h5py
import hdf5plugin
import numpy as np
import pytest
from labelled import assert_same

# Once netCDF4 is imported, h5py would take its plugins, which are built for another libhdf5.
hdf5plugin.register(force=True)

SEEDS = range(int(os.environ.get("LATTICEQL_SEEDS", 12)))
NUMBERS = ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
COMPRESSORS = [
    {},
    {"compression": "gzip"},
    {"compression": "lzf"},
    {"compression": "szip"},
    {"scaleoffset": 0},
    *map(dict, [hdf5plugin.Zstd(), hdf5plugin.BZip2(), hdf5plugin.LZ4(), hdf5plugin.Blosc()]),
    dict(hdf5plugin.LZ4(nbytes=64)),
    dict(hdf5plugin.Bitshuffle()),
]


def value(lql, name):
    return f"SELECT value FROM read_hdf5('{lql.folder / 'f.h5'}', group => '{name}')"


def assert_reads(lql, names):
    tables = lql.results(";".join(value(lql, name) for name in names))
    with h5py.File(lql.folder / "f.h5") as file:
        for name, table in zip(names, tables, strict=True):
            dataset = file[name]
            what = f"{dataset} {dataset.chunks} {dataset.maxshape} {dataset._filters}"
            assert_same(table["value"], dataset[()], what=what)


def random_values(rng, shape):
    numbers = rng.integers(0, rng.choice([3, 120, 2**31]), shape)
    kind = rng.choice([*NUMBERS, "?", "S5", "O"])
    if kind in ("S5", "O"):
        return np.asarray(numbers.astype("S5"), h5py.string_dtype() if kind == "O" else kind)
    numbers = numbers % 999 - 50 if kind == "f2" else numbers - 50
    return np.asarray(numbers * (1 + 2j) if kind[0] == "c" else numbers).astype(
        rng.choice(["<", ">"]) + kind
    )


def random_chunking(rng, values):
    """Between them, these give each kind of index."""
    spare = [[0, 0], [0, 5], [0, None], [None, None]][rng.integers(4)]
    maxshape = [None if (more := rng.choice(spare)) is None else n + more for n in values.shape]
    chunks = values.shape if rng.random() < 0.15 else [rng.integers(1, n + 1) for n in values.shape]
    options = {"chunks": tuple(chunks), "maxshape": tuple(maxshape)}
    compressor, kind = COMPRESSORS[rng.integers(len(COMPRESSORS))], values.dtype.kind
    if "scaleoffset" in compressor:
        return {**options, **compressor} if kind in "iu" else options
    if compressor.get("compression") == "szip" and (kind not in "iuf" or np.prod(chunks) < 8):
        return options
    checks = {"shuffle": rng.random() < 0.5, "fletcher32": rng.random() < 0.3}
    return options if kind == "O" else {**options, **compressor, **checks}


def add_dataset(rng, file, name):
    values = random_values(rng, rng.integers(1, 13, rng.integers(0, 4)))
    options, creation = {}, h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout = rng.choice(["chunked", "contiguous", "compact"], p=[0.8, 0.1, 0.1])
    if layout == "chunked" and values.ndim > 0:
        options = random_chunking(rng, values)
        if rng.random() < 0.2:
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    elif layout == "compact":
        creation.set_layout(h5py.h5d.COMPACT)
    if values.dtype.kind in "iufc" and rng.random() < 0.5:
        options["fillvalue"] = np.array(9, values.dtype)
    dataset = file.create_dataset(name, values.shape, values.dtype, dcpl=creation, **options)
    written = tuple(slice(rng.integers(n) if rng.random() < 0.3 else 0, n) for n in values.shape)
    if rng.random() < 0.95:
        dataset[written] = values[written]
    if "chunks" in options and rng.random() < 0.2:
        dataset.resize([rng.integers(1, (n or 20) + 1) for n in dataset.maxshape])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("libver", ["earliest", "v110", "latest"])
def test_random_files_are_what_h5py_reads(lql, libver, seed):
    rng = np.random.default_rng(seed)
    names = [f"{rng.choice(['', 'a/', 'a/b/'])}d{number}" for number in range(40)]
    options = {"userblock_size": rng.choice([0, 512, 16384]), "track_order": rng.random() < 0.3}
    with h5py.File(lql.folder / "f.h5", "w", libver=libver, **options) as file:
        for name in names:
            add_dataset(rng, file, name)
    assert_reads(lql, names)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_large_indexes_and_groups(lql, libver):
    values = np.arange(150 * 140).reshape(150, 140)
    shapes = {"fixed": (160, 150), "rows": (None, 150), "columns": (160, None), "both": (None,) * 2}
    with h5py.File(lql.folder / "f.h5", "w", libver=libver) as file:
        for name, maxshape in shapes.items():
            file.create_dataset(name, data=values, chunks=(1, 2), maxshape=maxshape, shuffle=True)
        for number in range(1500):
            file[f"many/d{number}"] = number
    assert_reads(lql, [*shapes, "many/d1234"])
    assert lql.table("SELECT * FROM list_arrays('f.h5', group => 'many')").num_rows == 1500


def test_integers_in_some_of_their_bits_and_padded_texts(lql):
    with h5py.File(lql.folder / "f.h5", "w") as file:
        space, narrow = h5py.h5s.create_simple((4,)), h5py.h5t.STD_I32BE.copy()
        narrow.set_precision(21)
        narrow.set_offset(3)
        creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        creation.set_chunk((3,))
        creation.set_filter(h5py.h5z.FILTER_NBIT)
        h5py.h5d.create(file.id, b"nbit", narrow, space, creation)
        file["nbit"][:] = [-(2**20), -1, 5, 2**20 - 1]
        fortran = h5py.h5t.FORTRAN_S1.copy()
        fortran.set_size(5)
        h5py.h5d.create(file.id, b"fortran", fortran, space)
        file["fortran"][:] = np.array([b"a b", b"", b"abcde", b" a"])
    assert_reads(lql, ["nbit", "fortran"])


def test_scales_and_labels_name_dimensions(lql):
    with h5py.File(lql.folder / "f.h5", "w") as file:
        file["v"], file["depth"] = np.arange(6).reshape(3, 2), [0.5, 1.5, 2.5]
        file["depth"].make_scale()
        file["v"].dims[0].attach_scale(file["depth"])
        file["v"].dims[1].label = "side"
        file["alias"], file["loop"] = h5py.SoftLink("/v"), file["/"]
        file["dangling"] = h5py.SoftLink("/nothing")
    rows = lql.table("SELECT * FROM 'f.h5' WHERE depth > 2").to_pylist()
    assert rows == [{"depth": 2.5, "side": n, "alias": 4 + n, "v": 4 + n} for n in range(2)]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_what_cannot_be_read_says_why_and_blocks_nothing(lql, libver):
    with h5py.File(lql.folder / "other.h5", "w") as other:
        other["secret"] = [4, 5, 6]
    with h5py.File(lql.folder / "f.h5", "w", libver=libver) as file:
        file["good"], file["link"] = [1, 2, 3], h5py.ExternalLink("other.h5", "secret")
        file["table"] = np.zeros(9, [("a", "i4"), ("b", np.longdouble)])
        file["quad"] = np.zeros(3, np.longdouble)
        file.create_dataset("ragged", (3,), h5py.vlen_dtype("i4"))
        file.create_dataset("outside", (3,), "i8", external=[("other.h5", 0, 24)])
        file.create_dataset("zfp", data=np.ones(3), **hdf5plugin.Zfp(rate=8))
        file.create_dataset("absurd", (2**31, 2**31), "f8", chunks=(1, 1))
        layout = h5py.VirtualLayout((3,), "i8")
        layout[:] = h5py.VirtualSource("other.h5", "secret", (3,))
        file.create_virtual_dataset("virtual", layout)
    causes = {
        "link": "such links are not followed",
        "table": "field 'b'",
        "quad": "16 bytes",
        "ragged": "varying length",
        "outside": "external storage is not followed",
        "zfp": "filter 32013",
        "absurd": "too large",
        "virtual": "virtual dataset",
    }
    assert lql.table("SELECT good FROM 'f.h5'")["good"].to_pylist() == [1, 2, 3]
    listed = {
        row["path"]: row["problem"]
        for row in lql.table("SELECT * FROM list_arrays('f.h5')").to_pylist()
    }
    for name, cause in causes.items():
        error = lql.error(f"SELECT * FROM read_hdf5('f.h5', variables => ['{name}'])")
        assert f"f.h5/{name}" in error
        assert cause in error
        assert cause in listed[name]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_damage_is_never_a_crash(lql, libver):
    rng = np.random.default_rng(1)
    with h5py.File(lql.folder / "f.h5", "w", libver=libver) as file:
        for number in range(12):
            add_dataset(rng, file, f"d{number}")
    whole, failures = np.fromfile(lql.folder / "f.h5", "u1"), 0
    script = ";".join(f"{value(lql, f'd{number}')} LIMIT 999" for number in range(12))
    for _ in range(4 * len(SEEDS)):
        changed = whole.copy()
        changed[rng.choice(np.flatnonzero(whole), 6)] = rng.choice([0, 1, 127, 255], 6)
        changed.tofile(lql.folder / "f.h5")
        ran = lql.run("-c", script, timeout=60)
        assert b"panic" not in ran.stderr
        assert ran.returncode == 0 or (ran.returncode == 1 and b"f.h5" in ran.stderr)
        failures += ran.returncode
    assert failures > 0
