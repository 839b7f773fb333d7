"""Converts xarray datasets to tables, and results to datasets."""

import json
import re
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from . import _native
from ._extras import extra
from ._native import Error, Warning
from ._values import in_sql_units

_DATE = re.compile(r"([+-]?\d+)-(\d+)-(\d+)T(\d+):(\d+):(\d+)(?:\.(\d{1,6})\d*)?")


def dataset(
    arrays: list[tuple[str, list[str], bool, dict[str, str], NDArray[Any]]],
    metadata: dict[str, str],
) -> xr.Dataset:
    variables: dict[str, xr.Variable] = {}
    coordinates: dict[str, xr.Variable] = {}
    for name, dims, is_coordinate, field_metadata, values in arrays:
        calendar = field_metadata.get("latticeql.calendar")
        decoded = _dates(values, calendar) if calendar and values.dtype == object else values
        variable = xr.Variable(dims, decoded, _attributes(field_metadata))
        (coordinates if is_coordinate else variables)[name] = variable
    return xr.Dataset(variables, coordinates, _attributes(metadata))


def _attributes(metadata: dict[str, str]) -> dict[str, Any]:
    """Parses the attributes, without our keys and those that tell xarray how to store them."""
    text = metadata.get("latticeql.attributes", "{}")
    # Strict JSON has these as strings whose first letter is escaped.
    for word in ("NaN", "Infinity", "-Infinity"):
        text = text.replace(f'"\\u{ord(word[0]):04x}{word[1:]}"', word)
    attributes = json.loads(text)
    hidden = ("latticeql.columns", "latticeql.format_version", "coordinates", "_ARRAY_DIMENSIONS")
    return {name: value for name, value in attributes.items() if name not in hidden}


def _dates(texts: NDArray[Any], calendar: str) -> NDArray[Any]:
    cftime = extra("cftime", "xarray")
    example = cftime.num2date(0, "days since 2000-01-01", calendar)

    def date(text: str | None) -> Any:
        match = _DATE.fullmatch(text or "")
        if not match:
            return text
        *whole, fraction = match.groups("0")
        return type(example)(*map(int, whole), int(fraction.ljust(6, "0")))

    return np.array([date(text) for text in texts.flat], object).reshape(texts.shape)


def register(session: _native.Session, name: str, data: xr.Dataset | xr.DataArray) -> None:
    """Registers a table, which as in a store has the dimensions of the largest variable."""
    if isinstance(data, xr.DataArray):
        is_named = data.name is not None and data.name not in data.coords
        data = data.to_dataset(name=data.name if is_named else "value")
    bounds = {
        str(variable.attrs.get(role, variable.encoding.get(role)))
        for variable in data.variables.values()
        for role in ("bounds", "climatology")
    }
    fields = [variable for key, variable in data.data_vars.items() if key not in bounds]
    largest = max(
        fields or (data.data_vars or data.coords).values(),
        key=lambda variable: (variable.ndim, variable.size),
        default=None,
    )
    if largest is None:
        raise Error(f"{name}: the dataset has no arrays")
    dims = largest.dims
    members = {
        key: variable for key, variable in data.variables.items() if set(variable.dims) <= set(dims)
    }
    # A stacked dimension's levels are coordinates of their own.
    members = {key: variable for key, variable in members.items() if not _is_stacked(data, key)}
    described = [
        (
            str(key),
            [dims.index(dim) for dim in variable.dims],
            *_described(key, variable, key in data.coords),
            _bounds(data, variable),
        )
        for key, variable in members.items()
    ]
    session.register_arrays(
        name, [(str(dim), data.sizes[dim]) for dim in dims], described, _json(data.attrs)
    )
    if left_out := [
        str(key)
        for key, variable in data.variables.items()
        if not set(variable.dims) <= set(dims) and key not in data.dims and key not in bounds
    ]:
        cause = f"{name} leaves out {', '.join(left_out)}, for dimensions that it does not have"
        warnings.warn(f"{cause}. Register them under another name", Warning, stacklevel=4)


def _bounds(data: xr.Dataset, coordinate: xr.Variable) -> NDArray[np.float64] | None:
    """The numeric bounds of a coordinate's cells in C order, at the first of any further times."""
    bounds = data.variables.get(coordinate.attrs.get("bounds", coordinate.encoding.get("bounds")))
    if (
        bounds is None
        or bounds.dtype.kind not in "iuf"
        or not set(coordinate.dims) < set(bounds.dims)
    ):
        return None
    *further, _ = (dim for dim in bounds.dims if dim not in coordinate.dims)
    ordered = bounds.isel(dict.fromkeys(further, 0)).transpose(*coordinate.dims, ...)
    return np.array(ordered.values, np.float64).ravel()


def _is_stacked(data: xr.Dataset, key: Hashable) -> bool:
    return key in data.dims and key in data.indexes and data.indexes[key].nlevels > 1


def _described(
    name: Hashable, variable: xr.Variable, is_coordinate: bool
) -> tuple[list[NDArray[Any]], bool, str, str | None]:
    if variable.chunks is not None or (not variable._in_memory and not is_coordinate):
        raise Error(
            f"'{name}' is not in memory. Call .load() first, or query its store itself,"
            " as in FROM read_zarr('store.zarr')"
        )
    values, calendar = variable.values, None
    if getattr(variable.dtype, "tz", None):
        values = _in_utc(variable)
    if values.dtype.kind in "OUST":
        values, calendar = _texts(name, values)
    elif values.dtype.kind in "mM":
        values = in_sql_units(values)
    elif values.dtype == np.float16:
        values = values.astype(np.float32)
    values = np.require(values, values.dtype.newbyteorder("="), ["ALIGNED"])
    parts = [values.real, values.imag] if values.dtype.kind == "c" else [values]
    return parts, is_coordinate, _json(variable.attrs), calendar


def _in_utc(variable: xr.Variable) -> NDArray[Any]:
    """The times of a variable with a zone, as its store would hold them."""
    times = extra("pandas", "xarray").DatetimeIndex(variable.values.ravel())
    naive = times.tz_convert(None) if times.tz else times
    return np.asarray(naive).reshape(variable.shape)


def _texts(name: Hashable, values: NDArray[Any]) -> tuple[NDArray[Any], str | None]:
    """Converts objects to text, dates of a model calendar too. Also returns that calendar."""
    calendars = set()

    def text(value: Any) -> str | None:
        if isinstance(value, str | None):
            return value
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, float) and np.isnan(value):
            return None
        if not hasattr(value, "calendar"):
            raise Error(f"'{name}' holds a {type(value).__name__}, which has no SQL type")
        calendars.add(value.calendar)
        return str(value.isoformat())

    texts = np.array([text(value) for value in values.flat], object).reshape(values.shape)
    if len(calendars) > 1:
        raise Error(f"'{name}' has dates of several calendars")
    return texts, next(iter(calendars), None)


def _json(attributes: Mapping[Any, Any]) -> str:
    def plain(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    return json.dumps({str(name): value for name, value in attributes.items()}, default=plain)
