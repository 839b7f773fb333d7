"""`at_points` against xarray's `sel` and `interp`, and rolled longitudes against its `sortby`."""

import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled import assert_same, assert_shows

pytestmark = pytest.mark.filterwarnings("ignore")

SEEDS = range(int(os.environ.get("LATTICEQL_SEEDS", 12)))
EAST, NORTH = {"units": "degrees_east"}, {"units": "degrees_north"}


def save(lql, rng, data):
    chunks = {
        name: {"chunks": [int(rng.integers(1, n + 1)) for n in variable.shape]}
        for name, variable in data.data_vars.items()
    }
    data.to_zarr(lql.folder / "g.zarr", encoding=chunks, mode="w")


def random_grid(rng):
    def labels(count):
        return np.cumsum(rng.uniform(0.5, 2, count))[:: rng.choice([1, -1])]

    time = np.datetime64("2000-01-01", "us") + np.arange(5) * np.timedelta64(6, "h")
    coords = {"time": time, "z": np.arange(3) * 10, "y": labels(6), "x": labels(7).astype("f4")}
    dims = list(rng.permutation(list(coords)))
    values = rng.random([len(coords[dim]) for dim in dims])
    holes = np.where(rng.random(values.shape) < 0.05, np.nan, values)
    ground = (("x", "y"), rng.integers(0, 99, (7, 6)))
    return xr.Dataset({"a": (dims, holes), "b": (dims, values.astype("f4")), "c": ground}, coords)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_random_points_are_what_xarray_picks(lql, method, seed):
    rng = np.random.default_rng(seed)
    data = random_grid(rng)
    save(lql, rng, data)
    minutes = rng.integers(-100, 1500, 20).astype("m8[m]")
    every = {"time": data.time.values[0] + minutes, "z": rng.uniform(-1, 21, 20)}
    every |= {"y": rng.uniform(0, 9, 20), "x": rng.uniform(0, 9, 20)}
    given = {dim: every[dim] for dim in rng.choice(list(every), rng.integers(1, 5), replace=False)}
    pd.DataFrame({"id": range(20), **given}).to_parquet(lql.folder / "p.parquet")
    points = {dim: xr.DataArray(labels, dims="id") for dim, labels in given.items()}
    if method == "nearest":
        expected = data.sel(points, method="nearest").assign_coords(points)
    else:
        expected = data.astype("f8").assign_coords(x=data.x.astype("f8")).interp(points)
        # A point that is outside along any dimension has no values at all.
        expected["c"] = expected.c.where(expected.b.notnull())
    dims = ["id", *(dim for dim in data.a.dims if dim not in given)]
    expected = expected.assign_coords(id=range(20)).sortby(dims)
    rows = f"at_points('g.zarr', 'p.parquet', method => '{method}')"
    means = f"SELECT id, avg(a) AS mean FROM {rows} GROUP BY id ORDER BY id"
    for setting in ["true", "false"]:
        table, mean, plan = lql.results(
            f"""SET latticeql.pushdown = {setting}; SELECT * FROM {rows} ORDER BY {", ".join(dims)};
                {means}; EXPLAIN {means}"""
        )
        assert table.column_names[: len(given) + 1] == ["id", *given]
        assert_shows(table, expected, dims, 1e-9)
        assert_same(mean["mean"], expected.a.mean(dims[1:]).values, 1e-9)
        assert ("AggregateExec" in str(plan.to_pylist())) == (setting == "false")


def globe(lon):
    values = np.random.default_rng(0).random((2, 3, len(lon)))
    coords = {"time": [0, 1], "lat": ("lat", [9.0, 0, -9], NORTH), "lon": ("lon", lon, EAST)}
    return xr.Dataset({"a": (list(coords), values)}, coords)


def values_at(lql, points, options=""):
    grid = "(SELECT * FROM 'g.zarr' WHERE time = 0 AND lat = 0)"
    rows = ", ".join(f"({point})" for point in points)
    return lql.table(
        f"SELECT * FROM at_points({grid}, (SELECT * FROM (VALUES {rows}) v(lon)){options})"
    )["a"]


def test_longitude_is_periodic(lql):
    data, points = globe(np.arange(0.0, 360, 30)), np.array([-10, 355, 725, -170, 331, 0, 360.0])
    data.to_zarr(lql.folder / "g.zarr")
    row = data.a.values[0, 1]
    assert_same(values_at(lql, points), row[np.round(points / 30).astype(int) % 12])
    expected = np.interp(points, data.lon, row, period=360)
    assert_same(values_at(lql, points, ", method => 'linear'"), expected, 1e-12)
    within = values_at(lql, [-4, -6, "NULL"], ", tolerance => 5")
    assert within.to_pylist() == [row[0], None, None]


def test_a_region_across_greenwich_has_an_outside(lql):
    data = globe(np.array([0.0, 10, 340, 350]))
    data.to_zarr(lql.folder / "g.zarr")
    row = data.a.values[0, 1]
    expected = [(row[0] + row[3]) / 2, np.nan, np.nan, row[1]]
    assert_same(values_at(lql, [-5, 11, 339, 10], ", method => 'linear'"), expected, 1e-12)


def test_two_dimensional_coordinates_are_searched_on_the_sphere(lql):
    rng = np.random.default_rng(2)
    y, x = np.indices((30, 40))
    lat, lon = 55 + y + 0.1 * x, (170 + 2.0 * x + y + 180) % 360 - 180
    coords = {"lat": (("y", "x"), lat, NORTH), "lon": (("y", "x"), lon, EAST), "time": [0, 1, 2]}
    data = xr.Dataset({"a": (("time", "y", "x"), rng.random((3, 30, 40)))}, coords)
    for step in range(3):
        data.isel(time=[step]).to_netcdf(lql.folder / f"{step}.nc")
    points = pd.DataFrame({"lat": rng.uniform(50, 90, 200), "lon": rng.uniform(150, 300, 200)})
    points.to_csv(lql.folder / "p.csv", index=False)
    a, b = np.radians(lat.ravel()), np.radians(points.lat.values[:, None])
    turn = np.radians(lon.ravel() - points.lon.values[:, None])
    arcs = np.degrees(np.arccos(np.sin(a) * np.sin(b) + np.cos(a) * np.cos(b) * np.cos(turn)))
    nearest = data.a.values.reshape(3, -1)[:, arcs.argmin(1)]
    table = lql.table("SELECT * FROM at_points('*.nc', 'p.csv', tolerance => 1)")
    assert table.column_names == ["lat", "lon", "time", "y", "x", "a"]
    assert_same(table["a"], np.where(arcs.min(1) <= 1, nearest, np.nan))
    assert "Use 'nearest'" in lql.error(
        "SELECT * FROM at_points('*.nc', 'p.csv', method => 'linear')"
    )
    data.assign_coords(lat=data.lat - 1, time=[3, 4, 5]).to_netcdf(lql.folder / "3.nc")
    assert "'lat' changes along 'time'" in lql.error("SELECT * FROM at_points('*.nc', 'p.csv')")


def test_a_model_calendar_is_interpolated_in_its_own_days(lql):
    time = xr.date_range("2000-02-01", periods=3, freq="MS", calendar="360_day")
    xr.Dataset({"a": ("time", [0.0, 30, 90])}, {"time": time}).to_netcdf(lql.folder / "c.nc")
    points = "(SELECT * FROM (VALUES ('2000-02-30'), ('2000-03-16')) v(time))"
    table = lql.table(f"SELECT * FROM at_points('c.nc', {points}, method => 'linear')")
    assert_same(table["a"], [29.0, 60.0], 1e-12)
    table = lql.table(f"SELECT * FROM at_points('c.nc', {points}, tolerance => INTERVAL '2 days')")
    assert table["a"].to_pylist() == [30, None]


def test_only_the_chunks_of_the_points_are_read(lql):
    data = globe(np.arange(0.0, 360, 10))
    data.to_zarr(lql.folder / "g.zarr", encoding={"a": {"chunks": (1, 1, 4)}})
    points = "(SELECT * FROM (VALUES (1, 12), (1, 14), (-8, 255)) v(lat, lon))"
    for method, chunks in [("nearest", 4), ("linear", 8)]:
        sql = f"EXPLAIN ANALYZE SELECT * FROM at_points('g.zarr', {points}, method => '{method}')"
        assert f"chunks_read={chunks}," in str(lql.table(sql)["plan"].to_pylist())


@pytest.mark.parametrize("seed", SEEDS)
def test_rolled_longitudes_are_what_xarray_sorts(lql, seed):
    rng = np.random.default_rng(seed)
    least, step = rng.choice([-180, 0]), rng.choice([1, -1])
    lon = (np.arange(0, 360, 15) - 180 - least).astype(rng.choice(["f4", "f8", "i2"]))[::step]
    dims = list(rng.permutation(["time", "lat", "lon"]))
    data = globe(lon).transpose(*dims).assign_coords(number=("lon", np.arange(24)))
    save(lql, rng, data)
    rolled = data.assign_coords(lon=(data.lon - least) % 360 + least).sortby("lon", step == 1)
    rows, (low, high) = f"read_zarr('g.zarr', longitudes => {least})", least + np.array([100, 230])
    whole, box, means = lql.results(
        f"""SELECT * FROM {rows};
            SELECT * FROM {rows} WHERE lon BETWEEN {low} AND {high} AND lon <> {least + 195};
            SELECT avg(a) AS mean FROM {rows} GROUP BY lon ORDER BY lon"""
    )
    assert_shows(whole, rolled, dims)
    inside = (rolled.lon >= low) & (rolled.lon <= high) & (rolled.lon != least + 195)
    assert_shows(box, rolled.isel(lon=inside), dims)
    assert_same(means["mean"], rolled.a.sortby("lon").mean(["time", "lat"]).values, 1e-12)


def test_a_bound_of_the_other_convention_gets_a_warning(lql):
    globe(np.arange(0, 360, 30, "f4")).to_zarr(lql.folder / "g.zarr")

    def warning(condition, options=""):
        ran = lql.run("-c", f"SELECT avg(a) FROM read_zarr('g.zarr'{options}) WHERE {condition}")
        assert ran.returncode == 0
        return ran.stderr.decode()

    assert "longitude -10 lies outside 'lon'" in warning("lon BETWEEN -10 AND 10")
    assert "longitudes => -180" in warning("-10.5 <= lon")
    assert "longitudes => 0" in warning("lon IN (30, 330)", ", longitudes => -180")
    assert warning("lon BETWEEN -10 AND 10", ", longitudes => -180") == ""
    assert warning("lon BETWEEN 0 AND 360 AND lat > -200") == ""


def test_points_that_may_be_meant_otherwise_get_a_warning(lql):
    grid = xr.Dataset(
        {"x": (("lat", "lon"), np.ones((2, 4)))},
        {"lat": [0, 1], "lon": np.float32([0, 90, 180, 359.9])},
    )
    grid.to_netcdf(lql.folder / "g.nc")
    for points, warning in [
        ("-10 AS lon", "does not wrap around"),
        ("10 AS longitude", "is not matched"),
    ]:
        assert (
            warning
            in lql.run("-c", f"FROM at_points('g.nc', (SELECT 0 AS lat, {points}))").stderr.decode()
        )
    assert (
        len(lql.table("SELECT x FROM read_netcdf('g.nc', longitudes => -180) WHERE lon = -0.1"))
        == 2
    )


def curved(lql, names, units, y, x):
    """Saves the numbers 0 to 11 on coordinates of two dimensions."""
    mesh = np.meshgrid(y, x, indexing="ij")
    coords = {
        name: (("j", "i"), at, {"units": units}) for name, at in zip(names, mesh, strict=True)
    }
    data = xr.Dataset({"v": (("j", "i"), np.arange(12).reshape(3, 4))}, coords)
    data.to_netcdf(lql.folder / "g.nc")


@pytest.mark.parametrize("options", ["", ", variables => ['v']"])
def test_a_grid_in_radians_takes_degrees_too(lql, options):
    curved(lql, ["clat", "clon"], "radian", np.radians([0, 30, 60]), np.radians([0, 20, 40, 60]))
    for point in "59.0 AS clat, 21.0 AS clon", "radians(59.0) AS clat, radians(21.0) AS clon":
        assert lql.column(f"SELECT v FROM at_points('g.nc', (SELECT {point}){options})") == [9]


def test_metres_are_no_angles_whatever_their_name(lql):
    curved(lql, ["plateau", "along"], "m", [0.0, 500, 900], [0.0, 360, 720, 1080])
    points = "(SELECT 480.0 AS plateau, 700.0 AS along)"
    assert lql.column(f"SELECT v FROM at_points('g.nc', {points})") == [6]


def test_labels_are_found_to_their_last_digit(lql):
    coords = {"lon": ("lon", np.float32([0.3, 0.6]), EAST), "id": 2**62 + np.arange(2)}
    xr.Dataset({"v": (("lon", "id"), [[1, 2], [3, 4]])}, coords).to_netcdf(lql.folder / "g.nc")
    points = f"(SELECT 0.3::DOUBLE AS lon, {2**62 + 1} AS id)"
    for option in "tolerance => 0", "method => 'linear'":
        assert lql.column(f"SELECT v FROM at_points('g.nc', {points}, {option})") == [2]
