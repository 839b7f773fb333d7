"""Times latticeql and its peers, and prints the rows of the table."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import tensorstore as ts


@dataclass
class Timing:
    ms: float
    anon_mb: float | None = None


@dataclass
class Bench:
    """The binary, and the folder of the workloads."""

    binary: Path
    folder: Path

    def output(self, *arguments: str) -> bytes:
        return subprocess.check_output([self.binary, "-q", *arguments], cwd=self.folder)

    def answer(self, setup: str, sql: str, *more: str) -> pa.Table:
        stream = self.output("--format", "arrow", "-c", setup, "-c", sql, *more)
        return pa.ipc.open_stream(stream).read_all()

    def ours(self, setup: str, sql: str, *more: str, runs: int = 15) -> Timing:
        options = ["--format", "json", "--runs", str(runs), "--setup", setup, "-c", sql, *more]
        (figures,) = json.loads(self.output("bench", *options))
        return Timing(figures["mean_ms"], figures["peak_anon_mb"])

    def first(self, setup: str, sql: str) -> Timing:
        """Each run has a process of its own, which has kept nothing."""
        runs = [self.ours(setup, sql, runs=1) for _ in range(7)]
        return Timing(middle([run.ms for run in runs]), max(run.anon_mb or 0 for run in runs))

    def heading(self, title: str) -> None:
        columns = "| Work | latticeql | Anon. memory | Peer | Its time | Ratio |"
        self.write("", f"### {title}", "", columns, "|---|--:|--:|---|--:|--:|")

    def row(self, work: str, ours: Timing, peer: str, theirs: Timing) -> None:
        memory = "" if ours.anon_mb is None else f"{ours.anon_mb:.0f} MB"
        cells = [work, duration(ours.ms), memory, peer, duration(theirs.ms)]
        self.write(f"| {' | '.join(cells)} | {ours.ms / theirs.ms:.2g} |")

    def write(self, *lines: str) -> None:
        print(*lines, sep="\n", flush=True)


def open_tensorstore(path: Path) -> Any:
    spec = {"driver": "zarr", "kvstore": {"driver": "file", "path": str(path)}}
    return ts.open(spec, read=True).result()


def duration(ms: float) -> str:
    return f"{ms / 1000:.3g} s" if ms >= 999.5 else f"{ms:.3g} ms"


def timed(
    work: Callable[[], Any], runs: int = 9, before: Callable[[], Any] = lambda: None
) -> tuple[Timing, Any]:
    times, result = [], None
    for _ in range(runs):
        before()
        start = time.perf_counter()
        result = work()
        times.append(1000 * (time.perf_counter() - start))
    return Timing(middle(times)), result


def anonymous_mb() -> float:
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def growth_of_memory(work: Callable[[], Any]) -> float:
    """The most anonymous memory that some work adds to this process, in MB."""
    before = peak = anonymous_mb()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            peak = max(peak, anonymous_mb())
            time.sleep(0.004)
        running.result()
    return peak - before


def middle(times: list[float]) -> float:
    """The mean of the runs between the 20th and 80th percentile, as `latticeql bench` takes it."""
    low, high = np.percentile(times, [20, 80])
    return float(np.mean([ms for ms in times if low <= ms <= high] or times))


def evict(paths: Iterable[Path]) -> None:
    """Drops files from the page cache."""
    for path in filter(Path.is_file, paths):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def agree(ours: Any, theirs: Any, tolerance: float = 1e-9) -> None:
    np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=tolerance, atol=tolerance)
