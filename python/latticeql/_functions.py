"""The user's own functions of numpy arrays, as SQL calls them."""

from __future__ import annotations

import re
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._native import Error
from ._values import in_sql_units

KINDS = ("scalar", "aggregate", "window")

# Flat values, and which of them are missing if any is.
Results = tuple[NDArray[Any], NDArray[np.bool_] | None]


@dataclass(frozen=True)
class Function:
    name: str
    kind: str
    body: Callable[..., Any]
    dtype: np.dtype[Any]

    @staticmethod
    def checked(name: str, body: Callable[..., Any], kind: str, returns: DTypeLike) -> Function:
        if kind not in KINDS:
            raise Error(f"kind is 'scalar', 'aggregate' or 'window', and not {kind!r}")
        if not re.fullmatch(r"[^\W\d]\w*", name):
            raise Error(f"a function's name has letters, digits and underscores, unlike {name!r}")
        if not callable(body):
            raise Error(f"{name}: a {type(body).__name__} is no function")
        dtype = np.dtype(returns)
        if dtype.kind in "mM":
            dtype = in_sql_units(np.empty(0, dtype)).dtype
        return Function(name.lower(), kind, body, np.dtype(object) if dtype.kind == "U" else dtype)

    def no_results(self) -> Results:
        return np.empty(0, self.dtype), None

    def __call__(self, shape: tuple[int, ...], arguments: Sequence[Any]) -> Results:
        try:
            results = self.body(*arguments)
        except BaseException as error:
            frames = error.__traceback__.tb_next if error.__traceback__ else None
            lines = traceback.format_exception(type(error), error, frames)
            raise Error(f"the function {self.name} failed:\n{''.join(lines).rstrip()}") from None
        values = np.asarray(results)
        self._check_shape(values.shape, shape)
        missing = _missing(values, np.ma.getmask(results))
        return self._converted(
            values, missing
        ).ravel(), None if missing is None else missing.ravel()

    def _check_shape(self, found: tuple[int, ...], given: tuple[int, ...]) -> None:
        expected = given[:-1] if self.kind == "aggregate" else given
        if found != expected:
            advice = "" if self.kind == "scalar" else " It gets many series at once: use axis=-1."
            raise Error(
                f"the function {self.name} returned the shape {found} for arguments of the shape"
                f" {given}, and {expected} was expected.{advice}"
            )

    def _converted(self, values: NDArray[Any], missing: NDArray[np.bool_] | None) -> NDArray[Any]:
        """A copy, since the function may use its array again. No value may change in it."""
        if missing is not None:
            values = np.where(missing, np.zeros((), values.dtype), values)
        if self.dtype.kind == "O":
            return values.astype(str).astype(object)
        are_whole = self.dtype.kind in "biu" and values.dtype.kind in "biuf"
        if are_whole or np.can_cast(values.dtype, self.dtype, "same_kind"):
            with np.errstate(invalid="ignore"):
                converted = values.astype(self.dtype, order="C")
            if not are_whole or np.array_equal(converted, values):
                return converted
        raise Error(
            f"the function {self.name} returned values of {values.dtype} that are no {self.dtype}."
            " Give register_function their type as returns="
        )


def _missing(values: NDArray[Any], mask: Any) -> NDArray[np.bool_] | None:
    """Where values are NaN, NaT, None or masked."""
    missing: NDArray[np.bool_] = values != values
    if values.dtype.kind == "O":
        missing |= np.frompyfunc(lambda value: value is None, 1, 1)(values).astype(bool)
    if mask is not np.ma.nomask:
        missing |= mask
    return missing if missing.any() else None
