"""Cross-checks run the binary that LATTICEQL_BIN names, beside outside tools."""

import os
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
from buckets import moto, serving


class Latticeql:
    """The binary, with a scratch folder as its working folder."""

    def __init__(self, folder):
        self.folder = folder
        self.repository = Path(__file__).parents[2]
        self.binary = str(Path(os.environ["LATTICEQL_BIN"]).resolve())
        clouds = ("AWS_", "GOOGLE_", "AZURE_")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(clouds)}
        self.env["LATTICEQL_CLUSTER_KEY"] = str(folder / "cluster.key")

    def run(self, *arguments, **options):
        command = [self.binary, "-q", *arguments]
        options = {"cwd": self.folder, "env": self.env, "timeout": 600, **options}
        return subprocess.run(command, capture_output=True, check=False, **options)

    def results(self, sql):
        """One table for each statement that has a result."""
        ran = self.run("--format", "arrow", input=sql.encode())
        assert ran.returncode == 0, f"{sql[:2000]}: {ran.stderr.decode()}"
        stream, tables = pa.BufferReader(ran.stdout), []
        while stream.tell() < len(ran.stdout):
            tables.append(pa.ipc.open_stream(stream).read_all())
        return tables

    def table(self, sql):
        return self.results(sql)[-1]

    def column(self, sql):
        """The first column of the last result, as a list."""
        return self.table(sql)[0].to_pylist()

    def warnings(self, sql):
        ran = self.run("-c", sql)
        assert ran.returncode == 0, f"{sql}: {ran.stderr.decode()}"
        return ran.stderr.decode()

    def error(self, sql):
        ran = self.run("-c", sql)
        assert ran.returncode == 1, f"{sql}: {ran}"
        return ran.stderr.decode()


@pytest.fixture
def lql(tmp_path):
    return Latticeql(tmp_path)


@pytest.fixture
def shared():
    if "LATTICEQL_SHARED" not in os.environ:
        pytest.skip("needs LATTICEQL_SHARED")
    return Path(os.environ["LATTICEQL_SHARED"])


@pytest.fixture
def workloads():
    if "LATTICEQL_WORKLOADS" not in os.environ:
        pytest.skip("needs LATTICEQL_WORKLOADS")
    return Path(os.environ["LATTICEQL_WORKLOADS"])


@pytest.fixture
def s3(lql):
    with moto() as port, serving(lql, port) as bucket:
        yield bucket
