"""A synthetic year of weather on a 1.5 degree grid, with forecasts and small tables to join."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numcodecs import Blosc

TIME = pd.date_range("2021-01-01", periods=1460, freq="6h").to_numpy()
LAT = np.linspace(90, -90, 121, dtype="f4")
LON = np.arange(240, dtype="f4") * np.float32(1.5)
# In steps of TIME.
INIT, LEAD = np.arange(120) * 2, np.arange(1, 13)
SPACE: dict[str, Any] = {"lat": LAT, "lon": LON}


def noise(rng: np.random.Generator, *leading: int) -> Any:
    return rng.standard_normal((*leading, len(LAT), len(LON)), dtype="f4")


def reanalysis(rng: np.random.Generator) -> xr.Dataset:
    """`zone` is 0 at sea, and `sst` is NaN on land."""
    step = np.arange(len(TIME), dtype="f4")[:, None, None]
    phi, lam = np.radians(LAT)[:, None], np.radians(LON)
    seasons = 12 * np.sin(phi) * np.cos(step * np.float32(2 * np.pi / len(TIME)))
    days = 4 * np.sin(step * np.float32(np.pi / 2) + lam)
    t2m = 255 + 45 * np.cos(phi) - seasons + days + 3 * noise(rng, len(TIME))
    u10 = 5 * noise(rng, len(TIME))
    v10 = np.sin(phi) * u10 + 3 * noise(rng, len(TIME))
    zone = np.clip(np.floor(9 * np.sin(3 * lam) * np.cos(2 * phi)), 0, None).astype("i1")
    sst = np.where(zone == 0, t2m + noise(rng, len(TIME)), np.float32("nan"))
    dims = ("time", "lat", "lon")
    fields = {"t2m": (dims, t2m), "u10": (dims, u10), "v10": (dims, v10), "sst": (dims, sst)}
    return xr.Dataset({**fields, "zone": (dims[1:], zone)}, {"time": TIME, **SPACE})


def forecast(rng: np.random.Generator, truth: Any) -> xr.Dataset:
    spread = (0.2 * LEAD).astype("f4")[:, None, None]
    values = truth[INIT[:, None] + LEAD] + spread * noise(rng, len(INIT), len(LEAD))
    lead = (LEAD * np.timedelta64(6, "h")).astype("m8[ns]")
    coords = {"init": TIME[INIT], "lead": lead, **SPACE}
    return xr.Dataset({"t2m": (list(coords), values)}, coords)


def small_tables(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """200 stations, 50 events, 8 boxes, and the weights of a 2 x 2 regridding."""
    t, i, j = rng.integers(0, [len(TIME), len(LAT), len(LON)], (200, 3)).T
    points = pd.DataFrame({"id": np.arange(200), "time": TIME[t], "lat": LAT[i], "lon": LON[j]})
    south, west = rng.integers(-70, 40, 8) + 0.25, rng.integers(0, 300, 8) + 0.25
    boxes = {"south": south, "north": south + 30, "west": west, "east": west + 50}
    i, j = np.indices((120, 240)).reshape(2, -1)
    cells = {"target": i // 2 * 120 + j // 2, "lat": LAT[i], "lon": LON[j]}
    return {
        "stations": points.drop(columns="time"),
        "events": points[:50],
        "regions": pd.DataFrame({"id": np.arange(8), **boxes}),
        "weights": pd.DataFrame({**cells, "weight": rng.uniform(0.2, 0.3, len(i))}),
    }


def save(data: xr.Dataset, path: Path, chunks: tuple[int, ...]) -> None:
    codecs = [Blosc("lz4", 5, Blosc.SHUFFLE)]
    encoding = {
        name: {"chunks": chunks[-array.ndim :], "compressors": codecs}
        for name, array in data.data_vars.items()
    }
    data.to_zarr(path, mode="w", zarr_format=2, encoding=encoding)


def write(folder: Path) -> None:
    rng = np.random.default_rng(3)
    weather = reanalysis(rng)
    save(weather, folder / "weather.zarr", (8, 121, 240))
    save(forecast(rng, weather["t2m"].values), folder / "forecast.zarr", (1, 12, 121, 240))
    for name, rows in small_tables(rng).items():
        rows.to_parquet(folder / f"{name}.parquet")


def repeat(store: Path, longer: Path, times: int) -> None:
    """Makes a store longer along its first dimension, with links to its whole chunks."""
    data = xr.open_zarr(store)
    along = next(iter(data.t2m.dims))
    length, labels = data.t2m.encoding["chunks"][0], data[along].to_numpy()
    count = len(labels) // length
    steps = np.arange(times * len(labels))
    data = data.isel({along: steps % len(labels)}).chunk({along: length})
    data[along] = labels[0] + (labels[1] - labels[0]) * steps
    moving = [name for name, array in data.data_vars.items() if along in array.dims]
    data.to_zarr(longer, mode="w", zarr_format=2, compute=False)
    data.drop_vars(moving).to_zarr(longer, mode="r+")
    for name in map(str, moving):
        rest = ".0" * (data[name].ndim - 1)
        for chunk in range(len(steps) // length):
            link = longer / name / f"{chunk}{rest}"
            link.hardlink_to(store / name / f"{chunk % count}{rest}")


def write_ten_times(folder: Path) -> None:
    """The stores of the folder `scale1` beside this one, ten times over."""
    for name in ("weather.zarr", "forecast.zarr"):
        repeat(folder.parent / "scale1" / name, folder / name, 10)
