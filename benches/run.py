"""Makes the workloads, runs latticeql beside its peers, and prints docs/performance.md's tables."""

import argparse
import warnings
from pathlib import Path

import across_chunks
import distributed
import ensemble
import everyday
import exports
import further
import masses
import netcdf
import observables
import package
import regions
import remote
import repository
import states
import stored_rows
import stores
import study
import workloads
from harness import Bench

# Each part, and the workloads that it reads.
PARTS = {
    "everyday": (everyday.queries, ["ensemble", "weather"]),
    "further": (further.queries, ["ensemble", "weather"]),
    "across": (across_chunks.queries, ["ensemble", "weather"]),
    "decade": (across_chunks.ten_times, ["ensemble", "weather", "long_weather"]),
    "remote": (remote.queries, ["weather"]),
    "ensemble": (ensemble.queries, ["ensemble", "large_ensemble"]),
    "text": (stored_rows.text, ["ensemble"]),
    "exported": (stored_rows.exports, ["ensemble"]),
    "stores": (stores.queries, ["stores"]),
    "chunks": (stores.many_chunks, []),
    "netcdf": (netcdf.queries, ["weather"]),
    "to_netcdf": (netcdf.export, ["weather"]),
    "icechunk": (repository.queries, ["weather"]),
    "regions": (regions.queries, ["weather"]),
    "function": (regions.own_function, ["weather"]),
    "masses": (masses.fits, ["ensemble", "large_ensemble"]),
    "study": (study.queries, ["ensemble", "study"]),
    "states": (states.fits, []),
    "observables": (observables.work, []),
    "parquet": (exports.parquet, ["ensemble", "large_ensemble"]),
    "zarr": (exports.zarr_matrix, []),
    "python": (package.from_python, ["ensemble", "stores"]),
    "cluster": (distributed.queries, ["ensemble", "large_ensemble"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of latticeql")
    parser.add_argument("folder", type=Path, help="for the workloads and exports: about 12 GB")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.binary.resolve(), arguments.folder.resolve())
    for part in arguments.only:
        measure, needed = PARTS[part]
        workloads.make(bench.folder, *needed)
        measure(bench)


if __name__ == "__main__":
    main()
