"""What is loaded whole is reserved first, so that a small file cannot take gigabytes."""

import gzip
import json
import subprocess
import time

import h5py
import pytest
import zarr


def unwritten_correlators(folder):
    with h5py.File(folder / "c.h5", "w") as file:
        file.create_dataset("pion", (2_000_000, 96), "f8", chunks=(5000, 96), fillvalue=0.5)
    return "SELECT sum(correlation) FROM read_correlators('c.h5')"


def compressed_text(folder):
    (folder / "c.gz").write_bytes(gzip.compress(b"pion 1 2 3 4 5 6 7 8\n" * 100_000) * 200)
    return "SELECT sum(correlation) FROM read_correlators('c.gz')"


def many_references(folder):
    refs = {f"v/{number}": ["values.bin", 0, 8] for number in range(1_000_000)}
    (folder / "r.json").write_text(json.dumps({".zgroup": {"zarr_format": 2}} | refs))
    return "FROM read_zarr('r.json')"


def one_large_shard(folder):
    options = {"chunks": (1000, 1000), "fill_value": 1, "dimension_names": ["y", "x"]}
    zarr.open_group(folder / "s.zarr").create_array("v", shape=(8000, 8000), dtype="f8", **options)
    return "COPY (FROM 's.zarr') TO 'o.zarr' OPTIONS (chunks '1000,1000', shards '8000,8000')"


@pytest.mark.parametrize(
    "write", [unwritten_correlators, compressed_text, many_references, one_large_shard]
)
def test_a_load_beyond_the_limit_is_refused_beforehand(lql, write):
    command = [lql.binary, "-q", "--memory-limit", "100M", "-c", write(lql.folder)]
    process = subprocess.Popen(command, cwd=lql.folder, env=lql.env, stderr=subprocess.PIPE)
    peak_kilobytes = 0
    while process.poll() is None:
        with open(f"/proc/{process.pid}/status") as status:
            sizes = [int(line.split()[1]) for line in status if line.startswith("RssAnon")]
        peak_kilobytes = max([peak_kilobytes, *sizes])
        time.sleep(0.002)
    assert process.returncode == 1
    assert b"--memory-limit" in process.communicate()[1]
    assert 0 < peak_kilobytes < 150_000
