"""Random statements give DuckDB's rows, with the shortcuts and without.

DIFFERENTIAL_WORLDS raises the number of seeds.
"""

import os

import duckdb
import numpy as np
import pytest
from random_sql import Statements, for_duckdb, for_latticeql, write_world

pytestmark = pytest.mark.filterwarnings("ignore")


def numbers(table):
    """The rows as floats, with NaN for NULL."""
    cells = [
        [np.nan if v is None else float(v) for v in column.to_pylist()] for column in table.columns
    ]
    return np.array(cells).T


def in_any_order(rows):
    return rows[np.lexsort(np.round(rows, 5).T)]


@pytest.mark.parametrize("seed", range(int(os.environ.get("DIFFERENTIAL_WORLDS", 6))))
def test_random_statements(lql, seed):
    rng, peer = np.random.default_rng(seed), duckdb.connect()
    setup = f"SET datafusion.execution.target_partitions = {rng.integers(1, 5)};"
    for name, rows in write_world(rng, lql.folder).items():
        peer.from_arrow(rows).create(name)
        setup += f"CREATE EXTERNAL TABLE {name} STORED AS ZARR LOCATION '{name}.zarr';"
    statements = [Statements(rng).statement() for _ in range(60)]
    script = ";\n".join(for_latticeql(sql) for sql, _ in statements)
    expected = [numbers(peer.sql(for_duckdb(sql)).to_arrow_table()) for sql, _ in statements]
    assert sum(len(rows) > 1 for rows in expected) > 10
    for pushdown in ("true", "false"):
        answers = lql.results(f"{setup} SET latticeql.pushdown = {pushdown}; {script}")
        for (sql, keys), ours, theirs in zip(statements, answers, expected, strict=True):
            ours, options = numbers(ours), {"atol": 1e-6, "err_msg": f"{pushdown=}: {sql}"}
            np.testing.assert_allclose(in_any_order(ours), in_any_order(theirs), **options)
            np.testing.assert_allclose(ours[:, :keys], theirs[:, :keys], **options)
