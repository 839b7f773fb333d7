"""Boxes of a grid, as a dataset for training."""

from __future__ import annotations

import collections
import math
import operator
import os
import time
from typing import TYPE_CHECKING, Any

from . import _journal, _native
from ._native import Error

if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from numpy.typing import NDArray

    from ._session import Session

    Item = dict[str, NDArray[Any]]

# One task reads at most so many windows, and about so many cells.
_BLOCK_WINDOWS = 32
_BLOCK_CELLS = 1 << 18
_TASKS = min(2 * (os.cpu_count() or 1), 8)

# The search for windows without a missing value ends after so many in a row that have one.
_MAX_FAILED_DRAWS = 10_000

# The files are looked at again after this many seconds, or less often if that is slow.
_RECHECK_AFTER = 0.1


class Windows:
    """What `Session.windows` gives: a sequence, each of whose items maps variables to arrays.

    An array has its variable's own dimensions, in the order of `dims`. Iteration reads ahead. The
    object pickles and survives a fork, so it serves as a torch `Dataset` with workers.
    """

    dims: tuple[str, ...]
    """The table's dimensions."""

    variables: tuple[str, ...]
    """The keys of an item."""

    def __init__(
        self,
        session: Session,
        query: str,
        size: Mapping[str, int],
        n: int | None,
        seed: int | None,
        stride: int | Mapping[str, int] | None,
        variables: Sequence[str] | None,
        skip_missing: bool,
        across_gaps: bool,
    ) -> None:
        self._query, self._session = query, session._copy_for(query)
        self._folder, planned = os.getcwd(), _plan(session, query)
        grid, self._next_check = planned.windows(), 0.0
        self._bound: tuple[int, _native.Windows] | None = (_native.generation(), grid)
        self._lengths = dict(grid.dims())
        self.dims = tuple(self._lengths)
        self._choose_columns(grid.columns(), variables)
        self._choose_types(planned, skip_missing)
        self._size = self._per_dim("size", size, list(self._lengths.values()))
        for dim, length in zip(self.dims, self._size, strict=True):
            if length > self._lengths[dim]:
                raise Error(f"size: '{dim}' has only {self._lengths[dim]} positions, not {length}")
        defaults = self._size if n is None else [1] * len(self.dims)
        steps = (
            stride
            if hasattr(stride, "items")
            else dict.fromkeys(size if stride is not None else (), stride)
        )
        strides = self._per_dim("stride", steps, defaults)
        # For each dimension, the positions at which a window may start.
        self._firsts = [
            self._firsts_along(grid, dim, step, across_gaps or self.dims[dim] not in size)
            for dim, step in enumerate(strides)
        ]
        self._counts = [len(firsts) for firsts in self._firsts]
        # The windows' numbers among all that the stride allows, in C order.
        self._numbers: Any = range(math.prod(self._counts))
        if n is not None:
            self._numbers = self._draw(_whole("n", n, 0), seed, skip_missing)
        elif skip_missing:
            self._numbers = self._without_missing(self._numbers)
        self._starts: NDArray[Any] | None = None

    @property
    def starts(self) -> NDArray[Any]:
        """The first position of each window along each of `dims`, counted from 0."""
        if self._starts is None:
            self._starts = self._starts_of(self._numbers)
            self._starts.flags.writeable = False
        return self._starts

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int) -> Item:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Several windows at once, as torch asks for a batch."""
        return list(self._read([self._numbers[operator.index(index)] for index in indices]))

    def __iter__(self) -> Iterator[Item]:
        return self._read(self._numbers)

    def __repr__(self) -> str:
        pairs = zip(self.dims, self._size, strict=True)
        size = ", ".join(f"{dim}: {extent}" for dim, extent in pairs)
        return f"<{len(self)} windows ({size}) of {', '.join(self.variables)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_bound": None, "_starts": None, "_next_check": 0.0}

    def _choose_columns(
        self, columns: list[tuple[str, list[int], bool]], wanted: Sequence[str] | None
    ) -> None:
        names = [name for name, _, _ in columns]
        defaults = [name for name, _, is_coordinate in columns if not is_coordinate]
        self.variables = tuple(
            defaults if wanted is None else [wanted] if isinstance(wanted, str) else wanted
        )
        if not self.variables or not set(self.variables) <= set(names):
            raise Error(f"variables: expected some of {', '.join(names)}, not {self.variables}")
        self._columns = [names.index(name) for name in self.variables]

    def _choose_types(self, planned: _native.Query, skip_missing: bool) -> None:
        """A variable has one type in all windows, though only some may have a missing value."""
        lacks_nan, metadata = planned.lacks_nan(), planned.column_metadata()
        self._has_fill = {
            name: "latticeql.fill_value" in metadata[column]
            for name, column in zip(self.variables, self._columns, strict=True)
            if lacks_nan[column] and not skip_missing
        }

    def _with_steady_types(self, item: Item) -> Item:
        for name, has_fill in self._has_fill.items():
            if has_fill:
                item[name] = item[name].astype(float, copy=False)
            elif item[name].dtype.kind == "f":
                raise Error(
                    f"a window of '{name}' has a missing value, which its type cannot hold."
                    " Select it as a DOUBLE, or set skip_missing=True"
                )
        return item

    def _per_dim(self, option: str, given: Any, defaults: list[int]) -> list[int]:
        for dim in given:
            if dim not in self.dims:
                raise Error(f"{option}: '{dim}' is none of the dimensions, {', '.join(self.dims)}")
        pairs = zip(self.dims, defaults, strict=True)
        return [
            _whole(f"{option} of '{dim}'", given.get(dim, default), 1) for dim, default in pairs
        ]

    def _firsts_along(
        self, grid: _native.Windows, dim: int, stride: int, across_gaps: bool
    ) -> NDArray[Any]:
        import numpy as np

        name, extent = self.dims[dim], self._size[dim]
        is_whole = across_gaps or extent == 1
        stretches = [(0, self._lengths[name])] if is_whole else grid.stretches(dim)
        longest = max(end - start for start, end in stretches)
        if longest < extent:
            raise Error(
                f"size: '{name}' has at most {longest} positions between two gaps, not {extent}."
                " across_gaps=True ignores the gaps"
            )
        firsts = [np.arange(start, end - extent + 1, stride) for start, end in stretches]
        return np.concatenate(firsts)

    def _draw(self, count: int, seed: int | None, skip_missing: bool) -> NDArray[Any]:
        import numpy as np

        random, total = np.random.default_rng(seed), len(self._numbers)
        found, failed = [np.empty(0, np.int64)], 0
        while (lacking := count - sum(map(len, found))) > 0:
            drawn = random.integers(total, size=max(lacking, failed))
            found.append((self._without_missing(drawn) if skip_missing else drawn)[:lacking])
            failed = 0 if len(found[-1]) else failed + len(drawn)
            if failed >= _MAX_FAILED_DRAWS:
                raise Error(f"skip_missing: {failed} windows in a row have a missing value")
        return np.concatenate(found)

    def _without_missing(self, numbers: Any) -> NDArray[Any]:
        import numpy as np

        def is_complete(values: NDArray[Any]) -> bool:
            if values.dtype == object:
                return all(value is not None for value in values.flat)
            return not np.isnan(values).any()

        pairs = zip(numbers, self._read(numbers), strict=True)
        kept = (number for number, item in pairs if all(map(is_complete, item.values())))
        return np.fromiter(kept, np.int64)

    def _starts_of(self, numbers: Any) -> NDArray[Any]:
        import numpy as np

        places = np.unravel_index(np.asarray(numbers, np.int64), [1, *self._counts])
        columns = [firsts[place] for firsts, place in zip(self._firsts, places[1:], strict=True)]
        return np.stack([places[0], *columns], 1)[:, 1:]

    def _read(self, numbers: Any) -> Iterator[Item]:
        grid, width = self._grid(), len(self.variables)
        most = min(_BLOCK_WINDOWS, _BLOCK_CELLS // math.prod(self._size), len(numbers) // _TASKS)
        block = max(most, 1)
        pending: collections.deque[_native.Pending] = collections.deque()
        firsts = iter(range(0, len(numbers), block))
        while True:
            while len(pending) < _TASKS and (first := next(firsts, None)) is not None:
                starts = self._starts_of(numbers[first : first + block]).tolist()
                pending.append(grid.start(starts, self._size, self._columns))
            if not pending:
                return
            arrays = pending.popleft().take()
            for first in range(0, len(arrays), width):
                item = dict(zip(self.variables, arrays[first : first + width], strict=True))
                yield self._with_steady_types(item)

    def _grid(self) -> _native.Windows:
        if self._bound is None or self._bound[0] != _native.generation() or self._is_stale():
            with _journal.inside(self._folder):
                grid = _plan(self._session, self._query).windows()
            names = [name for name, _, _ in grid.columns()]
            has_columns = all(
                names[column : column + 1] == [name]
                for column, name in zip(self._columns, self.variables, strict=True)
            )
            if dict(grid.dims()) != self._lengths or not has_columns:
                raise Error("the table has changed since these windows were made. Make them again")
            self._bound = (_native.generation(), grid)
        return self._bound[1]

    def _is_stale(self) -> bool:
        start = time.monotonic()
        if self._bound is None or start < self._next_check:
            return False
        if not self._bound[1].is_current():
            self._bound = None
        self._next_check = start + max(_RECHECK_AFTER, 20 * (time.monotonic() - start))
        return self._bound is None


def _plan(session: Session, query: str) -> _native.Query:
    found, _, _ = session._open().run(query, ())
    if found is None:
        raise Error("windows need a table or a query")
    return found


def _whole(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or value < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)
