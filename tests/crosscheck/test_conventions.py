"""What NetCDF's conventions make of stored values, against netCDF4 and xarray."""

import struct

import netCDF4
import numpy as np
import pytest
import xarray as xr

pytestmark = pytest.mark.filterwarnings("ignore")

MODELS = ["NETCDF3_64BIT_DATA", "NETCDF4"]


def as_netcdf4_reads(path, name="v"):
    with netCDF4.Dataset(path) as file:
        return file[name][:].tolist()


def write_series(path, stored, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("x", len(stored))
        file.createVariable("v", stored.dtype, "x")[:] = stored
        file["v"].setncatts(attributes)


@pytest.mark.parametrize("model", MODELS)
def test_values_that_were_never_written_are_missing(lql, model):
    kinds, path = ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"], lql.folder / "f.nc"
    with netCDF4.Dataset(path, "w", format=model) as file:
        file.createDimension("t", 3)
        for kind in [*kinds, "i1", "u1"]:
            file.createVariable(kind, kind, "t")[:2] = [4, 6]
    table = lql.table("FROM 'f.nc'")
    for kind in kinds:
        assert table[kind].to_pylist() == as_netcdf4_reads(path, kind) == [4, 6, None]
    assert (table["i1"][2].as_py(), table["u1"][2].as_py()) == (-127, 255)
    assert lql.column("SELECT i2 FROM read_netcdf('f.nc', decode => false)") == [4, 6, -32767]
    lql.results("COPY (FROM 'f.nc') TO 'f.zarr' OPTIONS (fill_value 99)")
    assert lql.table("FROM 'f.zarr'").to_pydict() == table.to_pydict()


def test_the_default_fill_value_is_a_number_elsewhere(lql):
    data = xr.Dataset({"v": ("x", np.int16([1, -32767]))})
    data.to_zarr(lql.folder / "f.zarr")
    data.to_netcdf(lql.folder / "f.nc", encoding={"v": {"_FillValue": 0}})
    lql.results("COPY (FROM 'f.zarr') TO 'copy.zarr'")
    for name in "f.zarr", "f.nc", "copy.zarr":
        assert lql.column(f"SELECT v FROM '{name}'") == [1, -32767]


@pytest.mark.parametrize(
    "attributes",
    [
        {"valid_range": np.int16([0, 50])},
        {"valid_min": np.int16(0)},
        {"valid_max": np.int16(50)},
        {"valid_range": np.int16([0, 50]), "scale_factor": -0.5, "add_offset": 100.0},
    ],
)
def test_a_valid_range_masks_only_when_asked(lql, attributes):
    path, query = lql.folder / "f.nc", "SELECT v FROM read_netcdf('f.nc'{})"
    write_series(path, np.int16([-1, 0, 50, 51]), **attributes)
    masked, hinted = (query.format(f", valid_range => {flag}") for flag in ("true", "false"))
    assert None in as_netcdf4_reads(path)
    assert lql.column(masked) == as_netcdf4_reads(path)
    unmasked = xr.load_dataset(path).v.values.tolist()
    assert lql.column(hinted) == lql.column(query.format("")) == unmasked
    assert "outside its valid range" in lql.warnings(query.format(""))
    assert lql.warnings(masked) == lql.warnings(hinted) == ""
    write_series(path, np.int16([0, 50]), **attributes)
    assert lql.warnings(query.format("")) == ""


def test_times_whose_last_chunk_is_not_full(lql):
    with netCDF4.Dataset(lql.folder / "f.nc", "w") as file:
        file.createDimension("time", None)
        for name in "time", "valid":
            file.createVariable(name, "f8", "time").units = "hours since 1990-01-01"
            file[name][:] = [0, 6]
    table, expected = lql.table("FROM 'f.nc'"), xr.load_dataset(lql.folder / "f.nc")
    for name in "time", "valid":
        np.testing.assert_array_equal(table[name], expected[name])


def test_a_packed_coordinate_has_the_labels_that_xarray_shows(lql):
    lat = ("lat", np.int16([451, 452, 453]), {"scale_factor": np.float32(0.1)})
    xr.Dataset({"v": ("lat", [1, 2, 3])}, {"lat": lat}).to_netcdf(lql.folder / "f.nc")
    labels = xr.load_dataset(lql.folder / "f.nc").lat.values
    np.testing.assert_array_equal(lql.table("FROM 'f.nc'")["lat"], labels, strict=True)
    assert lql.column(f"SELECT v FROM 'f.nc' WHERE lat = {labels[1]!s}") == [2]


def test_bounds_have_the_units_of_their_time(lql):
    time = ("time", [0.5], {"units": "days since 2001-01-01", "bounds": "span"})
    xr.Dataset({"span": (("time", "nv"), [[0.0, 1.0]]), "middle": ("time", *time[1:])}).to_netcdf(
        lql.folder / "f.nc"
    )
    table = lql.table("SELECT span FROM read_netcdf('f.nc', variables => ['span'])")
    np.testing.assert_array_equal(table[0], xr.load_dataset(lql.folder / "f.nc").span[0])


def test_a_groups_own_dimension_has_no_outer_labels(lql):
    with netCDF4.Dataset(lql.folder / "f.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("x", "i4", "x")[:] = [70, 80]
        file.createGroup("own").createDimension("x", 2)
        for name in "own", "outer":
            file.createVariable(f"{name}/v", "i4", "x")[:] = [1, 2]
    assert lql.column("SELECT x FROM read_netcdf('f.nc', group => 'own')") == [0, 1]
    assert lql.column("SELECT x FROM read_netcdf('f.nc', group => 'outer')") == [70, 80]


def test_enums_that_differ_between_files_get_a_warning(lql):
    for step, names in enumerate([["ice", "sea"], ["ice", "sea"], ["sea", "ice"]]):
        with netCDF4.Dataset(lql.folder / f"{step}.nc", "w") as file:
            file.createDimension("t", 1)
            file.createVariable("t", "i4", "t")[:] = step
            kind = file.createEnumType("u1", "kind", {name: n for n, name in enumerate(names)})
            file.createVariable("surface", kind, "t")[:] = np.uint8([0])
    assert lql.warnings("FROM '[01].nc'") == ""
    assert "the code 0 for 'sea'" in lql.warnings("FROM '*.nc'")


def test_text_is_in_the_encoding_that_it_names(lql):
    names = ["Αθήνα", "Χίος"]
    encoding = {"v": {"dtype": "S1", "_Encoding": "iso8859_7"}}
    data = xr.Dataset({"v": ("x", np.array(names, object))})
    data.to_netcdf(lql.folder / "f.nc", encoding=encoding)
    assert lql.column("SELECT v FROM 'f.nc'") == names


def test_a_classic_offset_that_netcdf_refuses(lql):
    path = lql.folder / "f.nc"
    xr.Dataset({"v": ("x", [1.0])}).to_netcdf(path, format="NETCDF3_CLASSIC")
    content = path.read_bytes()
    path.write_bytes(content[:-12] + struct.pack(">i", 8) + content[-8:])
    with pytest.raises(OSError, match="NetCDF"):
        netCDF4.Dataset(path)
    assert "f.nc" in lql.error("FROM 'f.nc'")
