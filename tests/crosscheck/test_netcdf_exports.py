"""A NetCDF export opens in netCDF4, xarray, ncdump and CDO as its source does."""

import shutil
import subprocess

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from test_copies import random_dataset

pytestmark = pytest.mark.filterwarnings("ignore")

FORMATS = pytest.mark.parametrize("target", ["o.nc", "o.zarr"])


def opened(path, **options):
    engine = "zarr" if path.suffix == ".zarr" else "netcdf4"
    with xr.open_dataset(path, engine=engine, chunks=None, **options) as data:
        data.load()
    data.attrs = {key: value for key, value in data.attrs.items() if "latticeql" not in key}
    return data


def tool(name, *arguments):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    return subprocess.run([name, *arguments], capture_output=True, text=True, check=True).stdout


def corpus_copies(lql, shared):
    sources = sorted((shared / "netcdf-corpus").glob("*.nc"))
    script = "".join(f"COPY (FROM '{source}') TO '{source.name}';" for source in sources)
    assert lql.warnings(script) == "" and len(sources) > 10
    return [(source, lql.folder / source.name) for source in sources]


def attributes_of(item):
    found = {name: item.getncattr(name) for name in item.ncattrs() if "latticeql" not in name}
    found["coordinates"] = sorted(found.get("coordinates", "").split())
    return found


def test_the_corpus_is_copied_whole(lql, shared):
    for source, copy in corpus_copies(lql, shared):
        xr.testing.assert_identical(opened(copy), opened(source))
        with netCDF4.Dataset(source) as theirs, netCDF4.Dataset(copy) as ours:
            np.testing.assert_equal(attributes_of(ours), attributes_of(theirs))
            assert sorted(ours.variables) == sorted(theirs.variables)
            for name, expected in theirs.variables.items():
                found = ours[name]
                assert (found.dtype, found.dimensions) == (expected.dtype, expected.dimensions)
                np.testing.assert_equal(attributes_of(found), attributes_of(expected))
                np.testing.assert_array_equal(np.ma.getmask(found[:]), np.ma.getmask(expected[:]))
                np.testing.assert_array_equal(found[:], expected[:])


def test_ncdump_and_cdo_see_the_corpus_in_its_copies(lql, shared):
    def data_of(path):
        return sorted(
            tool("ncdump", path).split("\ndata:\n")[1].rstrip("}\n").strip().split(";\n\n ")
        )

    def seen_by_cdo(path):
        return [tool("cdo", "-s", "-w", view, path) for view in ("griddes", "showtimestamp")]

    grids = 0
    for source, copy in corpus_copies(lql, shared):
        found, expected = ([part.rstrip("; ") for part in data_of(path)] for path in (copy, source))
        assert sorted(found) == sorted(expected), source
        # CDO reads no file whose time is not the first dimension.
        if source.name.startswith(("tas", "o3", "snw", "q_sim")):
            assert seen_by_cdo(copy) == seen_by_cdo(source), source
            grids += 1
    assert grids > 5


@pytest.mark.parametrize("seed", range(30))
def test_a_random_store_opens_as_its_source(lql, seed):
    rng = np.random.default_rng(seed)
    data = random_dataset(rng)
    for item in [data, *data.variables.values()]:
        item.attrs.pop("n", None)
    data.to_zarr(lql.folder / "s.zarr", zarr_format=int(rng.choice([2, 3])))
    chunks = ",".join(rng.choice(["1", "2", "3", "-1"], data["a"].ndim))
    codec = rng.choice(["none", "gzip", "zstd", "lz4", "blosc"])
    copy = f"COPY (FROM 's.zarr') TO 'o.nc' OPTIONS (chunks '{chunks}', compression '{codec}')"
    if any(array.dtype.kind == "c" for array in data.variables.values()):
        assert "NetCDF has no type for Struct" in lql.error(copy)
        assert not (lql.folder / "o.nc").exists()
        return
    ours, theirs = lql.results(f"{copy}; FROM 'o.nc'; FROM 's.zarr'")[-2:]
    assert ours.to_pylist() == theirs.to_pylist()
    xr.testing.assert_identical(opened(lql.folder / "o.nc"), opened(lql.folder / "s.zarr"))


def projected(start="2000-01-01", scale=0.5):
    """Packed values on a projected grid, with bounds along each axis and at the cells' corners."""
    rng, times = np.random.default_rng(0), pd.date_range(start, periods=5)
    lat = rng.random((3, 4))
    coordinates = {
        "time": ("time", times[:-1], {"bounds": "time_bnds"}),
        "y": (
            "y",
            [30.0, 20, 10],
            {"bounds": "y_bnds", "standard_name": "projection_y_coordinate"},
        ),
        "x": ("x", np.arange(4.0), {"standard_name": "projection_x_coordinate"}),
        "lat": (("y", "x"), lat, {"bounds": "corners", "units": "degrees_north"}),
    }
    values = np.where(rng.random((4, 3, 4)) < 0.2, np.nan, rng.integers(0, 99, (4, 3, 4)) * scale)
    variables = {
        "tas": (("time", "y", "x"), values, {"grid_mapping": "crs", "units": "K"}),
        "crs": ((), np.int32(0), {"grid_mapping_name": "mercator"}),
        "time_bnds": (("time", "nv"), np.stack([times[:-1], times[1:]], 1)),
        "y_bnds": (("y", "nv"), [[36.0, 24], [24, 17], [17, 1]]),
        "corners": (("y", "x", "vertices"), lat[..., None] + np.arange(4)),
    }
    data = xr.Dataset(variables, coordinates)
    data["tas"].encoding = {"dtype": "i2", "scale_factor": scale, "_FillValue": -999}
    data["time"].encoding = {"units": f"days since {start}"}
    return data


@FORMATS
def test_bounds_and_grid_mappings_follow_their_coordinates(lql, target):
    parts = [projected(), projected("2000-01-05")]
    for number, part in enumerate(parts):
        part.to_netcdf(lql.folder / f"s{number}.nc")
    whole = xr.concat(parts, "time", data_vars="minimal")

    def copied(query, more=""):
        assert lql.warnings(f"COPY ({query}) TO '{target}' OPTIONS (overwrite true{more})") == ""
        return opened(lql.folder / target)

    xr.testing.assert_identical(copied("FROM 's?.nc'"), whole)
    parts[1].assign_coords(lat=parts[1]["lat"] + 1).to_netcdf(lql.folder / "moved.nc")
    assert copied("FROM read_netcdf(['s0.nc', 'moved.nc'])")["lat"].dims == ("time", "y", "x")
    found = copied("SELECT time, y, x, lat, tas FROM 's?.nc' WHERE time > '2000-01-02' AND y <> 20")
    xr.testing.assert_identical(found, whole.isel(time=slice(2, None), y=[0, 2]))
    found = copied(
        "SELECT time, y, x, tas FROM 's1.nc' UNION ALL SELECT time, y, x, tas FROM 's0.nc'",
        ", dims 'time,y,x'",
    )
    expected = whole.drop_vars(["lat", "corners"]).sortby("y")
    xr.testing.assert_equal(found.sortby(["time", "y"]), expected)

    found = copied("SELECT y, x, max(tas - 1) AS top FROM 's?.nc' GROUP BY y, x")
    assert sorted(found.data_vars) == ["crs", "top", "y_bnds"]
    assert found["top"].attrs == {"grid_mapping": "crs"}
    found = copied("SELECT time, avg(tas) AS tas FROM 's?.nc' GROUP BY time")
    assert sorted(found.data_vars) == ["tas", "time_bnds"] and found["tas"].attrs == {"units": "K"}
    weeks = (
        "SELECT min(time) AS time, avg(tas) AS tas FROM 's?.nc' GROUP BY date_trunc('week', time)"
    )
    assert list(copied(weeks).data_vars) == ["tas"]


@FORMATS
def test_bounds_are_wrapped_with_their_longitudes_and_come_from_the_new_grid(lql, target):
    def globe(lon, half):
        lon = np.array(lon, "f8")
        coordinates = {
            "lat": ("lat", [-45.0, 45], {"units": "degrees_north"}),
            "lon": ("lon", lon, {"units": "degrees_east", "bounds": "edges"}),
        }
        edges = (("lon", "side"), lon[:, None] + [-half, half])
        return xr.Dataset({"a": (("lat", "lon"), [lon, lon]), "edges": edges}, coordinates)

    globe([0, 90, 180, 270], 45).to_netcdf(lql.folder / "fine.nc")
    globe([0, 180], 90).to_netcdf(lql.folder / "coarse.nc")
    for table, half in (
        ("read_netcdf('fine.nc', longitudes => -180)", 45),
        ("regrid('fine.nc', 'coarse.nc')", 90),
    ):
        lql.results(f"COPY (FROM {table}) TO '{target}' OPTIONS (overwrite true)")
        found = opened(lql.folder / target)
        np.testing.assert_array_equal(found["edges"], found["lon"].values[:, None] + [-half, half])


@FORMATS
def test_only_unchanged_values_keep_a_packing_that_all_their_files_share(lql, target):
    for number, part in enumerate(
        [projected(), projected("2000-01-05"), projected("2000-01-09", 0.3)]
    ):
        part.to_netcdf(lql.folder / f"s{number}.nc")
    cell = "SELECT time, y, x,"
    for query, is_packed in [
        ("FROM 's[01].nc'", True),
        (f"{cell} tas FROM 's0.nc' WHERE tas > 3 ORDER BY tas", True),
        (f"{cell} a.tas FROM 's0.nc' a JOIN 's0.nc' b USING (time, y, x)", True),
        ("FROM 's?.nc'", False),
        (f"{cell} tas + 0.1 AS tas FROM 's0.nc'", False),
        (f"{cell} avg(tas) OVER (PARTITION BY y, x) AS tas FROM 's0.nc'", False),
        (f"{cell} tas FROM 's0.nc' UNION ALL {cell} tas FROM 's2.nc'", False),
        (
            f"{cell} tas FROM 's0.nc' UNION ALL SELECT '2001-01-01'::TIMESTAMP, 10.0, 0.0, 0.123",
            False,
        ),
    ]:
        total = "SELECT list_sort(array_agg(tas) FILTER (WHERE tas IS NOT NULL)) FROM"
        copy = f"COPY ({query}) TO '{target}' OPTIONS (overwrite true, dims 'time,y,x')"
        found, expected = lql.results(f"{copy}; {total} '{target}'; {total} ({query})")[-2:]
        assert found[0].to_pylist() == expected[0].to_pylist(), query
        assert (opened(lql.folder / target)["tas"].encoding["dtype"] == "i2") == is_packed, query


@FORMATS
def test_attributes_and_packing_are_as_the_options_say(lql, target):
    projected().to_netcdf(lql.folder / "s.nc")
    query = f"COPY (SELECT time, y, x, tas, tas / 7 AS part FROM 's.nc') TO '{target}'"
    changes = '{"title": "Käse", "n": [1, 2], "part": {"units": "K"}, "tas": {"units": null}}'
    packs = '{"part": {"dtype": "uint8", "scale_factor": 0.05, "add_offset": -1}, "tas": null}'
    lql.results(f"{query} OPTIONS (attributes '{changes}', pack '{packs}', chunks '-1,2,-1')")
    found = opened(lql.folder / target)
    assert (found.attrs["title"], list(found.attrs["n"])) == ("Käse", [1, 2])
    assert found["part"].attrs["units"] == "K" and "units" not in found["tas"].attrs
    assert (found["part"].encoding["dtype"], found["tas"].encoding["dtype"]) == ("u1", "f8")
    assert tuple(found["tas"].encoding["preferred_chunks"].values()) == (4, 2, 4)
    np.testing.assert_allclose(found["part"], projected()["tas"] / 7, atol=0.025 + 1e-9)

    error = lql.error(
        f"""{query} OPTIONS (overwrite true, pack '{{"part": {{"scale_factor": 1e-4}}}}')"""
    )
    assert f"{target}/part: the value" in error and "from -3.2767 to 3.2767" in error
    xr.testing.assert_identical(opened(lql.folder / target), found)


@FORMATS
def test_each_column_has_the_companions_of_its_own_table(lql, target):
    other = projected()
    other["crs"].attrs["grid_mapping_name"] = "stereographic"
    other["y_bnds"] += 1
    projected().to_netcdf(lql.folder / "a.nc")
    other.to_netcdf(lql.folder / "b.nc")
    joined = "FROM 'a.nc' a JOIN 'b.nc' b ON a.time = b.time AND a.y = b.y AND a.x = b.x"
    query = f"SELECT b.time, b.y, b.x, a.tas AS first, b.tas AS second, 1 AS y_bnds {joined}"
    lql.results(f"COPY ({query}) TO '{target}' OPTIONS (dims 'time,y,x')")
    found = opened(lql.folder / target).sortby("y", ascending=False)
    mappings = [found[found[name].attrs["grid_mapping"]] for name in ("first", "second")]
    assert [crs.attrs["grid_mapping_name"] for crs in mappings] == ["mercator", "stereographic"]
    np.testing.assert_array_equal(found[found["y"].attrs["bounds"]], other["y_bnds"])


def test_no_range_or_bounds_are_stated_that_do_not_hold(lql):
    for number, top in enumerate([100.0, 1000.0]):
        z = ("z", [number + 1.0], {"bounds": "edges", "positive": "down"})
        a = ("z", [top / 2], {"valid_range": [0, top]})
        data = xr.Dataset({"a": a, "edges": (("z", "side"), [[number, number + 2]])}, {"z": z})
        data.to_netcdf(lql.folder / f"s{number}.nc")
    for query, values, of_z in [
        ("FROM 's?.nc'", [50, 500], ["bounds", "positive"]),
        ("SELECT -z AS z, -a AS a FROM 's0.nc'", [-50], []),
    ]:
        lql.results(f"COPY ({query}) TO 'o.nc' OPTIONS (overwrite true)")
        with netCDF4.Dataset(lql.folder / "o.nc") as found:
            stated = sorted({"bounds", "positive"}.intersection(found["z"].ncattrs()))
            assert (found["a"][:].tolist(), stated) == (values, of_z)
    packed = """COPY (FROM 's0.nc') TO 'p.nc' OPTIONS (pack '{"%s": {"scale_factor": 0.5}}' %s)"""
    ranged = """, attributes '{"a": {"valid_max": 60}}'"""
    assert "one of the stored integers" in lql.error(packed % ("a", ranged))
    assert "labels packing could merge" in lql.error(packed % ("z", ""))


def test_a_copy_s_bounds_grow_with_it(lql):
    parts = [projected(), projected("2000-01-05"), projected("2000-01-09")]
    for number, part in enumerate(parts):
        part.to_netcdf(lql.folder / f"s{number}.nc")
    parts[0].to_zarr(lql.folder / "theirs.zarr")
    lql.results("COPY (FROM 's0.nc') TO 'ours.zarr'")
    append = """CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION '{}';
        INSERT INTO z (time, y, x, tas) SELECT {} FROM 's{}.nc'"""
    for store in ("ours.zarr", "theirs.zarr"):
        assert lql.warnings(append.format(store, "time, y, x, tas", 1)) == ""
        expected = xr.concat(parts[:2], "time", data_vars="minimal")
        xr.testing.assert_equal(opened(lql.folder / store), expected)

    computed = "time + INTERVAL '1 day' AS time, y, x, tas + 0.2 AS tas"
    assert "time_bnds: would have to grow" in lql.error(append.format("theirs.zarr", computed, 2))
    warnings = lql.warnings(append.format("ours.zarr", computed, 2))
    assert "theirs are missing" in warnings and "rounded to steps of 0.5" in warnings
    assert opened(lql.folder / "ours.zarr")["time_bnds"].isnull().sum() == 8


def test_computed_times_have_a_unit_that_cdo_knows(lql):
    projected().to_netcdf(lql.folder / "s.nc")
    later = "SELECT time + INTERVAL '6 hours' AS time, y, x, tas FROM 's.nc'"
    lql.results(f"COPY ({later}) TO 'o.nc'")
    assert (
        tool("cdo", "-s", "showtimestamp", lql.folder / "o.nc").split()[0] == "2000-01-01T06:00:00"
    )
    assert "time = UNLIMITED" in tool("ncdump", "-h", lql.folder / "o.nc")


def test_netcdf_s_default_fill_is_neither_made_nor_lost(lql):
    with netCDF4.Dataset(lql.folder / "s.nc", "w") as file:
        file.createDimension("x", 3)
        file.createVariable("n", "i2", "x")[:2] = [1, 2]
        packed = file.createVariable("p", "i2", "x")
        packed.scale_factor = np.float32(0.1)
        packed[:2] = [1, 2]
    lql.results("COPY (FROM 's.nc') TO 'o.nc'; COPY (SELECT x, p FROM 's.nc') TO 'o.zarr'")
    xr.testing.assert_identical(opened(lql.folder / "o.nc"), opened(lql.folder / "s.nc"))
    np.testing.assert_allclose(opened(lql.folder / "o.zarr")["p"], [1, 2, np.nan], rtol=1e-6)
    for value in ("n * 2::SMALLINT", "(x - 32767)::SMALLINT"):
        assert "fill_value" in lql.error(f"COPY (SELECT x, {value} AS m FROM 's.nc') TO 'm.nc'")


def test_a_file_is_uploaded_whole_or_not_at_all(lql, s3):
    rows = "SELECT value AS x, {} AS a FROM range(20)"
    copy = "COPY ({}) TO 's3://box/o.nc' OPTIONS (dims 'x', compression none, overwrite {})"
    projected().to_netcdf(lql.folder / "s.nc")
    lql.results("COPY (FROM 's.nc') TO 's3://box/o.nc'")
    assert "this file exists" in lql.error(copy.format(rows.format(1), "false"))
    assert "Divide by zero" in lql.error(copy.format(rows.format("1 / (value - 9)"), "true"))
    s3.client.download_file("box", "o.nc", str(lql.folder / "o.nc"))
    xr.testing.assert_identical(opened(lql.folder / "o.nc"), opened(lql.folder / "s.nc"))

    xr.Dataset({"a": ("x", np.arange(2e6))}).to_netcdf(lql.folder / "large.nc")
    lql.results(copy.format("FROM 'large.nc'", "true"))
    s3.client.download_file("box", "o.nc", str(lql.folder / "o2.nc"))
    xr.testing.assert_identical(opened(lql.folder / "o2.nc"), opened(lql.folder / "large.nc"))
    assert s3.keys() == ["o.nc"]
