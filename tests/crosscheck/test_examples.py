"""The programs in examples/, which `cargo test` has built, on the demo's files."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pyarrow.parquet as pq
import pytest


@pytest.fixture
def values(lql):
    """The demo's correlators as `[bin, i, j, t]`."""
    assert lql.run("demo", "run").returncode == 0
    files = sorted((lql.folder / "run").glob("corr0RPpR.dat*"))
    return np.concatenate([np.fromfile(file, offset=72) for file in files]).reshape(60, 8, 8, 9)


def example(lql, name, *arguments):
    program = [Path(lql.binary).parent / "examples" / name]
    if name.endswith(".py"):
        program = [sys.executable, lql.repository / "examples" / name]
    env = {**lql.env, "LATTICEQL_BIN": lql.binary}
    ran = subprocess.run([*program, *arguments], cwd=lql.folder, env=env, capture_output=True)
    assert (ran.returncode, ran.stderr) == (0, b"")
    return ran.stdout.decode().splitlines()


def test_join(lql, values):
    means = [float(line.split("|")[3]) for line in example(lql, "join", "run")[3:-1]]
    expected = [values[30:, 0, 0, :3].mean(0), values[:30, 0, 0, :3].mean(0)]
    np.testing.assert_allclose(means, np.ravel(expected))


def test_own_format(lql):
    dims, *days = example(lql, "own_format")
    assert dims == '[("day", 2), ("depth", 3)]'
    expected = 4 + np.array([[30], [60]]) / (10 + np.array([0, 10, 50])) - [0.5, 0.25, 0]
    np.testing.assert_allclose([json.loads(day) for day in days], expected)


def test_export(lql, values):
    example(lql, "export", "run", "it's.parquet")
    table = pq.read_table(lql.folder / "it's.parquet")
    np.testing.assert_array_equal(table["correlation"], values.ravel())
    assert table.schema.metadata[b"latticeql.label.channel"] == b"A1++"


def test_sampler(lql, values):
    lines = example(lql, "sampler", "run")
    assert len(lines) == 10
    for *labels, window in (line.split(" ", 3) for line in lines):
        mc_time, i, t = (int(label) - 1 for label in labels)
        assert json.loads(window) == values[mc_time, i, i, t : t + 3].tolist()


def test_to_numpy(lql, values):
    lines = example(lql, "to_numpy.py", "run")
    assert lines[1].startswith(f"C(1) = {values[:, 0, 0, 1].mean():.6f} +- ")
    assert lines[-1] == "100 windows, equal to the array's: True"


def test_a_picture_is_xml_whatever_its_labels_hold(lql):
    sql = """SELECT '</text><script>' || chr(1) AS "a&b", 1.0 AS "<y>" UNION ALL SELECT ']]>', 2"""
    lql.results(f"COPY ({sql}) TO 'p.svg' OPTIONS (title '\"&lt;')")
    elements = list(ElementTree.parse(lql.folder / "p.svg").iter())
    texts = {element.text.strip() for element in elements if element.tag.endswith("text")}
    assert texts >= {"</text><script>\ufffd", "a&b", "<y>", "]]>", '"&lt;'}
