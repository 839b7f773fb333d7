"""Converts a column of observables to pyerrors' `Obs`."""

from typing import Any

import numpy as np

from ._native import Error

SOURCES = "latticeql.sources"


def is_observable(cell: Any) -> bool:
    return isinstance(cell, dict) and SOURCES in cell


def _chain(part: dict[str, Any], value: float) -> tuple[str, Any, Any, float]:
    """One replica's name, deviations, configurations and mean. A jackknife's bins count from 1."""
    deltas, count = np.array(part["deltas"]), len(part["deltas"])
    if part["kind"] == "bootstrap":
        raise Error(f"'{part['source']}' has bootstrap samples, and pyerrors has no such source")
    if part["kind"] == "jackknife":
        return part["source"], -(count - 1) * deltas, range(1, count + 1), value
    name = f"{part['source']}|{part['replica']}" if part["replica"] else part["source"]
    first, step = part["mc_start"], part["mc_step"]
    numbers = part["mc_time"] or range(first, first + count * step, step)
    return name, deltas, numbers, value + part["offset"]


def _inputs(pyerrors: Any, part: dict[str, Any]) -> Any:
    """A zero with the errors from one source's inputs."""
    slopes = np.array(part["deltas"])
    covariance = np.array(part["covariance"] or np.eye(len(slopes))).reshape(len(slopes), -1)
    name = part["source"].replace("|", "/")
    inputs = np.atleast_1d(pyerrors.cov_Obs(np.zeros(len(slopes)), covariance, name))
    return pyerrors.derived_observable(lambda x, **_: slopes @ x, inputs, man_grad=slopes)


def to_obs(pyerrors: Any, cell: dict[str, Any]) -> Any:
    value, parts = cell["value"], cell[SOURCES]
    chains = [_chain(part, value) for part in parts if part["kind"] != "input"]
    names, deltas, numbers, means = ([chain[at] for chain in chains] for at in range(4))
    # With `means`, the constructor takes deviations, and leaves the value at zero.
    obs = pyerrors.Obs(deltas, names, idl=numbers, means=means)
    for part in parts:
        if part["kind"] == "input":
            obs = obs + _inputs(pyerrors, part)
    obs._value = value
    return obs


def by_keys(pyerrors: Any, rows: list[tuple[Any, ...]], column: int) -> Any:
    """Maps the columns before `column`, but for other observables, to its `Obs`."""
    keys = [at for at in range(column) if not any(is_observable(row[at]) for row in rows)]
    values = [row[column] and to_obs(pyerrors, row[column]) for row in rows]
    if not keys:
        return values[0] if len(values) == 1 else values
    labels = [tuple(row[at] for at in keys) if len(keys) > 1 else row[keys[0]] for row in rows]
    if len(set(labels)) < len(labels):
        raise Error("two rows have the same keys. Put all keys before the column of observables")
    return dict(zip(labels, values, strict=True))
