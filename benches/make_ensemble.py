"""A synthetic glueball ensemble: 140 operators measured on free fields of known masses."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

MASSES = np.array([0.45, 0.85, 1.2, 1.6, 2.0, 2.5])
LT, BIN_SIZE, OPERATORS, BLOCKINGS = 32, 20, 35, 4
SIZE = OPERATORS * BLOCKINGS
SEED = 1


def measurements() -> Iterator[Any]:
    """Each bin's operators, as `[configuration, t, operator]`, without end."""
    model, noise = np.random.default_rng(SEED), np.random.default_rng([SEED, 0])
    overlaps = model.normal(size=(len(MASSES), SIZE))
    vacuum = model.uniform(0.5, 1.5, size=SIZE)
    t = np.arange(LT)[:, None]
    spectrum = np.fft.rfft(np.exp(-t * MASSES) + np.exp(-(LT - t) * MASSES), axis=0).real
    while True:
        white = np.fft.rfft(noise.normal(size=(BIN_SIZE, LT, len(MASSES))), axis=1)
        fields = np.fft.irfft(white * np.sqrt(spectrum), n=LT, axis=1)
        yield vacuum + fields @ overlaps + 0.3 * noise.normal(size=(BIN_SIZE, LT, SIZE))


def correlate(operators: Any) -> Any:
    """`[i, j, t]`, summed over configurations and time origins as in real files."""
    size = operators.shape[-1]
    sources = operators.reshape(-1, size).T
    sinks = (np.roll(operators, -t, axis=1).reshape(-1, size) for t in range(LT // 2 + 1))
    matrix = np.stack([sources @ sink for sink in sinks], axis=-1)
    return (matrix + matrix.transpose(1, 0, 2)) / 2


def write(folder: Path, bins: int) -> None:
    header = np.array([16, 16, 16, LT, 3, bins, BIN_SIZE, OPERATORS, BLOCKINGS], "<f8").tobytes()
    with (
        (folder / "corr0RPpR.dat.1").open("wb") as corr,
        (folder / "avac0.dat.1").open("wb") as vev,
    ):
        corr.write(header)
        vev.write(header)
        for _, operators in zip(range(bins), measurements(), strict=False):
            corr.write(correlate(operators).astype("<f8").tobytes())
            vev.write(operators.reshape(-1, SIZE).sum(0).astype("<f8").tobytes())
