"""The text reader against pandas, and the checks on clean data."""

import numpy as np
import pandas as pd
import pytest


def test_charmonium_text_equals_pandas(lql, shared):
    path = shared / "charmonium/out_corr_vector"
    expected = pd.read_csv(path, sep=r"\s+", converters={4: float})
    columns = "mc_time, time, internal1, internal2, correlation"
    ours = lql.table(f"SELECT {columns} FROM read_correlators('{path}')").to_pandas()
    assert np.array_equal(ours.to_numpy(), expected.to_numpy())


@pytest.mark.parametrize("bins", [5, 20, 100])
def test_outlier_threshold_keeps_its_false_alarm_rate(lql, bins):
    """With one table's threshold, 2000 tables' worth of clean operators give about 2 alarms."""
    check = lql.repository / "sql/checks/outlier_bins.sql"
    sql = check.read_text().replace("(SELECT count(*) FROM vevs)", str(bins))
    values = np.random.default_rng(bins).normal(5, 2, size=(bins, 2000))
    header = [8, 8, 8, 4, 3, bins, 1, 2000, 1]
    np.concatenate([header, values.ravel()]).tofile(lql.folder / "avac")
    counts = [
        lql.table(f"CREATE VIEW vevs AS FROM read_vevs('avac');\n{query}")["internal"].unique()
        for query in (sql, sql.replace("< 0.001", "< 0.02"))
    ]
    assert len(counts[0]) <= 8
    assert 20 <= len(counts[1]) <= 90
