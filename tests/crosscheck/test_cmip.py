"""CMIP's files against xarray's `merge` and `concat`, and seasons against cftime."""

import numpy as np
import pytest
import xarray as xr


def write(lql, name, variable, first, months, height=2.0, calendar="noleap"):
    time = xr.date_range(
        f"{first}-01-01", periods=months, freq="MS", calendar=calendar, use_cftime=True
    )
    values = np.random.default_rng(list(name.encode())).random((months, 3, 4))
    coords = {"time": time, "lat": [-30.0, 0, 30], "lon": np.arange(4) * 90.0, "height": height}
    data = xr.Dataset({variable: (("time", "lat", "lon"), values)}, coords)
    data.to_netcdf(lql.folder / name, encoding={variable: {"chunksizes": (5, 2, 4)}})
    return data.drop_vars("height")


def assert_has_values(lql, table, expected):
    names, dims = ", ".join(expected.data_vars), ", ".join(expected[next(iter(expected))].dims)
    found = lql.table(f"SELECT {names} FROM {table} ORDER BY {dims}")
    for name, values in zip(expected, xr.broadcast(*expected.values()), strict=True):
        np.testing.assert_array_equal(found[name].to_numpy(), values.values.ravel())


def test_one_variable_in_each_file(lql):
    tas = xr.concat([write(lql, f"tas_{y}.nc", "tas", y, 12) for y in (1850, 1851)], "time")
    uas = write(lql, "uas_1850.nc", "uas", 1850, 24, height=10.0)
    area = uas.uas.isel(time=0, drop=True).to_dataset(name="areacella")
    area.to_netcdf(lql.folder / "areacella.nc")
    expected = xr.merge([tas, uas, area], join="exact", compat="equals")
    assert_has_values(lql, "'*.nc'", expected)
    assert_has_values(
        lql, "read_netcdf('*.nc', variables => ['uas', 'tas'])", expected[["uas", "tas"]]
    )
    assert_has_values(lql, "read_netcdf('*.nc', variables => ['tas'])", tas)
    heights = lql.table("SELECT DISTINCT height, height_uas FROM '*.nc'").to_pylist()
    assert heights == [{"height": 2.0, "height_uas": 10.0}]
    assert "does not depend on time" in lql.warnings("SELECT sum(areacella) FROM '*.nc'")
    assert "has no variable 'pr'" in lql.error("FROM read_netcdf('*.nc', variables => ['pr'])")

    pr = write(lql, "pr_1851.nc", "pr", 1851, 30)
    assert "align => 'outer'" in lql.error("SELECT * FROM '*.nc'")
    expected = xr.merge([expected, pr], join="outer", compat="equals")
    assert_has_values(lql, "read_netcdf('*.nc', align => 'outer')", expected)
    write(lql, "pr_1851.nc", "pr", 1851, 30, calendar="360_day")
    assert "calendar" in lql.error("SELECT * FROM read_netcdf('*.nc', align => 'outer')")


def test_members_of_unequal_periods(lql):
    periods = [(1851, 24), (1850, 18), (1851, 40)]
    stacks = [
        xr.concat(
            [write(lql, f"{name}_r{r}.nc", name, *p) for r, p in enumerate(periods)],
            "member",
            join="outer",
        )
        for name in ["pr", "tas"]
    ]
    table = "read_netcdf('{}.nc', concat_dim => 'member', align => 'outer')"
    assert_has_values(lql, table.format("tas_*"), stacks[1])
    assert_has_values(lql, table.format("*"), xr.merge(stacks, join="exact", compat="equals"))
    means = lql.column(f"SELECT avg(tas) FROM {table.format('*')} GROUP BY time ORDER BY time")
    np.testing.assert_allclose(means, stacks[1].tas.mean(["member", "lat", "lon"]))
    by_key = lql.column(
        "SELECT avg(tas - pr) FROM '*_r{member}.nc' GROUP BY member ORDER BY member"
    )
    np.testing.assert_allclose(by_key, (stacks[1].tas - stacks[0].pr).mean(["time", "lat", "lon"]))


def test_members_on_other_grids_get_a_warning(lql):
    write(lql, "a.nc", "tas", 1850, 12).assign_coords(lat=[-20.0, 0, 20]).to_netcdf(
        lql.folder / "b.nc"
    )
    write(lql, "a.nc", "tas", 1850, 12).to_netcdf(lql.folder / "a.nc")
    sql = "SELECT count(*) FROM read_netcdf('*.nc', concat_dim => 'member', align => 'outer')"
    assert "b.nc has another 'lat' than a.nc" in lql.warnings(sql)


def test_a_scalar_coordinate_tells_members_apart(lql):
    for height, first in [(2.0, 1850), (10.0, 1851)]:
        write(lql, f"{first}.nc", "tas", first, 24, height)
    sql = (
        "SELECT height, count(*) AS cells, count(tas) n FROM read_netcdf('*.nc', align => 'outer')"
    )
    rows = lql.table(f"{sql} GROUP BY 1 ORDER BY 1").to_pydict()
    assert rows == {"height": [2.0, 10.0], "cells": [36 * 12] * 2, "n": [24 * 12] * 2}


@pytest.mark.parametrize("calendar", ["standard", "noleap", "all_leap", "360_day", "julian"])
def test_seasons_and_the_lengths_of_months(lql, calendar):
    time = write(lql, "t.nc", "tas", 1899, 72, calendar=calendar).time
    parts = "time, date_part('season', time) AS season, days_in_month(time) AS days"
    view = f"CREATE VIEW v AS SELECT DISTINCT {parts} FROM 't.nc';"
    for sql in [f"SELECT DISTINCT {parts} FROM 't.nc'", f"{view} SELECT * FROM v"]:
        found = lql.table(f"{sql} ORDER BY time")
        assert found["season"].to_pylist() == list(time.dt.season.values)
        assert found["days"].to_pylist() == list(time.dt.days_in_month.values)
    winter = "SELECT count(DISTINCT time) FROM 't.nc' WHERE date_part('season', time) = 'DJF'"
    assert lql.column(winter) == [18]
