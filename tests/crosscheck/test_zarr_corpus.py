"""Public stores from other implementations read as zarr-python and xarray read them."""

import json
import zipfile

import numcodecs
import numpy as np
import pyarrow as pa
import pytest
import zarr

pytestmark = pytest.mark.filterwarnings("ignore")

MAY_BE_REFUSED = ("zfpy", "optional")


def arrays_in(folder):
    for path in sorted([*folder.rglob(".zarray"), *folder.rglob("zarr.json")]):
        document = json.loads(path.read_text())
        if "shape" in document:
            yield path.parent, document


def read_legacy(folder, document):
    """For the version 2 stores that zarr-python 3 misreads or refuses."""
    shape, chunks, order = document["shape"], document["chunks"], document["order"]
    counts = [-(-length // chunk) for length, chunk in zip(shape, chunks, strict=True)]
    padded = np.zeros(np.multiply(counts, chunks), document["dtype"])
    for index in np.ndindex(*counts):
        data = folder.joinpath(*map(str, index)).read_bytes()
        if document["compressor"]:
            data = numcodecs.get_codec(document["compressor"]).decode(data)
        place = tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, chunks, strict=True))
        padded[place] = np.frombuffer(data, document["dtype"]).reshape(chunks, order=order)
    return padded[tuple(slice(length) for length in shape)]


def read_array(folder):
    """zarr-python 3 has no JSON codec. The corpus's one such array is a single chunk."""
    if "json2" in folder.name:
        return numcodecs.JSON().decode((folder / "0").read_bytes())
    return zarr.open(folder, mode="r")[...]


def assert_same_values(column, expected, name):
    expected = np.asarray(expected).ravel()
    if expected.dtype.kind in "Mm" and column.type == pa.int64():
        ours = column.fill_null(np.iinfo(np.int64).min).to_numpy().view(expected.dtype)
    else:
        ours = column.to_numpy()
    if expected.dtype.kind == "S":
        expected = np.char.decode(expected, "latin-1")
    if expected.dtype.kind in "UTO":
        assert ours.tolist() == expected.tolist(), name
    else:
        np.testing.assert_array_equal(ours, expected, err_msg=name)


def test_every_array(lql, shared):
    read = 0
    for folder, document in arrays_in(shared / "zarr-corpus"):
        sql = f"SELECT value FROM read_zarr('{folder}', decode => false)"
        if refused := [word for word in MAY_BE_REFUSED if word in json.dumps(document)]:
            assert refused[0] in lql.error(sql)
            continue
        is_legacy = any(part in str(folder) for part in ("nested_legacy", "re/14", "re/15"))
        expected = read_legacy(folder, document) if is_legacy else read_array(folder)
        assert_same_values(lql.table(sql)["value"], expected, str(folder))
        read += 1
    assert read >= 191


def test_zipped_stores(lql, shared):
    for path in sorted((shared / "zarr-corpus/zarrita").rglob("*.zip")):
        root = lql.folder / path.parent.name / path.stem
        zipfile.ZipFile(path).extractall(root)
        root = root / "data.zarr" if (root / "data.zarr").exists() else root
        readable = f"SELECT path FROM zarr_arrays('{path}') WHERE problem IS NULL"
        names = lql.table(readable)["path"].to_pylist()
        assert len(names) > 10
        read = "SELECT value FROM read_zarr('{}', group => '{}', decode => false);"
        tables = lql.results("".join(read.format(path, name) for name in names))
        for name, table in zip(names, tables, strict=True):
            assert_same_values(table["value"], read_array(root / name), name)


@pytest.mark.parametrize("version", [2, 3])
def test_bcsd_gives_xarrays_figures(lql, shared, version):
    path = shared / f"zarr-corpus/pizzarr/bcsd_v{version}.zarr.zip"
    columns = "count(*), count(tas), avg(tas), avg(pr), min(time)::DATE, max(time)::DATE"
    row = [column[0].as_py() for column in lql.table(f"SELECT {columns} FROM '{path}'").columns]
    assert row[:4] == pytest.approx([12 * 33 * 81, 24960, 15.4893235, 101.2643289], rel=1e-7)
    assert list(map(str, row[4:])) == ["1999-01-31", "1999-12-31"]


@pytest.mark.parametrize(
    ("fill", "names", "expected"),
    [(-9, None, [0, None, 2]), (0, None, [0, -9, 2]), (-9, ["x"], [0, -9, 2])],
)
def test_a_fill_value_still_masks_after_conversion_to_version_3(lql, fill, names, expected):
    options = {"fill_value": fill, "dimension_names": names}
    options["attributes"] = {"_ARRAY_DIMENSIONS": ["x"]}
    zarr.create_array(lql.folder / "a.zarr", data=np.array([0.0, -9.0, 2.0]), **options)
    assert lql.table("SELECT value FROM 'a.zarr' ORDER BY x")["value"].to_pylist() == expected
