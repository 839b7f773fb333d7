"""Windows and aggregates give what numpy, pandas and DuckDB give, on stores of many tiles."""

import duckdb
import numpy as np
import pandas as pd
import pytest
import xarray as xr

pytestmark = pytest.mark.filterwarnings("ignore")

SHAPE = (300, 20, 30)
ALONG_TIME = "PARTITION BY y, x ORDER BY t"


@pytest.fixture(params=[(7, 20, 30), (300, 3, 4), (50, 9, 11)], ids=str)
def data(lql, request):
    rng = np.random.default_rng(0)
    u = (280 + rng.standard_normal(SHAPE)).astype("f4")
    v = np.where(rng.random(SHAPE) < 0.1, np.nan, u + rng.standard_normal(SHAPE))
    zone = rng.integers(0, 5, SHAPE[1:], "i1")
    dims = ["t", "y", "x"]
    data = xr.Dataset({"u": (dims, u), "v": (dims, v), "zone": (dims[1:], zone)})
    data.to_zarr(lql.folder / "s.zarr", encoding={name: {"chunks": request.param} for name in "uv"})
    return data.astype("f8")


def assert_columns(lql, calls, rest):
    """Each call is worked out on the grid, and has the expected values."""
    columns = ", ".join(f"{call} AS c{n}" for n, call in enumerate(calls))
    sql = f"SELECT {columns} FROM 's.zarr' {rest}"
    assert "on_rows_because" not in str(lql.table(f"EXPLAIN {sql}").to_pylist())
    for (call, expected), ours in zip(calls.items(), lql.table(sql).columns, strict=True):
        np.testing.assert_allclose(ours.to_numpy(), np.ravel(expected), 1e-7, 1e-9, err_msg=call)


def test_windows(lql, data):
    u, v = (pd.DataFrame(data[name].values.reshape(SHAPE[0], -1)) for name in "uv")
    centred = "ROWS BETWEEN 5 PRECEDING AND 5 FOLLOWING"
    calls = {
        f"avg(v) OVER ({ALONG_TIME} ROWS 27 PRECEDING)": v.rolling(28, 1).mean(),
        f"stddev(u) OVER ({ALONG_TIME} {centred})": u.rolling(11, 2, center=True).std(),
        f"min(v) OVER ({ALONG_TIME} RANGE 2 PRECEDING)": v.rolling(3, 1).min(),
        f"sum(u) OVER ({ALONG_TIME} DESC)": u[::-1].cumsum()[::-1],
        f"v - lag(v, 3) OVER ({ALONG_TIME})": v.diff(3),
        "v - avg(v) OVER (PARTITION BY t)": v.sub(v.mean(axis=1), axis=0),
        "sum(u) OVER (PARTITION BY t, x ORDER BY y)": data.u.cumsum("y"),
    }
    assert_columns(lql, calls, "ORDER BY t, y, x")


def test_maps(lql, data):
    calls = {
        "corr(u, v)": xr.corr(data.u, data.v, "t"),
        "covar_samp(u, v)": xr.cov(data.u, data.v, "t"),
        "regr_slope(v, t)": data.v.polyfit("t", 1).polyfit_coefficients.sel(degree=1),
        "median(v)": data.v.median("t"),
        "percentile_cont(v, 0.93)": data.v.quantile(0.93, "t"),
        "arg_max(t, v)": data.v.argmax("t"),
        "first_value(t ORDER BY u, t)": data.u.argmin("t"),
    }
    assert_columns(lql, calls, "GROUP BY y, x ORDER BY y, x")


@pytest.mark.parametrize(
    "keys", ["zone", "zone, t % 2", "floor(u)", "u > 281, x", "zone, floor(v)"]
)
def test_groups_of_values(lql, data, keys):
    rows = duckdb.from_df(data.to_dataframe().reset_index())
    calls = ["count(*)", "avg(v)", "var_pop(u)", "max(v)"]
    rest = f"GROUP BY {keys} ORDER BY {keys}"
    expected = rows.query("s", f"SELECT {', '.join(calls)} FROM s {rest}").df()
    assert_columns(lql, dict(zip(calls, expected.T.values, strict=True)), rest)
