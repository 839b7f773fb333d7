"""Values that the native module leaves to Python: unusual parameters, and times."""

import datetime
import decimal
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._native import Error


def in_sql_units(times: NDArray[Any]) -> NDArray[Any]:
    """Converts times to a unit that SQL has: seconds, or parts of them down to nanoseconds."""
    unit, count = np.datetime_data(times.dtype)
    if unit in ("s", "ms", "us", "ns") and count == 1:
        return times
    finer = unit if unit in ("ms", "us", "ns") else "s"
    try:
        return times.astype(f"{times.dtype.kind}8[{finer}]", casting="safe")
    except TypeError:
        raise Error(f"numpy's {times.dtype} has no SQL type") from None


def parameter(value: Any) -> Any:
    """Converts a value to a plain Python type, or a time to a numpy array without dimensions."""
    if value is np.ma.masked or type(value).__name__ == "NAType":
        return None
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, tuple | range):
        return list(value)
    if hasattr(value, "calendar") and hasattr(value, "isoformat"):
        return value.isoformat()
    array = np.asarray(_numpy_time(value))
    if array.ndim == 1:
        return list(value if np.ma.isMaskedArray(value) else array)
    if array.ndim == 0 and array.dtype.kind in "mM":
        return None if np.isnat(array) else in_sql_units(array)
    if array.ndim == 0 and array.dtype.kind in "biufUS":
        return array.item()
    if array.ndim == 0 and array.dtype.kind == "O" and array.item() is not value:
        return parameter(array.item())
    raise Error(f"a parameter cannot be a {type(value).__name__}")


def digits_beyond_float(value: decimal.Decimal) -> tuple[int, int] | None:
    """The digits and the scale of a number that a float would change."""
    if not value.is_finite() or decimal.Decimal(repr(float(value))) == value:
        return None
    whole, _, fraction = format(value, "f").partition(".")
    fraction = fraction.rstrip("0")
    if len(whole.lstrip("-0") + fraction) > 38:
        raise Error(f"the parameter {value} has more than 38 digits. Convert it to a float")
    return int(whole + fraction), len(fraction)


def _numpy_time(value: Any) -> Any:
    # pandas has nanoseconds, which the classes that it inherits from would lose.
    if hasattr(value, "asm8"):
        return value.asm8
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return np.datetime64(value.astimezone(datetime.timezone.utc).replace(tzinfo=None))
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    return np.timedelta64(value) if isinstance(value, datetime.timedelta) else value


def times(values: NDArray[Any], kind: str) -> list[Any]:
    """Converts times to objects of `datetime`, or of numpy where those cannot hold a value."""
    is_fine = np.datetime_data(values.dtype)[0] == "ns"
    coarse = values.astype(f"{values.dtype.kind}8[us]") if is_fine else values
    objects: list[Any] = coarse.tolist()
    for row, (value, is_exact) in enumerate(zip(objects, coarse == values, strict=True)):
        if value is None:
            continue
        if isinstance(value, int) or not is_exact:
            objects[row] = values[row]
        elif kind == "utc":
            objects[row] = value.replace(tzinfo=datetime.timezone.utc)
        elif kind == "time":
            objects[row] = (datetime.datetime.min + value).time()
    return objects
