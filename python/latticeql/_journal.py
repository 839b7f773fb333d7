"""A record of what has been done to a session, so that another process can open one like it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import _native


class Entry(NamedTuple):
    """A statement or an object, and the table that it has made or dropped, as SQL names it."""

    table: str | None
    sql: str = ""
    arguments: tuple[tuple[str, object], ...] = ()
    folder: str = ""
    data: Any = None
    drops: bool = False
    # The name of the function that `data` is.
    function: str = ""

    def is_of(self, table: str | None) -> bool:
        return bool(self.table and table and _key(self.table) == _key(table))

    def may_be_named_in(self, sql: str) -> bool:
        return self.mentions_in(sql) > 0

    def mentions_in(self, sql: str) -> int:
        name = (self.table or self.function).rsplit(".")[-1].strip('"').lower()
        return len(re.findall(rf"(?<!\w){re.escape(name)}(?!\w)", sql.lower())) if name else 0

    def begins_with(self, pattern: str) -> bool:
        words = re.sub(r"--[^\n]*|/\*.*?\*/", " ", self.sql.lower(), flags=re.DOTALL).split()
        return re.match(rf"({pattern})\b", " ".join(words)) is not None

    def holds(self, earlier: Entry) -> bool:
        """Whether this is a view or a prepared statement that may be built on an earlier table."""
        is_built_on_tables = self.begins_with(r"create( \w+){0,3} view|prepare")
        return is_built_on_tables and earlier.mentions_in(self.sql) > self.is_of(earlier.table)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _key(table: str) -> str:
    return table[1:-1] if table.startswith('"') and table.endswith('"') else table.lower()


@contextlib.contextmanager
def inside(folder: str) -> Iterator[None]:
    """Enters a folder, so that relative paths mean what they did when a statement first ran."""
    now = os.getcwd()
    if folder in ("", now) or not os.path.isdir(folder):
        yield
        return
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(now)


def record(entries: list[Entry], entry: Entry, session: _native.Session) -> list[Entry]:
    """Adds an entry. Its table's earlier entries go, unless a view may be built on them."""
    if entry.table is None or entry.begins_with("drop schema"):
        return [*entries, entry._replace(table=None)]
    earlier = [old for old in entries if old.is_of(entry.table)]
    if earlier and not earlier[-1].drops and entry.begins_with(r"create( \w+){1,3} if not exists"):
        return entries
    entry = _with_rows(entry, session)._replace(drops=not session.has_table(entry.table))
    return _without_idle_drops(_still_held([*entries, entry])) if earlier else [*entries, entry]


def _still_held(entries: list[Entry]) -> list[Entry]:
    """Leaves out each table that has been replaced with nothing built on it."""
    kept: list[Entry] = []
    # For each table, the place in `kept` of the entry that follows the one in hand.
    successors: dict[str, int] = {}
    for entry in reversed(entries):
        key = _key(entry.table or "")
        is_replaced = entry.table and key in successors and not entry.drops
        is_needed = not is_replaced or any(later.holds(entry) for later in kept[successors[key] :])
        successors[key] = len(kept)
        if is_needed:
            kept.append(entry)
    return kept[::-1]


def _without_idle_drops(entries: list[Entry]) -> list[Entry]:
    kept: list[Entry] = []
    present: set[str] = set()
    for entry in entries:
        key = _key(entry.table or "")
        if not entry.drops or key in present:
            kept.append(entry)
        present = present - {key} if entry.drops else present | {key}
    return kept


def needed_by(entries: list[Entry], sql: str) -> list[Entry]:
    """Keeps settings, and the tables and functions that a query or a kept definition names."""
    kept = []
    for entry in reversed(entries):
        if not (entry.table or entry.function) or entry.may_be_named_in(sql):
            kept.append(entry)
            sql += entry.sql
    return kept[::-1]


def up_to_date(entries: list[Entry], session: _native.Session) -> list[Entry]:
    """Returns the entries with the rows that the present tables have now."""
    last = {_key(entry.table): number for number, entry in enumerate(entries) if entry.table}
    present = set(last.values())
    return [
        _with_rows(entry, session) if number in present else entry
        for number, entry in enumerate(entries)
    ]


def _with_rows(entry: Entry, session: _native.Session) -> Entry:
    """A table in memory is passed on by its rows, since its statement may not give them again."""
    rows = session.rows_of(entry.table) if entry.table else None
    return entry if rows is None else Entry(entry.table, data=rows)
