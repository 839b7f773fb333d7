"""Each Python recipe of the cookbook gives the numbers that its page shows for the SQL beside it.

`cargo test` checks that the SQL prints those numbers.
"""

import ast
import re

import numpy as np
import pyerrors as pe
import pytest

BLOCK = re.compile(r"^```(python|text)\n(.*?)^```", re.M | re.S)


def value_of(code, names):
    """Runs a block, and gives the value of its last statement if that is an expression."""
    *statements, last = ast.parse(code).body
    if not isinstance(last, ast.Expr):
        return exec(code, names)
    exec(compile(ast.Module(statements, []), "recipe", "exec"), names)
    return eval(compile(ast.Expression(last.value), "recipe", "eval"), names)


def last_column(table):
    _heading, *rows = (line for line in table.splitlines() if line.startswith("|"))
    return [row.split("|")[-2].strip() for row in rows]


def as_shown(value, cell):
    """A value in the form of a cell: with as many decimals, or with its error."""
    if isinstance(value, pe.Obs):
        value.gamma_method()
        return str(value)
    decimals = len(cell.partition(".")[2])
    return "NULL" if np.isnan(value) else f"{value:.{decimals}f}"


@pytest.mark.parametrize(("page", "count"), [("xarray", 10), ("numpy", 9), ("lattice", 5)])
def test_both_sides_of_each_recipe_agree(lql, monkeypatch, page, count):
    assert lql.run("demo", "run").returncode == 0
    monkeypatch.chdir(lql.folder)
    text = (lql.repository / f"docs/cookbook-{page}.md").read_text()
    names, values, compared = {}, None, 0
    for language, body in BLOCK.findall(text):
        if language == "python":
            assert values is None, f"no result follows the recipe before {body}"
            values = value_of(body, names)
        elif values is not None:
            cells = last_column(body)
            pairs = zip(np.ravel(values), cells, strict=True)
            assert [as_shown(value, cell) for value, cell in pairs] == cells, body
            values, compared = None, compared + 1
    assert compared == count
