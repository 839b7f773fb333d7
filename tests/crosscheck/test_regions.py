"""`in_regions` against shapely on an equal-area map, and weighted statistics against xarray."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest
import shapefile
import shapely
import xarray as xr

RADIUS = 6_371_000.0
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def field(lat, lon, seed=0):
    values = np.random.default_rng(seed).normal(280, 5, (3, len(lat), len(lon)))
    values[:, 2:5, 1:6] = np.nan
    coords = {"time": [0, 1, 2], "lat": ("lat", lat, NORTH), "lon": ("lon", lon, EAST)}
    return xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coords)


def star(rng, x, y):
    angles = np.linspace(0, 2 * np.pi, 11, endpoint=False)
    radii = rng.uniform(8, 25, len(angles))
    outline = shapely.Polygon(np.c_[x + radii * np.cos(angles), y + radii * np.sin(angles)])
    return outline - shapely.Point(x, y).buffer(3, quad_segs=2)


def shapes(seed):
    """They overlap, have holes and parts, and cross both seams. The last covers a pole."""
    rng = np.random.default_rng(seed)
    centres = [(0, 10), (5, 20), (178, -30), (300, 60), (-100, -50)]
    stars = [star(rng, x, y) for x, y in centres]
    cap = shapely.Polygon([(-180, -90), (180, -90), (180, -70), (20, -62), (-180, -70)])
    return [*stars[:3], shapely.MultiPolygon([stars[3], star(rng, 100, 0)]), stars[4], cap]


def area(shape):
    """On Lambert's cylindrical map, where short pieces of an edge are nearly straight."""
    fine = shapely.segmentize(shape, 0.01)
    flat = shapely.transform(
        fine, lambda p: np.c_[np.radians(p[:, 0]), np.sin(np.radians(p[:, 1]))]
    )
    return flat.area * RADIUS**2


def overlaps(shape, lat_bounds, lon_bounds):
    def in_cell(y, x):
        boxes = [
            shapely.box(min(x) + turn, min(y), max(x) + turn, max(y)) for turn in (-360, 0, 360)
        ]
        return sum(area(shape & box) for box in boxes if shape.intersects(box))

    return np.array([[in_cell(y, x) for x in lon_bounds] for y in lat_bounds])


def write_geojson(path, regions):
    features = [
        {
            "type": "Feature",
            "properties": {"name": f"é{n}", "n": n},
            "geometry": s.__geo_interface__,
        }
        for n, s in enumerate(regions)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def weights(lql, grid, regions, data):
    sql = f"SELECT n, lat, lon, weight FROM in_regions({grid}, {regions}) WHERE time = 0"
    found = lql.table(sql).to_pandas().set_index(["n", "lat", "lon"]).weight.to_xarray()
    return found.reindex(lat=data.lat, lon=data.lon).fillna(0)


@pytest.mark.parametrize("west", [0, -180])
@pytest.mark.parametrize("has_bounds", [False, True])
def test_weights_are_the_areas_of_overlap(lql, west, has_bounds):
    lat, lon = np.linspace(90, -90, 13), west + np.arange(18) * 20.0
    data, regions = field(lat, lon), shapes(west + 180)
    shift = 3 if has_bounds else 0
    lat_bounds = np.clip(lat[:, None] + [7.5 + shift, -7.5 + shift], -90, 90)
    lon_bounds = lon[:, None] + [-10 + shift, 10 + shift]
    if has_bounds:
        data["lat_bnds"], data["lon_bnds"] = (
            (("lat", "b"), lat_bounds),
            (("lon", "b"), lon_bounds % 360),
        )
        data.lat.attrs["bounds"], data.lon.attrs["bounds"] = "lat_bnds", "lon_bnds"
    data.to_netcdf(lql.folder / "g.nc", encoding={"t": {"chunksizes": (2, 5, 4)}})
    write_geojson(lql.folder / "r.geojson", regions)
    expected = np.array([overlaps(shape, lat_bounds, lon_bounds) for shape in regions])
    for grid in ["'g.nc'", "(SELECT time, lat, lon, max(t) AS t FROM 'g.nc' GROUP BY 1, 2, 3)"]:
        found = weights(lql, grid, "'r.geojson'", data)
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e5)
        assert ((found > 0) == (expected > 0)).all()

    means = data.t.weighted(found).mean(["lat", "lon"]).transpose("n", "time")
    for options in ["", f", variables => ['t'], longitudes => {-180 - west}"]:
        sql = f"SELECT weighted_avg(t, weight) FROM in_regions('g.nc', 'r.geojson'{options})"
        ours = lql.column(f"{sql} GROUP BY name, time ORDER BY name, time")
        np.testing.assert_allclose(ours, means.values.ravel(), rtol=1e-12)


def test_a_tiling_adds_up_to_the_sphere(lql):
    lat = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(16)[0])).astype("f4")
    field(lat, np.arange(35, dtype="f4") * np.float32(360 / 35)).to_netcdf(lql.folder / "g.nc")
    seeds = shapely.MultiPoint(np.random.default_rng(0).uniform([-180, -90], [180, 90], (40, 2)))
    world = shapely.box(-180, -90, 180, 90)
    tiles = [tile & world for tile in shapely.voronoi_polygons(seeds, extend_to=world).geoms]
    write_geojson(lql.folder / "r.geojson", tiles)
    (total,) = lql.column("SELECT sum(weight) FROM in_regions('g.nc', 'r.geojson') WHERE time = 0")
    assert total == pytest.approx(4 * np.pi * RADIUS**2, rel=1e-12)


def test_odd_bounds(lql):
    """The first column comes again at 360, and the bounds' own dimension is their first."""
    data, ends = field(np.array([-60.0, 0, 60]), np.arange(13) * 30.0), np.array([[-15], [15]])
    data["lon_bnds"], data.lon.attrs["bounds"] = (("b", "lon"), data.lon.values + ends), "lon_bnds"
    data.lat.attrs["bounds"] = "absent"
    data.to_netcdf(lql.folder / "g.nc")
    write_geojson(lql.folder / "r.geojson", [shapely.box(-180, -90, 180, 90)])
    sql = "SELECT sum(weight) FROM in_regions('g.nc', 'r.geojson') WHERE time = 0"
    assert lql.column(sql) == [pytest.approx(4 * np.pi * RADIUS**2, rel=1e-12)]
    assert "the bounds 'absent' of 'lat' are not found" in lql.warnings(sql)


def write_shapefile(stem, regions):
    with shapefile.Writer(stem, encoding="cp1252") as file:
        file.field("name", "C")
        file.field("n", "N")
        for n, shape in enumerate(regions):
            file.shape(shape.__geo_interface__)
            file.record(f"é{n}", n)
    stem.with_suffix(".cpg").write_text("1252")


def test_every_format_gives_the_same_rows(lql):
    field(np.linspace(-85, 85, 18), np.arange(36) * 10.0).to_netcdf(lql.folder / "g.nc")
    regions = shapes(1)
    write_geojson(lql.folder / "r.geojson", regions)
    write_shapefile(lql.folder / "r", regions)
    with zipfile.ZipFile(lql.folder / "r.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for ending in ["shp", "dbf", "cpg"]:
            archive.write(lql.folder / f"r.{ending}", f"maps/r.{ending}")
    table = pd.DataFrame({"name": [f"é{n}" for n in range(len(regions))], "n": range(len(regions))})
    table.assign(geometry=shapely.to_wkb(regions)).to_parquet(lql.folder / "r.parquet")
    table.assign(outline=shapely.to_wkt(regions, -1)).to_csv(lql.folder / "r.csv", index=False)
    sql = "SELECT * FROM in_regions('g.nc', 'r.{}') ORDER BY n, time, lat, lon"
    expected = lql.table(sql.format("geojson")).to_pandas()
    assert list(expected) == ["name", "n", "time", "lat", "lon", "t", "weight"]
    for ending in ["shp", "zip", "parquet", "csv"]:
        pd.testing.assert_frame_equal(lql.table(sql.format(ending)).to_pandas(), expected)

    (lql.folder / "r.prj").write_text('PROJCS["ETRS89_LAEA",GEOGCS["ETRS89"]]')
    assert "r.shp: has the projected coordinates of 'ETRS89_LAEA'" in lql.error(sql.format("shp"))
    (lql.folder / "r.prj").unlink()
    whole = (lql.folder / "r.shp").read_bytes()
    for length in [0, 50, 120, len(whole) - 9]:
        (lql.folder / "r.shp").write_bytes(whole[:length])
        assert "r.shp: " in lql.error(sql.format("shp"))


def curved():
    """A sheared grid, with the corners of its cells."""

    def place(y, x):
        return -40 + 4 * y + 0.5 * x, 330 + 3 * x - 0.7 * y

    y, x = np.indices((20, 25)).astype(float)
    lat, lon = place(y, x)
    corners = place(y[..., None] + [-0.5, -0.5, 0.5, 0.5], x[..., None] + [-0.5, 0.5, 0.5, -0.5])
    coords = {"lat": (("y", "x"), lat, NORTH), "lon": (("y", "x"), lon % 360, EAST)}
    return xr.Dataset({"t": (("y", "x"), y * x)}, coords), corners


def test_a_curved_grid_counts_cells_by_their_centres(lql):
    (data, (lat_corners, lon_corners)), region = curved(), shapes(2)[0]
    write_geojson(lql.folder / "r.geojson", [region])
    inside = shapely.contains_xy(region, (data.lon.values + 180) % 360 - 180, data.lat.values)
    cells = shapely.polygons(np.stack([lon_corners, lat_corners], -1)[inside])
    areas, sql = (
        [area(cell) for cell in cells],
        "SELECT weight FROM in_regions({}, 'r.geojson') ORDER BY y, x",
    )
    data.to_netcdf(lql.folder / "bare.nc")
    assert "bare.nc is a curved grid, and has neither" in lql.error(sql.format("'bare.nc'"))

    data.t.attrs["cell_measures"] = "area: areacello"
    data.to_netcdf(lql.folder / "t.nc")
    measures = data.t.copy(data=np.arange(500.0).reshape(20, 25))
    measures.attrs = {"units": "km2"}
    measures.to_dataset(name="areacello").to_netcdf(lql.folder / "area.nc")
    assert lql.column(sql.format("['t.nc', 'area.nc']")) == list(measures.values[inside] * 1e6)

    grouped = "(SELECT y, x, lat, lon, avg(t) AS t FROM read_netcdf({}) GROUP BY 1, 2, 3, 4)"
    found = lql.column(sql.format(grouped.format("['t.nc', 'area.nc']")))
    assert found == list(measures.values[inside] * 1e6)

    data["lat_v"], data["lon_v"] = (
        (("y", "x", "v"), lat_corners),
        (("y", "x", "v"), lon_corners % 360),
    )
    data.lat.attrs["bounds"], data.lon.attrs["bounds"] = "lat_v", "lon_v"
    data.to_netcdf(lql.folder / "corners.nc")
    for grid in ["'corners.nc'", grouped.format("'corners.nc'"), "regrid('bare.nc', 'corners.nc')"]:
        np.testing.assert_allclose(lql.column(sql.format(grid)), areas, rtol=2e-3)


def test_weighted_statistics_equal_xarrays(lql):
    data = field(np.linspace(90, -90, 37, dtype="f4"), np.arange(72.0) * 5)
    data["u"] = field(data.lat.values, data.lon.values, 1).t.shift(lat=7) + data.t + 1e6
    data.to_zarr(lql.folder / "g.zarr", encoding={"t": {"chunks": (2, 10, 50)}})
    w = np.cos(np.radians(data.lat)).clip(0).astype("f8")
    calls = "weighted_avg(t, #), weighted_stddev(u, #), weighted_corr(t, u, #)".replace(
        "#", "cos(radians(lat))"
    )
    for key, dims in [("time", ["lat", "lon"]), ("lon", ["time", "lat"])]:
        found = lql.table(f"SELECT {calls} FROM 'g.zarr' GROUP BY {key} ORDER BY {key}")
        correlation = xr.corr(data.t, data.u, dims, weights=w)
        expected = [data.t.weighted(w).mean(dims), data.u.weighted(w).std(dims), correlation]
        np.testing.assert_allclose([column.to_numpy() for column in found], expected, rtol=1e-7)
