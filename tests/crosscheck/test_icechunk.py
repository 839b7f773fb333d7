"""Repositories that `icechunk` writes read as it reads them. Format 2 needs a Python of its own."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import icechunk as ic
import numpy as np
import pytest
import xarray as xr
from test_cluster import cluster  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def write(request, lql):
    """Writes `repo` from a seed, and gives what `icechunk` reads with each version's options."""
    python = sys.executable if request.param == 1 else os.environ.get("LATTICEQL_ICECHUNK_2")
    if not python:
        pytest.skip("needs LATTICEQL_ICECHUNK_2")

    def written(seed=0):
        script = Path(__file__).with_name("repositories.py")
        subprocess.run([python, script, lql.folder, str(seed)], check=True)
        assert (lql.folder / "repo/repo").exists() == (request.param == 2)
        return json.loads((lql.folder / "read.json").read_text())

    return written


def assert_reads(lql, path, versions, more=""):
    script = [
        f"SELECT t, scale, a, v FROM read_zarr('{path}'{version}{more}) ORDER BY t, x;"
        f"SELECT snapshot, parent, message FROM list_snapshots('{path}'{version});"
        for version in versions
    ]
    results = iter(lql.results("".join(script)))
    for expected, table, history in zip(versions.values(), results, results, strict=True):
        assert table["t"].unique().to_pylist() == expected["t"]
        assert table["scale"].unique().to_pylist() == [expected["scale"]]
        for name in "av":
            np.testing.assert_array_equal(table[name], np.ravel(expected[name]))
        assert [list(row.values()) for row in history.to_pylist()] == expected["history"]


@pytest.mark.parametrize("seed", range(4))
def test_every_version_reads_as_in_icechunk(lql, write, seed):
    assert_reads(lql, "repo", write(seed))


def test_a_repository_is_recognised_and_its_versions_are_joined(lql, write):
    versions = write()
    count = np.size(versions[""]["a"])
    assert lql.column("SELECT count(*) FROM 'repo'") == [count]
    assert str(count).encode() in lql.run("repo", "-c", "SELECT count(*) FROM repo").stdout
    assert lql.column("SELECT sum(b) FROM read_zarr('repo', group => 'inner')") == [10]
    assert lql.column("SELECT path FROM list_arrays('repo')") == ["a", "inner/b", "scale", "t", "v"]
    changed = """SELECT t FROM read_zarr('repo', tag => 'v1.0') old
        JOIN read_zarr('repo', branch => 'trial é#') new USING (t, x)
        WHERE old.a IS DISTINCT FROM new.a ORDER BY t"""
    assert lql.column(changed) == [10, 30, 50]
    history = lql.table("SELECT * FROM list_snapshots('repo')").to_pydict()
    assert (history["branches"], history["tags"]) == (
        [["main"], [], [], []],
        [[], [], ["v1.0"], []],
    )
    assert json.loads(history["metadata"][1])["length"] == len("grown")


def test_a_bucket_is_read_with_few_manifests_and_lends_no_local_files(lql, write, s3):
    versions = write()
    s3.put(lql.folder / "repo", "data/")
    assert_reads(lql, "s3://box/data", versions, f", allow => ['{lql.folder}/files']")
    assert "allow => ['prefix/']" in lql.error("SELECT sum(v) FROM 's3://box/data'")

    def manifests_read(condition):
        requests = []
        s3.hook = lambda request: requests.append(request.path)
        lql.results(f"SELECT sum(a) FROM 's3://box/data' WHERE {condition}")
        return len([path for path in requests if "/manifests/" in path])

    labels = manifests_read("false")
    assert labels + 1 == manifests_read("t = 0") < manifests_read("true")
    assert "can only be read" in lql.error("COPY (SELECT 1 x) TO 's3://box/data' STORED AS ZARR")


def test_executors_read_the_snapshot_that_was_planned(lql, write, s3, cluster):  # noqa: F811
    expected = np.nansum(write()[""]["a"])
    s3.put(lql.folder / "repo", "data/")
    requests = []
    s3.hook = lambda request: requests.append(request.path)
    ran = lql.run(
        *cluster, "--format", "csv", "-c", "SELECT sum(a) FROM read_zarr('s3://box/data')"
    )
    assert (ran.returncode, ran.stderr) == (0, b"")
    assert float(ran.stdout.split()[-1]) == pytest.approx(expected)
    assert len([path for path in requests if "/snapshots/" in path]) > 1


def test_what_is_unknown_lost_or_changed_is_named(lql, write):
    write()
    for version, cause in [
        ("tag => 'v1.1'", "repo: has no tag 'v1.1'. Did you mean 'v1.0'?"),
        ("tag => 'gone'", "repo: its tag 'gone' has been deleted"),
        ("tag => 'main'", "That is a branch"),
        ("branch => '../branch.main'", "has no branch"),
        ("snapshot => 'nonsense'", "has no snapshot 'nonsense'"),
        (f"snapshot => '{20 * '0'}'", "has no snapshot"),
        ("branch => 'main', tag => 'v1.0'", "only one of"),
    ]:
        assert cause in lql.error(f"FROM read_zarr('repo', {version})")
    assert "is no Icechunk repository" in lql.error("FROM list_snapshots('files')")

    raw = lql.folder / "files/raw v.bin"
    os.utime(raw, (time.time() + 100,) * 2)
    assert "v.bin, which has changed" in lql.error("SELECT sum(v) FROM 'repo'")
    raw.unlink()
    assert "v.bin, which does not exist" in lql.error("SELECT sum(v) FROM 'repo'")

    manifests = sorted((lql.folder / "repo/manifests").iterdir())
    for manifest in manifests:
        manifest.write_bytes(manifest.read_bytes()[:-9])
    assert "repo/manifests/" in (error := lql.error("FROM 'repo'")) and "is damaged" in error
    shutil.rmtree(lql.folder / "repo/manifests")
    assert "this manifest is missing" in lql.error("FROM 'repo'")


def test_a_recorded_etag_is_compared(lql):
    """`icechunk` is asked too, since only its storage library says what a local file's tag is."""
    raw, folder = lql.folder / "raw", f"file://{lql.folder}/"
    raw.write_bytes(np.arange(3.0).tobytes())
    config = ic.RepositoryConfig.default()
    store = ic.local_filesystem_store(str(lql.folder))
    config.set_virtual_chunk_container(ic.VirtualChunkContainer(folder, store))
    storage = ic.local_filesystem_storage(str(lql.folder / "repo"))
    session = ic.Repository.create(storage, config, {folder: None}).writable_session("main")
    zeros = xr.Dataset({"a": ("x", np.zeros(3))})
    zeros.to_zarr(session.store, encoding={"a": {"compressors": None}}, consolidated=False)
    state = raw.stat()
    tag = f"{state.st_ino:x}-{state.st_mtime_ns // 1000:x}-{state.st_size:x}"
    session.store.set_virtual_ref("a/c/0", folder + "raw", offset=0, length=24, checksum=tag)
    session.commit("virtual")
    theirs = xr.open_zarr(session.store, consolidated=False, chunks=None)["a"].values
    assert lql.column("SELECT a FROM 'repo'") == list(theirs) == [0, 1, 2]
    raw.write_bytes(np.ones(3).tobytes())
    assert "another ETag" in lql.error("SELECT a FROM 'repo'")


def test_a_statement_sees_one_snapshot_while_the_branch_moves(lql, s3):
    repository = ic.Repository.create(ic.local_filesystem_storage(str(lql.folder / "repo")))
    tips = []
    for value in range(8):
        session = repository.writable_session("main")
        data = xr.Dataset({"a": ("x", [float(value)])})
        data.to_zarr(session.store, mode="w", consolidated=False)
        tips.append(json.dumps({"snapshot": session.commit(str(value))}))
    s3.put(lql.folder / "repo", "data/")

    def commit_before_each_look(request):
        if request.command == "GET" and request.path.endswith("ref.json") and tips:
            s3.client.put_object(
                Bucket="box", Key="data/refs/branch.main/ref.json", Body=tips.pop(0)
            )

    s3.hook = commit_before_each_look
    both = "SELECT p.a AS p, q.a AS q FROM read_zarr('s3://box/data') p, {} q;"
    script = "CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION 's3://box/data';"
    tables = lql.results(script + both.format("read_zarr('s3://box/data')") + both.format("z"))
    first, second = (table.to_pylist()[0] for table in tables[-2:])
    assert first["p"] == first["q"] < second["p"] == second["q"]
