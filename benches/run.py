"""Makes the workloads, runs latticeql beside its peers, and prints docs/performance.md's tables."""

import argparse
import subprocess
import sys
import warnings
from pathlib import Path

import distributed
import ensemble
import everyday
import exports
import masses
import stores
from harness import Bench, generators

PARTS = {
    "everyday": everyday.queries,
    "ensemble": ensemble.queries,
    "text": ensemble.text,
    "stores": stores.queries,
    "chunks": stores.many_chunks,
    "masses": masses.fits,
    "parquet": exports.parquet,
    "zarr": exports.zarr_matrix,
    "cluster": distributed.queries,
}


def make_workloads(folder: Path) -> None:
    for scale in (1, 10):
        target = folder / f"scale{scale}"
        if not (target / "complete").exists():
            generator = generators() / "make_workloads.py"
            subprocess.check_call([sys.executable, generator, target, "--scale", str(scale)])
            (target / "complete").touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of latticeql")
    parser.add_argument("folder", type=Path, help="for the workloads and exports: about 12 GB")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    make_workloads(arguments.folder)
    bench = Bench(arguments.binary.resolve(), arguments.folder.resolve())
    for part in arguments.only:
        PARTS[part](bench)


if __name__ == "__main__":
    main()
