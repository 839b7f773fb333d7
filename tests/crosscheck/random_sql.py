"""Seeded random stores, and statements that mean the same to latticeql and to DuckDB.

Values are multiples of a quarter, so that sums are exact in any order. The only difference in
dialect is that a Float32 literal is marked with `f`, which DuckDB gets as a cast.
"""

import re

import numpy as np
import pyarrow as pa
import xarray as xr

AXES = ["t", "y", "x"]
VALUES = ["v", "w", "u"]
SET_OPERATIONS = ["UNION ALL", "UNION ALL", "UNION", "EXCEPT ALL", "INTERSECT ALL", "EXCEPT"]


def labels(rng, dim, length):
    steps = np.cumsum(rng.integers(1, 3, length)) - 2
    steps = [steps, steps, steps[::-1], rng.permutation(steps), steps // 2][rng.integers(5)]
    return (steps / 10).astype("f4") if dim == "y" else steps


def write_table(rng, path, coords):
    """Writes floats, a mask of fewer dimensions and narrow integers. Gives the store's rows."""
    shape = [len(labels) for labels in coords.values()]
    values = np.where(rng.random(shape) < 0.15, np.nan, rng.integers(-8, 9, shape) / 4)
    variables = {
        "v": (AXES, values.astype(rng.choice(["f4", "f8"]))),
        "w": (AXES[1:], rng.integers(-2, 3, shape[1:]) * -0.25),
        "u": (AXES, rng.integers(0, 4, shape).astype("u1") * 80),
    }
    data = xr.Dataset(variables, coords)
    chunks = {name: tuple(rng.integers(1, 5, data[name].ndim).tolist()) for name in variables}
    data.to_zarr(path, encoding={name: {"chunks": lengths} for name, lengths in chunks.items()})
    rows = data.to_dataframe(AXES).reset_index().astype({"u": "i8"})
    return pa.Table.from_pandas(rows)


def write_world(rng, folder):
    """The tables `a` and `b`, which share some of their coordinates."""
    coords = {dim: labels(rng, dim, rng.integers(1, 8)) for dim in AXES}
    others = {dim: labels(rng, dim, rng.integers(1, 6)) for dim in AXES if rng.random() < 0.4}
    return {
        "a": write_table(rng, folder / "a.zarr", coords),
        "b": write_table(rng, folder / "b.zarr", coords | others),
    }


def for_latticeql(sql):
    return re.sub(r"(-?[\d.]+)f\b", r"\1", sql)


def for_duckdb(sql):
    return re.sub(r"(-?[\d.]+)f\b", r"CAST(\1 AS REAL)", sql)


class Statements:
    """Every relation has the columns of a table, so that any can stand for another."""

    def __init__(self, rng):
        self.rng = rng

    def pick(self, *choices):
        choice = choices[self.rng.integers(len(choices))]
        return choice() if callable(choice) else choice

    def some(self, names, least=1):
        return list(self.rng.permutation(names)[: self.rng.integers(least, len(names) + 1)])

    def literal(self, column):
        number = int(self.rng.integers(-1, 6))
        return {"y": f"{number / 10}f", "v": number / 4, "w": number / 4, "u": 80 * number}.get(
            column, number
        )

    def condition(self, depth=1):
        name = self.pick(*AXES, *AXES, *VALUES)
        one = lambda: self.literal(name)  # noqa: E731
        simple = [
            lambda: f"{name} {self.pick('=', '<>', '<', '>=', '>=')} {one()}",
            lambda: f"{name} {self.pick('', 'NOT')} IN ({one()}, {one()}, {one()}, {one()})",
            lambda: f"{name} BETWEEN {self.literal(name)} AND 300",
            lambda: f"t {self.pick('=', '<')} x",
        ]
        nested = [
            lambda: f"({self.condition(0)} {self.pick('AND', 'OR')} {self.condition(0)})",
            lambda: f"{name} IN (SELECT {name} FROM b WHERE {self.condition(0)})",
            lambda: f"{name} <= (SELECT {self.pick('min', 'max')}({name}) FROM b)",
            lambda: f"({self.subquery_test(name)} OR {self.condition(0)})",
            lambda: f"({self.subquery_test(name)}) IS {self.pick('NULL', 'NOT TRUE', 'FALSE')}",
        ]
        return self.pick(*simple, *nested * depth)

    def subquery_test(self, name):
        test = self.pick("IN", "NOT IN", "> ANY", "<> ANY", ">= ALL", "= ALL")
        correlation = self.pick("", "", " AND i.x = s.x", " AND i.t < s.t")
        rows = f"FROM {self.pick('a', 'b')} i WHERE {self.condition(0)}{correlation}"
        return f"{name} {test} (SELECT {name} {rows})"

    def where(self):
        return self.pick("", lambda: f" WHERE {self.condition()}")

    def value(self):
        return self.pick(*VALUES, "v", "v * w", "u - t", "u + u", "coalesce(v, w)", "abs(v) + x")

    def aggregate(self):
        function = self.pick("sum", "avg", "min", "max", "count", "stddev", "median")
        value = self.value()
        others = ["count(*)", f"count(DISTINCT {value})", f"covar_pop({value}, v)"]
        value = f"CAST({value} AS DOUBLE)" if function == "median" else value
        return self.pick(*[f"{function}({value})"] * 6, *others)

    def join(self, depth):
        keys = self.some(AXES, 2)
        shift = lambda key: self.pick("", "", " + 1") if key != "y" else ""  # noqa: E731
        on = " AND ".join(f"l.{key} = r.{key}{shift(key)}" for key in keys)
        mean = f"(SELECT {', '.join(keys)}, max(v) AS v FROM b GROUP BY {', '.join(keys)})"
        sides = f"{self.relation(depth)} l {self.pick('', 'LEFT')} JOIN {self.pick('b', mean)} r"
        return f"(SELECT l.t, l.y, l.x, l.v - r.v AS v, l.w, l.u FROM {sides} ON {on})"

    def join_using(self, depth):
        keys = self.some(AXES, 2)
        how = self.pick("", "LEFT", "RIGHT", "FULL")
        columns = ", ".join(axis if axis in keys else f"l.{axis}" for axis in AXES)
        sides = f"{self.relation(depth)} l {how} JOIN b r USING ({', '.join(keys)})"
        return f"(SELECT {columns}, l.v - r.v AS v, l.w, r.u FROM {sides} WHERE {keys[0]} <> 1)"

    def window(self, depth):
        along, *others = self.some(AXES)
        partition = f"PARTITION BY {', '.join(others)} " if others else ""
        order = self.pick("", f"ORDER BY {along}", f"ORDER BY {along} DESC")
        frames = ["", "", " RANGE 2 PRECEDING", " RANGE BETWEEN 1 FOLLOWING AND 3 FOLLOWING"]
        frame = self.pick(*frames) if order and along != "y" else ""
        call = f"{self.pick('sum', 'min', 'max')}(v) OVER ({partition}{order}{frame})"
        return f"(SELECT t, y, x, {call} AS v, w, u FROM {self.relation(depth)} s)"

    def relation(self, depth):
        if depth == 0:
            return self.pick("a", "a", "b")
        rows = lambda v: f"SELECT t, y, x, {v} AS v, w, u FROM {self.relation(depth - 1)} s"  # noqa: E731
        return self.pick(
            lambda: f"({rows(self.pick('v', 'v * 2'))}{self.where()})",
            lambda: f"({rows('v')} {self.pick(*SET_OPERATIONS)} {rows('w')})",
            lambda: self.join(depth - 1),
            lambda: self.join_using(depth - 1),
            lambda: self.window(depth - 1),
        )

    def statement(self):
        """The statement, and the number of leading columns by which it is sorted."""
        source = f"FROM {self.relation(self.pick(0, 1, 1, 2))} s{self.where()}"
        keys = self.some([*AXES, self.pick("t % 2", "u", "w > 0")], 0)[:3]
        if self.rng.random() < 0.25:
            sql = f"SELECT {', '.join([*keys, f'{self.value()} AS e'])} {source}"
        else:
            calls = [f"{self.aggregate()} AS c{number}" for number in range(2)]
            grouping = self.pick("{}", "{}", "{}", "ROLLUP ({})").format(", ".join(keys))
            sql = f"SELECT {', '.join(keys + calls)} {source}"
            sql += f" GROUP BY {grouping}" * bool(keys)
        sorted_by = int(self.rng.integers(len(keys) + 1))
        order = [f"{n + 1} {self.pick('ASC', 'DESC')} NULLS LAST" for n in range(sorted_by)]
        return sql + f" ORDER BY {', '.join(order)}" * bool(order), sorted_by
