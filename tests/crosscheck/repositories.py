"""Writes Icechunk repositories with the `icechunk` of the Python that runs it.

Usage: repositories.py FOLDER SEED. It makes `FOLDER/repo`, with virtual chunks in `FOLDER/files`,
and `FOLDER/read.json`, which has what `icechunk` itself reads from each version.
"""

import json
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import icechunk as ic
import numpy as np
import zarr

COLUMNS = 4


def create(folder, rng):
    files = folder / "files"
    files.mkdir(parents=True)
    config = ic.RepositoryConfig.default()
    config.inline_chunk_threshold_bytes = int(rng.choice([0, 40, 512]))
    every = {ic.ManifestSplitDimCondition.Axis(0): 2}
    split = ic.ManifestSplittingConfig.from_dict({ic.ManifestSplitCondition.AnyArray(): every})
    config.manifest = ic.ManifestConfig(splitting=split)
    named = {"name": "files"} if has_format_2() else {}
    store = ic.local_filesystem_store(str(files))
    config.set_virtual_chunk_container(ic.VirtualChunkContainer(prefix(folder), store, **named))
    storage = ic.local_filesystem_storage(str(folder / "repo"))
    return ic.Repository.create(storage, config, {prefix(folder): None})


def has_format_2():
    return not ic.__version__.startswith("1.")


def prefix(folder):
    return f"file://{folder}/files/"


def write_first(store, folder, rng):
    """`a` has chunks that were never written, and `v` has only virtual ones."""
    steps, dims = int(rng.integers(9, 14)), {"dimension_names": ["t", "x"], "fill_value": np.nan}
    group = zarr.create_group(store, attributes={"title": "seeded"})
    group.create_array("t", data=np.arange(steps) * 10, chunks=(3,), dimension_names=["t"])
    group.create_array("scale", data=np.array(rng.random()))
    chunks = (int(rng.integers(1, 3)), int(rng.integers(1, COLUMNS + 1)))
    shards = (2 * chunks[0], chunks[1]) if rng.random() < 0.4 else None
    shape = {"shape": (steps, COLUMNS), "dtype": "f8", **dims}
    group.create_array("a", chunks=chunks, shards=shards, **shape)[:-4] = rng.random()
    group["a"][:3] = rng.random((3, COLUMNS))
    group.create_group("inner").create_array("b", data=np.arange(5), dimension_names=["y"])
    group.create_array("v", chunks=(1, COLUMNS), compressors=None, **shape)
    (folder / "files/raw v.bin").write_bytes(b"head" + rng.random((steps, COLUMNS)).tobytes())
    later = datetime.now(UTC) + timedelta(seconds=1)
    for step in range(steps):
        place = "vcc://files/" if has_format_2() and step % 2 else prefix(folder)
        where = {"offset": 4 + 8 * COLUMNS * step, "length": 8 * COLUMNS, "checksum": later}
        store.set_virtual_ref(f"v/c/{step}/0", place + "raw v.bin", **where)


def grow(store, rng):
    group = zarr.open_group(store)
    steps = group["t"].shape[0]
    group["t"].append(np.arange(steps, steps + 2) * 10)
    group["a"].append(rng.random((2, COLUMNS)))
    group["v"].resize((steps + 2, COLUMNS))


def correct(store, rng):
    zarr.open_group(store)["a"][1:6:2, 1] = rng.random(3)


def commit(repository, branch, message, change):
    session = repository.writable_session(branch)
    change(session.store)
    return session.commit(message, metadata={"by": change.__name__, "length": len(message)})


def as_read(repository, **version):
    group = zarr.open_group(repository.readonly_session(**version).store, mode="r")
    history = [
        [entry.id, entry.parent_id, entry.message] for entry in repository.ancestry(**version)
    ]
    return {
        "history": history,
        **{name: group[name][...].tolist() for name in ["t", "a", "v", "scale"]},
    }


def main(folder, seed):
    rng = np.random.default_rng(seed)
    repository = create(folder, rng)
    first = commit(repository, "main", "first", lambda store: write_first(store, folder, rng))
    repository.create_tag("v1.0", first)
    repository.create_tag("gone", first)
    repository.delete_tag("gone")
    repository.create_branch("trial é#", first)
    commit(repository, "trial é#", "corrected", lambda store: correct(store, rng))
    second = commit(repository, "main", "grown", lambda store: grow(store, rng))
    commit(repository, "main", "corrected too", lambda store: correct(store, rng))
    read = {
        "": as_read(repository, branch="main"),
        ", branch => 'trial é#'": as_read(repository, branch="trial é#"),
        ", tag => 'v1.0'": as_read(repository, tag="v1.0"),
        f", snapshot => '{second}'": as_read(repository, snapshot_id=second),
    }
    (folder / "read.json").write_text(json.dumps(read))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]))
