"""Keys in paths, groups and patterns, on files that xarray, h5py and numpy have written."""

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

CMIP = "read_netcdf('cmip/{model}/tas_*.nc')"
MODELS = {"A": ("noleap", 3, "f4"), "B": ("360_day", 4, "f8"), "C": ("standard", 5, "f4")}


@pytest.fixture
def models(lql):
    """Each model has its own calendar, grid and type, and a file for each of two years."""
    rng, datasets = np.random.default_rng(0), {}
    for name, (calendar, cells, dtype) in MODELS.items():
        time = xr.date_range("2000-01-01", "2001-12-29", freq="D", calendar=calendar)
        values = rng.normal(280, 5, (len(time), cells)).astype(dtype)
        coords = {"time": time, "lat": np.linspace(-60, 60, cells)}
        datasets[name] = xr.Dataset({"tas": (("time", "lat"), values, {"units": "K"})}, coords)
        (lql.folder / "cmip" / name).mkdir(parents=True)
        for year, part in datasets[name].groupby("time.year"):
            part.to_netcdf(lql.folder / f"cmip/{name}/tas_{year}.nc")
    return {name: dataset.tas.astype("f8") for name, dataset in datasets.items()}


def test_each_model_keeps_its_grid_and_calendar(lql, models):
    monthly = f"SELECT avg(tas), model, date_trunc('month', time) FROM {CMIP} GROUP BY 2, 3"
    expected = [tas.resample(time="MS").mean().mean("lat") for tas in models.values()]
    assert_allclose(lql.column(monthly + " ORDER BY 2, 3"), np.concatenate(expected))
    february = (
        f"SELECT count(DISTINCT time), model FROM {CMIP} "
        "WHERE time >= '2000-02-01' AND time < '2000-03-01'"
    )
    assert lql.column(february + " GROUP BY 2 ORDER BY 2") == [28, 30, 29]


@pytest.mark.parametrize("table", [CMIP, "cmip"])
@pytest.mark.parametrize(("model", "day"), [("A", "03-02"), ("B", "02-30"), ("C", "03-01")])
def test_one_model_counts_days_in_its_own_calendar(lql, models, table, model, day):
    view = f"CREATE VIEW cmip AS SELECT *, time + INTERVAL '2 days' AS later FROM {CMIP};"
    where = f"FROM {table} WHERE model = '{model}' AND time = '2000-02-28' LIMIT 1"
    for later in ["time + INTERVAL '2 days'", *["later"] * (table == "cmip")]:
        assert lql.column(f"{view} SELECT to_char({later}, '%m-%d') {where}") == [day]
    days = lql.column(f"{view} SELECT date_part('doy', time) {where}")
    assert days == [58 if model == "B" else 59]


def test_days_of_several_calendars_are_not_counted(lql, models):
    error = lql.error(f"SELECT max(time + INTERVAL '2 days') FROM {CMIP}")
    assert "several calendars" in error


def test_each_model_is_sampled_on_its_own_grid(lql, models):
    points = "at_points('cmip/{model}/tas_*.nc', (SELECT 10.0 AS lat), method => 'linear')"
    found = lql.column(f"SELECT avg(tas), model FROM {points} GROUP BY 2 ORDER BY 2")
    assert_allclose(found, [tas.interp(lat=10).mean() for tas in models.values()], 1e-7)


def test_totals_of_models_are_exported_by_their_keys(lql, models):
    yearly = (
        f"SELECT model, date_part('year', time) AS year, avg(tas) AS tas FROM {CMIP} GROUP BY 1, 2"
    )
    lql.results(f"COPY ({yearly}) TO 'yearly.zarr'")
    found = xr.open_zarr(lql.folder / "yearly.zarr").tas
    assert found.dims == ("model", "year") and found.attrs["units"] == "K"
    assert_allclose(found, [tas.groupby("time.year").mean(...) for tas in models.values()])


def test_members_that_differ_in_their_columns(lql):
    for name, variables in [
        ("a", {"x": ("i", [1.0]), "y": ("i", [2.0])}),
        ("b", {"x": ("i", [3.0]), "z": ("i", [4.0])}),
        ("c", {"x": (("i", "j"), [[5.0, 6.0]])}),
        ("d", {"x": ("i", ["text"]), "y": ("i", [7.0])}),
    ]:
        xr.Dataset(variables).to_netcdf(lql.folder / f"{name}.nc")
    table = "read_netcdf('{name}.nc')"
    assert lql.warnings(f"SELECT sum(x) FROM {table} WHERE name < 'c'") == ""
    warnings = lql.warnings(f"SELECT * FROM {table} WHERE name < 'c'")
    assert "b.nc: has no column 'y'" in warnings and "'z' is left out" in warnings
    assert "c.nc: has the dimension 'j'" in lql.error(f"SELECT sum(x) FROM {table}")
    assert "'x' is Utf8 here" in lql.error(f"SELECT x FROM {table} WHERE name IN ('a', 'd')")
    assert lql.column(f"SELECT sum(y) FROM {table} WHERE name IN ('a', 'd')") == [9]
    assert "has a column 'x' already" in lql.error("FROM '{x}.nc'")


def test_keys_in_a_group(lql):
    for site in "PQ":
        runs = {f"runs/r{n}": xr.Dataset({"v": ("i", np.arange(n + 1.0))}) for n in (2, 10)}
        xr.DataTree.from_dict(runs).to_zarr(lql.folder / f"{site}.zarr")
    table = "read_zarr('{site}.zarr', group => 'runs/r{run}')"
    found = lql.table(f"SELECT site, run + 1, sum(v) FROM {table} GROUP BY 1, 2 ORDER BY 1, 2")
    rows = list(zip(*found.to_pydict().values(), strict=True))
    assert rows == [(site, n + 1, n * (n + 1) / 2) for site in "PQ" for n in (2, 10)]
    assert "no group like" in lql.error("FROM read_zarr('P.zarr', group => 'x/{run}')")


def test_keys_and_configurations_in_a_pattern(lql):
    values = np.random.default_rng(0).normal(size=(2, 3, 6))
    with h5py.File(lql.folder / "all.h5", "w") as file:
        for (momentum, number), _ in np.ndenumerate(values[..., 0]):
            file[f"cfg{10 * number}/pion/p{momentum}"] = values[momentum, number, : 6 - momentum]
    table = "read_correlators('all.h5', pattern => 'cfg{mc_time}/{channel}/p{momentum}')"
    found = lql.table(f"SELECT * FROM {table} WHERE momentum = 1 ORDER BY mc_time, time")
    assert found["correlation"].to_pylist() == values[1, :, :5].ravel().tolist()
    assert found["mc_time"].to_pylist()[::5] == [0, 10, 20]
    assert lql.column(f"SELECT count(*) FROM {table}") == [3 * 11]
    twice = "FROM read_correlators('all.h5', pattern => 'cfg{a}{b}/{channel}')"
    assert "in two ways" in lql.error(twice)


@pytest.mark.parametrize("ending", ["h5", "txt"])
def test_a_file_for_each_configuration_of_each_replica(lql, ending):
    values = np.random.default_rng(0).normal(size=(2, 3, 4))
    for (replica, number), _ in np.ndenumerate(values[..., 0]):
        path = lql.folder / f"n{5 * number:03}_r{replica}_v{7 - number}.{ending}"
        if ending == "txt":
            np.savetxt(path, np.c_[np.arange(4), values[replica, number]], "%.17g")
        else:
            with h5py.File(path, "w") as file:
                file["pion"] = values[replica, number]
    options = ", columns => {t: 1, correlation: 2}" * (ending == "txt")
    table = f"read_correlators('n{{mc_time}}_r{{replica}}_v*.{ending}'{options})"
    found = lql.table(f"SELECT * FROM {table} ORDER BY replica, mc_time, time")
    assert found["correlation"].to_pylist() == values.ravel().tolist()
    assert found["mc_time"].to_pylist()[::4] == [0, 5, 10] * 2
    assert found["replica"].to_pylist()[::12] == ["0", "1"]
    means = lql.column(f"SELECT value FROM connected((SELECT * FROM {table}))")
    assert_allclose(means, values.mean((0, 1)))
