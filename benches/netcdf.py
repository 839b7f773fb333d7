"""Reading and writing NetCDF files, and `at_points`, beside netCDF4 and xarray."""

import os
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import pandas as pd
import xarray as xr
from harness import Bench, agree, timed

FILES = 1000
NO_CACHE = "SET latticeql.cache_bytes = 0;"


def write(folder: Path, days: Path) -> None:
    """The weather's temperature as one compressed file, and its first steps as a file each."""
    data = xr.open_zarr(folder / "weather.zarr", chunks=None)[["t2m"]].load().drop_encoding()
    packed = {"zlib": True, "complevel": 4, "shuffle": True}
    data.to_netcdf(folder / "weather.nc", encoding={"t2m": {**packed, "chunksizes": (8, 121, 240)}})
    days.mkdir(exist_ok=True)
    for step in range(FILES):
        data.isel(time=[step]).to_netcdf(days / f"{step:04}.nc", encoding={"t2m": packed})


def mean_over_time(path: Path) -> Any:
    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        return file["t2m"][:].mean(axis=0, dtype="f8")


def series(days: Path) -> Any:
    with xr.open_mfdataset(sorted(days.glob("*.nc"))) as data:
        return data.t2m.sel(lat=45, lon=90).values


def at_stations(path: Path, stations: pd.DataFrame) -> Any:
    """A NetCDF variable is loaded first, since `sel` on the file takes minutes."""
    with xr.open_dataset(path, chunks=None) as data:
        t2m = data.t2m.load() if path.suffix == ".nc" else data.t2m
        points = {name: xr.DataArray(stations[name], dims="id") for name in ["lat", "lon"]}
        return t2m.sel(points, method="nearest").values


def queries(bench: Bench) -> None:
    folder = bench.folder / "scale1"
    days = folder / "steps"
    if not (days / f"{FILES - 1:04}.nc").exists():
        write(folder, days)
    bench.heading("Reading NetCDF")

    def compare(work: str, sql: str, peer: str, theirs: tuple[Any, Any]) -> None:
        agree(np.sort(bench.answer("", sql)["t2m"]), np.sort(theirs[1].ravel()))
        bench.row(work, bench.first(NO_CACHE, sql), peer, theirs[0])

    mean = f"SELECT lat, lon, avg(t2m) AS t2m FROM '{folder}/weather.nc' GROUP BY lat, lon"
    theirs = timed(lambda: mean_over_time(folder / "weather.nc"), 5)
    compare("Mean over time", mean, "netCDF4 and numpy", theirs)
    point = f"SELECT time, t2m FROM '{days}/*.nc' WHERE lat = 45 AND lon = 90"
    compare("A point in 1,000 files", point, "`open_mfdataset`", timed(lambda: series(days), 3))
    rng = np.random.default_rng(0)
    stations = pd.DataFrame({"lat": rng.uniform(-90, 90, 200), "lon": rng.uniform(0, 358, 200)})
    stations.to_parquet(folder / "scattered.parquet")
    for kind, name in [("NetCDF", "weather.nc"), ("Zarr", "weather.zarr")]:
        rows = f"at_points('{folder / name}', '{folder}/scattered.parquet')"
        sql = f"SELECT lat, lon, time, t2m FROM {rows}"
        theirs = timed(lambda: at_stations(folder / name, stations), 5)  # noqa: B023
        compare(f"200 stations, {kind}", sql, "xarray's `sel`", theirs)


def export(bench: Bench) -> None:
    """Both write the same chunks with shuffling and deflate's level 4, and sync the file."""
    bench = Bench(bench.binary, bench.folder / "scale1")
    ours, theirs = bench.folder / "ours.nc", bench.folder / "theirs.nc"
    data = xr.open_zarr(bench.folder / "weather.zarr", chunks=None)[["t2m"]].load().drop_encoding()
    encoding = {"zlib": True, "complevel": 4, "shuffle": True, "chunksizes": (8, 121, 240)}

    def to_netcdf() -> None:
        data.to_netcdf(theirs, encoding={"t2m": encoding})
        with theirs.open("rb") as file:
            os.fsync(file.fileno())

    options = "OPTIONS (chunks '8,-1,-1', overwrite true)"
    copy = f"COPY (SELECT time, lat, lon, t2m FROM 'weather.zarr') TO '{ours}' {options}"
    timings = bench.ours(NO_CACHE, copy, runs=5), timed(to_netcdf, 5)[0]
    with xr.open_dataset(ours) as written:
        agree(written.t2m, data.t2m, 0)
    bench.heading("Writing NetCDF")
    bench.row("The weather's temperature", timings[0], "`to_netcdf` from memory", timings[1])
    bench.write(
        "", f"The file has {ours.stat().st_size / theirs.stat().st_size:.3f} times the size."
    )
    ours.unlink()
    theirs.unlink()
