"""Parameters, errors, warnings, threads and the command."""

import datetime as dt
import multiprocessing
import re
import signal
import subprocess
import sys
import threading
import time
from decimal import Decimal
from pathlib import Path

import latticeql
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

COMMAND = str(Path(sys.executable).with_name("latticeql"))
ENDLESS = "SELECT sum(value % 7) FROM range(1000000000000000)"


def test_statements_without_a_result_run_at_once(folder):
    session = latticeql.connect(memory_limit="200M")
    assert session.sql("CREATE TABLE t AS SELECT 1 AS x; COPY t TO 't.parquet'") is None
    assert session.sql("INSERT INTO t VALUES ($1)", [2]) is None
    assert (folder / "t.parquet").exists()
    assert session.sql("FROM t ORDER BY x").fetchall() == [(1,), (2,)]
    (folder / "c.txt").write_text(
        "Bin_index Time Op1_index Op2_index Correlation\n" + "1 1 1 1 2\n" * 2
    )
    with pytest.raises(latticeql.Error, match="unique_index"):
        session.sql("SELECT * FROM validate($1, fail => $2)", [folder / "c.txt", True])


def test_parameters_stay_data(weather):
    text = "x'); DROP TABLE t; -- $2"
    assert latticeql.sql("SELECT $b, $a", {"a": text, "b": [1, 2.5]}).fetchall() == [
        ([1, 2.5], text)
    ]
    weather.to_zarr("it's.zarr", consolidated=False)
    sql = "SELECT count(*) FROM read_zarr($1, variables => $2) WHERE lat > $3"
    assert latticeql.sql(sql, ["it's.zarr", ["height"], -20]).fetchall() == [(18,)]
    for params, cause in [
        ([], "a value"),
        ([1, 2], "lacks"),
        ([object()], "cannot be"),
        ("a", "list"),
    ]:
        with pytest.raises(latticeql.Error, match=cause):
            latticeql.sql("SELECT $1", params).fetchall()


def test_a_list_finds_narrow_labels_and_a_lookup_follows_its_table():
    session = latticeql.connect()
    session.register("f", xr.DataArray([1, 2], {"x": np.float32([0.1, 0.2])}))
    lookup = session.prepare("SELECT value FROM f WHERE x = ANY($1)")
    assert lookup([0.2, 0.3]).fetchall() == [(2,)] and not lookup([np.ma.masked]).fetchall()
    session.register("f", xr.DataArray([3], {"x": np.float32([0.2])}))
    assert lookup([0.2]).fetchall() == [(3,)]


def test_a_lookup_takes_any_kind_of_time(session, weather):
    lookup, when = session.prepare("SELECT t2m FROM w WHERE time = $1"), "2020-01-28"
    zone = dt.timezone(dt.timedelta(hours=2))
    kinds = [when, np.datetime64(when), pd.Timestamp(when), dt.date(2020, 1, 28), weather.time[3]]
    for value in [*kinds, dt.datetime(2020, 1, 28, 2, tzinfo=zone)]:
        assert_array_equal(lookup(value).to_numpy(), weather.t2m[3].values, strict=True)
    assert lookup(when).to_xarray().t2m.dims == ("lat", "lon")
    assert lookup("1999-01-01").to_numpy().size == 0
    with pytest.raises(latticeql.Error, match="1 parameters, but 2"):
        lookup(when, when)
    mean = session.prepare("SELECT avg(t2m) FROM w WHERE lat = $1 GROUP BY lon")
    assert mean(np.float32(10)).to_numpy() == pytest.approx(weather.t2m[:, 1].mean("time").values)


def test_errors_are_the_commands():
    sql = "SELECT valeu FROM range(3)"
    with pytest.raises(latticeql.Error, match="Did you mean value") as caught:
        latticeql.sql(sql)
    ran = subprocess.run([COMMAND, "-c", sql], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (1, f"Error: {caught.value}\n")
    for form in ["fetchall", "to_arrow", "to_polars", "to_numpy"]:
        with pytest.raises(latticeql.Error, match="Divide by zero"):
            getattr(latticeql.sql("SELECT 1 / value FROM range(3)"), form)()
    with pytest.raises(latticeql.Error, match="memory_limit: expected a size"):
        latticeql.connect(memory_limit="lots")


def test_warnings_point_at_the_caller(session):
    with pytest.warns(latticeql.Warning, match="height") as caught:
        session.sql("SELECT sum(height) FROM w").fetchall()
    assert [warning.filename for warning in caught] == [__file__]


def test_other_threads_run_meanwhile_and_ctrl_c_cancels():
    def interrupt():
        time.sleep(0.5)
        signal.raise_signal(signal.SIGINT)

    # A job in a shell's background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    result = latticeql.sql(ENDLESS)
    for form in [result.fetchall, result.to_numpy]:
        threading.Thread(target=interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            form()
    time.sleep(0.3)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.2 and latticeql.sql("SELECT 1").fetchall() == [(1,)]


def test_only_numpy_is_needed():
    blocked = "pyarrow pandas polars xarray pyerrors cftime torch".split()
    script = f"""
import sys
sys.modules.update(dict.fromkeys({blocked}))
import latticeql
assert 'numpy' not in sys.modules
result = latticeql.sql("SELECT DATE '2020-01-01', 2")
print(result.fetchall(), result.to_numpy())
result.to_pandas()
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (
        ran.stdout == "[(datetime.date(2020, 1, 1), 2)] 2\n" and "pip install pandas" in ran.stderr
    )


def test_a_cluster_from_the_packages_own_command(weather, folder):
    def start(*arguments):
        server = subprocess.Popen([COMMAND, *arguments], stdout=subprocess.PIPE, text=True)
        servers.append(server)
        return re.search(r"[\d.]+:\d+", server.stdout.readline())[0]

    weather.to_zarr("w.zarr", consolidated=False)
    servers = []
    try:
        address = start("scheduler", "--port", "0")
        start("executor", "--scheduler", address)
        session = latticeql.connect(cluster=f"df://{address}")
        sql = f"SELECT lat, avg(t2m) FROM '{folder}/w.zarr' GROUP BY lat"
        expected = weather.t2m.mean(["time", "lon"]).values
        assert session.sql(sql).to_numpy() == pytest.approx(expected)
        assert "executors" in str(session.sql(f"EXPLAIN ANALYZE {sql}").fetchall())
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_a_decimal_parameter_keeps_its_digits():
    long, short = Decimal("0.123456789012345678901"), Decimal("0.5")
    assert latticeql.sql("SELECT $1 AS a, $2 AS b", [long, short]).fetchall() == [(long, 0.5)]


def test_another_threads_errors_take_no_warnings_away(session):
    def fail():
        for _ in range(100):
            with pytest.raises(latticeql.Error):
                session.sql("SELECT nothing")

    other = threading.Thread(target=fail)
    with pytest.warns(latticeql.Warning) as caught:
        other.start()
        for _ in range(30):
            session.sql("SELECT sum(height) FROM w").fetchall()
        other.join()
    assert len(caught) == 30


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_stream_from_before_a_fork_says_so():
    batches = pa.RecordBatchReader.from_stream(latticeql.sql("FROM range(100000000)"))
    batches.read_next_batch()

    def read_on():
        with pytest.raises(pa.ArrowException, match="before a fork"):
            batches.read_all()

    child = multiprocessing.get_context("fork").Process(target=read_on, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
