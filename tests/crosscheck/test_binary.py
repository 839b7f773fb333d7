"""Binary correlator files read as numpy reads them."""

import subprocess

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def assert_rows_equal_numpy(batches, path):
    _, _, _, lt, _, nbin, _, nop, nbl = np.fromfile(path, "<f8", 9).astype(int)
    values = np.memmap(path, "<u8", "r", offset=72)
    shape = (nbin, nbl, nop, nbl, nop, lt // 2 + 1)
    done = 0
    for batch in batches:
        rows = np.arange(done, done + batch.num_rows)
        b, bl1, op1, bl2, op2, t = np.unravel_index(rows, shape)
        expected = {
            "mc_time": b,
            "internal1": bl1 * nop + op1,
            "internal2": bl2 * nop + op2,
            "time": t,
            "blocking1": bl1,
            "operator1": op1,
            "blocking2": bl2,
            "operator2": op2,
        }
        assert batch.schema.names == [*expected, "correlation"]
        for name, positions in expected.items():
            assert np.array_equal(batch[name].to_numpy(), positions + 1), name
        assert np.array_equal(batch["correlation"].to_numpy().view("<u8"), values[rows])
        done += batch.num_rows
    assert done == len(values)


def test_reference_ensemble_equals_numpy(lql, workloads):
    path = workloads / "corr0RPpR.dat.1"
    command = [lql.binary, "-q", "--format", "arrow", "-c", f"FROM read_correlators('{path}')"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert_rows_equal_numpy(pa.ipc.open_stream(process.stdout), path)
    assert process.returncode == 0


def test_pyarrow_reads_the_export(lql, shared):
    path = shared / "charmonium/corr_vector.dat"
    lql.results(f"COPY (FROM read_correlators('{path}')) TO 'corr.parquet'")
    assert_rows_equal_numpy(pq.ParquetFile(lql.folder / "corr.parquet").iter_batches(), path)


def test_top_ten_under_a_memory_limit(lql, workloads):
    path = workloads / "corr0RPpR.dat.1"
    sql = f"SELECT * FROM read_correlators('{path}') ORDER BY correlation LIMIT 10"
    ran = lql.run("--memory-limit", "256M", "--format", "arrow", "-c", sql)
    assert ran.returncode == 0, ran.stderr
    expected = np.sort(np.partition(np.fromfile(path, "<f8", offset=72), 10)[:10])
    assert np.array_equal(pa.ipc.open_stream(ran.stdout).read_all()["correlation"], expected)
