"""The rarer structures of HDF5, sound and damaged, against libhdf5."""

import ctypes
import struct

import h5py
import numpy as np
import pytest

# For the calls that h5py does not wrap.
LIBHDF5 = ctypes.CDLL(h5py.h5p.__file__)
VALUES = [3.0, 1.0, 4.0, 1.5, 9.0, 2.5, 6.0]


@pytest.fixture
def path(lql):
    return lql.folder / "f.h5"


def values_of(lql, name="v"):
    return lql.column(f"SELECT value FROM read_hdf5('f.h5', group => '{name}')")


def handle(properties):
    return ctypes.c_int64(properties.id)


def test_links_in_a_heap_of_several_levels(lql, path):
    names = [f"{'meson_' * 8}{number}" for number in range(12_000)]
    with h5py.File(path, "w", libver="latest") as file:
        file["v"] = VALUES
        for name in names:
            file[name] = file["v"]
    assert values_of(lql, names[-1]) == VALUES


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_odd_attributes_block_nothing(lql, path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file["v"], file["named"] = VALUES, np.dtype("f4")
        attributes = file["v"].attrs
        attributes.create("beta", 6.25, dtype=file["named"])
        attributes.update({b"\xb5m": 1, "quad": np.longdouble(1), "self": file["v"].ref})
        attributes.update({"nothing": h5py.Empty("f8"), "units": "K"})
        attributes.update({f"more{number}": number for number in range(20)})
    table = lql.table("SELECT v FROM 'f.h5'")
    shown = table.field("v").metadata
    assert table["v"].to_pylist() == VALUES
    assert [shown[name] for name in (b"beta", b"units", b"more19")] == [b"6.25", b"K", b"19"]


def test_messages_that_datasets_share(lql, path):
    creation, every_kind = h5py.h5p.create(h5py.h5p.FILE_CREATE), 0x182A
    LIBHDF5.H5Pset_shared_mesg_nindexes(handle(creation), 1)
    LIBHDF5.H5Pset_shared_mesg_index(handle(creation), 0, every_kind, 1)
    with h5py.File(h5py.h5f.create(bytes(path), fcpl=creation)) as file:
        for name in "uvw":
            file.create_dataset(name, data=VALUES, compression="gzip").attrs["units"] = 7
    assert b"SMTB" in path.read_bytes()
    table = lql.table("SELECT u + v - w AS sum, w FROM 'f.h5'")
    assert (table["sum"].to_pylist(), table.field("w").metadata[b"units"]) == (VALUES, b"7")


@pytest.mark.parametrize("version", [1, 2])
def test_layout_messages_of_old_libraries(lql, path, version):
    with h5py.File(path, "w", libver="earliest") as file:
        file["v"] = VALUES
        address = file["v"].id.get_offset()
    written = struct.pack("<2B2Q6x", 3, 1, address, 8 * len(VALUES))
    old = struct.pack("<3B5xQ2I", version, 2, 1, address, len(VALUES), 8)
    assert written in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(written, old))
    with h5py.File(path) as file:
        assert values_of(lql) == file["v"][:].tolist() == VALUES


def test_an_edge_chunk_that_skips_its_filters(lql, path):
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_chunk((3,))
    creation.set_shuffle()
    assert LIBHDF5.H5Pset_chunk_opts(handle(creation), 2) == 0
    with h5py.File(path, "w", libver="latest") as file:
        space = h5py.h5s.create_simple((len(VALUES),))
        h5py.h5d.create(file.id, b"v", h5py.h5t.IEEE_F64LE, space, creation)
        file["v"][:] = VALUES
    assert values_of(lql) == VALUES


@pytest.mark.parametrize("dtype", [">i2", "<i2", ">u4"])
@pytest.mark.parametrize("bits", [0, 16])
def test_scaleoffset_without_a_bit_to_spare(lql, path, dtype, bits):
    with h5py.File(path, "w") as file:
        values = np.array([np.iinfo(dtype).min, 258, np.iinfo(dtype).max], dtype)
        file.create_dataset("v", data=values, scaleoffset=bits)
    with h5py.File(path) as file:
        assert values_of(lql) == file["v"][:].tolist()


def test_the_complex_type_of_hdf5_2(lql, path):
    with h5py.File(path, "w", libver="latest") as file:
        h5py.h5d.create(file.id, b"v", h5py.h5t.COMPLEX_IEEE_F64LE, h5py.h5s.create_simple((2,)))
        file["v"][:] = np.array([0.5 - 2j, 3j])
    assert values_of(lql) == [{"re": 0.5, "im": -2}, {"re": 0, "im": 3}]


@pytest.mark.parametrize("options", [{}, {"chunks": (2,), "compression": "gzip"}])
def test_records_are_structs(lql, path, options):
    fields = [("flag", "?"), ("n", ">i2"), ("tag", "S4"), ("p", "f4", 2)]
    fields += [("at", [("x", "f8"), ("y", "u1")]), ("note", h5py.string_dtype())]
    rows = [(n > 0, -n, b"t" * n, [n, 0.5], (n / 4, n), "é" * n) for n in range(3)]
    with h5py.File(path, "w") as file:
        file.create_dataset("v", data=np.array(rows, np.dtype(fields, align=True)), **options)
    assert values_of(lql) == [
        {"flag": flag, "n": n, "tag": tag.decode(), "p": p, "at": {"x": x, "y": y}, "note": note}
        for flag, n, tag, p, (x, y), note in rows
    ]
    assert lql.column("SELECT sum(v['at']['x']) FROM 'f.h5'") == [0.75]


def test_plain_hdf5_masks_nothing_unasked(lql, path):
    stored = [0.0, 9.969209968386869e36]
    with h5py.File(path, "w") as file:
        file["v"] = stored
        file["v"].attrs["_ARRAY_DIMENSIONS"] = ["x"]
    assert values_of(lql) == stored


def test_a_user_block_may_hold_json(lql, path):
    with h5py.File(path, "w", userblock_size=1 << 15) as file:
        file["v"] = VALUES
    with path.open("r+b") as file:
        file.write(b'{"beta": 6.0}')
    assert lql.column("SELECT v FROM 'f.h5'") == VALUES


@pytest.mark.parametrize(
    ("block", "maxshape"), [(b"FADB", None), (b"EAIB", (None, 6)), (b"BTLF", (None, None))]
)
def test_a_damaged_index_that_libhdf5_refuses(lql, path, block, maxshape):
    with h5py.File(path, "w", libver="latest") as file:
        file.create_dataset("v", data=np.ones((2, 6)), chunks=(1, 3), maxshape=maxshape)
        address = file["v"].id.get_chunk_info_by_coord((0, 3)).byte_offset
    content = bytearray(path.read_bytes())
    content[content.index(struct.pack("<Q", address), content.index(block))] ^= 8
    path.write_bytes(content)
    with h5py.File(path) as file, pytest.raises(OSError, match="checksum"):
        file["v"][:]
    error = lql.error("SELECT sum(v) FROM 'f.h5'")
    assert "f.h5" in error and "damaged" in error
