"""A scheduler and two executors of one slot each on this machine, beside one local process."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ensemble
import masses
from harness import Bench, agree, duration

WORK = {
    "Mean over bins": ensemble.MEAN,
    "Mean for each time": "SELECT time, avg(correlation) FROM corr GROUP BY time",
    "All checks": ensemble.VALIDATE,
    "A fitted mass": masses.FIT,
}
RUNS = 15


@contextmanager
def servers(bench: Bench) -> Iterator[str]:
    """Gives the scheduler's URL."""
    started: list[subprocess.Popen[bytes]] = []

    def serve(*arguments: str) -> str:
        command = [str(bench.binary), *arguments, "--port", "0"]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        assert started[-1].stdout
        return started[-1].stdout.readline().split()[-1].decode()

    try:
        url = serve("scheduler")
        for _ in range(2):
            serve("executor", "--scheduler", url, "--slots", "1")
        yield url
    finally:
        for server in reversed(started):
            server.terminate()
            server.wait()


def loopback_bytes() -> int:
    return int(Path("/sys/class/net/lo/statistics/rx_bytes").read_text())


def shuffled(bench: Bench, setup: str, sql: str, url: str) -> str:
    """Ballista counts the rows of every shuffle, but the bytes of only the last."""
    plan = bench.output("--cluster", url, "-c", setup, "-c", f"EXPLAIN ANALYZE {sql}").decode()
    found = re.search(r"rows_shuffled=([^,\]]+)", plan), re.search(r"result_bytes=([^,\]]+)", plan)
    return " | ".join(figure[1] if figure else "" for figure in found)


def export(bench: Bench, target: str, *options: str) -> float:
    """The second of two runs: in the first, a virtual machine may have to find fresh memory."""
    for _ in range(2):
        sql = f"COPY corr TO '{target}' STORED AS PARQUET"
        timing = bench.ours(ensemble.tables(10), sql, *options, runs=1)
        shutil.rmtree(bench.folder / "parts")
    return timing.ms


def times(cluster: float, local: float) -> str:
    return f"{duration(cluster)} | {duration(local)} | {cluster / local:.2g}"


def queries(bench: Bench) -> None:
    columns = "| Work | Size | Cluster | Local | Ratio | Rows shuffled | Result bytes | Network |"
    bench.write("", "### A cluster on one machine", "", columns, "|---" + "|--:" * 7 + "|")
    with servers(bench) as url:
        for work, sql in WORK.items():
            for scale, size in [(1, "400 MB"), (10, "4 GB")]:
                setup = ensemble.tables(scale)
                ordered = f"SELECT * FROM ({sql}) ORDER BY 1"
                ours, local = (bench.answer(setup, ordered, *on) for on in (["--cluster", url], []))
                if sql == ensemble.VALIDATE:
                    assert ours == local
                else:
                    agree(ours.columns[-1], local.columns[-1], 1e-6)
                before = loopback_bytes()
                far = bench.ours(setup, sql, "--cluster", url, runs=RUNS).ms
                network = f"{(loopback_bytes() - before) / RUNS / 1e6:.2g} MB"
                near, counts = (
                    bench.ours(setup, sql, runs=RUNS).ms,
                    shuffled(bench, setup, sql, url),
                )
                bench.write(f"| {work} | {size} | {times(far, near)} | {counts} | {network} |")

        far, near = export(bench, "parts/", "--cluster", url), export(bench, "parts/one.parquet")
        bench.write(f"| To Parquet | 4 GB | {times(far, near)} | | | |")
