"""Converts jackknife samples to pyerrors' observables."""

from typing import Any

import numpy as np

from ._native import Error


def check_count(rows: list[tuple[Any, ...]], sample: int, counts: str | None) -> None:
    """Fails if the last samples have been cut off. `counts` lists the numbers that there may be."""
    last = max((row[sample] or 0 for row in rows), default=0)
    if counts and str(last) not in counts.split(","):
        raise Error(
            f"the samples after {last} are missing, and a jackknife needs them all."
            " To use fewer bins, filter mc_time before the samples are made"
        )


def observables(
    pyerrors: Any, rows: list[tuple[Any, ...]], sample: int, value: int, name: str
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
        return pyerrors.import_jackknife(samples, name)

    count = 1 + max((row[sample] or 0 for row in rows), default=0)
    if count < 6:
        raise Error(f"pyerrors needs at least 5 samples beside sample 0, and there are {count - 1}")
    if not keys:
        return observable(())
    return {key if len(keys) > 1 else key[0]: observable(key) for key in groups}
