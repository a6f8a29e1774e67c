"""The step-keyed LMDB that `LMDBDataset` reads: a pickle under `NAME_STEP` for every value."""

import pickle
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import lmdb
import numpy as np

from robofeed.formats.step_lmdb import tensors
from robofeed.formats.store.copying import lmdb_fault
from robofeed.formats.writing.base import (
    COPY,
    BatchPosition,
    Finished,
    OutputEpisode,
    Plan,
    Schema,
    Target,
    can_copy,
    depth_name,
)
from robofeed.formats.writing.values import as_bytes
from robofeed.images.frames import Camera
from robofeed.images.recoding import Frames

_PAIRS = "pairs"
_SIZES = struct.Struct("<II")
_COMMIT_BYTES = 32 << 20


class StepLmdb(Target):
    """LMDB allows one writer, so workers write pairs to files, and `finish` inserts them."""

    name = reader = "step-lmdb"
    state_key, action_key = "robot_obs", "cont_action"
    holds_instructions = False
    own_keys = ("cur_step", "cur_episode", "episode_start", "episode_end", "inst")
    attributes_apart = False

    def camera_key(self, name: str, camera: Camera, number: int) -> str:
        if camera.depth:
            return depth_name(name)
        return "rgb" if number == 0 else f"rgb_{name.removeprefix('rgb_')}"

    def array_key(self, key: str) -> str:
        """Rename `rgb_…` and `inst_…`, which readers treat as a camera and an attribute."""
        return f"recorded/{key}" if f"{key}_".startswith(("rgb_", "inst_")) else key

    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        if camera.depth:
            return "raw"
        if frames.codec == "lossless":
            return COPY if can_copy(camera, frames) else "png"
        return COPY if camera.codec == "jpeg" and can_copy(camera, frames) else "jpeg"

    def write(
        self, takes: Iterable[OutputEpisode], out: Path, slot: BatchPosition, plan: Plan
    ) -> int:
        steps = 0
        with (out.parent / _PAIRS).open("wb") as file:
            for take in takes:
                steps += take.steps
                for name, value in _pairs(take):
                    key = as_bytes(name)
                    file.writelines([_SIZES.pack(len(key), len(value)), key, value])
        return steps

    def finish(self, batches: Sequence[Finished], out: Path, plan: Plan) -> None:
        (out / "data.mdb").unlink(missing_ok=True)
        try:
            with lmdb.open(str(out), lock=False, sync=False, mode=0o777) as database:
                for batch in batches:
                    for pairs in _read_pairs(batch.folder / _PAIRS):
                        _commit(database, pairs)
                last = sum(batch.report() for batch in batches) - 1
                _commit(database, [(b"cur_step", _plain(last))])
        except lmdb.Error as error:
            raise lmdb_fault(error, out) from error


def _pairs(take: OutputEpisode) -> Iterator[tuple[str, bytes]]:
    number, first = take.number, take.first_step
    yield f"inst_{number}", _plain(take.instruction)
    yield f"episode_start_{number}", _plain(first)
    yield f"episode_end_{number}", _plain(first + take.steps - 1)
    for key, value in take.attributes.items():
        yield f"{key}_{number}", tensors.dumps(value)
    for step in range(take.steps):
        yield f"cur_episode_{first + step}", _plain(number)
        for key, rows in take.arrays.items():
            yield f"{key}_{first + step}", tensors.dumps(rows[step, ...])
        for key, feed in take.feeds.items():
            raw = feed.camera.depth
            frame = feed.pixels(step) if raw else np.frombuffer(feed.encode(step), np.uint8)
            yield f"{key}_{first + step}", tensors.dumps(frame)


def _plain(value: int | str) -> bytes:
    return pickle.dumps(value, protocol=4)


def _read_pairs(path: Path) -> Iterator[list[tuple[bytes, bytes]]]:
    with path.open("rb") as file:
        pairs, start = [], 0
        while sizes := file.read(_SIZES.size):
            key_size, value_size = _SIZES.unpack(sizes)
            pairs.append((file.read(key_size), file.read(value_size)))
            if file.tell() - start >= _COMMIT_BYTES:
                yield pairs
                pairs, start = [], file.tell()
        yield pairs


def _commit(database: lmdb.Environment, pairs: list[tuple[bytes, bytes]]) -> None:
    while True:
        try:
            with database.begin(write=True) as transaction:
                transaction.cursor().putmulti(pairs)
            return
        except lmdb.MapFullError:
            database.set_mapsize(2 * max(database.info()["map_size"], _COMMIT_BYTES))
