"""Object stores and HTTP, against servers on loopback."""

import hashlib
import http.server
import shutil
import threading
import time
import urllib.parse

import numpy as np
import pytest
import xarray as xr

pytestmark = pytest.mark.filterwarnings("ignore")

VALUES = np.arange(48.0).reshape(12, 4)
TOTAL = "SELECT sum(a) AS total FROM read_zarr('{}'{})"


@pytest.fixture
def files(tmp_path):
    folder = tmp_path / "served"
    data = xr.Dataset({"a": (("t", "x"), VALUES)}, {"t": np.arange(12)})
    data.to_zarr(folder / "s.zarr", zarr_format=2, encoding={"a": {"chunks": (1, 4)}})
    sharded = {"a": {"chunks": (1, 4), "shards": (6, 4)}}
    data.to_zarr(folder / "bare.zarr", zarr_format=3, encoding=sharded, consolidated=False)
    shutil.make_archive(folder / "s.zarr", "zip", folder / "s.zarr")
    for number in (2, 10):
        values = np.full(2 * 200 * 200 * 3, number)
        np.concatenate([[8, 8, 8, 4, 3, 2, 1, 100, 2.0], values]).tofile(folder / f"corr.{number}")
    return folder


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves files with ranges and tags, lists nothing, and fails as `server.faults` says."""

    def do_GET(self):
        server, key = self.server, urllib.parse.unquote(self.path.split("?")[0]).lstrip("/")
        path = server.folder / key.removeprefix("box/")
        fault = server.faults.get(key, [])
        fault = fault.pop() if fault and self.command == "GET" else None
        if isinstance(fault, int) or not path.is_file():
            self.send_error(fault or 404)
            return
        with server.lock:
            server.active += 1
            server.most_active = max(server.most_active, server.active)
        time.sleep(server.delay)
        with server.lock:
            server.active -= 1
        whole = body = path.read_bytes()
        self.send_response(206 if "Range" in self.headers else 200)
        if "Range" in self.headers:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            body = whole[int(first) : int(last) + 1]
            self.send_header("Content-Range", f"bytes {first}-{last}/{len(whole)}")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{hashlib.md5(whole).hexdigest()}"')
        self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
        self.end_headers()
        if self.command == "GET":
            server.sent.append((key, len(body)))
            self.wfile.write(body[:-5] if fault == "cut" else body)

    do_HEAD = do_GET

    def do_PROPFIND(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


@pytest.fixture
def web(files):
    http.server.ThreadingHTTPServer.request_queue_size = 128
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.faults, server.sent, server.lock = files, {}, [], threading.Lock()
    server.delay = server.active = server.most_active = 0
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()


def total(lql, url, options="", setup=""):
    return lql.table(setup + TOTAL.format(url, options))["total"][0].as_py()


def test_http_without_listing(lql, web):
    web.delay = 0.05
    assert total(lql, f"{web.url}/s.zarr") == VALUES.sum()
    assert web.most_active >= 6
    assert total(lql, f"{web.url}/s.zarr.zip") == VALUES.sum()
    assert total(lql, f"{web.url}/bare.zarr", ", variables => ['a']") == VALUES.sum()
    assert "variables =>" in lql.error(TOTAL.format(f"{web.url}/bare.zarr", ""))


def test_only_a_404_is_an_absent_chunk_by_default(lql, web):
    web.faults = {"s.zarr/a/3.0": [404]}
    assert total(lql, f"{web.url}/s.zarr") == VALUES.sum() - VALUES[3].sum()
    web.faults = {"s.zarr/a/3.0": [403] * 2}
    assert "absent_status => 403" in lql.error(TOTAL.format(f"{web.url}/s.zarr", ""))
    absent = total(lql, f"{web.url}/s.zarr", ", absent_status => 403")
    assert absent == VALUES.sum() - VALUES[3].sum()
    for fault in (403, 405, 500, "cut"):
        web.faults = {"s.zarr/a/3.0": [fault] * 1000}
        assert "s.zarr/a/3.0: " in lql.error(TOTAL.format(f"{web.url}/s.zarr", ""))
    for fault in (500, "cut"):
        web.faults = {"s.zarr/a/3.0": [fault]}
        assert total(lql, f"{web.url}/s.zarr") == VALUES.sum()


def test_credentials_are_never_shown(lql, web):
    url = web.url.replace("//", "//me:hunter2@") + "/s.zarr?token=hunter2"
    plan = lql.run("-c", f"EXPLAIN VERBOSE SELECT sum(a) FROM '{url}'")
    assert b"s.zarr" in plan.stdout
    assert b"hunter2" not in plan.stdout + plan.stderr
    web.faults = {"s.zarr/a/3.0": [403]}
    assert "hunter2" not in lql.error(TOTAL.format(url, ""))


def test_correlators_by_ranges(lql, web):
    pair = "WHERE internal1 = 7 AND internal2 = 9"
    rows = lql.table(f"SELECT correlation FROM read_correlators('{web.url}/corr.2') {pair}")
    assert rows["correlation"].to_pylist() == [2] * 6
    assert sum(size for _, size in web.sent) < 1000


def test_disk_cache_is_bounded_and_never_stale(lql, web, files):
    cache, url = lql.folder / "cache", f"{web.url}/s.zarr"
    setup = "SET latticeql.disk_cache_dir = 'cache';"
    assert total(lql, url, setup=setup) == VALUES.sum()
    web.sent.clear()
    shutil.copy(files / "s.zarr/a/0.0", files / "s.zarr/a/1.0")
    assert total(lql, url, setup=setup) == VALUES.sum() - 16
    assert [key for key, _ in web.sent] == ["s.zarr/a/1.0"]
    for entry in cache.iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    (cache / "mine").write_text("keep")
    assert total(lql, url, setup=setup + "SET latticeql.disk_cache_bytes = 300;") == 1112
    assert 4 < sum(entry.stat().st_size for entry in cache.iterdir()) <= 304
    assert (cache / "mine").exists()


def test_caches_tell_the_queries_of_a_url_apart(lql, web):
    read = TOTAL.format(f"{web.url}/s.zarr?run={{}}", "")
    lql.results(f"SET latticeql.disk_cache_dir = 'cache'; {read.format(1)}; {read.format(2)}")
    assert [key for key, _ in web.sent].count("s.zarr/a/1.0") == 2


def test_azure_and_google_endpoints(lql, web):
    key = f'{{"gcs_base_url": "{web.url}", "disable_oauth": true, "client_email": "", '
    key += '"private_key": "", "private_key_id": ""}'
    lql.env |= {"GOOGLE_SERVICE_ACCOUNT_KEY": key, "GOOGLE_SKIP_SIGNATURE": "true"}
    lql.env |= {"AZURE_STORAGE_ENDPOINT": web.url, "AZURE_STORAGE_ACCOUNT_NAME": "dummy"}
    lql.env |= {"AZURE_SKIP_SIGNATURE": "true"}
    for scheme in ("az", "gs"):
        assert total(lql, f"{scheme}://box/s.zarr") == VALUES.sum()


def test_s3(lql, files, s3):
    s3.put(files, "my run/")
    for store in ("s.zarr", "bare.zarr", "s.zarr.zip"):
        assert total(lql, f"s3://box/my run/{store}") == VALUES.sum()
    assert total(lql, "s3://box/my run/s.zarr", ", anonymous => true") == VALUES.sum()
    means = "SELECT avg(correlation) AS mean FROM read_correlators('s3://box/my run/corr.*')"
    rows = lql.table(f"{means} GROUP BY mc_time ORDER BY mc_time")
    assert rows["mean"].to_pylist() == [2, 2, 10, 10]
    s3.client.put_object_acl(Bucket="box", Key="my run/s.zarr/a/3.0", ACL="private")
    error = lql.error(TOTAL.format("s3://box/my run/s.zarr", ", anonymous => true"))
    assert "s.zarr/a/3.0: access denied" in error
