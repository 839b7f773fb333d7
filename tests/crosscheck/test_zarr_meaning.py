"""Stores of other writers and odd layouts mean what they mean to xarray, or to their writer."""

import json

import numcodecs as nc
import numpy as np
import pytest
import xarray as xr
import zarr

pytestmark = pytest.mark.filterwarnings("ignore")


def write(path, name, dims, values, **options):
    """A version 2 array, which the result edits as a JSON document."""
    group = zarr.open_group(path, mode="a", zarr_format=2)
    attributes = {"_ARRAY_DIMENSIONS": dims}
    options = {"attributes": attributes, "fill_value": None, **options}
    group.create_array(name, data=np.asarray(values), **options)
    return path / name / ".zarray"


def patch(document, **members):
    document.write_text(json.dumps(json.loads(document.read_text()) | members))


def columns(lql, source):
    return lql.table(f"SELECT * FROM {source}").to_pydict()


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("source", ["read_zarr('t.zarr', group => 'a/b')", "'t.zarr/a/b'"])
def test_a_group_inherits_the_coordinates_above_it(lql, version, source):
    groups = {
        "/": xr.Dataset(coords={"lat": [60.0, 50.0]}),
        "a": xr.Dataset(coords={"time": np.array(["2000-01-01"], "M8[ns]")}),
        "a/b": xr.Dataset({"v": (["time", "lat"], [[1.0, 2.0]])}),
    }
    xr.DataTree.from_dict(groups).to_zarr(lql.folder / "t.zarr", zarr_format=version)
    tree = xr.open_datatree(lql.folder / "t.zarr", engine="zarr")
    expected = tree["a/b"].to_dataset().to_dataframe(["time", "lat"]).reset_index()
    assert columns(lql, source) == expected.to_dict("list")


def test_a_repeated_dimension_has_its_labels_twice(lql):
    write(lql.folder / "s.zarr", "op", ["op"], [5, 7])
    write(lql.folder / "s.zarr", "cov", ["op", "op"], [[1, 2], [3, 4]])
    expected = {"op": [5, 5, 7, 7], "op_1": [5, 7, 5, 7], "cov": [1, 2, 3, 4]}
    assert columns(lql, "'s.zarr'") == expected


def test_characters_are_joined_and_scalars_have_no_axis(lql):
    path = lql.folder / "s.zarr"
    letters = np.array([b"Oslo", b"Rio"], "S4").view("S1").reshape(2, 4)
    write(path, "name", ["station", "string4"], letters)
    write(path, "v", ["station"], [1.0, 2.0])
    write(path, "height", ["_scalar_"], [2.0])
    names = [name.decode() for name in xr.open_zarr(path)["name"].values]
    expected = {"station": [0, 1], "name": names, "v": [1.0, 2.0], "height": [2.0, 2.0]}
    assert columns(lql, "'s.zarr'") == expected


def test_a_shuffle_of_width_zero_has_the_width_of_the_type(lql):
    values = np.float32([2, 3, 6, 7])
    document = write(lql.folder / "s.zarr", "v", ["x"], values, filters=[nc.Shuffle(4)])
    patch(document, filters=[{"id": "shuffle", "elementsize": 0}])
    assert columns(lql, "'s.zarr'")["v"] == values.tolist()


@pytest.mark.parametrize(("stored", "meant"), [("M8[D]", "M8[s]"), ("m8[ms]", "m8[s]")])
def test_astype_converts_units_of_time(lql, stored, meant):
    values = (86400 * np.array([-3, 0, 11000])).astype(meant)
    filters = [nc.AsType(f"<{stored}", f"<{meant}")]
    write(lql.folder / "s.zarr", "v", ["x"], values, filters=filters)
    assert columns(lql, "'s.zarr'")["v"] == values.tolist()


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize("checksum", [nc.CRC32, nc.CRC32C, nc.Adler32])
def test_checksums_at_either_end(lql, checksum, location):
    write(lql.folder / "s.zarr", "v", ["x"], [1, 2, 3], compressors=checksum(location=location))
    assert columns(lql, "'s.zarr'")["v"] == [1, 2, 3]
    chunk = bytearray((lql.folder / "s.zarr/v/0").read_bytes())
    chunk[9] ^= 1
    (lql.folder / "s.zarr/v/0").write_bytes(chunk)
    assert "s.zarr/v/0" in lql.error("SELECT v FROM 's.zarr'")


def test_packing_by_codecs_and_no_codecs(lql):
    group = zarr.open_group(lql.folder / "s.zarr")
    for name in "ab":
        options = {"compressors": None, "dimension_names": ["x"]}
        group.create_array(name, data=np.uint16([10, 25]), **options)
    codecs = [
        {"name": "scale_offset", "configuration": {"scale": 10, "offset": 100}},
        {"name": "cast_value", "configuration": {"data_type": "uint16"}},
        {"name": "bytes", "configuration": {"endian": "little"}},
    ]
    patch(lql.folder / "s.zarr/a/zarr.json", data_type="float32", codecs=codecs)
    patch(lql.folder / "s.zarr/b/zarr.json", codecs=[])
    assert columns(lql, "'s.zarr'") == {"x": [0, 1], "a": [101, 102.5], "b": [10, 25]}


def test_stores_follow_each_other_along_the_dimension_that_differs(lql):
    whole = xr.Dataset(
        {"v": (["x", "t"], np.arange(8).reshape(2, 4))}, {"x": [5, 6], "t": range(4)}
    )
    for part in range(2):
        whole.isel(t=slice(2 * part, 2 * part + 2)).to_zarr(lql.folder / f"{part}.zarr")
    ours = lql.table("SELECT * FROM read_zarr('*.zarr') ORDER BY x, t").to_pydict()
    assert ours == whole.to_dataframe().reset_index().to_dict("list")
