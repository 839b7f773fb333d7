"""An Icechunk repository, beside a Zarr store of the same chunks."""

import shutil

import icechunk as ic
import xarray as xr
from harness import Bench, agree

NO_CACHE = "SET latticeql.cache_bytes = 0;"


def queries(bench: Bench) -> None:
    bench = Bench(bench.binary, bench.folder / "scale1")
    source = xr.open_zarr(bench.folder / "weather.zarr", chunks=None)[["t2m"]].load()
    encoding = {"t2m": {"chunks": source.t2m.encoding["chunks"]}}
    data, paths = source.drop_encoding(), [bench.folder / "t2m.icechunk", bench.folder / "t2m.zarr"]
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
    session = ic.Repository.create(ic.local_filesystem_storage(str(paths[0]))).writable_session(
        "main"
    )
    data.to_zarr(session.store, encoding=encoding, consolidated=False)
    session.commit("the temperature")
    data.to_zarr(paths[1], encoding=encoding, zarr_format=3)

    means = [f"SELECT avg(t2m) FROM '{path}'" for path in paths]
    agree(bench.answer("", means[0])[0], [data.t2m.values.mean(dtype="f8")])
    ours, plain = (bench.ours(NO_CACHE, mean, runs=31) for mean in means)
    bench.heading("Icechunk")
    bench.row("The mean temperature", ours, "latticeql on plain Zarr", plain)
    for path in paths:
        shutil.rmtree(path)
