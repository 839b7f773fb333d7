"""The user's own functions, against numpy on the whole array."""

import pickle

import latticeql
import numpy as np
import pytest

ALONG_TIME = "OVER (PARTITION BY lat, lon ORDER BY time)"


def test_a_scalar_function_gets_nan_for_null_and_constants_as_they_are(session, weather):
    def scaled(values, factor, word):
        assert (factor, word) == (3, "x") and values.ndim == 1
        return values * factor

    session.register_function("Scaled", scaled)
    result = session.sql("SELECT scaled(t2m, 3, 'x') AS s FROM w")
    np.testing.assert_array_equal(result.to_numpy(), weather.t2m * 3)
    assert session.sql("SELECT count(scaled(t2m, 3, 'x')) FROM w").fetchall() == [(12 * 24 - 1,)]
    assert session.sql("SELECT scaled(2, 3, 'x')").fetchall() == [(6.0,)]


@pytest.mark.parametrize("pushdown", ["true", "false"])
def test_aggregates_and_windows_get_series_along_the_last_axis(session, weather, pushdown):
    shapes = []

    def change(values):
        shapes.append(values.shape)
        return values[..., -1] - values[..., 0]

    session.sql(f"SET latticeql.pushdown = {pushdown}")
    session.register_function("change", change, "aggregate")
    session.register_function("total", lambda values: np.cumsum(values, axis=-1), "window")
    t2m, keys = weather.t2m.values, "ORDER BY lat DESC, lon"
    for order, sign in [("time", 1), ("time DESC", -1)]:
        rows = session.sql(f"SELECT change(t2m ORDER BY {order}) FROM w GROUP BY lat, lon {keys}")
        assert [value for (value,) in rows.fetchall()] == list(sign * (t2m[-1] - t2m[0]).ravel())
    assert set(shapes) == {(24 if pushdown == "true" else 1, 12)}
    rows = session.sql(f"SELECT total(t2m) {ALONG_TIME} FROM w {keys}, time").fetchall()
    np.testing.assert_array_equal(
        np.array(rows, float).ravel(), t2m.cumsum(0).transpose(1, 2, 0).ravel()
    )


def test_series_of_unequal_lengths(session, weather):
    session.register_function(
        "size", lambda x: np.full(len(x), x.shape[-1]), "aggregate", returns=int
    )
    sizes = session.sql("SELECT lat, lon, size(t2m) FROM w WHERE t2m > 278 GROUP BY 1, 2")
    np.testing.assert_array_equal(sizes.to_numpy(), (weather.t2m > 278).sum("time"))
    assert session.sql("SELECT size(t2m) FROM w WHERE t2m > 999").fetchall() == [(None,)]


def test_results_of_other_types(session):
    session.register_function("word", lambda x: np.where(x > 0, "north", None), returns=str)
    session.register_function(
        "is_north", lambda x: np.ma.masked_array(x > 0, x < -20), returns=bool
    )
    rows = session.sql(
        "SELECT DISTINCT lat, word(lat), is_north(lat) FROM w ORDER BY lat"
    ).fetchall()
    assert rows[:3] == [(-30, None, None), (-10, None, False), (10, "north", True)]
    session.register_function("word", lambda x: x / 4, returns=int)
    with pytest.raises(latticeql.Error, match="float64 that are no int64"):
        session.sql("SELECT word(lat) FROM w").fetchall()


@pytest.mark.parametrize(
    ("kind", "call"),
    [("scalar", "f(t2m)"), ("aggregate", "f(t2m)"), ("window", f"f(t2m) {ALONG_TIME}")],
)
def test_a_failure_ends_the_statement(session, kind, call):
    def broken(values):
        raise ValueError("no such luck")

    session.register_function("f", broken, kind)
    with pytest.raises(
        latticeql.Error, match=r"(?s)Traceback.*in broken.*ValueError: no such luck"
    ):
        session.sql(f"SELECT {call} FROM w").fetchall()
    session.register_function("f", np.mean, kind)
    with pytest.raises(latticeql.Error, match=r"returned the shape \(\)"):
        session.sql(f"SELECT {call} FROM w").fetchall()


def test_functions_are_pickled_and_streamed(session):
    session.register_function("root", np.sqrt)
    copy = pickle.loads(pickle.dumps(session))
    result = copy.sql("SELECT max(root(lon + 100)) AS r FROM w")
    assert result.to_polars()["r"][0] == result.to_arrow()["r"][0].as_py() == 20
    with pytest.raises(latticeql.Error, match="has a function sum already"):
        session.register_function("sum", np.sum)


def test_a_function_can_neither_run_a_statement_nor_slide(session):
    session.register_function("f", lambda x: session.sql("SELECT 1").fetchall(), "aggregate")
    with pytest.raises(latticeql.Error, match="cannot run a statement"):
        session.sql("SELECT f(t2m) FROM w").fetchall()
    with pytest.raises(latticeql.Error, match="as a window function"):
        session.sql("SELECT f(t2m) OVER (ORDER BY time ROWS 2 PRECEDING) FROM w").fetchall()
