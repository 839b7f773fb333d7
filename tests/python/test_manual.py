"""The manual's Python examples print what it shows, and it covers all that the docstrings do."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import latticeql
import pytest

REPOSITORY = Path(__file__).parents[2]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/tutorial-weather.md"])
def test_the_examples_print_what_their_page_shows(page, capsys):
    subprocess.run([sys.executable, "-m", "latticeql", "-q", "demo", "run"], check=True)
    examples, names = EXAMPLE.findall((REPOSITORY / page).read_text()), {}
    assert examples
    for code, shown in examples:
        exec(code, names)
        assert capsys.readouterr().out == shown, code


def test_the_manual_names_each_public_member_and_argument():
    page = (REPOSITORY / "docs/python.md").read_text()
    in_code = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", page))))
    members = {name: getattr(latticeql, name) for name in latticeql.__all__ if name[0] != "_"}
    for owner in (latticeql.Session, latticeql.Result, latticeql.Windows):
        members |= {name: member for name, member in vars(owner).items() if name[0] != "_"}
    functions = [member for member in members.values() if inspect.isroutine(member)]
    arguments = {name for function in functions for name in inspect.signature(function).parameters}
    assert {*members, *arguments} - in_code == {"self"}
    assert [name for name, member in members.items() if not inspect.getdoc(member)] == []
