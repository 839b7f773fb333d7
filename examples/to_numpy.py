"""Takes latticeql's Arrow output into numpy and pyerrors.

pip install numpy pyarrow pyerrors
latticeql demo run && python examples/to_numpy.py run
"""

import os
import subprocess
import sys
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyerrors as pe

LATTICEQL = os.environ.get("LATTICEQL_BIN", "latticeql")


def query(files: str, sql: str, calls: Iterable[Iterable[int]] | None = None) -> pa.Table:
    """The result of a statement; with `calls`, the results of all its calls as one table."""
    command, lines = [LATTICEQL, "-q", "--format", "arrow", "-c", sql], None
    if calls is not None:
        command += ["--params", "-"]
        lines = "".join(",".join(map(str, call)) + "\n" for call in calls).encode()
    # The files are an argument, so their path is never read as SQL. The table is named after them.
    stream = subprocess.check_output([*command, "--", files], input=lines)
    return pa.ipc.open_stream(stream).read_all()


def main() -> None:
    files = os.path.join(sys.argv[1], "corr0RPpR.dat*")

    # Rows come in storage order, so a reshape gives the array. The header is the schema's metadata.
    table = query(files, "SELECT correlation FROM corr0rppr WHERE internal1 = 1 AND internal2 = 1")
    bins = int(table.schema.metadata[b"latticeql.nbin"])
    values = table["correlation"].to_numpy().reshape(bins, -1)

    correlator = pe.Corr([pe.Obs([history], ["run"]) for history in values.T])
    correlator.gamma_method()
    for t in range(3):
        print(f"C({t}) = {correlator[t].value:.6f} +- {correlator[t].dvalue:.6f}")

    # A prepared window: planned once, and called for each line. `call` says which line a row is of.
    starts = np.random.default_rng(1).integers(1, [bins + 1, values.shape[1] - 1], (100, 2))
    window = """SELECT correlation FROM corr0rppr
        WHERE mc_time = $1 AND internal1 = 1 AND internal2 = 1 AND time BETWEEN $2 AND $2 + 2"""
    windows = query(files, window, starts)["correlation"].to_numpy().reshape(len(starts), 3)
    expected = [values[mc_time - 1, time - 1 : time + 2] for mc_time, time in starts]
    print(f"{len(windows)} windows, equal to the array's: {np.array_equal(windows, expected)}")


if __name__ == "__main__":
    main()
