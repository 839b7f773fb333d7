"""`regrid` against xarray's `sel` and `interp`, and against xarray-regrid."""

import numpy as np
import pytest
import xarray as xr
import xarray_regrid  # noqa: F401
from test_regions import EAST, NORTH, curved, field


def regridded(lql, arguments):
    """Through an export, which shows the result's dimensions and attributes."""
    lql.results(f"COPY (SELECT * FROM regrid({arguments})) TO 'out.zarr' OPTIONS (overwrite true)")
    return xr.open_zarr(lql.folder / "out.zarr").load()


def target(lql, lat, lon):
    coords = {"latitude": ("latitude", lat, NORTH), "longitude": ("longitude", lon, EAST)}
    like = xr.Dataset({"other": (list(coords), np.zeros((len(lat), len(lon))))}, coords)
    like.to_netcdf(lql.folder / "like.nc")
    return like.rename(latitude="lat", longitude="lon")


@pytest.mark.parametrize("chunks", [(1, 36, 72), (3, 5, 7)])
@pytest.mark.parametrize("step", [12, 3])
def test_conservative_equals_xarray_regrid(lql, chunks, step):
    """xarray-regrid approximates cells that a latitude cuts, and adds a row at each pole."""
    data = field(np.linspace(87.5, -87.5, 36), np.arange(72) * 5.0).assign_coords(height=2.0)
    data["land"] = data.t.isel(time=0, drop=True).isnull().astype("i1")
    data.to_zarr(lql.folder / "g.zarr", encoding={"t": {"chunks": chunks}})
    like = target(lql, np.arange(-82.5, 90, 15), np.arange(-180.0, 180, step))
    found = regridded(lql, "'g.zarr', 'like.nc', method => 'conservative'")
    assert found.t.dims == ("time", "latitude", "longitude") and found.t.units == "K"
    assert found.land.dims == ("latitude", "longitude") and found.height.dims == ()
    expected = data.astype(float).regrid.conservative(like, latitude_coord="lat", nan_threshold=1.0)
    for name in ["t", "land"]:
        ours, theirs = (result[name].values[..., 1:-1, :] for result in (found, expected))
        np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("step", [12, 3])
def test_conservative_weights_are_exact(lql, step):
    data = field(np.linspace(87.5, -87.5, 36), np.arange(72) * 5.0)
    data.to_zarr(lql.folder / "g.zarr", encoding={"t": {"chunks": (3, 5, 7)}})
    like = target(lql, np.arange(-90 + step / 2, 90, step), data.lon.values)
    old, new = data.lat.values, like.lat.values[:, None]
    south, north = np.maximum(old - 2.5, new - step / 2), np.minimum(old + 2.5, new + step / 2)
    areas = (np.sin(np.radians(north)) - np.sin(np.radians(south))).clip(0)
    with np.errstate(invalid="ignore"):
        expected = areas @ data.t.fillna(0).values / (areas @ data.t.notnull().values)
    found = regridded(lql, "'g.zarr', 'like.nc', method => 'conservative'")
    np.testing.assert_allclose(found.t, expected, rtol=1e-12)


@pytest.mark.parametrize("method", ["nearest", "linear", "conservative"])
def test_cells_beyond_a_regional_grid_are_null(lql, method):
    data = field(np.arange(30.0, 60, 2), np.arange(-20.0, 21, 2))
    data.to_netcdf(lql.folder / "g.nc")
    like = target(lql, np.arange(20.3, 70, 3), np.arange(0.4, 360, 3))
    found = regridded(lql, f"'g.nc', 'like.nc', method => '{method}'").t
    lon = (like.lon.values + 180) % 360 - 180
    inside = ((like.lat.values > 29) & (like.lat.values < 59))[:, None] & (abs(lon) < 21)
    assert np.isnan(found.values[:, ~inside]).all()
    if method == "conservative":
        assert np.isfinite(found.values[:, inside]).mean() > 0.9
        return
    places = {"lat": like.lat.values, "lon": lon}
    expected = data.t.sel(places, method=method) if method == "nearest" else data.t.interp(places)
    np.testing.assert_allclose(found.values[:, inside], expected.values[:, inside], rtol=1e-12)


def test_other_axes_and_labels_that_differ_by_rounding(lql):
    data = field(np.arange(8) / 10, np.arange(9) / 10).rename(time="level")
    data["level"] = ("level", [1000.0, 850, 500], {"units": "hPa"})
    data.to_netcdf(lql.folder / "g.nc")
    levels = "(SELECT unnest([700, 925, 200]) AS level)"
    found = regridded(lql, f"'g.nc', {levels}, dims => ['level'], method => 'linear'")
    np.testing.assert_allclose(found.t, data.t.interp(level=[200, 700, 925]))

    target(lql, data.lat.values - 1e-5, data.lon.values + 1e-5)
    for method in ["nearest", "linear", "conservative"]:
        found = regridded(lql, f"'g.nc', 'like.nc', method => '{method}', tolerance => 1e-4")
        np.testing.assert_array_equal(found.t, data.t)

    data.assign_coords(level=("level", [1e5, 9e4, 8e4], {"units": "Pa"})).to_netcdf(
        lql.folder / "pa.nc"
    )
    assert "'hPa'" in lql.error("SELECT * FROM regrid('g.nc', 'pa.nc', dims => ['level'])")


@pytest.mark.parametrize("method", ["nearest", "linear", "conservative"])
def test_radians_give_what_degrees_do(lql, method):
    data = field(np.linspace(-75, 75, 6), np.arange(12) * 30.0)
    data.to_netcdf(lql.folder / "degrees.nc")
    angles = {
        name: (name, np.radians(data[name].values), {"units": "radians"}) for name in ["lat", "lon"]
    }
    data.assign_coords(angles).to_netcdf(lql.folder / "radians.nc")
    target(lql, np.array([-50.0, 10, 70]), np.array([-170.0, -50, 70]))
    found = [
        regridded(lql, f"'{name}.nc', 'like.nc', method => '{method}'").t
        for name in ["degrees", "radians"]
    ]
    np.testing.assert_allclose(*found, rtol=1e-12)


def test_a_thinned_file_is_interpolated_between_its_cells(lql):
    data = field(np.linspace(-75, 75, 6), np.arange(12) * 30.0)
    data["edges"], data.lat.attrs["bounds"] = (
        (("lat", "b"), data.lat.values[:, None] + [-1, 1]),
        "edges",
    )
    data.to_netcdf(lql.folder / "g.nc")
    like = target(lql, np.array([-50.0, 10, 77]), np.array([200.0, 250]))
    found = regridded(lql, "'g.nc', 'like.nc', method => 'linear'").t
    np.testing.assert_allclose(found, data.t.interp(lat=like.lat, lon=like.lon))
    assert list(regridded(lql, "'g.nc', 'like.nc'").t[0, :, 0].notnull()) == [True, True, False]


def test_from_and_onto_a_curved_grid(lql):
    sheet, _ = curved()
    sheet.to_netcdf(lql.folder / "sheet.nc")
    data = field(np.linspace(-88, 88, 45), np.arange(90) * 4.0)
    data.to_netcdf(lql.folder / "g.nc")
    found = regridded(lql, "'g.nc', 'sheet.nc', method => 'linear'")
    assert found.t.dims == ("time", "y", "x") and found.lat.dims == ("y", "x")
    closed = xr.concat([data, data.isel(lon=[0]).assign_coords(lon=[360.0])], "lon")
    np.testing.assert_allclose(found.t, closed.t.interp(lat=sheet.lat, lon=sheet.lon))

    found = regridded(lql, "'sheet.nc', 'g.nc'").t
    assert found.dims == ("lat", "lon")
    lat, lon = np.meshgrid(data.lat, (data.lon - 180) % 360 + 180, indexing="ij")
    y, x = np.tensordot(np.linalg.inv([[4, 0.5], [-0.7, 3]]), [lat + 40, lon - 330], 1)
    beyond = np.maximum(abs(y - 9.5) - 10, abs(x - 12) - 12.5)
    assert np.isnan(found.values[beyond > 0.25]).all()
    at_centre = (beyond < 0) & (abs(y - y.round()) < 0.3) & (abs(x - x.round()) < 0.3)
    np.testing.assert_array_equal(found.values[at_centre], (y.round() * x.round())[at_centre])
    assert np.isfinite(found.values[beyond < -0.25]).all()
    assert "Use 'nearest'" in lql.error("FROM regrid('sheet.nc', 'g.nc', method => 'conservative')")


def test_a_model_is_compared_with_observations(lql):
    model, seen = (
        field(np.linspace(-87.5, 87.5, 36), np.arange(60) * 6.0),
        field(np.linspace(-85, 85, 18), np.arange(36) * 10.0, 1),
    )
    (lql.folder / "a").mkdir()
    model.to_netcdf(lql.folder / "a/model.nc")
    seen.to_zarr(lql.folder / "seen.zarr")
    difference = (
        model.regrid.conservative(seen.drop_dims("time"), latitude_coord="lat", nan_threshold=1.0).t
        - seen.t
    )
    for path in ["a/model.nc", "{name}/model.nc"]:
        sql = f"""SELECT weighted_avg(m.t - o.t, cos(radians(lat)))
            FROM regrid('{path}', 'seen.zarr', method => 'conservative') m
            JOIN 'seen.zarr' o USING (time, lat, lon) WHERE abs(lat) < 80"""
        np.testing.assert_allclose(
            lql.column(sql), difference[:, 1:-1].weighted(np.cos(np.radians(seen.lat))).mean()
        )
