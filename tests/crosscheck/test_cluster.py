"""A scheduler and two executors on loopback, with S3. LATTICEQL_BIN must have the cluster."""

import io
import os
import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def cluster(lql, s3):
    """The arguments that make a command use it. Its servers have the test's S3 credentials."""
    servers = []

    def serve(*arguments):
        env = {**lql.env, "TMPDIR": str(lql.folder)}
        options = {"cwd": "/", "env": env, "stdout": subprocess.PIPE, "text": True}
        servers.append(subprocess.Popen([lql.binary, *arguments, "--port", "0"], **options))
        return servers[-1].stdout.readline().split()[-1]

    try:
        url = serve("scheduler")
        for _ in range(2):
            serve("executor", "--scheduler", url, "--slots", "1")
        yield ["--cluster", url]
        # An executor that is told to stop takes its folder with it.
        servers[-1].terminate()
        assert servers[-1].wait(60) == 0
        assert len(list(lql.folder.glob("latticeql-executor-*"))) == 1
    finally:
        for server in servers:
            server.kill()
            server.wait()


def test_the_sql_files_pass_on_s3(lql, s3):
    test = "cluster::results::the_sql_files_pass_on_s3"
    command = ["cargo", "test", "--locked", "--all-features", "--test", "suite"]
    env = {**lql.env, "LATTICEQL_TEST_BUCKET": "box"}
    ran = subprocess.run(
        [*command, "--", "--ignored", test], cwd=lql.repository, env=env, capture_output=True
    )
    assert b"1 passed" in ran.stdout, os.fsdecode(ran.stdout + ran.stderr)


def test_a_store_in_a_bucket_is_reduced_and_exported_by_the_executors(lql, s3, cluster):
    values = np.random.default_rng(1).normal(size=(40, 6))
    data = xr.Dataset({"a": (("t", "x"), values)}, {"t": np.arange(40)})
    data.to_zarr(lql.folder / "s.zarr", encoding={"a": {"chunks": (3, 6)}})
    s3.put(lql.folder / "s.zarr", "s.zarr/")
    script = """SELECT avg(a), stddev(a) FROM 's3://box/s.zarr' GROUP BY x ORDER BY x;
        COPY (SELECT * FROM 's3://box/s.zarr') TO 's3://box/out/' STORED AS PARQUET"""
    ran = lql.run(*cluster, "--format", "arrow", "-c", script)
    assert (ran.returncode, ran.stderr) == (0, b"")
    found = pa.ipc.open_stream(ran.stdout).read_all().columns
    np.testing.assert_allclose(found, [values.mean(0), values.std(0, ddof=1)])

    keys = [key for key in s3.keys() if key.startswith("out/")]
    files = [s3.client.get_object(Bucket="box", Key=key)["Body"].read() for key in keys]
    assert len(files) == 14
    table = pa.concat_tables(pq.read_table(io.BytesIO(file)) for file in files)
    np.testing.assert_array_equal(table["a"], values.ravel())

    # A URL with credentials in it is read here, so that they reach no plan.
    s3.client.put_object(Bucket="box", Key="v", Body=np.ones(10).tobytes(), ACL="public-read")
    signed = f"{lql.env['AWS_ENDPOINT_URL']}/box/v?sig=hunter2"
    query = f"SELECT sum(vac_exp) FROM read_vevs('{signed}')"
    ran = lql.run(*cluster, "--format", "csv", "-c", f"EXPLAIN {query}; {query}")
    assert ran.stdout.endswith(b"\n1.0\n") and b"its URL holds credentials" in ran.stderr
    assert b"hunter2" not in ran.stdout + ran.stderr
