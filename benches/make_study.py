"""A synthetic study of several ensembles, a tree of many small files, and a long log."""

from itertools import islice, product
from pathlib import Path

import make_ensemble
import numpy as np


def write_study(folder: Path, bins: int = 100, operators: int = 40) -> None:
    """Four ensembles of four channels, of which only the first has a vacuum."""
    measurements = make_ensemble.measurements()
    sizes = [16, 16, 16, make_ensemble.LT, 3, bins, make_ensemble.BIN_SIZE, operators, 1]
    header = np.array(sizes, "<f8").tobytes()
    for name, channel in product("ABCD", range(4)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        slices = np.stack([of_bin[..., :operators] for of_bin in islice(measurements, bins)])
        if channel == 0:
            (folder / name / "avac0.dat").write_bytes(header + slices.sum((1, 2)).tobytes())
        else:
            slices -= slices.mean((0, 1, 2))
        matrices = np.stack([make_ensemble.correlate(of_bin) for of_bin in slices])
        (folder / name / f"corr{channel}.dat").write_bytes(header + matrices.tobytes())


def write_many_files(folder: Path) -> None:
    """100 groups of 20 files of 170 KB."""
    rng, header = np.random.default_rng(0), np.array([8, 8, 8, 32, 3, 20, 1, 8, 1], "<f8")
    for group, number in product(range(100), range(1, 21)):
        (folder / f"e{group}").mkdir(parents=True, exist_ok=True)
        np.append(header, rng.random(20 * 64 * 17)).tofile(folder / f"e{group}/corr.dat.{number}")


def write_log(path: Path) -> None:
    columns = np.random.default_rng(0).random((1_000_000, 6))
    columns[:, 0] = np.arange(len(columns))
    np.savetxt(path, columns, ["%d", *5 * ["%.10e"]], header="n a b c d e")


def write(folder: Path) -> None:
    write_study(folder / "study")
    write_many_files(folder / "many")
    write_log(folder / "hmc.log")
