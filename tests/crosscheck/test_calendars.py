"""Reference dates and the date functions of model calendars, against xarray and cftime."""

from datetime import timedelta

import cftime
import numpy as np
import pytest
import xarray as xr

pytestmark = pytest.mark.filterwarnings("ignore")

CALENDARS = ["standard", "julian", "noleap", "all_leap", "360_day"]


def write_times(lql, counts, units, calendar):
    time = ("time", counts, {"units": units, "calendar": calendar})
    data = xr.Dataset({"v": ("time", np.arange(len(counts)))}, {"time": time})
    data.to_zarr(lql.folder / "t.zarr", mode="w")


def spelt(date):
    """cftime pads a negative year to three digits, and ISO 8601 to four."""
    year = f"{'-' * (date.year < 0)}{abs(date.year):04}"
    return f"{year}-{date.month:02}-{date.day:02}T{date.hour:02}:{date.minute:02}:{date.second:02}"


def texts(column):
    return [date if isinstance(date, str) else spelt(date) for date in column.to_pylist()]


@pytest.mark.parametrize(
    "units",
    [
        "days since 2000-1-2",
        "days since 2000",
        "days since 2000-03",
        "days since 20000102",
        "days since 2000/01/02",
        "Days since 2000-01-02T03",
        "hours since 2000-01-02 3:4",
        "hours since 2000-01-02T03:04:05Z",
        "hours since 2000-01-02 03:04:05 UTC",
        "hours since 2000-01-02 03:04:05.0 +05:30",
        "hours since 2000-01-02 03:04:05 -0600",
        "hours since 2000-01-02T03:04:05-06",
        "minutes since 20000102T030405",
        "seconds since 1970-01-01 00:00:00.000000",
        "day since 2 January 2000",
        "hr since 1800-1-1 00:00:0.0",
    ],
)
def test_spellings_of_a_reference_date(lql, units):
    write_times(lql, [0, 1, 400], units, "standard")
    expected = xr.open_zarr(lql.folder / "t.zarr").indexes["time"]
    assert texts(lql.table("SELECT time FROM 't.zarr'")["time"]) == list(map(spelt, expected))


@pytest.mark.parametrize("calendar", CALENDARS)
@pytest.mark.parametrize("year", [-3, 1581, 9998])
def test_date_functions_follow_the_calendar(lql, calendar, year):
    units = "hours since 0001-01-01"
    start = cftime.date2num(cftime.datetime(year, 1, 1, calendar=calendar), units)
    counts = start + 221 * np.arange(200)
    write_times(lql, counts, units, calendar)
    dates = list(cftime.num2date(counts, units, calendar))
    week, middle = timedelta(days=7), dates[77]
    months = [date.replace(day=1, hour=0) for date in dates]
    expected = {
        "time": dates,
        "date_part('year', time)": [date.year for date in dates],
        "date_part('doy', time)": [date.dayofyr for date in dates],
        "date_part('isodow', time)": [date.dayofwk + 1 for date in dates],
        "date_trunc('month', time)": months,
        "date_trunc('month', time) + INTERVAL '30 days'": [m + timedelta(30) for m in months],
        "time - INTERVAL '7 days'": [date - week for date in dates],
        f"date_bin(INTERVAL '7 days', time, '{spelt(middle)}')": [
            middle + (date - middle) // week * week for date in dates
        ],
        f"time >= '{spelt(middle)}'": [date >= middle for date in dates],
        "time - min(time) OVER ()": [date - dates[0] for date in dates],
    }
    if calendar == "standard" and year == 9998:  # These are timestamps, beyond Python's range.
        expected = {sql: values for sql, values in expected.items() if "date_part" in sql}
    script = "".join(f"SELECT {sql} AS x FROM 't.zarr' ORDER BY time;" for sql in expected)
    for (sql, values), table in zip(expected.items(), lql.results(script), strict=True):
        if isinstance(values[0], cftime.datetime):
            assert texts(table["x"]) == list(map(spelt, values)), sql
        else:
            assert table["x"].to_pylist() == values, sql


@pytest.mark.parametrize("calendar", CALENDARS[1:])
def test_monthly_means_open_as_xarray_makes_them(lql, calendar):
    write_times(lql, np.arange(800), "days since 2399-01-01", calendar)
    means = "SELECT date_trunc('month', time) AS time, avg(v) AS v FROM 't.zarr' GROUP BY 1"
    lql.results(f"COPY ({means}) TO 'm.zarr'")
    expected = xr.open_zarr(lql.folder / "t.zarr", chunks=None).resample(time="MS").mean()
    xr.testing.assert_allclose(xr.open_zarr(lql.folder / "m.zarr", chunks=None), expected)
