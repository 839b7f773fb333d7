"""A record of what has been done to a session, so that another process can open one like it."""

from __future__ import annotations

import contextlib
import os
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

    def is_of(self, table: str | None) -> bool:
        return bool(self.table and table and _key(self.table) == _key(table))

    def may_be_named_in(self, sql: str) -> bool:
        return bool(self.table and self.table.rsplit(".")[-1].strip('"').lower() in sql.lower())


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
    words = " ".join(entry.sql.lower().split())
    if entry.table is None or words.startswith("drop schema"):
        return [*entries, entry._replace(table=None)]
    others = [old for old in entries if not old.is_of(entry.table)]
    if len(others) < len(entries) and "if not exists" in words[:40]:
        return entries
    views = [old.sql for old in entries if "view" in old.sql.lower() and not old.is_of(entry.table)]
    is_on_itself = "view" in words and words.count(_key(entry.table).lower()) > 1
    if is_on_itself or any(map(entry.may_be_named_in, views)):
        return [*entries, _with_rows(entry, session)]
    return [*others, _with_rows(entry, session)] if session.has_table(entry.table) else others


def needed_by(entries: list[Entry], sql: str) -> list[Entry]:
    """Keeps settings, and the tables that a query or the definition of a kept table names."""
    kept = []
    for entry in reversed(entries):
        if not entry.table or entry.may_be_named_in(sql):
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
