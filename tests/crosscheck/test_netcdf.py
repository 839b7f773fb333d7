"""NetCDF files against xarray's reading with netCDF4."""

import os
import subprocess

import netCDF4
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
from labelled import assert_same, assert_shows

pytestmark = pytest.mark.filterwarnings("ignore")

SEEDS = range(int(os.environ.get("LATTICEQL_SEEDS", 12)))
FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC"]


def assert_reads(lql, path, same=None):
    """Each set of dimensions as a table. xarray reads the file, or one with the `same` values."""
    with xr.open_dataset(same or path) as data:
        sets = {frozenset(variable.dims) for variable in data.variables.values()}
        queries = (f"SELECT * FROM read_netcdf('{path}', dims => {list(dims)})" for dims in sets)
        for dims, table in zip(sets, lql.results(";".join(queries)), strict=True):
            assert_shows(table, data, table.column_names[: len(dims)])


def test_the_corpus_is_what_xarray_reads(lql, shared):
    files = sorted((shared / "netcdf-corpus").glob("*.nc"))
    assert len(files) > 10
    for path in files:
        assert_reads(lql, path)


def test_a_run_in_five_files_is_one_table_and_one_store(lql, shared):
    pattern = shared / "netcdf-corpus" / "tas_Amon_HadGEM2-ES_*.nc"
    parts = [xr.open_dataset(path) for path in sorted(pattern.parent.glob(pattern.name))]
    whole = xr.concat(parts, "time", data_vars="minimal")
    assert_shows(lql.table(f"SELECT * FROM '{pattern}'"), whole, ["time", "lat", "lon"])
    lql.results(f"COPY '{pattern}' TO 'run.zarr'; COPY '{pattern}' TO 'run.parquet'")
    xr.testing.assert_equal(xr.open_zarr(lql.folder / "run.zarr").tas, whole.tas)
    assert_same(pq.read_table(lql.folder / "run.parquet")["tas"], whole.tas.values)
    assert (
        b"both have time = 2099-12-16" in lql.run("-c", f"SELECT * FROM '{pattern}' LIMIT 1").stderr
    )


def add_variable(rng, group, name, sizes, unlimited):
    is_4 = group.data_model.startswith("NETCDF4")
    kinds = ["i1", "i2", "i4", "f4", "f8"]
    if group.data_model in ("NETCDF4", "NETCDF3_64BIT_DATA"):
        kinds += ["u1", "u2", "u4", "u8", "i8"]
    dims = [dim for dim in sizes if rng.random() < 0.7]
    dtype, options = np.dtype(rng.choice(kinds)), {}
    if is_4:
        dims = list(rng.permutation(dims))
        options["endian"] = rng.choice(["little", "big"])
        dtype = dtype.newbyteorder(options["endian"])
    if is_4 and dims and rng.random() < 0.7:
        options["chunksizes"] = [int(rng.integers(1, sizes[dim] + 1)) for dim in dims]
        compressors = [None, "zlib", "zstd", "bzip2"]
        options["compression"] = compressors[rng.integers(len(compressors))]
        options.update(shuffle=rng.random() < 0.5, fletcher32=rng.random() < 0.3)
    variable = group.createVariable(
        name, dtype, dims, fill_value=[None, 7][rng.integers(2)], **options
    )
    # Along an unlimited dimension, a variable may end before the others do.
    shape = [rng.integers(1, sizes[d] + 1) if d in unlimited else sizes[d] for d in dims]
    if rng.random() < 0.9:
        variable[tuple(map(slice, shape))] = rng.integers(0, 100, shape)
    if rng.random() < 0.3:
        variable.setncatts({"scale_factor": 0.25, "add_offset": -3.0})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("model", ["NETCDF4", "older"])
def test_random_files_are_what_xarray_reads(lql, model, seed):
    rng, path = np.random.default_rng(seed), lql.folder / "random.nc"
    model = FORMATS[seed % len(FORMATS)] if model == "older" else model
    sizes = {dim: int(rng.integers(1, 9)) for dim in "tyx"}
    unlimited = [d for d in (sizes if model == "NETCDF4" else "t") if rng.random() < 0.6]
    with netCDF4.Dataset(path, "w", format=model) as file:
        for dim, size in sizes.items():
            file.createDimension(dim, None if dim in unlimited else size)
            if rng.random() < 0.6:
                file.createVariable(dim, "f8", [dim])[:] = np.arange(size) * 1.5
        for number in range(rng.integers(1, 14)):
            add_variable(rng, file, f"v{number}", sizes, unlimited)
    # netCDF-C misplaces values when it pads along a later dimension; a step at a time it does not.
    with netCDF4.Dataset(path) as file, netCDF4.Dataset(lql.folder / "whole.nc", "w") as whole:
        file.set_auto_maskandscale(False)
        for name, dim in file.dimensions.items():
            whole.createDimension(name, len(dim))
        for name, old in file.variables.items():
            # netCDF4 masks the default fill value, and xarray only one that is stated.
            default = (
                netCDF4.default_fillvals[old.dtype.str[1:]] if old.dtype.itemsize > 1 else None
            )
            marks = {"fill_value": old.__dict__.get("_FillValue", default)}
            new = whole.createVariable(name, old.dtype.newbyteorder("="), old.dimensions, **marks)
            for cell in np.ndindex(old.shape):
                new[cell] = old[cell]
            new.setncatts({k: v for k, v in old.__dict__.items() if k != "_FillValue"})
    assert_reads(lql, path, lql.folder / "whole.nc")


@pytest.mark.parametrize("model", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4"])
@pytest.mark.parametrize("shape", [(3, 700, 300), (2, 300_000), (90_000, 3)])
def test_large_variables_are_read_in_pieces(lql, model, shape):
    dims, values = list("tyx"[: len(shape)]), np.random.default_rng(0).integers(0, 999, shape)
    data = xr.Dataset({"a": (dims, values.astype("f4")), "b": (dims, values.astype("i2"))})
    unlimited = ["t"] if model == "NETCDF3_CLASSIC" else []
    data.to_netcdf(lql.folder / "large.nc", format=model, unlimited_dims=unlimited)
    assert_reads(lql, lql.folder / "large.nc")
    plan = lql.table("EXPLAIN ANALYZE SELECT a FROM 'large.nc' WHERE t = 1 AND y = 2")["plan"]
    assert "chunks_read=1," in str(plan.to_pylist())


def test_groups_texts_enums_and_complex_numbers(lql):
    path = lql.folder / "kinds.nc"
    with netCDF4.Dataset(path, "w", auto_complex=True) as file:
        for name, size in {"station": 3, "letter": 4, "time": None}.items():
            file.createDimension(name, size)
        letters = np.array([b"ab", b"", b"cdef"], "S4").view("S1").reshape(3, 4)
        file.createVariable("station", "S1", ["station", "letter"])[:] = letters
        file.createVariable("time", "i4", ["time"]).units = "hours since 2000-01-01"
        file["time"][:] = [0, 6]
        inner = file.createGroup("a").createGroup("b")
        sky = inner.createEnumType("u1", "sky_t", {"clear": 0, "low cloud": 3})
        inner.createVariable("sky", sky, ["station"], fill_value=0)[:] = np.array([3, 0, 3], "u1")
        inner.createVariable("note", str, ["station"])[:] = np.array(["é", "", "x" * 9000], object)
        inner.createVariable("z", "c16", ["time", "station"])[:] = np.arange(6).reshape(2, 3) * 1j
    assert_reads(lql, path)
    table = lql.table("SELECT * FROM read_netcdf('kinds.nc', group => 'a/b')")
    expected = xr.open_datatree(path, auto_complex=True)["a/b"].to_dataset()
    assert_shows(table, expected, ["time", "station"])
    assert table.field("sky").metadata[b"flag_meanings"] == b"clear low_cloud"
    listed = lql.table("SELECT path FROM list_arrays('kinds.nc')")["path"].to_pylist()
    assert listed == ["a/b/note", "a/b/sky", "a/b/z", "station", "time"]


def weather(days=4, start="2000-01-01"):
    coords = {
        "time": pd.date_range(start, periods=days),
        "level": [500, 850],
        "lat": ("lat", [-10.0, 0.0, 10.0], {"units": "degrees_north"}),
        "lon": ("lon", np.arange(0.0, 360, 90), {"units": "degrees_east"}),
    }
    upper = np.random.default_rng(days).random((days, 2, 3, 4))
    surface = (["time", "lat", "lon"], upper[:, 0] + 1, {"units": "K", "long_name": "Skin"})
    return xr.Dataset({"u": (list(coords), upper), "skin": surface}, coords)


@pytest.mark.parametrize("model", ["NETCDF3_64BIT", "NETCDF4"])
def test_damage_is_an_error_that_names_the_file(lql, model):
    encoding = {"u": {"zlib": True, "chunksizes": (1, 2, 3, 4)}} if model == "NETCDF4" else {}
    weather().to_netcdf(lql.folder / "whole.nc", format=model, encoding=encoding)
    whole, rng = (lql.folder / "whole.nc").read_bytes(), np.random.default_rng(0)
    for size in [0, 3, 9, 200, len(whole) // 2, len(whole) - 1]:
        (lql.folder / "cut.nc").write_bytes(whole[:size])
        error = lql.error("SELECT * FROM 'cut.nc'")
        assert "cut.nc" in error
        assert size < 4 or "truncated" in error
    failures = 0
    for _ in range(5 * len(SEEDS)):
        changed = np.frombuffer(whole, "u1").copy()
        changed[rng.integers(0, len(whole), 4)] = rng.integers(0, 256, 4)
        changed.tofile(lql.folder / "odd.nc")
        ran = lql.run("-c", "SELECT * FROM 'odd.nc' LIMIT 1000", timeout=60)
        assert b"panic" not in ran.stderr
        assert ran.returncode == 0 or (ran.returncode == 1 and b"odd.nc" in ran.stderr)
        failures += ran.returncode
    assert failures > 0


def test_remote_files_are_read_by_ranges(lql, s3):
    (lql.folder / "up").mkdir()
    data = weather(4000).assign(noise=lambda dataset: dataset.u.expand_dims(member=20, axis=1))
    data.to_netcdf(lql.folder / "up" / "w.nc", encoding={"noise": {"zlib": True}})
    weather().to_netcdf(lql.folder / "up" / "no-ending", format="NETCDF3_64BIT")
    s3.put(lql.folder / "up")
    ranges = []
    s3.hook = lambda request: ranges.append(request.headers.get("Range", request.command))
    table = lql.table("SELECT * FROM read_netcdf('s3://box/*.nc', dims => ['time', 'lat', 'lon'])")
    assert_shows(table, data, ["time", "lat", "lon"])
    assert 3 < len(ranges) < 20
    assert ranges.count("GET") == 1, "only the listing has no range"
    table = lql.table("SELECT * FROM read_netcdf('s3://box/no-ending')")
    assert_shows(table, weather(), ["time", "level", "lat", "lon"])
    assert "gone.nc: no such file" in lql.error("SELECT * FROM 's3://box/gone.nc'")


def test_files_join_along_a_scalar_or_a_new_dimension(lql):
    data, dims = weather(), ["time", "level", "lat", "lon"]
    for day in range(4):
        data.isel(time=day).to_netcdf(lql.folder / f"day{day}.nc")
        (data + day).to_netcdf(lql.folder / f"member{day}.nc")
        data.isel(lon=[day]).drop_vars("lon").to_netcdf(lql.folder / f"strip{day}.nc")
    for option in ["", ", concat_dim => 'time'"]:
        assert_shows(lql.table(f"SELECT * FROM read_netcdf('day*.nc'{option})"), data, dims)
        lql.results(
            f"COPY (SELECT * FROM read_netcdf('day*.nc'{option})) TO 'days{len(option)}.zarr'"
        )
        xr.testing.assert_equal(xr.open_zarr(lql.folder / f"days{len(option)}.zarr"), data)
    table = lql.table(
        "SELECT * FROM read_netcdf('member*.nc', concat_dim => 'member', filename => true)"
    )
    members = xr.concat([data + day for day in range(4)], "member")
    members["file"] = ("member", [f"member{day}.nc" for day in range(4)])
    assert_shows(table, members, ["member", *dims])
    assert b"concat_dim => 'member'" in lql.run("-c", "SELECT * FROM 'member*.nc' LIMIT 1").stderr
    data.isel(lon=slice(0, 3)).drop_vars("lon").to_netcdf(lql.folder / "wide.nc")
    table = lql.table("SELECT * FROM read_netcdf(['wide.nc', 'strip3.nc'])")
    assert_shows(table, data.drop_vars("lon"), dims)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("order", ["", "ORDER BY u"])
def test_insert_grows_a_later_dimension(lql, version, order):
    data = weather(7).transpose("level", "lat", "time", "lon")
    data.isel(time=slice(3, None)).to_netcdf(lql.folder / "later.nc")
    encoding = {"u": {"chunks": (1, 2, 2, 3)}}
    early = data.isel(time=slice(3))
    early.to_zarr(lql.folder / "s.zarr", zarr_format=version, encoding=encoding)
    table = "CREATE EXTERNAL TABLE s STORED AS ZARR LOCATION 's.zarr'"
    insert = f"INSERT INTO s (SELECT * FROM 'later.nc' {order})"
    assert "append_dim" in lql.error(f"{table}; {insert}")
    lql.results(f"{table} OPTIONS (append_dim 'time'); {insert}")
    xr.testing.assert_equal(xr.open_zarr(lql.folder / "s.zarr"), data)


def test_means_keep_attributes_and_plots_show_units(lql):
    weather().to_netcdf(lql.folder / "w.nc")
    means = """SELECT lat, lon, avg(skin) AS mean, max(skin) AS most, sum(skin) AS total
               FROM read_netcdf('w.nc', dims => ['time', 'lat', 'lon']) GROUP BY lat, lon"""
    lql.results(f"COPY ({means}) TO 'm.zarr'; COPY ({means} ORDER BY mean) TO 'm.parquet'")
    stored, rows = xr.open_zarr(lql.folder / "m.zarr"), pq.read_schema(lql.folder / "m.parquet")
    assert stored["mean"].attrs == stored.most.attrs == weather().skin.attrs
    assert stored.total.attrs == {}
    assert rows.field("mean").metadata[b"units"] == b"K"
    lql.results(f"COPY (SELECT lat, lon, mean FROM ({means})) TO 'm.svg'")
    picture = (lql.folder / "m.svg").read_text()
    assert all(
        title in picture for title in ["mean [K]", "lat [degrees_north]", "lon [degrees_east]"]
    )


def test_a_description_stays_short(lql):
    data = weather()
    data.assign({f"v{number}": data.u for number in range(300)}).to_netcdf(lql.folder / "many")
    shown = lql.run("many", "-c", r"\d many").stdout.decode()
    assert len(shown.splitlines()) < 50
    assert "['time', 'lat', 'lon']" in shown
    assert "and 295 more" in shown


def test_what_a_statement_leaves_out_or_undecoded_gets_a_warning(lql):
    for step in [1, 2]:
        data = xr.Dataset(
            {"x": (("time", "y"), [[4.0, 8.0]]), "other": ("z", [1])}, {"time": [step]}
        )
        data.to_netcdf(
            lql.folder / f"{step}.nc",
            encoding={"x": {"scale_factor": step, "dtype": "i2", "_FillValue": -1}},
        )
    for sql, warning in [
        ("COPY (FROM '1.nc') TO 'x.parquet'", "lacks other"),
        ("FROM read_netcdf('*.nc', decode => false)", "scale_factor '2'"),
    ]:
        assert warning in lql.run("-c", sql).stderr.decode()


def test_a_rewrite_that_keeps_size_and_time_is_noticed(lql):
    path = lql.folder / "w.nc"
    xr.Dataset({"v": (("t", "x"), np.zeros((40, 100_000), "f4"))}).to_netcdf(path)
    before, pipes = path.stat(), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [lql.binary, "-q", "--format", "csv", "-c", "SELECT v FROM 'w.nc'"]
    with subprocess.Popen(command, cwd=lql.folder, env=lql.env, **pipes) as process:
        process.stdout.read(100)
        with netCDF4.Dataset(path, "r+") as file:
            file["v"][:] = 1
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert b"changed" in process.communicate()[1]
    assert process.returncode == 1
