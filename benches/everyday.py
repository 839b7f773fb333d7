"""Everyday array work, in SQL beside numpy."""

import subprocess
import sys

from harness import Bench, generators


def queries(bench: Bench) -> None:
    folder = bench.folder / "scale1"
    if not (folder / "weights.parquet").exists():
        subprocess.check_call([sys.executable, generators() / "make_weather.py", folder])
    command = [sys.executable, generators() / "everyday.py", bench.binary, folder]
    table = subprocess.check_output(list(map(str, command)), text=True)
    bench.write("", "### Everyday queries", "", *table.splitlines())
