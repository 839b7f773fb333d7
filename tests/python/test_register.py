"""Python's objects as tables."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import latticeql
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal


@pytest.mark.parametrize("seed", range(40))
def test_any_view_of_an_array_is_a_grid(seed):
    rng, session = np.random.default_rng(seed), latticeql.connect()
    dtype = rng.choice(["f8", "f4", ">f8", "i2", "u1", "i8"])
    steps = tuple(slice(None, None, rng.choice([1, 1, 2, -1, -3])) for _ in range(3))
    values = (rng.random((7, 9, 8)) * 100).astype(dtype).transpose(rng.permutation(3))[steps]
    session.register("a", xr.DataArray(values, dims=["x", "y", "z"], name="v"))
    assert_array_equal(session.sql("SELECT v FROM a").to_numpy(), values)
    assert_array_equal(session.sql("SELECT v FROM a WHERE y % 2 = 0").to_numpy(), values[:, ::2])
    diagonal = session.sql("SELECT v FROM a WHERE x = y").to_numpy()
    assert_array_equal(diagonal.ravel(), values.diagonal().T.ravel())
    means = "SELECT avg(v) FROM a GROUP BY x, z"
    assert_allclose(session.sql(means).to_numpy(), values.mean(1, float))
    plan = session.sql(f"EXPLAIN {means}").fetchall()[-1][1]
    assert "groups of arrays of" in " ".join(plan.split())


def test_a_large_result_is_put_together_from_its_tiles():
    values, session = np.random.default_rng(0).random((3, 400, 500)), latticeql.connect()
    session.register("a", xr.DataArray(values, dims=["x", "y", "z"]))
    some = session.sql("SELECT value FROM a WHERE y % 7 <> 1").to_numpy()
    assert_array_equal(some, values[:, np.arange(400) % 7 != 1])
    assert_allclose(session.sql("SELECT sum(value) FROM a GROUP BY y, z").to_numpy(), values.sum(0))


def test_numbers_are_not_copied_but_kept_alive():
    values, session = np.zeros((3, 4)), latticeql.connect()
    session.register("a", xr.DataArray(values))
    before = session.sql("SELECT value FROM a").to_numpy()
    values += 1
    del values
    assert session.sql("SELECT sum(value) FROM a").fetchall() == [(12,)] and not before.any()


def test_every_kind_of_variable():
    data = xr.Dataset(
        {
            "flag": ("x", [True, False]),
            "wave": ("x", [1 + 2j, 3j]),
            "name": ("x", np.array(["a", "ü"], object)),
            "when": ("x", np.array(["2020-01-01", "NaT"], "M8[s]")),
            "lead": ("x", np.array([1, 2], "m8[ms]")),
            "one": 1.5,
        },
        {"x": np.array(["p", "q"], object)},
    )
    latticeql.register("kinds", data)
    xr.testing.assert_identical(latticeql.sql("SELECT * FROM kinds").to_xarray(), data)
    assert latticeql.sql('SELECT count("when") FROM kinds').fetchall() == [(1,)]


def test_what_cannot_be_a_table_is_refused(weather):
    weather.to_zarr("w.zarr", consolidated=False)
    lazy = xr.open_zarr("w.zarr", chunks=None, consolidated=False)
    for data, hint in [(lazy, r"\.load\(\)"), ([1, 2], "a list is no table")]:
        with pytest.raises(latticeql.Error, match=hint):
            latticeql.register("t", data)
    with pytest.warns(latticeql.Warning, match="leaves out other"):
        latticeql.register("t", weather.assign(other=("k", [1, 2])))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_join_with_grids(session, weather, make):
    session.register("points", make({"lat": [10.0, -30.0], "lon": [60.0, 0.0]}))
    sql = "SELECT max(t2m) FROM w JOIN points USING (lat, lon) GROUP BY lat ORDER BY lat"
    expected = [weather.t2m.sel(lat=-30, lon=0).max(), weather.t2m.sel(lat=10, lon=60).max()]
    assert_array_equal(session.sql(sql).to_numpy(), expected)


def test_names_stay_names():
    session, name = latticeql.connect(), 'A.b"; DROP TABLE t; --'
    session.register("t", pd.DataFrame({"v": [1]}, pd.Index([7], name="id")))
    session.register(name, session.sql("SELECT v + 1 FROM t"))
    assert session.sql('SELECT * FROM t, "A.b""; DROP TABLE t; --"').fetchall() == [(7, 1, 2)]


def test_a_frames_types_and_index_are_not_forced_on_results():
    session = latticeql.connect()
    frame = pd.DataFrame({"n": pd.array([1, 2], "Int64")}, pd.Index(["a", "b"], name="id"))
    for data in frame, pa.Table.from_pandas(frame):
        session.register("t", data)
        result = session.sql("SELECT count(id) AS id, avg(n) AS n FROM t").to_pandas()
        pd.testing.assert_frame_equal(result, pd.DataFrame({"id": [2], "n": [1.5]}))


def test_unusual_frames():
    session, nested = latticeql.connect(), [{"s": {"a": n}} for n in range(4)]
    session.register("sliced", pa.chunked_array([pa.array(nested).slice(2)]))
    assert session.sql("FROM sliced").fetchall() == [({"a": 2},), ({"a": 3},)]
    session.register("untyped", pl.DataFrame({"v": [1], "remark": [None]}))
    assert session.sql("FROM untyped").fetchall() == [(1, None)]


def test_zoned_times_and_bounds():
    times = pd.date_range("2021-06-01", periods=2, tz="Asia/Tokyo")
    data = xr.Dataset({"v": ("time", [1, 2]), "span": (("time", "nv"), np.eye(2))}, {"time": times})
    data.time.attrs["bounds"] = "span"
    latticeql.register("zoned", data)
    expected = list(zip(times.tz_convert(None).to_pydatetime(), [1, 2], strict=True))
    assert latticeql.sql("FROM zoned").fetchall() == expected


@pytest.mark.parametrize("place", ["attrs", "encoding"])
def test_cells_keep_their_bounds(place):
    coords = {"lat": [-60.0, 0, 60], "lon": [0.0, 120, 240]}
    edges = (("lat", "nv"), [[-90, -30], [-30, 0], [0, 90]])
    data = xr.Dataset({"v": (list(coords), np.eye(3)), "edges": edges}, coords)
    getattr(data.lat, place)["bounds"] = "edges"
    latticeql.register("bounded", data)
    world = "(SELECT 'POLYGON((0 -90, 360 -90, 360 90, 0 90))' AS shape)"
    sql = f"SELECT lat, sum(weight) FROM in_regions(bounded, {world}) GROUP BY 1 ORDER BY 1"
    np.testing.assert_allclose(latticeql.sql(sql).to_numpy() / (np.pi * 6_371_000**2), [1, 1, 2])


def test_a_table_is_never_missing_while_it_is_replaced():
    session, data = latticeql.connect(), xr.Dataset({"v": ("x", [1, 2])})

    def replace_and_sum(_):
        session.register("t", data)
        return session.sql("SELECT sum(v) FROM t").fetchall()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(replace_and_sum, range(400))) == [[(3,)]] * 400


def test_a_view_keeps_only_the_arrays_that_it_was_made_on():
    session, arrays = latticeql.connect(), []
    for number in range(10):
        values = np.full(3, float(number))
        arrays.append(weakref.ref(values))
        session.register("batch", xr.Dataset({"v": ("x", values)}))
        if number == 2:
            session.sql("CREATE VIEW third AS SELECT max(v) FROM batch")
    gc.collect()
    assert [number for number, array in enumerate(arrays) if array() is not None] == [2, 9]
    for either in session, pickle.loads(pickle.dumps(session)):
        assert either.sql("SELECT * FROM third, batch LIMIT 1").fetchall() == [(2, 0, 9)]
