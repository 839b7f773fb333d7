"""Makes the seeded data of the benchmark, unless it is there already."""

import argparse
from collections.abc import Callable
from pathlib import Path

import make_ensemble
import make_study
import make_weather
import numpy as np
import xarray as xr
from numcodecs import Blosc


def write_stores(folder: Path) -> None:
    """Two stores that join along `time` into 2000 x 150 x 150 random numbers."""
    rng = np.random.default_rng(0)
    encoding = {"chunks": (10, 30, 30), "compressors": [Blosc("zstd", 3, Blosc.BITSHUFFLE)]}
    for part in range(2):
        coords = {"time": np.arange(1000) + 1000 * part, "x": np.arange(150), "y": np.arange(150)}
        data = xr.Dataset({"data": (list(coords), rng.random((1000, 150, 150)))}, coords)
        path = folder / f"part_{part}.zarr"
        data.to_zarr(path, mode="w", zarr_format=2, encoding={"data": encoding})


WORKLOADS: dict[str, tuple[str, Callable[[Path], None]]] = {
    "ensemble": ("scale1", lambda folder: make_ensemble.write(folder, 150)),
    "large_ensemble": ("scale10", lambda folder: make_ensemble.write(folder, 1500)),
    "stores": ("scale1", write_stores),
    "study": ("scale1", make_study.write),
    "weather": ("scale1", make_weather.write),
    "long_weather": ("scale10", make_weather.write_ten_times),
}


def make(root: Path, *names: str) -> None:
    for name in names:
        folder, write = WORKLOADS[name]
        done = root / folder / f"{name}.done"
        if not done.exists():
            done.parent.mkdir(parents=True, exist_ok=True)
            write(done.parent)
            done.touch()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", choices=WORKLOADS, nargs="+")
    arguments = parser.parse_args()
    make(arguments.folder, *arguments.names)
