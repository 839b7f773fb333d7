"""Other tools read the exports exactly."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.parquet as pq
import pytest
import tensorstore as ts
import xarray as xr
import zarr
from test_zarr_xarray import write_random_store

pytestmark = pytest.mark.filterwarnings("ignore")


def test_three_engines_read_the_parquet(lql, shared):
    source = f"SELECT * FROM read_correlators('{shared}/charmonium/corr_vector.dat')"
    lql.results(f"COPY ({source}) TO 'c.parquet' OPTIONS (max_row_group_size 2000)")
    path, expected = lql.folder / "c.parquet", lql.table(source).to_pydict()
    assert pq.read_table(path).to_pydict() == expected
    assert pl.read_parquet(path).to_dict(as_series=False) == expected
    assert duckdb.read_parquet(str(path)).to_arrow_table().to_pydict() == expected
    assert pq.read_metadata(path).metadata[b"latticeql.format_version"] == b"1"
    assert pq.read_schema(path).metadata[b"latticeql.lt"] == b"64"


def weather(start, days):
    rng = np.random.default_rng(start)
    time = pd.date_range("2000-01-01", periods=start + days, freq="12h")[start:]
    values = np.where(rng.random((days, 3)) < 0.2, np.nan, rng.integers(0, 999, (days, 3)) / 4)
    variables = {
        "tas": (("time", "lat"), values, {"units": "K", "valid_range": [0, 400]}),
        "note": ("time", [f"day {day}" for day in range(start, start + days)]),
        "weight": ("lat", [0.5, 1.0, 2.0]),
    }
    coordinates = {"time": time, "lat": np.float32([0.3, 0.2, 0.1])}
    data = xr.Dataset(variables, coordinates, {"title": "it's 5", "version": 5})
    return data.assign(note=data["note"].astype(object))


def reopened(path):
    data = xr.open_zarr(path, chunks=None).load()
    data.attrs.pop("latticeql.format_version", None)
    data.attrs.pop("latticeql.columns", None)
    return data


@pytest.mark.parametrize(
    "options",
    ["zarr_format 2", "chunks '2,2', shards '4,2'", "chunk_bytes 30, compression 'blosc'"],
)
def test_xarray_and_tensorstore_read_a_copy(lql, options):
    weather(0, 7).to_zarr(lql.folder / "in.zarr")
    lql.results(f"COPY (SELECT * FROM 'in.zarr') TO 'out.zarr' STORED AS ZARR OPTIONS ({options})")
    xr.testing.assert_identical(reopened(lql.folder / "out.zarr"), weather(0, 7))
    driver = "zarr" if "format 2" in options else "zarr3"
    array = ts.open({"driver": driver, "kvstore": f"file://{lql.folder}/out.zarr/tas"}).result()
    np.testing.assert_array_equal(array.read().result(), weather(0, 7)["tas"])


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("decode", ["true", "false"])
def test_random_stores_survive_a_copy(lql, seed, decode):
    write_random_store(np.random.default_rng(seed), lql.folder / "in.zarr")
    options = f"zarr_format {2 + seed % 2}" + (", fill_value '111'" if decode == "true" else "")
    source = f"SELECT * FROM read_zarr('in.zarr', decode => {decode})"
    lql.results(f"COPY ({source}) TO 'out.zarr' OPTIONS ({options})")
    ours, expected = reopened(lql.folder / "out.zarr"), reopened(lql.folder / "in.zarr")
    xr.testing.assert_equal(ours, expected.transpose(*ours["a"].dims))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("order", ["", "ORDER BY tas"])
def test_append_to_a_store_that_xarray_wrote(lql, version, consolidated, order):
    packed = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1, "chunks": (3, 2)}
    options = {"zarr_format": version, "consolidated": consolidated, "encoding": {"tas": packed}}
    weather(0, 4).to_zarr(lql.folder / "all.zarr", **options)
    weather(4, 6).to_zarr(lql.folder / "new.zarr")
    insert = "CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION 'all.zarr';"
    insert += f"INSERT INTO z SELECT * FROM 'new.zarr' {order}"
    assert "other values of 'weight'" in lql.error(insert.replace("*", "* REPLACE (7 AS weight)"))
    lql.results(insert)
    assert "already has time" in lql.error(insert)
    expected = xr.concat([weather(0, 4), weather(4, 6)], "time", data_vars="minimal")
    xr.testing.assert_identical(reopened(lql.folder / "all.zarr"), expected)
    assert (lql.folder / "all.zarr/.zmetadata").exists() == (consolidated and version == 2)


def test_rows_beyond_the_memory_limit(lql):
    rows = "SELECT value % 1000 AS x, value / 1000 AS y, value::DOUBLE AS a FROM range(2000000)"
    sql = f"COPY ({rows}) TO 'big.zarr' OPTIONS (dims 'x,y', chunks '100,500')"
    ran = lql.run("--memory-limit", "24M", "-c", sql)
    assert ran.returncode == 0, ran.stderr
    expected = np.arange(2_000_000).reshape(2000, 1000).T
    np.testing.assert_array_equal(reopened(lql.folder / "big.zarr")["a"], expected)


def test_exports_to_s3(lql, s3):
    weather(0, 7).to_zarr(lql.folder / "in.zarr")
    early = "COPY (SELECT * FROM 'in.zarr' WHERE time < '2000-01-02') TO 's3://box/w.zarr'"
    tables = lql.results(f"""
        {early}; {early} OPTIONS (overwrite true);
        CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION 's3://box/w.zarr';
        INSERT INTO z SELECT * FROM 'in.zarr' WHERE time >= '2000-01-02';
        COPY z TO 's3://box/w.parquet';
        COPY z TO 's3://box/parts/' STORED AS PARQUET;
        CREATE EXTERNAL TABLE parts STORED AS PARQUET LOCATION 's3://box/parts/';
        SELECT tas FROM 'in.zarr'; SELECT tas FROM 's3://box/w.parquet'; SELECT tas FROM parts
    """)
    assert tables[0].to_pydict() == tables[1].to_pydict() == tables[2].to_pydict()
    assert "this store exists" in lql.error(early)


def test_a_failed_append_leaves_no_values_beyond_the_end(lql):
    data = xr.Dataset({"v": ("t", [1.0, 2.0, 3.0])}, {"t": [0, 1, 2]})
    data.to_zarr(lql.folder / "s.zarr", encoding={"v": {"chunks": (2,)}}, consolidated=False)
    later = xr.Dataset({"v": ("t", np.arange(40.0))}, {"t": 3 + np.arange(40)})
    later.to_zarr(lql.folder / "later.zarr", encoding={"v": {"chunks": (1,)}})
    (lql.folder / "later.zarr/v/c/39").write_bytes(b"damaged")
    table = "CREATE EXTERNAL TABLE s STORED AS ZARR LOCATION 's.zarr'"
    assert "v/c/39" in lql.error(f"{table}; INSERT INTO s SELECT * FROM 'later.zarr'")
    values = zarr.open_array(lql.folder / "s.zarr/v")
    values.resize(43)
    np.testing.assert_array_equal(values[:], [1, 2, 3] + [np.nan] * 40)
