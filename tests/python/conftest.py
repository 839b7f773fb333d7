"""These tests import the installed package, and run in a scratch folder."""

import latticeql
import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LATTICEQL_CLUSTER_KEY", str(tmp_path / "cluster.key"))
    return tmp_path


@pytest.fixture
def weather():
    """Falling latitudes, a hole, a static field, and coordinates that are no dimensions."""
    rng = np.random.default_rng(0)
    t2m = rng.normal(280, 5, (12, 4, 6))
    t2m[3, 1, 2] = np.nan
    times = pd.date_range("2020-01-25", periods=12, freq="D", unit="ns")
    return xr.Dataset(
        {
            "t2m": (("time", "lat", "lon"), t2m, {"units": "K", "valid_max": float("inf")}),
            "height": (("lat", "lon"), rng.random((4, 6)).astype("f4")),
        },
        {
            "time": times,
            "lat": ("lat", [30.0, 10.0, -10.0, -30.0], {"units": "degrees_north"}),
            "lon": np.arange(6) * 60.0,
            "step": ("time", np.arange(12) * 10),
            "area": (("lat", "lon"), rng.random((4, 6))),
        },
        {"title": "weather", "levels": [1, 2]},
    )


@pytest.fixture(params=["memory", "store"])
def session(request, weather):
    """Has `weather` as the table `w`."""
    session = latticeql.connect()
    if request.param == "memory":
        session.register("w", weather)
    else:
        weather.to_zarr("w.zarr", consolidated=False, encoding={"t2m": {"chunks": (5, 3, 4)}})
        session.sql("CREATE EXTERNAL TABLE w STORED AS ZARR LOCATION 'w.zarr'")
    return session
