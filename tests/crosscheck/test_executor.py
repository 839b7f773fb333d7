"""Reading ahead, chunks that are shared, and functions that give a row the bits of a cell."""

import collections
import threading
import time

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("ignore")

STEPS = 48
VALUES = np.random.default_rng(0).normal(0, 3, (STEPS, 200, 200))
MEANS = "SELECT y, x, avg(v) AS m FROM w GROUP BY 1, 2"
BY_CELL = "OVER (PARTITION BY y, x ORDER BY t {})"
CHANGE = f"SELECT max(d) FROM (SELECT v - lag(v) {BY_CELL.format('')} AS d FROM w)"


def table(lql, values, location="w.zarr"):
    """Writes a store with a chunk for each step, and gives the statements that open it."""
    data = xr.Dataset({"v": (("t", "y", "x"), values)})
    encoding = {"v": {"chunks": (1, *values.shape[1:]), "compressors": None}}
    data.to_zarr(lql.folder / "w.zarr", zarr_format=2, encoding=encoding)
    cores = "SET datafusion.execution.target_partitions = 2;"
    return f"{cores} CREATE EXTERNAL TABLE w STORED AS ZARR LOCATION '{location}';"


class SlowChunks:
    """Holds each chunk back until many are asked for, and counts the requests."""

    MANY = 34

    def __init__(self):
        self.requests, self.are_many = collections.Counter(), threading.Event()

    def __call__(self, request):
        if "/v/" in request.path and "/v/." not in request.path:
            self.requests[request.command, request.path] += 1
            if len(self.requests) >= self.MANY:
                self.are_many.set()
            if not self.are_many.wait(20):
                return 403, [], b""


def test_every_consumer_reads_ahead_and_fetches_a_chunk_once(lql, s3):
    setup = table(lql, VALUES, "s3://box/w.zarr")
    s3.put(lql.folder / "w.zarr", "w.zarr/")
    # An object that was just written is not cached.
    time.sleep(3)
    running = f"SELECT max(v) {BY_CELL.format('ROWS 1 PRECEDING')} AS m FROM w"
    anomaly = f"SELECT max(v - m) FROM w JOIN ({MEANS}) n USING (y, x)"
    for sql, expected in [
        ("SELECT v FROM w WHERE v > 12 ORDER BY v", np.sort(VALUES[VALUES > 12])),
        ("SELECT v FROM w WHERE y = 1 AND x = 2 ORDER BY t", VALUES[:, 1, 2]),
        (f"SELECT max(m) FROM ({MEANS})", [VALUES.mean(0).max()]),
        ("SELECT count(*) FROM w GROUP BY v > 0 ORDER BY v > 0", np.bincount(VALUES.ravel() > 0)),
        (f"SELECT max(m) FROM ({running})", [VALUES.max()]),
        (CHANGE, [np.diff(VALUES, axis=0).max()]),
        (anomaly, [(VALUES - VALUES.mean(0)).max()]),
    ]:
        s3.hook = chunks = SlowChunks()
        assert_allclose(lql.column(setup + sql), expected, err_msg=sql)
        fetches = [count for (method, _), count in chunks.requests.items() if method == "GET"]
        assert fetches == [1] * STEPS, sql
        assert chunks.requests.total() < 1.5 * STEPS, sql


@pytest.mark.parametrize("target", ["out.parquet", "out.zarr"])
def test_an_export_reads_ahead(lql, s3, target):
    setup = table(lql, VALUES, "s3://box/w.zarr")
    s3.put(lql.folder / "w.zarr", "w.zarr/")
    s3.hook = SlowChunks()
    is_zarr = target.endswith("zarr")
    cut = "chunks '1,200,200'" if is_zarr else "max_row_group_size 40000"
    lql.results(f"{setup} COPY w TO '{target}' OPTIONS ({cut})")
    path = lql.folder / target
    written = xr.open_zarr(path)["v"] if is_zarr else pq.read_table(path)["v"]
    assert_array_equal(np.ravel(written), VALUES.ravel())


def test_a_store_opens_in_few_round_trips(lql, s3):
    """The server gives a coordinate only when all three have been asked for."""
    cube = (("t", "y", "x"), np.ones((2, 3, 4)))
    labels = {"t": [1, 2], "y": [1, 2, 3], "x": [1, 2, 3, 4]}
    xr.Dataset(dict.fromkeys("uvw", cube), labels).to_zarr(lql.folder / "w.zarr", zarr_format=2)
    s3.put(lql.folder / "w.zarr", "w.zarr/")
    coordinates = threading.Barrier(3, timeout=20)

    def together(request):
        if request.command == "GET" and request.path.endswith(("/t/0", "/y/0", "/x/0")):
            coordinates.wait()

    s3.hook = together
    assert lql.column("SELECT sum(t + y + x) FROM read_zarr('s3://box/w.zarr')") == [144]
    assert not coordinates.broken


def test_two_uses_of_a_variable_share_a_decode(lql):
    setup = "SET latticeql.cache_bytes = 0;" + table(lql, VALUES)
    plan = str(lql.table(f"{setup} EXPLAIN ANALYZE {CHANGE}")["plan"].to_pylist())
    # Each core's first step needs the one before it.
    assert any(f"chunks_read={STEPS + more}," in plan for more in range(3)), plan
    assert lql.column(setup + CHANGE) == [np.diff(VALUES, axis=0).max()]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_and_cells_get_the_same_bits(lql, dtype):
    values = VALUES[:3, :40, :50].astype(dtype)
    setup, wide = table(lql, values), values.ravel().astype(np.longdouble)
    for call, exact in {
        "exp(v)": np.exp(wide),
        "ln(abs(v))": np.log(abs(wide)),
        "sin(v)": np.sin(wide),
        "cos(v)": np.cos(wide),
        "abs(v) ^ 1.7": abs(wide) ** np.longdouble(1.7),
        "v ^ 3": wide**3,
        "v ^ 4": wide**4,
    }.items():
        cells = f"SELECT max({call}) FROM w GROUP BY t, y, x ORDER BY t, y, x"
        rows = f"SET latticeql.pushdown = false; SELECT {call} FROM w ORDER BY t, y, x"
        on_grid, on_rows = (found[0].to_numpy() for found in lql.results(f"{setup}{cells};{rows}"))
        assert_array_equal(on_grid, on_rows, call)
        assert (abs(on_grid - exact) <= 2 * abs(np.spacing(on_grid))).all(), call


@pytest.mark.parametrize("otherwise", ["", "ELSE 'high'", "ELSE 'low'", "ELSE NULL"])
def test_a_case_that_gives_text_is_a_key(lql, otherwise):
    values = np.where(VALUES[:4] > 7, np.nan, VALUES[:4])
    key = f"CASE WHEN v < -1 THEN 'low' WHEN v < 2 THEN 'middle' {otherwise} END"
    setup, sql = (
        table(lql, values),
        f"SELECT {key} k, count(*), max(v) FROM w GROUP BY k ORDER BY k",
    )
    plan, ours, plain = lql.results(
        f"{setup} EXPLAIN {sql};{sql}; SET latticeql.pushdown = false;{sql}"
    )
    assert "tally by branches of" in str(plan.to_pylist())
    assert ours.to_pylist() == plain.to_pylist()


@pytest.mark.parametrize("dims", ["t", "y", "x", "ty", "tx", "yx"])
def test_a_join_that_repeats_one_side_gives_numpys_broadcast(lql, dims):
    """A chunk is so large that it is reduced in stretches, which end within the repeated rows."""
    values = VALUES[:3].repeat(2, axis=1)[:, :341, :199]
    others = tuple(axis for axis, dim in enumerate("tyx") if dim not in dims)
    peak = values.max(others, keepdims=True)
    peak[peak > np.median(peak)] = np.nan
    keys, limit = ", ".join(dims), repr(float(np.nanmax(peak)))
    peaks = f"SELECT {keys}, max(v) AS p FROM w GROUP BY {keys} HAVING max(v) <= {limit}"
    joined = f"w LEFT JOIN ({peaks}) m USING ({keys})"
    sql = f"SELECT sum(coalesce(v * p - p * p, 1)) FROM {joined} GROUP BY y ORDER BY y"
    expected = np.nan_to_num(values * peak - peak * peak, nan=1).sum((0, 2))
    assert_allclose(lql.column(table(lql, values) + sql), expected)
