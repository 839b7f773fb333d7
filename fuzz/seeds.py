"""Writes each fuzz target's first inputs and its dictionary into a folder."""

import gzip
import hashlib
import io
import json
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numcodecs as nc
import numpy as np
import shapefile
import shapely
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec

SOURCE = Path(__file__).parents[1] / "src"
Seeds = Iterator[bytes]


def binary() -> Seeds:
    for choice, values in enumerate([2, 8, 12, 12]):
        for order in "<>":
            numbers = np.array([8, 8, 8, 4, 3, 2, 5, 2, 1, *range(2 * values)], f"{order}f8")
            yield from (bytes([choice + flags]) + numbers.tobytes() for flags in (0, 4, 8))


def text() -> Seeds:
    pairs = "Bin_index Time Op1_index Op2_index Correlation\n1 1 1 1 1.5D-03\n2 1 1 2 0.12-100\n"
    singles = '# note\r\n"Bin_index";"Op_index";"Vac_exp"\r\n1;1;0,25\r\n2.0;1;NaN\r\n'
    for choice, table in [(3, pairs), (3, pairs.replace(" ", ",") * 2), (0, singles)]:
        for content in table.encode(), table.encode("utf-16"), gzip.compress(table.encode()):
            yield from (bytes([choice + flags]) + content for flags in (0, 4, 8))


def layout() -> Seeds:
    header = b"n i4, _ V2, sizes u1[2], name S4\n"
    record = b"nc i4, c f4[t = (n + 1) // 2, mu = sizes[1]]; z >c8[mu], _ i2[n % 2]\n"
    for choice in range(8):
        order = "<>"[choice & 1]
        parts = [np.array(3, f"{order}i4").tobytes() + b"..\x02\x01run1", bytes(20), bytes(18)]
        if choice & 2:
            marks = [np.array(len(part), f"{order}i4").tobytes() for part in parts]
            parts = [mark + part + mark for mark, part in zip(marks, parts, strict=True)]
        yield bytes([choice]) + header + record + b"".join(parts + parts[1:])


def columns() -> Seeds:
    tables = [
        "# t E\n1 1.5D-03 ! note\n2 NaN\n",
        'Run 1\r\n"a";"b"\r\n1;0,25\r\n;NA',
        ",0,1\n0,1,.5\n",
    ]
    for table in tables:
        yield from (table.encode(), table.encode("utf-16"), gzip.compress(table.encode()))


def regions() -> Seeds:
    shape = shapely.box(-20, 0, 100, 50) - shapely.box(1, 1, 5, 5)
    feature = {"type": "Feature", "properties": {"name": "a"}, "geometry": shape.__geo_interface__}
    yield b"json\n" + json.dumps({"type": "FeatureCollection", "features": [feature]}).encode()
    yield f'csv\nname,geometry\na,"{shape.wkt}"\n'.encode()
    shapes, table = io.BytesIO(), io.BytesIO()
    with shapefile.Writer(shp=shapes, shx=io.BytesIO(), dbf=table) as file:
        for kind in "CNLD":
            file.field(kind, kind)
        file.shape(shape.__geo_interface__)
        file.record("a", 1, True, "20200101")
    yield b"shp\n" + shapes.getvalue() + b"dbf!" + table.getvalue()


def metadata() -> Seeds:
    field = (("t", "x"), np.ones((2, 2), "i2"), {"scale_factor": 0.5, "missing_value": 7})
    times = ("t", [0, 1], {"units": "days since 2000-01-01", "calendar": "noleap"})
    letters = (("x", "n"), np.array([[b"a"], [b"b"]]))
    stores = [xr.Dataset({"a": field}, {"t": times}), xr.Dataset({"s": letters}, {"h": 2.0})]
    for data in stores:
        for version, consolidated in [(2, False), (2, True), (3, False), (3, True)]:
            with tempfile.TemporaryDirectory() as folder:
                plain = {name: {"compressors": None} for name in data.variables}
                options: Any = {"zarr_format": version, "consolidated": consolidated}
                data.to_zarr(folder, encoding=plain, **options)
                files = [path for path in Path(folder).rglob("*") if path.is_file()]
                yield b"\xff".join(
                    f"{path.relative_to(folder)}\n".encode() + compact(path) for path in files
                )


def compact(path: Path) -> bytes:
    is_json = path.name.startswith((".z", "zarr."))
    return json.dumps(json.loads(path.read_text())).encode() if is_json else path.read_bytes()


def times() -> Seeds:
    references = ["1-1-1 00:00:0.0", "1970/01/01", "01-JAN-1970 12:00 +05:30", "-4713-01-01T12Z"]
    calendars = ["standard", "proleptic_gregorian", "julian", "noleap", "360_day"]
    for dtype in "<i8", "<f8", "<M8[D]", "<m8[10ms]":
        counts = np.array([-3, 0, 10**6], "<f8" if dtype == "<f8" else "<i8").tobytes()
        for calendar in calendars:
            for units in ["hours", *(f"days since {date}" for date in references)]:
                yield f"{units}\n{calendar}\n{dtype}\n".encode() + counts


def codecs() -> Seeds:
    compressors = [nc.Blosc(), nc.Zstd(), nc.Zlib(), nc.GZip(), nc.BZ2(), nc.LZ4(), nc.LZMA()]
    compressors += [nc.CRC32(), nc.CRC32C(), nc.Adler32(), nc.Fletcher32(), nc.PCodec()]
    filters = [nc.Delta("<f8"), nc.Quantize(2, "<f8", "<f4"), nc.AsType("<f2", "<f8")]
    filters += [nc.FixedScaleOffset(3, 7, "<f8", "<u2"), nc.Shuffle(8), nc.BitRound(5)]
    old: list[dict[str, Any]] = [{"compressors": compressor} for compressor in compressors]
    old += [{"filters": [codec], "order": "F"} for codec in filters]
    old += [{"dtype": "?", "filters": [nc.PackBits()]}]
    old += [{"dtype": dtype} for dtype in (str, "U3", "S3", ">c8", "M8[s]")]
    inner = ShardingCodec(chunk_shape=(1, 2))
    new: list[dict[str, Any]] = [
        {"filters": [TransposeCodec(order=(1, 0))]},
        {"dtype": str},
        {"chunks": (1, 2), "shards": (3, 4)},
        {"serializer": inner, "compressors": GzipCodec()},
        {"serializer": ShardingCodec(chunk_shape=(3, 2), codecs=[inner])},
        {"serializer": inner, "compressors": Crc32cCodec()},
    ]
    for version, arrays in [(2, old), (3, new)]:
        for options in arrays:
            yield first_chunk({"dtype": "<f8", "compressors": None, **options}, version)


def first_chunk(options: dict[str, Any], version: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        array = zarr.create_array(folder, shape=(3, 4), zarr_format=version, **options)
        array[:] = np.arange(1, 13).reshape(3, 4).astype(options["dtype"])
        document, chunk = (".zarray", "0.0") if version == 2 else ("zarr.json", "c/0/0")
        return compact(Path(folder, document)) + b"\n" + Path(folder, chunk).read_bytes()


def written(write: Callable[[Path], object]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "file"))
        return Path(folder, "file").read_bytes()


def netcdf() -> Seeds:
    field = (("t", "x"), np.ones((2, 3), "i2"), {"scale_factor": 0.5, "valid_range": [0, 9]})
    times = ("t", [0.0, 1.0], {"units": "days since 2000-01-01"})
    data = xr.Dataset({"a": field, "s": ("x", ["a", "bc", ""])}, {"t": times}, {"title": "x"})
    for form in "NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA", "NETCDF4":
        for unlimited in [], ["t"]:
            options: Any = {"format": form, "unlimited_dims": unlimited, "engine": "netcdf4"}
            yield written(partial(data.to_netcdf, **options))


def hdf5_file(path: Path, version: str, values: Any, **options: Any) -> None:
    with h5py.File(path, "w", libver=version) as file:
        file.create_dataset("pi.ll", data=values, **options).attrs.update(units="K", n=[1, 2])
        file["link"] = h5py.SoftLink("/pi.ll")


def hdf5() -> Seeds:
    numbers = np.arange(12.0).reshape(3, 4)
    layouts: list[dict[str, Any]] = [{}, {"chunks": (3, 4), "compression": "lzf"}]
    layouts += [{"chunks": (2, 2), "maxshape": most} for most in (None, (None, 4), (None, None))]
    layouts += [{"compression": "gzip", "shuffle": True, "fletcher32": True}, {"scaleoffset": 2}]
    layouts += [{"compression": "szip", "compression_opts": ("nn", 4)}]
    records = np.zeros(2, [("n", ">i4"), ("name", "S3"), ("x", "f4")])
    others = [numbers * 1j, numbers > 5, records, np.array(["a", "bc"], h5py.string_dtype())]
    # The earliest version has no checksums, and so lets damage in deepest.
    for version in "earliest", "latest":
        for layout in layouts:
            yield written(partial(hdf5_file, version=version, values=numbers, **layout))
        for values in others:
            yield written(partial(hdf5_file, version=version, values=values))


def references() -> Seeds:
    array = {"zarr_format": 2, "shape": [4], "chunks": [1], "dtype": "<f8", "order": "C"}
    array |= {"fill_value": None, "filters": None, "compressor": None}
    target = "memory://fuzz/input/values"
    keys: dict[str, Any] = {".zgroup": '{"zarr_format": 2}', "v/.zarray": json.dumps(array)}
    keys |= {"v/.zattrs": {"_ARRAY_DIMENSIONS": ["x"]}, "v/0": [target, 8, 8], "v/1": "12345678"}
    keys |= {"v/2": "base64:AAAAAAAAAAA="}
    yield json.dumps(keys).encode()
    keys |= {"v/3": ["{{u}}", 0, 8]}
    yield json.dumps({"version": 1, "templates": {"u": target}, "refs": keys}).encode()


def foreign() -> Seeds:
    data = [{"id": "A", "replica": [{"name": "A|1", "deltas": [[1, 0.5, 0], [3, -0.5, 0]]}]}]
    entry = {"type": "List", "layout": "2", "value": [1.5, 2.5], "data": data, "tag": ["a", "b"]}
    document = {"description": {"OBSDICT": {"pi": "DICTOBS0"}}, "obsdata": [entry]}
    texts = [
        "pi.ll 1.5 2e-1 # a\npi.ls = [1, 2]\npi.ll 1,5 3\n",
        "0 1 1.5\n1 1 2.5\n0 2 1D0\n1 2 3",
    ]
    files = [text.encode() for text in [*texts, json.dumps(document)]]
    files += [gzip.compress(file) for file in files] + [texts[0].encode("utf-16")]
    for shape in (4,), (3, 4), (3, 4, 2):
        files += [written(partial(hdf5_file, version="earliest", values=np.ones(shape)))]
    yield from (bytes([choice]) + file for file in files for choice in (0, 1, 2, 3, 4, 12))


def splitter() -> Seeds:
    yield b"SELECT ';' AS \";\", `a;` -- it's;\n/* /* ; */ */; \\d t\nSELECT $1"
    yield rb"SELECT $$a;'$$, $x$ $$; $x$, E'\';', U&'a', r'\', x'ab', a$$b; SELECT 1e'';"


def dictionary(folder: str) -> list[bytes]:
    """The short texts that the parsers' source mentions, and numbers at the edges of types."""
    code = "".join(path.read_text() for path in SOURCE.glob(folder))
    words = {word.encode() for word in re.findall(r'"([\w./<>|-]{2,24})"', code)}
    edges = [
        sign * 2**bits + by for bits in (0, 16, 31, 32, 63) for sign in (1, -1) for by in (0, -1)
    ]
    return [*words, *(b"%d" % n for n in edges), *(np.float64(n).tobytes() for n in edges)]


TARGETS: list[tuple[Callable[[], Seeds], str]] = [
    (binary, "formats/correlator/header.rs"),
    (text, "formats/**/text/*.rs"),
    (metadata, "formats/zarr/*.rs"),
    (times, "formats/time/*.rs"),
    (codecs, "formats/zarr/codec/*.rs"),
    (splitter, "session/splitter.rs"),
    (netcdf, "formats/netcdf/*.rs"),
    (hdf5, "formats/netcdf/hdf5/*.rs"),
    (references, "formats/references/*.rs"),
    (foreign, "formats/correlator/foreign/*.rs"),
    (layout, "formats/binary/*.rs"),
    (columns, "formats/columns/*.rs"),
    (regions, "formats/regions/*.rs"),
]


def main(work: Path) -> None:
    warnings.simplefilter("ignore")
    for seeds, sources in TARGETS:
        folder = work / seeds.__name__
        folder.mkdir(parents=True, exist_ok=True)
        for seed in seeds():
            (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
        entries = ("".join(f"\\x{byte:02x}" for byte in word) for word in dictionary(sources))
        folder.with_suffix(".dict").write_text("".join(f'"{entry}"\n' for entry in entries))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
