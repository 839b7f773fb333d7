"""What fails, is slow or is killed around an object store."""

import itertools
import os
import re
import subprocess
import threading
import time

import numpy as np
import pytest
import xarray as xr
from buckets import moto, seaweedfs, serving

pytestmark = pytest.mark.filterwarnings("ignore")

URL = "s3://box/s.zarr"
OLD, NEW = {"a": [1.0] * 4, "b": [1.0] * 4}, {"a": [2.0] * 6, "b": [2.0] * 6}


def copy(source, options=""):
    return f"COPY (FROM '{source}') TO '{URL}' OPTIONS (overwrite true, chunks '2'{options})"


@pytest.fixture(autouse=True)
def versions(lql):
    for name, columns in ("old", OLD), ("new", NEW):
        data = xr.Dataset({key: ("t", values) for key, values in columns.items()})
        data.to_zarr(lql.folder / f"{name}.zarr", encoding={"a": {"chunks": (1,)}})


def content(lql, url=URL):
    return lql.table(f"SELECT a, b FROM read_zarr('{url}')").to_pydict()


def kill_at_write(lql, bucket, sql, number):
    """Kills the command when its write with this number has arrived. False if it has fewer."""
    writes, lock = itertools.count(), threading.Lock()

    def hook(request):
        if request.command in ("GET", "HEAD"):
            return None
        # One at a time, so that no write of the dead command comes later.
        with lock:
            write_number = next(writes)
            if write_number > number:
                return 500, [], b""
            reply = request.pass_on()
            if write_number == number:
                process.kill()
            return reply

    bucket.hook = hook
    process = subprocess.Popen([lql.binary, "-q", "-c", sql], cwd=lql.folder, env=lql.env)
    status = process.wait()
    bucket.hook = lambda request: None
    assert status in (0, -9)
    return status != 0


@pytest.mark.parametrize("server", ["moto", "seaweedfs"])
def test_an_overwrite_that_is_killed_at_any_write_loses_nothing(lql, server, tmp_path_factory):
    running = moto() if server == "moto" else seaweedfs(tmp_path_factory.mktemp("weed"))
    with running as port, serving(lql, port) as bucket:
        outcomes = set()
        for number in itertools.count():
            lql.results(copy("old.zarr"))
            assert all(key.startswith("s.zarr/") for key in bucket.keys())
            if not kill_at_write(lql, bucket, copy("new.zarr"), number):
                break
            ran = lql.run("-c", f"FROM '{URL}'")
            if ran.returncode == 0:
                found = content(lql)
                assert found in (OLD, NEW)
                outcomes.add("old" if found == OLD else "new")
            else:
                sibling = re.search(r"whole at (s3://[^;]+)", ran.stderr.decode())
                assert content(lql, sibling[1]) == NEW
                outcomes.add("beside")
        assert outcomes == {"old", "beside", "new"}
        assert content(lql) == NEW


def test_a_failing_overwrite_leaves_the_store_as_it_was(lql, s3):
    lql.results(copy("old.zarr"))
    before = s3.keys()
    assert "'tt'" in lql.error(copy("new.zarr", ", dims 'tt'"))
    failing = copy("new.zarr").replace("FROM", "SELECT t, a + 1 / (t - 5) AS a FROM")
    assert "Divide by zero" in lql.error(failing)
    assert (s3.keys(), content(lql)) == (before, OLD)


def test_a_failed_upload_leaves_nothing(lql, s3):
    (lql.folder / "c.dat").write_bytes(
        np.float64([8, 8, 8, 2, 3, 10**6, 1, 1, 1]).tobytes() + os.urandom(16 * 10**6)
    )
    seen = []
    s3.hook = lambda request: seen.append(request.path)
    rows = "SELECT correlation, 1 / (mc_time - 1000000) AS b FROM read_correlators('c.dat')"
    for target in "'s3://box/o.parquet'", "'s3://box/o/'", "'s3://box/o.csv'":
        options = "" if "csv" in target else "OPTIONS (max_row_group_size 100000)"
        assert "Divide by zero" in lql.error(f"COPY ({rows}) TO {target} {options}")
    assert any("partNumber" in path for path in seen)
    assert s3.keys() == []
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket="box")


def test_a_lock_whose_reply_was_lost_is_still_ours(lql, s3):
    lost = []

    def hook(request):
        if "If-None-Match" in request.headers and not lost:
            lost.append(request.pass_on())
            return 500, [], b""

    s3.hook = hook
    lql.results(copy("old.zarr"))
    assert lost
    assert not [key for key in s3.keys() if "latticeql" in key]


def test_a_store_that_is_overwritten_during_a_scan_is_named(lql, s3):
    s3.put(lql.folder / "old.zarr", "s.zarr/")

    def hook(request):
        if request.path.endswith("a/c/3"):
            s3.hook = lambda request: None
            # An object's time counts whole seconds.
            time.sleep(1.1)
            lql.results(f"COPY (FROM 'new.zarr') TO '{URL}' OPTIONS (overwrite true)")

    s3.hook = hook
    assert "changed or removed" in lql.error(f"COPY (SELECT t, a FROM '{URL}') TO 'o.parquet'")
    assert not list(lql.folder.glob("*o.parquet*"))


def test_an_append_to_a_group_is_refused(lql, s3):
    xr.Dataset({"a": ("t", [1.0])}).to_zarr(lql.folder / "tree.zarr", group="g", zarr_format=2)
    s3.put(lql.folder / "tree.zarr", "s.zarr/")
    table = f"CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION '{URL}/g';"
    assert "only a part of its store" in lql.error(table + "INSERT INTO z VALUES (1, 2.0)")


def test_throttling_and_silence_are_waited_out(lql, s3):
    s3.put(lql.folder / "old.zarr", "s.zarr/")
    lql.env["AWS_TIMEOUT"] = "2s"
    began, silences = {}, []

    def hook(request):
        if request.path.endswith("a/c/0"):
            if time.time() - began.setdefault("at", time.time()) < 3:
                return 503, [], b""
        elif request.path.endswith("a/c/1") and not silences:
            silences.append(request)
            time.sleep(3)

    s3.hook = hook
    assert content(lql) == OLD


def test_a_slow_but_steady_download_ends(lql, s3):
    s3.put(lql.folder / "old.zarr", "s.zarr/")
    lql.env["AWS_TIMEOUT"] = "2s"

    def hook(request):
        if request.path.endswith("a/c/0"):
            status, headers, body = request.pass_on()
            slowly = (time.sleep(4 / len(body)) or bytes([byte]) for byte in body)
            return status, headers, slowly

    s3.hook = hook
    assert content(lql) == OLD


def test_presigned_urls_markers_and_parquet_by_name(lql, s3):
    file = np.float64([8, 8, 8, 2, 3, 1, 1, 1, 1, 5, 6]).tobytes()
    for key, body in ("run/", b""), ("run/corr.1", file):
        s3.client.put_object(Bucket="box", Key=key, Body=body, ACL="public-read")
    total = "SELECT sum(correlation) AS s FROM {}"
    lql.results("COPY (FROM read_correlators('s3://box/run/*')) TO 's3://box/t.parquet'")
    assert lql.table(total.format("'s3://box/t.parquet'"))["s"].to_pylist() == [11]
    s3.hook = lambda request: request.command != "GET" and (403, [], b"")
    url = f"{lql.env['AWS_ENDPOINT_URL']}/box/run/corr.1?signature=1"
    assert lql.table(total.format(f"read_correlators('{url}')"))["s"].to_pylist() == [11]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ((404, [], b"<Error><Code>NoSuchBucket</Code></Error>"), "no such bucket"),
        ((301, [], b""), "AWS_REGION"),
        ((200, [], b"{}"), "no Content-Length"),
    ],
)
def test_what_the_client_cannot_do_is_named(lql, s3, reply, cause):
    s3.hook = lambda request: reply
    assert cause in lql.error(f"FROM '{URL}'")


def test_a_server_without_bulk_delete_is_named(lql, s3):
    lql.results(copy("old.zarr"))
    s3.hook = lambda request: request.path.endswith("?delete") and (405, [], b"")
    assert "bulk delete" in lql.error(copy("new.zarr"))
    assert content(lql) == OLD


def test_a_terminated_export_leaves_no_lock(lql, s3):
    def hook(request):
        if request.command == "PUT" and request.path.endswith("a/c/1"):
            process.terminate()
        # A store that is slow to remove things.
        time.sleep(0.5 * (request.command in ("POST", "DELETE") or "a/c/" in request.path))

    s3.hook = hook
    command = [lql.binary, "-q", "-c", copy("new.zarr")]
    process = subprocess.Popen(command, cwd=lql.folder, env=lql.env)
    assert process.wait() == 143
    assert not [key for key in s3.keys() if "latticeql-lock" in key]
