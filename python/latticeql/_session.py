"""Sessions, and statements that are planned once."""

from __future__ import annotations

import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _journal, _native
from ._extras import extra
from ._journal import Entry, quoted
from ._native import Error
from ._result import Result
from ._windows import Windows

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def connect(memory_limit: str | int | None = None, cluster: str | None = None) -> Session:
    """Opens a session with its own tables, settings and caches.

    `memory_limit` is in bytes, or a size such as `"2G"`. `cluster` is a scheduler's `df://HOST:PORT`.
    """
    session = Session(memory_limit, cluster)
    session._open()
    return session


class Session:
    """Tables, settings and caches. Threads may share one, and it opens again after a fork."""

    def __init__(self, memory_limit: str | int | None = None, cluster: str | None = None) -> None:
        self._options = (None if memory_limit is None else str(memory_limit), cluster)
        self._entries: list[Entry] = []
        self._opened: tuple[int, _native.Session] | None = None
        self._locks: dict[int, threading.RLock] = {}

    def sql(self, query: str, params: Sequence[Any] | Mapping[str, Any] | None = None) -> Any:
        """Plans a query and gives its `Result`. Any other statement runs at once, and gives `None`.

        `params` has the values of `$1`, `$2`, ..., or of each `$name`. They are never read as SQL.
        Without them, `query` may be a script, whose last statement gives the result.
        """
        if isinstance(params, str | bytes):
            raise Error("params is a list of values. Write [value] for a single one")
        named = params.items() if isinstance(params, Mapping) else enumerate(_listed(params), 1)
        arguments = tuple((str(name), value) for name, value in named)
        statements, found = _native.statements(query), None
        if len(statements) != 1 and (arguments or not statements):
            raise Error(f"expected one statement, and found {len(statements)}")
        for statement in statements:
            session = self._open()
            found, has_altered, table = session.run(statement, arguments)
            if has_altered:
                self._record(Entry(table, statement, arguments, os.getcwd()))
        return None if found is None else Result(found)

    def register(self, name: str, data: Any) -> None:
        """Makes a table of an xarray object, a pandas frame, or anything with an Arrow stream.

        An xarray object must be in memory. Its numbers are not copied, so later changes to them
        show. A table of that name is replaced. Capitals in a name need double quotes in SQL.
        """
        with self._lock():
            self._record(_register(self._open(), quoted(name), data))

    def register_function(
        self,
        name: str,
        function: Callable[..., Any],
        kind: Literal["scalar", "aggregate", "window"] = "scalar",
        *,
        returns: DTypeLike = "float64",
    ) -> None:
        """Makes a function of numpy arrays callable in SQL. `returns` is the type of its results.

        A scalar function gets flat arrays, and returns a value for each row. An aggregate or a
        window gets many series at once, along the last axis, and returns a value for each series
        or for each row. NULL is NaN in both directions, and a constant arrives as a plain value.
        """
        from ._functions import Function

        checked = Function.checked(name, function, kind, returns)
        with self._lock():
            session = self._open()
            is_own = any(entry.function == checked.name for entry in self._entries)
            if session.has_function(checked.name) and not is_own:
                raise Error(f"SQL has a function {checked.name} already. Choose another name")
            session.register_function(checked)
            self._record(Entry(None, data=checked, function=checked.name))

    def prepare(self, query: str) -> Prepared:
        """Plans a statement with parameters `$1`, `$2`, ..., to be called many times."""
        return Prepared(self, query)

    def windows(
        self,
        source: str | os.PathLike[str],
        size: Mapping[str, int],
        *,
        n: int | None = None,
        seed: int | None = None,
        stride: int | Mapping[str, int] | None = None,
        variables: Sequence[str] | None = None,
        skip_missing: bool = False,
        across_gaps: bool = False,
    ) -> Windows:
        """Boxes of a grid, as a dataset for training.

        `source` is a table's name, a path, a table function or a query. `size` has the length of a
        window along some dimensions; the others are whole. With `n`, so many are drawn at random,
        by `seed`. Otherwise they are all that start a `stride` apart, by default their size.
        `skip_missing` leaves out those with a missing value, for which it reads each one now.
        No window spans a gap in time that a filter or the files leave, unless `across_gaps` is set.
        """
        query = self._query_of(source)
        return Windows(self, query, size, n, seed, stride, variables, skip_missing, across_gaps)

    def _query_of(self, source: str | os.PathLike[str]) -> str:
        if isinstance(source, str):
            if self._open().has_table(quoted(source)):
                return f"SELECT * FROM {quoted(source)}"
            if re.match(r"\s*(\(|--|/\*|(select|with|from)\s)", source, re.IGNORECASE):
                return source
            if re.match(r"\s*(\w+\s*\(|['\"]|\w+$)", source) and not os.path.exists(source):
                return f"SELECT * FROM {source}"
        path = os.fsdecode(source).replace("'", "''")
        return f"SELECT * FROM '{path}'"

    def _lock(self) -> threading.RLock:
        """Returns this process's lock, since a fork may have caught the parent's held."""
        return self._locks.setdefault(_native.generation(), threading.RLock())

    def _open(self) -> _native.Session:
        with self._lock():
            if self._opened is None or self._opened[0] != _native.generation():
                room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
                session = _native.Session(*self._options, room)
                _replay(session, self._up_to_date(self._entries))
                self._opened = (_native.generation(), session)
            return self._opened[1]

    def _record(self, entry: Entry) -> None:
        with self._lock():
            self._entries = _journal.record(self._entries, entry, self._open())

    def _up_to_date(self, entries: list[Entry]) -> list[Entry]:
        return _journal.up_to_date(entries, self._opened[1]) if self._opened else entries

    def _copy_for(self, query: str) -> Session:
        """A session that is not open yet, and will have what a query needs."""
        copy = Session(*self._options)
        copy._entries = self._up_to_date(_journal.needed_by(self._entries, query))
        return copy

    def __getstate__(self) -> tuple[Any, ...]:
        return self._options, self._up_to_date(self._entries)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._options, self._entries = state
        self._opened, self._locks = None, {}


def _listed(params: Sequence[Any] | None) -> Sequence[Any]:
    return () if params is None else params


def _replay(session: _native.Session, entries: list[Entry]) -> None:
    for entry in entries:
        try:
            if entry.function:
                session.register_function(entry.data)
                continue
            if entry.data is not None:
                _register(session, entry.table or "", entry.data)
                continue
            with _journal.inside(entry.folder):
                session.run(entry.sql, entry.arguments)
        except Error as error:
            # A table that is merely missing harms only those who ask for it.
            if not entry.table or session.has_table(entry.table):
                raise
            cause = f"this process lacks the table {entry.table}: {error}"
            warnings.warn(cause, _native.Warning, stacklevel=4)


def _register(session: _native.Session, table: str, data: Any) -> Entry:
    xarray, pandas = sys.modules.get("xarray"), sys.modules.get("pandas")
    if xarray and isinstance(data, xarray.Dataset | xarray.DataArray):
        from ._xarray import register

        register(session, table, data)
        return Entry(table, data=data.copy(deep=False))
    if (geopandas := sys.modules.get("geopandas")) and isinstance(data, geopandas.GeoDataFrame):
        data = (data.to_crs(4326) if data.crs else data).to_wkb()
    if pandas and isinstance(data, pandas.DataFrame):
        data = extra("pyarrow", "pandas").Table.from_pandas(_with_named_index(data), None, False)
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.DataFrame):
        # Polars gives a column without a type a buffer, which Arrow's readers refuse.
        data = data.with_columns(polars.col(polars.Null).cast(polars.String))
    if not hasattr(data, "__arrow_c_stream__"):
        raise Error(
            f"a {type(data).__name__} is no table. Register an xarray object, a pandas frame,"
            " or anything with __arrow_c_stream__"
        )
    session.register_rows(table, data)
    return Entry(table)


def _with_named_index(frame: Any) -> Any:
    """A copy, in which the levels of the index that have a name are the first columns."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return (frame.reset_index(levels) if levels else frame).copy()


class Prepared:
    """A statement to call with the values of its parameters. It gives what `Session.sql` would.

    A lookup, which selects columns of a grid by comparing its coordinates with parameters, skips
    the optimiser and is read at once. It is planned again when a table has been replaced.
    """

    def __init__(self, session: Session, query: str) -> None:
        self._session, self._query = session, query
        self._plan()

    def _plan(self) -> None:
        self._entries, self._generation = self._session._entries, _native.generation()
        self._statement = self._session._open().prepare(self._query)

    def __call__(self, *values: Any) -> Any:
        if self._entries is not self._session._entries or self._generation != _native.generation():
            self._plan()
        found = self._statement.call(values)
        return None if found is None else Result(found)

    def __reduce__(self) -> tuple[Any, ...]:
        return Prepared, (self._session._copy_for(self._query), self._query)
