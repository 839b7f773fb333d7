"""The means of regions, regridding and a Python function, beside xarray and its companions."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import regionmask
import shapely
import xarray as xr
import xarray_regrid  # noqa: F401
from harness import Bench, agree, growth_of_memory, timed

NO_CACHE = "SET latticeql.cache_bytes = 0;"


def write_regions(path: Path) -> list[Any]:
    """200 regions that tile the globe, with a corner every half degree."""
    seeds = shapely.MultiPoint(np.random.default_rng(0).uniform([-180, -90], [180, 90], (200, 2)))
    world = shapely.box(-180, -90, 180, 90)
    tiles = shapely.voronoi_polygons(seeds, extend_to=world).geoms
    regions = [shapely.segmentize(tile & world, 0.5) for tile in tiles]
    features = [
        {"type": "Feature", "properties": {"n": n}, "geometry": region.__geo_interface__}
        for n, region in enumerate(regions)
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return regions


def temperature(bench: Bench) -> xr.DataArray:
    loaded: xr.DataArray = xr.open_zarr(bench.folder / "weather.zarr", chunks=None).t2m.load()
    return loaded


def region_series(bench: Bench) -> None:
    regions = regionmask.Regions(write_regions(bench.folder / "regions.geojson"), overlap=False)

    def weighted() -> Any:
        t2m = temperature(bench)
        weights = regions.mask_3D(t2m) * np.cos(np.radians(t2m.lat)).clip(0)
        return t2m.weighted(weights).mean(["lat", "lon"]).transpose("region", "time").values

    sql = """SELECT n, time, weighted_avg(t2m, weight)
        FROM in_regions('weather.zarr', 'regions.geojson') GROUP BY 1, 2"""
    theirs, expected = timed(weighted, 3)
    # regionmask takes a cell whole if its centre is inside.
    agree(bench.answer("", f"{sql} ORDER BY 1, 2")[2], expected, 1e-2)
    bench.row(
        "The series of 200 regions", bench.ours(NO_CACHE, sql), "regionmask and xarray", theirs
    )


def regridding(bench: Bench) -> None:
    like = xr.Dataset(coords={"lat": np.arange(-88.0, 90, 4), "lon": np.arange(2.0, 360, 4)})
    coarse = """(SELECT y.value AS lat, x.value AS lon
        FROM generate_series(-88, 88, 4) y, generate_series(2, 358, 4) x)"""
    peers = {
        "conservative": lambda: (
            temperature(bench).regrid.conservative(like, latitude_coord="lat").values
        ),
        "linear": lambda: temperature(bench).regrid.linear(like).values,
        "nearest": lambda: temperature(bench).regrid.nearest(like).values,
    }
    for method, peer in peers.items():
        sql = f"SELECT t2m FROM regrid('weather.zarr', {coarse}, method => '{method}')"
        theirs, expected = timed(peer, 3)
        # The peer approximates the area of a cell that is cut, and most at the poles.
        found = np.reshape(bench.answer("", sql)[0], expected.shape)
        agree(found[:, 1:-1], expected[:, 1:-1], 2e-3)
        bench.row(f"To 4 degrees, {method}", bench.ours(NO_CACHE, sql), "xarray-regrid", theirs)


def queries(bench: Bench) -> None:
    bench = Bench(bench.binary, bench.folder / "scale1")
    bench.heading("Regions and regridding")
    region_series(bench)
    regridding(bench)


def own_function(bench: Bench) -> None:
    import latticeql

    def steepest_rise(values: Any) -> Any:
        return np.diff(values, axis=-1).max(axis=-1)

    def applied() -> Any:
        return xr.apply_ufunc(steepest_rise, temperature(bench), input_core_dims=[["time"]]).values

    bench, session = Bench(bench.binary, bench.folder / "scale1"), latticeql.connect()
    session.sql(NO_CACHE)
    session.register_function("steepest_rise", steepest_rise, "aggregate")
    store = bench.folder / "weather.zarr"
    sql = f"SELECT steepest_rise(t2m ORDER BY time) FROM '{store}' GROUP BY lat, lon"
    memory = growth_of_memory(lambda: session.sql(sql).to_numpy())
    ours, found = timed(lambda: session.sql(sql).to_numpy())
    ours.anon_mb = memory
    theirs, expected = timed(applied)
    agree(found, expected)
    bench.heading("A function from Python")
    bench.row("The steepest rise of each series", ours, "`apply_ufunc`, with loading", theirs)
