"""The rows of a query, in the form that each library wants."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _display, _native
from ._extras import extra
from ._native import Error

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pandas
    import polars
    import pyarrow
    import xarray
    from numpy.typing import NDArray


class Result:
    """A query that has been planned. It runs each time that its rows are asked for."""

    __slots__ = ("_query",)

    def __init__(self, query: _native.Query) -> None:
        self._query = query

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._query.names()

    def fetchall(self) -> list[tuple[Any, ...]]:
        """The rows as tuples of Python's own objects. NULL is `None`."""
        return self._query.collect().tuples()

    def to_arrow(self) -> pyarrow.Table:
        """The rows as a pyarrow table, with their metadata."""
        return extra("pyarrow", "arrow").table(self._query.collect())

    def to_pandas(self) -> pandas.DataFrame:
        """The rows as a pandas frame."""
        extra("pandas", "pandas")
        return extra("pyarrow", "pandas").table(self._query.collect()).to_pandas()

    def to_polars(self) -> polars.DataFrame:
        """The rows as a Polars frame."""
        frame: polars.DataFrame = extra("polars", "polars").DataFrame(self._query.collect())
        return frame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows as an Arrow stream. They are made as they are taken."""
        return self._query.stream()

    def to_numpy(self, column: str | int | None = None) -> NDArray[Any]:
        """A column, by default the last, shaped by the result's dimensions.

        Rows without dimensions, or with a `LIMIT`, give one value each. NULL is NaN or NaT, so
        integers that have one become floats.
        """
        if isinstance(column, str):
            column = self._column_index(column)
        return self._query.column(-1 if column is None else column)

    def to_xarray(self, dims: Sequence[str] | None = None) -> xarray.Dataset:
        """The result as a dataset, with the coordinates and attributes of its tables.

        `dims` names the columns that are the dimensions, in order. A grid and a `GROUP BY` know
        their own. A cell without a row is NaN.
        """
        extra("xarray", "xarray")
        from ._xarray import dataset

        named = [dims] if isinstance(dims, str) else None if dims is None else list(dims)
        return dataset(self._query.arrays(named), self._query.metadata())

    def to_pyerrors(self, name: str = "ensemble", column: str = "value") -> Any:
        """A column of observables, or of jackknife samples, as pyerrors' `Obs`.

        Observables keep their ensembles, replicas and configuration numbers, and the columns before
        them are keys. Samples, as `samples => true` gives them, are of the ensemble `name`, and the
        columns before `sample` are keys. The result maps each key, or each tuple of keys, to its
        `Obs`. Without keys it is the `Obs` itself, or a list if there are several.
        """
        pyerrors = extra("pyerrors", "pyerrors")
        from ._observables import by_keys
        from ._samples import check_count, observables

        found = [self.columns[at] for at in self._query.observable_columns()]
        if column == "value" and column not in self.columns and len(found) == 1:
            column = found[0]
        if column in found:
            return by_keys(pyerrors, self._query.collect().tuples(), self._column_index(column))
        if "sample" not in self.columns:
            raise Error(
                f"the result has no column 'sample', and '{column}' is no column of observables."
                " Ask for obs => true or samples => true"
            )
        sample, value = self._column_index("sample"), self._column_index(column)
        described = self._query.column_metadata()[sample]
        if "latticeql.bootstrap_seed" in described:
            raise Error("these are bootstrap samples, and pyerrors needs those of a jackknife")
        rows = self._query.collect().tuples()
        check_count(rows, sample, described.get("latticeql.sample_counts"))
        return observables(pyerrors, rows, sample, value, name, described.get("latticeql.mc_times"))

    def _column_index(self, column: str) -> int:
        names = self.columns
        if names.count(column) != 1:
            count = "several columns" if column in names else "no column"
            raise Error(f"the result has {count} '{column}'. The columns are: {', '.join(names)}")
        return names.index(column)

    def __repr__(self) -> str:
        return _display.text(self.columns, self._query.head(_display.SHOWN_ROWS + 1))

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        names, rows = self.columns, self._query.head(_display.SHOWN_ROWS + 1)
        return {"text/plain": _display.text(names, rows), "text/html": _display.html(names, rows)}

    def _repr_html_(self) -> str:
        return self._repr_mimebundle_()["text/html"]
