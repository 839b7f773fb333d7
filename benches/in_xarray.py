"""The queries on the weather store as they are written in xarray, on dask and with flox."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from flox.xarray import xarray_reduce

MAP = ["lat", "lon"]


def computed(work: Callable[[Any], Any], weather: xr.Dataset) -> Any:
    return work(weather).values


def histogram(weather: Any) -> Any:
    kelvin = np.floor(weather.t2m).rename("kelvin")
    counts = xarray_reduce(weather.t2m, kelvin, func="count", expected_groups=np.arange(400.0))
    return (loaded := counts.compute())[loaded > 0]


def anomaly(weather: Any) -> Any:
    by_hour = weather.t2m.groupby("time.hour")
    return abs(by_hour - by_hour.mean()).mean(MAP)


def vapour_pressure(weather: Any) -> Any:
    saturated = 6.112 * np.exp(17.67 * (weather.t2m - 273.15) / (weather.t2m - 29.65))
    return (saturated * np.log(2 + weather.u10**2)).mean(MAP)


def daily_range(weather: Any) -> Any:
    days = weather.t2m.resample(time="1D")
    return (days.max() - days.min()).groupby("time.month").mean()


def vorticity(weather: Any) -> Any:
    dv = weather.v10.shift(lon=-1) - weather.v10.shift(lon=1)
    du = weather.u10.shift(lat=1) - weather.u10.shift(lat=-1)
    return abs(dv - du).mean(MAP)


IN_XARRAY: dict[str, Callable[[Any], Any]] = {
    "Mean wind speed": lambda w: np.hypot(w.u10, w.v10).mean(MAP),
    "Climatology": lambda w: w.t2m.groupby("time.hour").mean(),
    "Area-weighted mean": lambda w: w.sst.weighted(np.cos(np.radians(w.lat))).mean(MAP),
    "Mean by mask": lambda w: w.t2m.mean("time").groupby(w.zone.compute()).mean(),
    "Histogram": histogram,
    "Correlation map": lambda w: xr.corr(w.u10, w.v10, "time") + 2,
    "Median map": lambda w: w.t2m.chunk(time=-1, lat=16).median("time"),
    "Day of the maximum": lambda w: w.u10.argmax("time") // 4 + 1,
    "Running mean": lambda w: w.t2m.rolling(time=28, min_periods=1).mean().max("time"),
    "Change by `lag`": lambda w: abs(w.t2m.diff("time")).mean(["time", "lon"]),
    "Anomaly against a climatology": anomaly,
    "The latest step": lambda w: w.t2m.isel(time=-1).mean("lon"),
    "Vapour pressure": vapour_pressure,
    "Degree days": lambda w: (w.t2m.clip(290, 300) - 290).sum("time") + 1,
    "Mean daily range": daily_range,
    "Vorticity": vorticity,
}
