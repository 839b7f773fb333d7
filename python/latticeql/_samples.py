"""Converts jackknife samples to pyerrors' observables."""

import re
import warnings
from typing import Any

import numpy as np

from ._native import Error, Warning


def check_count(rows: list[tuple[Any, ...]], sample: int, counts: str | None) -> None:
    """Fails if the last samples have been cut off. `counts` lists the numbers that there may be."""
    last = max((row[sample] or 0 for row in rows), default=0)
    if counts and str(last) not in counts.split(","):
        raise Error(
            f"the samples after {last} are missing, and a jackknife needs them all."
            " To use fewer bins, filter mc_time before the samples are made"
        )


def configurations(count: int, mc_times: str | None) -> range:
    """The numbers of the bins. `mc_times` has the first and the step, if all keys share them."""
    if found := re.fullmatch(r"(-?\d+) (\d+)", mc_times or ""):
        first, step = map(int, found.groups())
        return range(first, first + count * step, step)
    warnings.warn(
        "these samples do not say on which configurations they are, so pyerrors numbers them"
        " from 1, and may pair them wrongly with others. Ask for obs => true",
        Warning,
        stacklevel=4,
    )
    return range(1, count + 1)


def observables(
    pyerrors: Any,
    rows: list[tuple[Any, ...]],
    sample: int,
    value: int,
    name: str,
    mc_times: str | None,
) -> Any:
    """Makes an `Obs` for each key. `sample` and `value` are the indices of those columns."""
    keys = [column for column in range(sample) if column != value]
    groups: dict[tuple[Any, ...], list[tuple[Any, Any]]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append((row[sample], row[value]))

    def observable(key: tuple[Any, ...]) -> Any:
        by_number = dict(groups[key])
        if set(by_number) != set(range(count)) or len(groups[key]) != count:
            raise Error(
                f"the rows{f' of {key}' if key else ''} do not have each sample from 0 to"
                f" {count - 1} once. Put all keys before the column 'sample'"
            )
        samples = np.array([by_number[number] for number in range(count)], float)
        return pyerrors.import_jackknife(samples, name, [numbers])

    count = 1 + max((row[sample] or 0 for row in rows), default=0)
    if count < 6:
        raise Error(f"pyerrors needs at least 5 samples beside sample 0, and there are {count - 1}")
    numbers = configurations(count - 1, mc_times)
    if not keys:
        return observable(())
    return {key if len(keys) > 1 else key[0]: observable(key) for key in groups}
