"""Stores that xarray and zarr-python write read as they read them."""

import lzma

import cftime
import numcodecs as nc
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from zarr import codecs

pytestmark = pytest.mark.filterwarnings("ignore")


def random_coordinate(rng, length):
    labels = rng.choice(40, length, replace=rng.random() < 0.3)
    labels = [labels, np.sort(labels), np.sort(labels)[::-1]][rng.integers(3)]
    kinds = [
        labels,
        (labels / 10).astype("f4"),
        np.datetime64("1999-12-25", "ns") + labels * np.timedelta64(36, "h"),
        np.array([f"site {label}" for label in labels]),
        None,
    ]
    return kinds[rng.integers(len(kinds))]


def random_variable(rng, shape):
    whole, real = rng.integers(1, 100, shape), rng.normal(size=shape)
    gappy = np.where(rng.random(shape) < 0.2, np.nan, real)
    packed = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 1.5, "_FillValue": -9999}
    kinds = [
        (gappy, {}),
        (gappy.astype("f4"), {"_FillValue": -1e20}),
        (gappy, packed),
        (np.round(gappy), {"dtype": "i4", "missing_value": 77, "_FillValue": None}),
        (whole.astype(rng.choice(["u1", "i1", "u2", "i4", "u8", "f2"])), {}),
        (real > 0, {}),
        (real + 1j * whole, {}),
        (whole.astype(str), {}),
        (whole.astype(str).astype(object), {}),
        (np.where(real > 1, np.datetime64("NaT"), whole.astype("M8[h]")).astype("M8[ns]"), {}),
        (whole.astype("m8[m]").astype("m8[ns]"), {}),
    ]
    return kinds[rng.integers(len(kinds))]


def write_random_store(rng, path):
    version = int(rng.choice([2, 3]))
    sizes = {dim: int(rng.integers(1, 8)) for dim in "tzyx"[: rng.integers(1, 5)]}
    coords = {dim: random_coordinate(rng, length) for dim, length in sizes.items()}
    variables, encoding = {}, {}
    for name in "abc":
        dims = list(sizes)
        if name != "a":
            dims = [str(dim) for dim in rng.permutation(dims)[: rng.integers(0, len(dims) + 1)]]
        values, encoding[name] = random_variable(rng, [sizes[dim] for dim in dims])
        variables[name] = (dims, values)
        chunks = encoding[name]["chunks"] = tuple(int(rng.integers(1, 5)) for _ in dims)
        if version == 3 and dims and rng.random() < 0.4:
            encoding[name]["shards"] = tuple(n * int(rng.integers(1, 3)) for n in chunks)
        choices = {
            2: [nc.Blosc("lz4"), nc.Zstd(), nc.Zlib(), nc.LZ4(), nc.BZ2()],
            3: [codecs.BloscCodec(), codecs.ZstdCodec(), codecs.GzipCodec(), codecs.Crc32cCodec()],
        }[version]
        encoding[name]["compressors"] = [choices[rng.integers(len(choices))]]
    data = xr.Dataset(variables, {dim: c for dim, c in coords.items() if c is not None})
    data.to_zarr(path, zarr_format=version, encoding=encoding, consolidated=rng.random() < 0.5)
    return list(sizes)


def plain(value):
    if isinstance(value, dict):
        return complex(value["re"], value["im"])
    return None if pd.isna(value) else value


@pytest.mark.parametrize("seed", range(60))
def test_random_store_under_random_filters(lql, seed):
    rng = np.random.default_rng(seed)
    dims = write_random_store(rng, lql.folder / "s.zarr")
    frame = xr.open_zarr(lql.folder / "s.zarr", chunks=None).to_dataframe(dims).reset_index()
    queries, masks = [], []
    for terms in range(4):
        clauses, mask = ["true"], np.ones(len(frame), bool)
        for dim in rng.choice(dims, terms):
            label = frame[dim].iloc[rng.integers(len(frame))]
            sql, method = [("=", "eq"), ("<>", "ne"), ("<", "lt"), (">=", "ge")][rng.integers(4)]
            literal = str(label) if isinstance(label, np.number) else f"'{label}'"
            clauses.append(f"{dim} {sql} {literal}")
            mask &= getattr(frame[dim], method)(label).to_numpy()
        queries.append(f"SELECT * FROM 's.zarr' WHERE {' AND '.join(clauses)};")
        masks.append(mask)
    for query, mask, table in zip(queries, masks, lql.results("".join(queries)), strict=True):
        assert table.column_names == [*dims, *"abc"]
        for name in table.column_names:
            expected = [plain(value) for value in frame[name][mask].tolist()]
            assert [plain(value) for value in table[name].to_pylist()] == expected, (query, name)


LZMA_DELTA = [{"id": lzma.FILTER_DELTA, "dist": 4}, {"id": lzma.FILTER_LZMA2, "preset": 1}]
VERSION_2 = [
    (">f8", [nc.Delta(">f8")], nc.LZMA()),
    ("<i4", [nc.Delta("<i4", "<i2")], nc.LZMA(format=lzma.FORMAT_ALONE)),
    (">u1", [], nc.LZMA(format=lzma.FORMAT_RAW, filters=LZMA_DELTA)),
    ("<f8", [nc.Quantize(2, "<f8", "<f4")], nc.LZ4()),
    ("<f8", [nc.AsType("<f2", "<f8"), nc.Shuffle(2)], nc.GZip()),
    ("<f4", [nc.FixedScaleOffset(3, 7, "<f4", "<u2")], nc.Adler32()),
    ("<f4", [nc.BitRound(5)], nc.Fletcher32()),
    ("|b1", [nc.PackBits()], nc.CRC32C()),
    ("<f8", [], nc.PCodec()),
    (">c8", [], None),
    (">M8[D]", [], nc.Zstd(checksum=True)),
    ("<m8[ms]", [], nc.Blosc("zlib")),
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "filters", "compressor"), VERSION_2)
def test_version_2_types_and_filters(lql, dtype, filters, compressor, order):
    options = {"filters": filters, "compressors": compressor, "order": order, "zarr_format": 2}
    keys = {"name": "v2", "separator": "/" if order == "F" else "."}
    path = lql.folder / "a.zarr"
    array = zarr.create_array(
        path, shape=(5, 7), chunks=(2, 3), dtype=dtype, chunk_key_encoding=keys, **options
    )
    values = np.random.default_rng(1).uniform(3, 100, (4, 7))
    array[:4] = values > 50 if dtype == "|b1" else values.astype(dtype)
    ours = lql.table("SELECT value FROM 'a.zarr'")["value"].to_pylist()
    expected = pd.Series(array[...].astype(np.dtype(dtype).newbyteorder("=")).ravel()).tolist()
    assert list(map(plain, ours)) == list(map(plain, expected))


@pytest.mark.parametrize("calendar", ["standard", "julian", "noleap", "all_leap", "360_day"])
@pytest.mark.parametrize("units", ["hours since 1-1-1 00:00:0.0", "days since 1850-03-01 06:00"])
@pytest.mark.parametrize("first_year", [1400, 1600])
def test_calendars(lql, calendar, units, first_year):
    start = cftime.date2num(cftime.datetime(first_year, 1, 1, calendar=calendar), units)
    counts = start + np.arange(2000) * (100.25 if units.startswith("days") else 2406)
    attributes = {"units": units, "calendar": calendar}
    xr.Dataset(coords={"time": ("time", counts, attributes)}).to_zarr(lql.folder / "t.zarr")
    ours = lql.table("SELECT time FROM 't.zarr'")["time"].to_pylist()
    assert isinstance(ours[0], str) == (calendar != "standard" or first_year < 1582)
    expected = [date.isoformat() for date in cftime.num2date(counts, units, calendar)]
    assert [date if isinstance(date, str) else date.isoformat() for date in ours] == expected


@pytest.mark.parametrize("shards", [None, (8,)])
@pytest.mark.parametrize(
    "compressor",
    [codecs.BloscCodec(), codecs.ZstdCodec(), codecs.GzipCodec(), codecs.Crc32cCodec()],
)
def test_a_cut_off_chunk_is_named(lql, compressor, shards):
    path = lql.folder / "g.zarr"
    options = {"shape": (16,), "chunks": (4,), "shards": shards, "compressors": compressor}
    zarr.create_group(path).create_array("a", dtype="f8", **options)[:] = np.arange(1, 17)
    whole = (path / "a/c/1").read_bytes()
    for length in (0, 3, len(whole) // 2, len(whole) - 1):
        (path / "a/c/1").write_bytes(whole[:length])
        assert "g.zarr/a/c/1: " in lql.error("SELECT sum(a) FROM 'g.zarr'")


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize("dtype", ["<i2", "<c8", str])
def test_a_shard_within_other_codecs(lql, location, dtype):
    inner = [codecs.VLenUTF8Codec() if dtype is str else codecs.BytesCodec(), codecs.ZstdCodec()]
    shard = codecs.ShardingCodec(chunk_shape=(2, 3), codecs=inner, index_location=location)
    options = {"serializer": shard, "compressors": codecs.GzipCodec(), "chunks": (4, 6)}
    array = zarr.create_array(lql.folder / "a.zarr", shape=(4, 6), dtype=dtype, **options)
    values = np.arange(24).reshape(4, 6).astype(dtype)
    values[:2, 3:] = array.fill_value
    array[:] = values
    ours = lql.table("SELECT value FROM 'a.zarr'")["value"].to_pylist()
    assert list(map(plain, ours)) == values.ravel().tolist()


def test_stale_consolidated_metadata_can_be_bypassed(lql):
    xr.Dataset({"a": ("x", [1, 2])}).to_zarr(lql.folder / "s.zarr", zarr_format=2)
    zarr.open_array(lql.folder / "s.zarr/a", mode="r+").append(np.array([3]))
    count = "SELECT * FROM read_zarr('s.zarr', consolidated => {})"
    assert [len(lql.table(count.format(flag))) for flag in ("true", "false")] == [2, 3]


def test_only_the_needed_inner_chunks_of_a_shard_are_read(lql):
    options = {"shape": (64, 64), "chunks": (8, 8), "shards": (32, 32), "dtype": "i4"}
    zarr.create_array(lql.folder / "a.zarr", **options)[:] = 1
    window = "dim_0 = 9 AND dim_1 BETWEEN 30 AND 40"
    plan = lql.table(f"EXPLAIN ANALYZE SELECT * FROM 'a.zarr' WHERE {window}")
    assert "chunks_read=3," in plan["plan"][0].as_py()
