"""kerchunk's references against xarray's reading of the files that they name."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from kerchunk.combine import MultiZarrToZarr
from kerchunk.df import refs_to_dataframe
from kerchunk.hdf import SingleHdf5ToZarr
from kerchunk.netCDF3 import NetCDF3ToZarr
from labelled import assert_shows

pytestmark = pytest.mark.filterwarnings("ignore")

VALUES = np.random.default_rng(0).random((12, 50))
DATA = xr.Dataset(
    {"a": (("time", "x"), np.where(VALUES < 0.1, np.nan, VALUES))},
    {"time": pd.date_range("2000-01-01", periods=12), "x": np.arange(50.0)},
)
DIMS = ["time", "x"]


def references(path, data=DATA, url=None, inline=0):
    time = {"units": "days since 2000-01-01", "dtype": "f8"}
    encoding = {"a": {"zlib": True, "shuffle": True, "chunksizes": (2, 20)}, "time": time}
    data.to_netcdf(path, encoding=encoding)
    with path.open("rb") as file:
        return SingleHdf5ToZarr(file, url or str(path), inline_threshold=inline).translate()


def save(path, document):
    path.write_text(json.dumps(document))
    return f"SELECT * FROM read_zarr('{path}')"


@pytest.mark.parametrize("inline", [0, 300])
def test_json_of_either_version_and_parquet(lql, inline):
    data = DATA.assign_coords(name=("x", [f"é{n}" for n in range(50)]), height=2.0)
    refs = references(lql.folder / "a.nc", data, inline=inline)
    assert_shows(lql.table(save(lql.folder / "1.json", refs)), data, DIMS)
    assert_shows(lql.table(save(lql.folder / "0", refs["refs"])), data, DIMS)
    refs_to_dataframe(refs, str(lql.folder / "refs.parq"), record_size=4)
    assert_shows(lql.table("SELECT * FROM read_zarr('refs.parq')"), data, DIMS)


def test_several_files_classic_ones_and_templates(lql):
    halves = [references(lql.folder / f"{n}.nc", DATA.isel(time=slice(n, n + 6))) for n in (0, 6)]
    joined = MultiZarrToZarr(halves, concat_dims=["time"], identical_dims=["x"]).translate()
    text = json.dumps(joined).replace(f"{lql.folder}/", "{{here}}/")
    templated = {**json.loads(text), "templates": {"here": f"file://{lql.folder}"}}
    assert_shows(lql.table(save(lql.folder / "t.json", templated)), DATA, DIMS)
    DATA.to_netcdf(lql.folder / "3.nc", format="NETCDF3_64BIT", unlimited_dims=["time"])
    classic = NetCDF3ToZarr(str(lql.folder / "3.nc")).translate()
    assert_shows(lql.table(save(lql.folder / "3.json", classic)), DATA, DIMS)


def test_a_file_that_is_gone_or_short_is_an_error(lql):
    query = save(lql.folder / "r.json", references(lql.folder / "a.nc"))
    (lql.folder / "a.nc").write_bytes((lql.folder / "a.nc").read_bytes()[:-900])
    assert "a.nc: is truncated" in lql.error(query)
    (lql.folder / "a.nc").unlink()
    assert "a.nc, which does not exist" in lql.error(query)
    assert "no kerchunk references" in lql.error(save(lql.folder / "r.json", {"a": 1}))
    assert "'a/0'" in lql.error(save(lql.folder / "r.json", {".zgroup": "{}", "a/0": ["f", -1, 2]}))


def test_a_remote_manifest_gets_no_files_and_no_credentials(lql, s3):
    up = lql.folder / "up"
    up.mkdir()
    save(up / "local.json", references(lql.folder / "a.nc"))
    save(up / "remote.json", references(up / "a.nc", url="s3://box/a.nc"))
    s3.put(up)
    assert "allow => " in lql.error("SELECT * FROM read_zarr('s3://box/local.json')")
    assert "allow => " in lql.error(
        f"SELECT * FROM read_zarr('s3://box/local.json', allow => ['{up}'])"
    )
    allowed = f"SELECT * FROM read_zarr('s3://box/local.json', allow => ['{lql.folder}/'])"
    assert_shows(lql.table(allowed), DATA, DIMS)

    signed = []
    s3.hook = lambda request: signed.append((request.path, "Authorization" in request.headers))
    for source, is_trusted in [
        ("'s3://box/remote.json'", False),
        ("'s3://box/remote.json', allow => ['s3://bo']", False),
        ("'s3://box/remote.json', allow => ['s3://box/']", True),
        ("'up/remote.json'", True),
    ]:
        signed.clear()
        assert_shows(lql.table(f"SELECT * FROM read_zarr({source})"), DATA, DIMS)
        assert {is_signed for path, is_signed in signed if path.endswith("a.nc")} == {is_trusted}


def test_a_scalars_chunk_may_have_no_name(lql):
    array = {"shape": [], "chunks": [], "dtype": "|u1", "zarr_format": 2, "order": "C"}
    array |= {"compressor": None, "filters": None, "fill_value": 0}
    refs = {".zgroup": {"zarr_format": 2}, "height/.zarray": array, "height/": "A"}
    (lql.folder / "r.json").write_text(json.dumps({"version": 1, "refs": refs}))
    assert lql.table("SELECT height FROM read_zarr('r.json')")[0].to_pylist() == [65]


def test_a_relative_path_starts_beside_its_list(lql):
    for name, shift in ("a", 0), ("b", 1):
        (lql.folder / name).mkdir()
        save(
            lql.folder / name / "r.json",
            references(lql.folder / name / "v.nc", DATA + shift, "v.nc"),
        )
    assert_shows(lql.table("FROM read_zarr('b/r.json')"), DATA + 1, DIMS)
    ran = lql.run("-c", "FROM read_zarr('../b/r.json')", cwd=lql.folder / "a")
    assert ran.returncode == 1 and b"both beside it and in the working folder" in ran.stderr
