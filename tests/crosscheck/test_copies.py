"""A copy of a store opens in xarray as its source does, and an append spoils nothing."""

import numcodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from test_exports import reopened
from test_zarr_xarray import random_coordinate, random_variable

pytestmark = pytest.mark.filterwarnings("ignore")

TABLE = "CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION 's.zarr';"
ATTRIBUTES = {"units": "K", "valid_range": [0, 1.5], "flag": True, "worst": np.nan, "n": {"a": 1}}


def random_dataset(rng):
    """With auxiliary coordinates, attributes, and at times a grid mapping and bounds."""
    sizes = {dim: int(rng.integers(1, 5)) for dim in "tyx"[: rng.integers(1, 4)]}

    def attributes():
        return {key: value for key, value in ATTRIBUTES.items() if rng.random() < 0.3}

    def array(dims):
        values, encoding = random_variable(rng, [sizes[dim] for dim in dims])
        attrs = attributes() if np.asarray(values).dtype.kind not in "mM" else {}
        return xr.Variable(dims, values, attrs, encoding)

    def some_dims():
        return [dim for dim in sizes if rng.random() < 0.6]

    labels = {dim: random_coordinate(rng, length) for dim, length in sizes.items()}
    coordinates = {dim: label for dim, label in labels.items() if label is not None}
    coordinates |= {name: array(some_dims()) for name in ("lat", "height") if rng.random() < 0.6}
    data = xr.Dataset({"a": array(list(sizes)), "b": array(some_dims())}, coordinates, attributes())
    if rng.random() < 0.3:
        data["crs"] = xr.Variable([], 0, {"grid_mapping_name": "latitude_longitude"})
        data["a"].attrs["grid_mapping"] = "crs"
    if rng.random() < 0.3:
        data = data.assign_coords(t=("t", np.arange(sizes["t"]) + 0.5, {"bounds": "edges"}))
        data["edges"] = (("t", "side"), np.ones((sizes["t"], 2)))
    return data


@pytest.mark.parametrize("seed", range(40))
def test_a_copy_opens_as_its_source(lql, seed):
    rng = np.random.default_rng(seed)
    random_dataset(rng).to_zarr(lql.folder / "s.zarr", zarr_format=int(rng.choice([2, 3])))
    sql = f"COPY (SELECT * FROM 's.zarr') TO 'o.zarr' OPTIONS (zarr_format {rng.choice([2, 3])})"
    ran = lql.run("-c", sql)
    assert ran.returncode == 0, ran.stderr
    expected = reopened(lql.folder / "s.zarr")
    assert b"lacks" not in ran.stderr
    xr.testing.assert_identical(reopened(lql.folder / "o.zarr"), expected)


def test_results_are_variables_whatever_their_type(lql):
    times = np.array(["2000-01-01", "2000-01-02"], "M8[ns]")
    xr.Dataset({"a": (("t", "x"), np.ones((2, 3)))}, {"t": times}).to_zarr(lql.folder / "s.zarr")
    lql.results("COPY (SELECT x, count(*) n, max(t) last FROM 's.zarr' GROUP BY x) TO 'o.zarr'")
    expected = xr.Dataset({"n": ("x", [2] * 3), "last": ("x", [times[1]] * 3)}, {"x": range(3)})
    xr.testing.assert_equal(reopened(lql.folder / "o.zarr"), expected)


def test_attributes_follow_the_query(lql):
    mapped = {"units": "mm", "grid_mapping": "crs"}
    xr.Dataset({"a": ("x", [1.0], mapped), "crs": 0}).to_zarr(lql.folder / "s.zarr")
    lql.results("COPY (SELECT x, with_metadata(a, 'units', 'm') AS a FROM 's.zarr') TO 'o.zarr'")
    assert reopened(lql.folder / "o.zarr")["a"].attrs == {**mapped, "units": "m"}


def test_a_parquet_folder_hides_no_nan_and_keeps_its_times(lql):
    store = zarr.create_group(lql.folder / "s.zarr")
    store.create_array("t", data=np.array([1, 2], "M8[s]"), dimension_names=["t"])
    rows = (
        "SELECT t, 1 AS k, CASE WHEN t = '1970-01-01T00:00:01' THEN 'NaN'::DOUBLE ELSE 0 END AS v"
    )
    for folder, layout in ("plain", ""), ("keyed", "PARTITIONED BY (k)"):
        lql.results(f"COPY ({rows} FROM 's.zarr') TO '{folder}/' {layout}")
        [file] = (lql.folder / folder).rglob("*.parquet")
        assert pa.types.is_timestamp(pq.read_schema(file).field("t").type)
        column = pq.read_metadata(file).row_group(0).to_dict()["columns"][-1]
        assert (column["path_in_schema"], column["is_stats_set"]) == ("v", False)


def test_an_append_writes_checksums_that_numcodecs_accepts(lql):
    encoding = {"a": {"compressors": [numcodecs.Fletcher32()], "chunks": (3,)}}
    data = xr.Dataset({"a": ("x", np.uint8([1, 2]))})
    data.to_zarr(lql.folder / "s.zarr", zarr_format=2, encoding=encoding)
    lql.results(TABLE + "INSERT INTO z VALUES (2, 3), (3, 255)")
    assert list(reopened(lql.folder / "s.zarr")["a"]) == [1, 2, 3, 255]


def test_an_append_keeps_old_cells_and_attributes_as_they_are(lql):
    marks = {"missing_value": -1.0, "_FillValue": -2.0, "worst": np.nan}
    data = xr.Dataset({"a": ("x", [-1.0, np.nan], marks), "s": ("x", np.array([b"\xe9", b"ab"]))})
    encoding = {name: {"chunks": (4,)} for name in "as"}
    data.to_zarr(lql.folder / "s.zarr", zarr_format=2, encoding=encoding)
    lql.results(TABLE + "INSERT INTO z VALUES (2, 3.0, 'c')")
    store = zarr.open_group(lql.folder / "s.zarr")
    np.testing.assert_array_equal(store["a"][:], [-1, np.nan, 3])
    assert list(store["s"][:]) == [b"\xe9", b"ab", b"c"]
    assert np.isnan(store["a"].attrs["worst"])


def test_an_append_that_would_merge_labels_or_break_a_tree_is_refused(lql):
    days = ("t", np.float32([60000]), {"units": "days since 1850-01-01"})
    nodes = {"/": xr.Dataset({"a": ("t", [1.0])}, {"t": days})}
    xr.DataTree.from_dict(nodes).to_zarr(lql.folder / "s.zarr")
    insert = TABLE + "INSERT INTO z VALUES ('2014-04-{}', 2.0)"
    assert "Nothing was appended" in lql.error(insert.format("11T00:01:00"))
    nodes["/g"] = xr.Dataset({"b": ("t", [3.0])})
    xr.DataTree.from_dict(nodes).to_zarr(lql.folder / "s.zarr", mode="w")
    assert "g/b" in lql.error(insert.format("12"))
    assert xr.open_datatree(lql.folder / "s.zarr", engine="zarr")["g"].sizes == {"t": 1}
