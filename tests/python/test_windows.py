"""Windows against numpy's slices, in this process and in workers."""

import multiprocessing
import pickle
import time

import latticeql
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

SIZE = {"time": 5, "lon": 2}


def assert_are_slices(windows, values):
    assert len(windows) == len(windows.starts) == len(list(windows)) > 0
    for number, (item, (t, y, x)) in enumerate(zip(windows, windows.starts, strict=True)):
        assert y == 0
        assert_array_equal(item["t2m"], values[t : t + 5, :, x : x + 2], strict=True)
        assert_array_equal(windows[number]["t2m"], item["t2m"])


def test_random_windows_follow_their_seed(session, weather):
    windows = session.windows("w", SIZE, n=300, seed=1)
    assert windows.dims == ("time", "lat", "lon") and windows.starts.shape == (300, 3)
    assert_are_slices(windows, weather.t2m.values)
    assert {(t, x) for t, _, x in windows.starts} == {(t, x) for t in range(8) for x in range(5)}
    assert_array_equal(windows.starts, session.windows("w", SIZE, n=300, seed=1).starts)
    assert (windows.starts != session.windows("w", SIZE, n=300, seed=2).starts).any()
    x = windows.starts[-1, 2]
    assert set(windows[-1]) == {"t2m", "height"}
    assert_array_equal(windows[-1]["height"], weather.height[:, x : x + 2].values, strict=True)
    with pytest.raises(IndexError):
        windows[300]


def test_strides_and_queries(session, weather):
    assert session.windows("w", SIZE).starts.tolist() == [
        [t, 0, x] for t in (0, 5) for x in (0, 2, 4)
    ]
    query = "SELECT time, lat, lon, t2m - 273 AS t2m FROM w WHERE lon <> 60"
    windows = session.windows(query, SIZE, stride={"time": 3, "lon": 1}, variables=["t2m", "lat"])
    assert len(windows) == 12 and windows[0]["lat"].tolist() == [30, 10, -10, -30]
    assert_are_slices(windows, np.delete(weather.t2m.values, 1, 2) - 273)


def test_windows_with_a_hole_are_skipped(session):
    whole = {(t, x) for t in range(8) for x in range(5) if t > 3 or x not in (1, 2)}
    for options in [{"stride": 1}, {"n": 500, "seed": 0}]:
        windows = session.windows("w", SIZE, skip_missing=True, **options)
        assert {(t, x) for t, _, x in windows.starts} == whole
        assert len(windows) == options.get("n", len(whole))


def test_bad_requests_say_what_is_wrong(session):
    for source, options, cause in [
        ("w", {"size": {"x": 1}}, "none of the dimensions"),
        ("w", {"size": {"lat": 5}}, "only 4"),
        ("w", {"size": SIZE, "stride": 0}, "at least 1"),
        ("w", {"size": SIZE, "variables": ["rain"]}, "expected some of"),
        ("w", {"size": {}, "n": 5000, "skip_missing": True}, "have a missing value"),
        ("SELECT * FROM w WHERE t2m > 0", {"size": SIZE}, "fill a grid"),
    ]:
        with pytest.raises(latticeql.Error, match=cause):
            session.windows(source, **options)


def items(windows, answers):
    answers.put([item["t2m"] for item in windows])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_get_the_same_windows(session, method):
    session.sql("CREATE TABLE shift AS SELECT random() AS amount")
    session.sql(
        "CREATE VIEW v AS SELECT time, lat, lon, t2m + (SELECT amount FROM shift) AS t2m FROM w"
    )
    windows, context = session.windows("v", SIZE, n=20), multiprocessing.get_context(method)
    unfinished = iter(windows)
    next(unfinished)
    answers = context.Queue()
    worker = context.Process(target=items, args=(windows, answers))
    worker.start()
    assert_array_equal(answers.get(timeout=120), [item["t2m"] for item in windows])
    worker.join(60)
    assert worker.exitcode == 0


def test_a_pickle_holds_only_what_its_query_needs(weather):
    weather.to_zarr("w.zarr", consolidated=False)
    session = latticeql.connect()
    session.sql("CREATE TABLE unrelated AS SELECT * FROM range(100000)")
    pickled = pickle.dumps(session.windows("w.zarr", SIZE))
    assert len(pickled) < 2000
    assert_are_slices(pickle.loads(pickled), weather.t2m.values)
    weather.isel(time=slice(6)).to_zarr("w.zarr", mode="w", consolidated=False)
    with pytest.raises(latticeql.Error, match="has changed"):
        pickle.loads(pickled)[0]


def test_a_copy_means_what_its_original_meant(weather, folder, monkeypatch):
    weather.to_zarr("w.zarr", consolidated=False)
    session = latticeql.connect()
    session.register("f", weather)
    session.sql("CREATE VIEW old AS SELECT * FROM f; CREATE TABLE copy AS SELECT * FROM f")
    session.register("f", weather + 1)
    pickles = [pickle.dumps(session.windows(table, SIZE)) for table in ["old", "w.zarr", "copy"]]
    (weather + 2).to_zarr(folder / "other/w.zarr", consolidated=False)
    monkeypatch.chdir(folder / "other")
    for pickled in pickles:
        assert_are_slices(pickle.loads(pickled), weather.t2m.values)


def test_windows_do_not_span_gaps_in_time(session, weather, tmp_path):
    for name, days in [("a", slice(8, 12)), ("b", slice(0, 3)), ("c", slice(4, 8))]:
        weather.isel(time=days).to_zarr(tmp_path / f"{name}.zarr")
    files, size = f"read_zarr('{tmp_path}/[abc].zarr')", {"time": 3}
    windows = session.windows(files, size, stride=1)
    assert windows.starts[:, 0].tolist() == [0, 3, 4, 5, 6, 7, 8]
    expected = [weather.t2m[day : day + 3] for day in (0, 4, 5, 6, 7, 8, 9)]
    assert_array_equal([item["t2m"] for item in windows], expected)
    assert len(session.windows(files, size, stride=1, across_gaps=True)) == 9
    filtered = f"SELECT * FROM w WHERE time <> '{weather.time.values[4].astype('M8[s]')}'"
    assert session.windows(filtered, size).starts[:, 0].tolist() == [0, 4, 7]
    with pytest.raises(latticeql.Error, match="at most 7 positions between two gaps"):
        session.windows(filtered, {"time": 8})


def test_a_variable_has_one_type_in_all_windows():
    counts = xr.Dataset({"n": ("time", [1.0, np.nan, 3.0])})
    counts.to_zarr("n.zarr", consolidated=False, encoding={"n": {"dtype": "i2", "_FillValue": -1}})
    items = [item["n"] for item in latticeql.windows("n.zarr", {"time": 1})]
    assert {item.dtype for item in items} == {np.dtype(float)}
    assert_array_equal(np.concatenate(items), counts.n)


def test_windows_follow_a_store_that_is_rewritten(weather):
    weather.to_zarr("w.zarr", consolidated=False)
    windows = latticeql.windows("w.zarr", SIZE)
    assert_are_slices(windows, weather.t2m.values)
    (weather + 1).to_zarr("w.zarr", mode="w", consolidated=False)
    time.sleep(1)
    assert_are_slices(windows, weather.t2m.values + 1)


def test_a_copy_skips_what_its_original_skipped(weather):
    session = latticeql.connect()
    for name, data in ("first", weather), ("second", weather + 1):
        data.to_zarr(f"{name}.zarr", consolidated=False)
        create = f"CREATE EXTERNAL TABLE IF NOT EXISTS w STORED AS ZARR LOCATION '{name}.zarr'"
        session.sql(f"/* {'A long remark. ' * 5} */ {create}")
    assert_are_slices(pickle.loads(pickle.dumps(session.windows("w", SIZE))), weather.t2m.values)
