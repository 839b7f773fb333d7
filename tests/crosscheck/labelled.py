"""Compares a table with the xarray dataset that it should show."""

import cftime
import numpy as np
import pandas as pd
import pyarrow as pa


def plain(values):
    """Flat, with None for a missing value and one spelling for each kind of text and date."""

    def one(value):
        if isinstance(value, dict):
            return complex(value["re"], value["im"])
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, cftime.datetime):
            return value.isoformat()
        return None if value is None or value != value else value

    return [one(value) for value in values]


def assert_same(column, expected, rtol=0.0, what=""):
    expected = np.ravel(expected)
    assert len(column) == len(expected), what
    if expected.dtype.kind == "f":
        ours = column.cast(pa.float64(), safe=False).to_numpy()
        assert column.null_count == np.isnan(expected).sum(), what
        np.testing.assert_allclose(ours, expected, rtol=rtol, atol=rtol, err_msg=what)
    elif expected.dtype.kind in "iub":
        np.testing.assert_array_equal(column.to_numpy(), expected, what)
    elif expected.dtype.kind in "Mm":
        assert (abs(pd.Series(column.to_numpy() - expected)) <= pd.Timedelta("1us")).all(), what
    else:
        assert plain(column.to_pylist()) == plain(expected.tolist()), what


def assert_shows(table, data, dims, rtol=0.0):
    """Each of the dataset's variables that fits, cell by cell in the order of `dims`."""
    sizes = {dim: data.sizes[dim] for dim in dims}
    fitting = {
        name: array for name, array in data.variables.items() if set(array.dims) <= set(dims)
    }
    assert set(table.column_names) == set(fitting) | set(dims)
    for name, variable in fitting.items():
        assert_same(table[name], variable.set_dims(sizes).transpose(*dims).values, rtol, name)
