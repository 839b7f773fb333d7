"""Results in each library's form, against that library's own work."""

import datetime as dt
import decimal
import subprocess
import sys

import duckdb
import latticeql
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal


def test_a_table_comes_back_as_it_was(session, weather):
    xr.testing.assert_identical(session.sql("SELECT * FROM w").to_xarray(), weather)


@pytest.mark.parametrize("pushdown", ["true", "false"])
def test_groups_keep_the_direction_of_their_axes(session, weather, pushdown):
    session.sql(f"SET latticeql.pushdown = {pushdown}")
    result = session.sql("SELECT lat, lon, avg(t2m) AS t2m FROM w GROUP BY 1, 2")
    expected = weather.t2m.mean("time").reset_coords(drop=True)
    xr.testing.assert_allclose(result.to_xarray().t2m, expected)
    assert result.to_xarray().lat.attrs == {"units": "degrees_north"}
    assert_allclose(result.to_numpy(), expected)
    assert_array_equal(result.to_numpy("lat"), weather.lat.broadcast_like(expected))
    xr.testing.assert_allclose(result.to_xarray(["lon", "lat"]).t2m, expected.T)


def test_dimensions_need_no_column(session, weather):
    result = session.sql("SELECT avg(t2m) AS t2m FROM w GROUP BY lat, time")
    expected = weather.t2m.mean("lon").reset_coords(drop=True)
    xr.testing.assert_allclose(result.to_xarray().t2m, expected)
    assert_allclose(
        session.sql("SELECT avg(t2m) FROM w").to_numpy(), weather.t2m.mean(), strict=True
    )


def test_an_order_arranges_the_dimensions(session, weather):
    ordered = session.sql("SELECT t2m FROM w ORDER BY lon DESC, lat, time")
    expected = (
        weather.t2m.isel(lon=slice(None, None, -1)).sortby("lat").transpose("lon", "lat", ...)
    )
    assert_array_equal(ordered.to_numpy(), expected.values, strict=True)
    by_value = session.sql("SELECT lat, lon, height FROM w WHERE step = 0 ORDER BY height")
    assert_array_equal(by_value.to_numpy(), np.sort(weather.height.values, None), strict=True)
    assert by_value.to_xarray().height.shape == (4, 6)
    assert session.sql("SELECT t2m FROM w LIMIT 30").to_numpy().shape == (30,)


def test_a_filter_on_values_leaves_holes(session, weather):
    found = session.sql("SELECT * FROM w WHERE t2m > 278").to_xarray()
    xr.testing.assert_identical(found.t2m, weather.t2m.where(weather.t2m > 278))
    xr.testing.assert_identical(found.height, weather.height)
    values = weather.t2m.values
    assert_array_equal(
        session.sql("SELECT t2m FROM w WHERE t2m > 278").to_numpy(), values[values > 278]
    )
    assert session.sql("SELECT t2m FROM w WHERE lat > 90").to_numpy().shape == (0,)


@pytest.mark.parametrize("pushdown", ["true", "false"])
def test_groups_have_one_order_however_they_are_worked_out(pushdown):
    values, session = np.arange(120.0).reshape(40, 3), latticeql.connect()
    times = pd.date_range("2020-01-01", periods=40, freq="MS")
    session.register("w", xr.DataArray(values, {"t": times, "m": ["b", "c", "a"]}, name="v"))
    session.sql(f"SET latticeql.pushdown = {pushdown}")
    for sql in [
        "SELECT avg(v) FROM w GROUP BY m",
        "SELECT m, avg(v) FROM w WHERE v >= 0 GROUP BY m",
        "SELECT m AS other, avg(v) FROM w GROUP BY m HAVING max(v) > 0",
        "SELECT avg(v) FROM (SELECT * FROM w LIMIT 999) GROUP BY m",
    ]:
        assert_allclose(session.sql(sql).to_numpy(), values.mean(0), err_msg=sql)
    sql = "SELECT avg(v) FROM w GROUP BY date_part('year', t), date_part('month', t)"
    expected = np.append(values.mean(1), [np.nan] * 8).reshape(4, 12)
    assert_allclose(session.sql(sql).to_numpy(), expected)
    found = session.sql("SELECT avg(v) AS v FROM w GROUP BY m ORDER BY v DESC").to_xarray()
    assert found.m.values.tolist() == ["a", "c", "b"]


def test_other_rows_need_their_dimensions_named():
    rows = latticeql.sql("SELECT * FROM (VALUES (2, 'b', 1), (1, 'a', 2), (1, 'b', 3)) t(x, y, v)")
    assert rows.to_numpy().tolist() == [1, 2, 3]
    assert_array_equal(rows.to_xarray(["x", "y"]).v, [[2, 3], [np.nan, 1]])
    for dims, cause in [(None, "no grid"), (["x"], "several rows"), (["z"], "dims names 'z'")]:
        with pytest.raises(latticeql.Error, match=cause):
            rows.to_xarray(dims)


@pytest.mark.parametrize("calendar", ["360_day", "noleap"])
def test_calendars_survive(calendar):
    times = xr.date_range("2000-02-27", periods=5, calendar=calendar, use_cftime=True)
    data, session = (
        xr.Dataset({"v": ("time", np.arange(5.0))}, {"time": times}),
        latticeql.connect(),
    )
    data.to_zarr("c.zarr", consolidated=False)
    session.register("c", data)
    months = session.sql("SELECT date_trunc('month', time) AS time, sum(v) AS v FROM c GROUP BY 1")
    xr.testing.assert_equal(months.to_xarray(), data.resample(time="MS").sum())
    for table in ["c", "'c.zarr'"]:
        xr.testing.assert_identical(session.sql(f"SELECT * FROM {table}").to_xarray(), data)
        assert session.sql(f"SELECT v FROM {table} WHERE time = $1", [times[3]]).fetchall() == [
            (3,)
        ]


def test_rows_as_objects_and_frames():
    result = latticeql.sql(
        """SELECT 1 AS i, 'é' AS s, NULL::DOUBLE AS x, true AS b, DATE '2020-01-02' AS d,
           TIMESTAMP '2020-01-02 03:04:05.5' AS t, TIME '01:02:03' AS c, 1.5::DECIMAL(4, 2) AS n,
           [1, NULL] AS l, {a: 2} AS r, TIMESTAMP '2020-01-02' - TIMESTAMP '2020-01-01' AS span"""
    )
    expected = (1, "é", None, True, dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, 3, 4, 5, 500_000))
    expected += (dt.time(1, 2, 3), decimal.Decimal("1.50"), [1, None], {"a": 2}, dt.timedelta(1))
    assert result.fetchall() == [expected]
    assert tuple(result.to_arrow().to_pylist()[0].values()) == expected
    assert result.to_polars().row(0) == expected
    assert result.to_pandas().t[0] == pd.Timestamp(expected[5])
    nulls = latticeql.sql("SELECT * FROM (VALUES (1, DATE '2020-01-01', 'a'), (NULL, NULL, NULL))")
    assert_array_equal(nulls.to_numpy(0), [1, np.nan])
    assert_array_equal(nulls.to_numpy(1), np.array(["2020-01-01", "NaT"], "M8[D]"))
    assert nulls.to_numpy().tolist() == ["a", None]


def test_a_stream_makes_rows_as_they_are_taken():
    endless = latticeql.sql("SELECT value FROM range(1000000000000000)")
    assert pa.RecordBatchReader.from_stream(endless).read_next_batch().num_rows > 0
    assert repr(endless).endswith("The first 20 rows")
    with pytest.raises(latticeql.Error, match="room for"):
        huge = np.broadcast_to(0.0, (10**5, 10**5, 10**5))
        latticeql.register("huge", xr.DataArray(huge))
        latticeql.sql("SELECT value FROM huge").to_numpy()
    some = latticeql.sql("SELECT value FROM range(100000)")
    assert duckdb.from_arrow(some).sum("value").fetchall() == [(sum(range(100000)),)]


def test_a_result_prints_as_a_table():
    result = latticeql.sql("SELECT $1 AS a", ["<b>\n"])
    assert repr(result) == "+-------+\n| a     |\n+-------+\n| <b>\\n |\n+-------+\n1 row"
    assert "<td>&lt;b&gt;\\n</td>" in result._repr_html_()


def test_observables_keep_their_configurations_and_replicas():
    import pyerrors as pe

    x = np.random.default_rng(0).normal(2, 0.1, size=(2, 50))
    numbers = [list(range(10, 110, 2)), [*range(1, 20), *range(30, 61)]]
    rows = ", ".join(
        f"({value!r}, {number}, 'r{replica}')"
        for replica in range(2)
        for value, number in zip(x[replica].tolist(), numbers[replica], strict=True)
    )
    mean = "obs_mean(x, 'e', n, r) * obs('3.0(1)', 'z')"
    result = latticeql.sql(f"SELECT 'a' AS key, {mean} AS m FROM (VALUES {rows}) t(x, n, r)")
    theirs = pe.Obs(list(x), ["e|r0", "e|r1"], idl=numbers) * pe.cov_Obs(3.0, 0.1**2, "z")
    ours = result.to_pyerrors()["a"]
    assert ours.idl == theirs.idl and (ours - theirs).is_zero()
    assert_allclose(list(ours.r_values.values()), list(theirs.r_values.values()))
    for obs in (ours, theirs):
        obs.gamma_method()
    assert_allclose(ours.dvalue, theirs.dvalue)
    assert str(theirs) in repr(result)
    assert latticeql.sql("SELECT obs(2.5)").to_pyerrors().value == 2.5


def test_samples_become_observables():
    subprocess.run([sys.executable, "-m", "latticeql", "-q", "demo", "run"], check=True)
    files = "'run/corr0RPpR.dat*', 'run/avac0.dat*'"
    call = f"SELECT * FROM effective_mass({files}, ts => 1{{}}) WHERE t < 3"
    masses = latticeql.sql(call.format(", samples => true")).to_pyerrors()
    rows = latticeql.sql(call.format(""))
    assert set(masses) == {(0, t) for t in range(3)} and rows.to_numpy().shape == (1, 3)
    for state, t, value, error in rows.fetchall():
        masses[state, t].gamma_method(S=0)
        assert_allclose([masses[state, t].value, masses[state, t].dvalue], [value, error], 1e-6)
    later = latticeql.sql(call.format(", samples => true, mc_start => 11, mc_step => 2"))
    assert later.to_pyerrors()[0, 0].idl["ensemble"][:2] == range(11, 15, 2)
    with pytest.raises(latticeql.Error, match="samples => true"):
        rows.to_pyerrors()
    with pytest.raises(latticeql.Error, match="samples after 10 are missing"):
        latticeql.sql(call.format(", samples => true") + " AND sample <= 10").to_pyerrors()
    with pytest.raises(latticeql.Error, match="bootstrap samples"):
        latticeql.sql(call.format(", samples => true, bootstrap => 9")).to_pyerrors()
