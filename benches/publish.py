"""Puts the tables of one benchmark run into docs/performance.md, and draws the README's picture."""

import argparse
import csv
import re
import subprocess
import tempfile
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"

# A heading, the text that follows it, and its table.
SECTION = re.compile(r"^#+ ([^\n]+)\n((?:[^#|\n][^\n]*\n|\n)*)((?:\|[^\n]*\n)+)", re.M)

# The rows of the picture: their section, their work there, and their name in the picture.
PICTURED = [
    ("Everyday queries", "Climatology", "Climatology"),
    ("Everyday queries", "Anomaly against a climatology", "Anomaly"),
    ("Everyday queries", "Area-weighted mean", "Area-weighted mean"),
    ("Everyday queries", "Running mean", "Running mean"),
    ("Everyday queries", "Median map", "Median map"),
    ("Everyday queries", "Correlation map", "Correlation map"),
    ("Everyday queries", "The latest step", "One time step"),
    ("One ensemble", "Mean and deviation", "Correlator and error"),
    ("Fitted masses", "400 MB", "GEVP and fitted mass"),
]

DRAW = """COPY (SELECT * FROM 'times.csv') TO 'speed.png' OPTIONS (
    y 'work', x 'ms', series 'tool', logx true,
    xlabel 'milliseconds (less is faster)', ylabel '', width 820, height 380)"""


def tables(page: str) -> dict[str, str]:
    return {section[1]: section[3] for section in SECTION.finditer(page)}


def with_tables(page: str, measured: dict[str, str]) -> str:
    if unmatched := measured.keys() ^ tables(page).keys():
        raise SystemExit(f"the run and the page must have the same tables, unlike {unmatched}")
    return SECTION.sub(lambda old: old[0].removesuffix(old[3]) + measured[old[1]], page)


def milliseconds(duration: str) -> float:
    number, unit = duration.split()
    return float(number) * {"s": 1000, "ms": 1}[unit]


def times(table: str, work: str) -> dict[str, float]:
    """Each tool's time in the first row of some work."""
    heading, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    row = dict(zip(heading, next(row for row in rows if row[1] == work), strict=True))
    if row.get("Peer", "").startswith("numpy"):
        row["numpy"] = row["Its time"]
    tools = filter(row.get, ["latticeql", "numpy", "xarray"])
    return {tool: milliseconds(row[tool]) for tool in tools}


def draw(measured: dict[str, str], binary: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "times.csv").open("w", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["work", "tool", "ms"])
            for section, work, name in PICTURED:
                rows.writerows((name, *time) for time in times(measured[section], work).items())
        subprocess.run([binary, "-q", "-c", DRAW], cwd=folder, check=True)
        return Path(folder, "speed.png").read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="the output of a whole run of run.py")
    parser.add_argument("binary", type=Path, help="a build of latticeql")
    arguments = parser.parse_args()
    measured, page = tables(arguments.figures.read_text()), DOCS / "performance.md"
    page.write_text(with_tables(page.read_text(), measured))
    (DOCS / "images/speed.png").write_bytes(draw(measured, arguments.binary.resolve()))


if __name__ == "__main__":
    main()
