"""Writing Parquet and Zarr, beside Polars, dd and tensorstore."""

import logging
import os
import shutil
import subprocess
from itertools import product
from typing import Any

import boto3
import ensemble
import numpy as np
import polars as pl
import tensorstore as ts
import zarr
from harness import Bench, Timing, agree, timed
from moto.server import ThreadedMotoServer

SMALL, LARGE = (5, 224, 224, 3), (840, 224, 224, 3)


def parquet(bench: Bench) -> None:
    bench.heading("Writing Parquet")
    source, target = ensemble.file_of(bench), bench.folder / "corr.parquet"
    copy = "COPY corr TO 'corr.parquet'"
    ours, size = bench.ours(ensemble.tables(), copy, runs=7), target.stat().st_size
    frame = pl.read_parquet(target).rechunk()
    agree(frame["correlation"], ensemble.mapped(source), 0)
    theirs, _ = timed(lambda: frame.write_parquet(target), 3)
    bench.row("400 MB", ours, "Polars from memory, not synced", theirs)
    frame.clear()
    command = ["dd", f"if={source}", f"of={target}", "bs=8M", "conv=fsync", "status=none"]
    bench.row("400 MB", ours, "`dd conv=fsync`", timed(lambda: subprocess.call(command), 7)[0])
    bench.row("4 GB", bench.ours(ensemble.tables(10), copy, runs=1), "latticeql on 400 MB", ours)
    bench.write("", f"The file has {size / source.stat().st_size:.4f} times the input's size.")
    target.unlink()


def zarr_matrix(bench: Bench) -> None:
    columns = "Shape | Type | Chunk | Batches | Store | Write | Over tensorstore | Read | Cached"
    bench.write("", "### Writing Zarr", "", f"| {columns} |", "|---|---|--:|--:|---|" + "--:|" * 4)
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
    os.environ.update(keys, AWS_ENDPOINT_URL=endpoint)
    boto3.client("s3", "us-east-1", endpoint_url=endpoint).create_bucket(Bucket="box")
    for shape, dtype in product((SMALL, LARGE), ("uint8", "int64", "float64")):
        # Like images: 8 bits of noise in each value.
        values = np.random.default_rng(0).integers(0, 256, shape, "uint8").astype(dtype)
        options: Any = {"chunks": (5, *shape[1:]), "compressors": None, "overwrite": True}
        zarr.create_array(bench.folder / "source.zarr", data=values, **options)
        stores = ["memory", "disk", "S3"][: 3 if shape == SMALL else 2]
        for megabytes, batches, store in product((1, 16), (1, 8), stores):
            case(bench, values, megabytes, batches, store)
    server.stop()
    for name in ("source.zarr", "out.zarr", "peer.zarr"):
        shutil.rmtree(bench.folder / name)


def case(bench: Bench, values: Any, megabytes: int, batches: int, store: str) -> None:
    """Batches are appended one by one. Those of the small shape have its whole size each."""
    length = len(values)
    repeats = batches if length < batches else 1
    spans = [(0, length)] * repeats
    if repeats == 1:
        spans = [(length * n // batches, length * (n + 1) // batches) for n in range(batches)]
    slices = (megabytes << 20) / values[0].nbytes
    chunks = [min(max(1, int(slices)), length * repeats), 224 if slices >= 1 else 112, 224, 3]
    url = {"memory": "memory://box/o.zarr", "disk": "out.zarr", "S3": "s3://box/o.zarr"}[store]

    select = "SELECT * REPLACE (dim_0 + {} AS dim_0) FROM source WHERE dim_0 >= {} AND dim_0 < {}"
    parts = [select.format(n * length * (repeats > 1), *span) for n, span in enumerate(spans)]
    options = f"overwrite true, compression 'zstd(1)', chunks '{','.join(map(str, chunks))}'"
    write = f"COPY ({parts[0]}) TO '{url}' OPTIONS ({options});"
    write += f"CREATE OR REPLACE EXTERNAL TABLE o STORED AS ZARR LOCATION '{url}';"
    write += "".join(f"INSERT INTO o {part};" for part in parts[1:])
    setup = "CREATE EXTERNAL TABLE source STORED AS ZARR LOCATION 'source.zarr';"
    setup += "SET latticeql.cache_bytes = 0;"
    runs, total = (5 if length < 100 and store != "S3" else 1), "SELECT sum(value) FROM o"
    ours = bench.ours(setup, write, runs=runs)
    ready = setup + (write if store == "memory" else write.split(";")[1] + ";")
    warm = f"{ready} SET latticeql.cache_bytes = '2G';"
    agree(bench.answer(ready, total)[0].to_numpy(), repeats * values.sum(dtype="f8"))
    reads = [bench.ours(ready, total, runs=runs), bench.ours(warm + total, total, runs=runs)]

    ratio = ""
    if store != "S3":
        theirs, _ = timed(lambda: peer(bench, spans, chunks, store), runs)
        ratio = f"{ours.ms / theirs.ms:.2f}"

    def rate(timing: Timing) -> str:
        return f"{repeats * values.nbytes / timing.ms / 1e6:.2g}"

    cells = [str(length), values.dtype.name, f"{megabytes} MB", str(batches), store]
    bench.write(f"| {' | '.join([*cells, rate(ours), ratio, *map(rate, reads)])} |")


def peer(bench: Bench, spans: list[tuple[int, int]], chunks: list[int], store: str) -> None:
    source = ts.open({"driver": "zarr3", "kvstore": f"file://{bench.folder}/source.zarr"}).result()
    zstd = {"name": "zstd", "configuration": {"level": 1, "checksum": True}}
    metadata = {
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, zstd],
    }
    place = "memory://" if store == "memory" else f"file://{bench.folder}/peer.zarr"
    spec = {"driver": "zarr3", "kvstore": place, "metadata": metadata}
    options: Any = {"dtype": source.dtype, "shape": (0, *source.shape[1:])}
    target = ts.open(spec, create=True, delete_existing=True, **options).result()
    for start, stop in spans:
        done = target.shape[0]
        target = target.resize(exclusive_max=(done + stop - start, *source.shape[1:])).result()
        target[done:].translate_to[0].write(source[start:stop].translate_to[0]).result()
