"""Diffusion Policy's replay buffer, in Zarr's format 2: its `ReplayBuffer` needs zarr-python 2."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from robofeed.errors import UsageError, require
from robofeed.formats.base import STEP_INSTRUCTIONS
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
from robofeed.formats.writing.values import BYTES, TEXT, Kind, as_bytes
from robofeed.formats.zarr.codecs import prepare_codecs
from robofeed.images.frames import Array, Camera
from robofeed.images.recoding import Frames

_BLOSC = {"id": "blosc", "cname": "zstd", "clevel": 3, "shuffle": 1, "blocksize": 0}
_JPEG = {"id": "imagecodecs_jpeg"}
_STRING_CODECS = {TEXT: {"id": "vlen-utf8"}, BYTES: {"id": "vlen-bytes"}}
_CHUNK_BYTES = 256 << 10
_TASKS = STEP_INSTRUCTIONS[0]


class Zarr(Target):
    """Each frame is a chunk, which a worker writes. `finish` joins the other arrays' rows.

    Every chunk is stored and the metadata's keys are sorted, as zarr-python 2 does it. By that
    the reader knows that a chunk which is missing has been lost.
    """

    name = reader = "zarr"
    state_key, action_key = "state", "action"
    own_attributes = ("episode_ends", "instruction", "control_hz")
    instruction_key = _TASKS
    separator = "_"
    holds_rate = True

    def __init__(self) -> None:
        require("zarr", extra="zarr")

    def camera_key(self, name: str, camera: Camera, number: int) -> str:
        return self.array_key(depth_name(name) if camera.depth else name)

    def array_key(self, key: str) -> str:
        """Flatten a key, as `ReplayBuffer` takes no groups within `data` or `meta`."""
        flat = key.strip("/").replace("/", "_").replace("\\", "_")
        return f"recorded_{flat}" if flat[:1] in ("", ".") or flat == "zarr.json" else flat

    attribute_key = array_key

    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        if camera.depth or frames.codec != "jpeg":
            return "raw"
        return COPY if camera.codec == "jpeg" and can_copy(camera, frames) else "jpeg"

    def write(
        self, takes: Iterable[OutputEpisode], out: Path, slot: BatchPosition, plan: Plan
    ) -> list[dict[str, Any]]:
        if plan.name.endswith(".zip"):
            raise UsageError(
                f"{plan.name}: `--to zarr` writes a folder, which Zarr would take for an archive.",
                fix="Name it NAME.zarr, and zip its contents afterwards.",
            )
        prepare_codecs()
        episodes = []
        for take in takes:
            _write_frames(take, out / "data")
            tasks = {_TASKS: np.array(take.tasks, object)}
            for group, values in (("data", {**tasks, **take.arrays}), ("meta", take.attributes)):
                for key, rows in values.items():
                    rows = rows if group == "data" else rows[np.newaxis]
                    _spool(out.parent / group / key, rows)
            facts = {"steps": take.steps, "instruction": take.instruction, "hz": take.control_hz}
            episodes.append({**facts, "changes": len(set(take.tasks)) > 1})
        return episodes

    def finish(self, batches: Sequence[Finished], out: Path, plan: Plan) -> None:
        prepare_codecs()
        episodes = [episode for batch in batches for episode in batch.report()]
        ends = np.cumsum([episode["steps"] for episode in episodes], dtype=np.int64)
        steps, schema = int(ends[-1]), plan.schema
        for group in ("", "data", "meta"):
            _write_json(out / group / ".zgroup", {"zarr_format": 2})
        for key, camera in schema.cameras.items():
            raw = self.treatment(camera, plan.frames, schema) == "raw"
            shape = (camera.height, camera.width, *(() if camera.depth else (3,)))
            kind = Kind(shape, camera.dtype if camera.depth else "uint8")
            _describe(out / "data" / key, kind, steps, 1, _BLOSC if raw else _JPEG)
        changes = any(episode["changes"] for episode in episodes)
        arrays = {**({_TASKS: Kind((), TEXT)} if changes else {}), **schema.arrays}
        groups = ("data", arrays, steps), ("meta", schema.attributes, len(episodes))
        for group, kinds, count in groups:
            for key, kind in kinds.items():
                spools = (batch.folder / group / key for batch in batches)
                rows = (rows for spool in spools for rows in _unspool(spool, kind))
                _write_rows(out / group / key, kind, count, rows)
        meta = {"episode_ends": (ends, "int64")}
        if any(instructions := [episode["instruction"] for episode in episodes]):
            meta["instruction"] = np.array(instructions, object), TEXT
        if any(episode["hz"] for episode in episodes):
            rates = [episode["hz"] or math.nan for episode in episodes]
            meta["control_hz"] = np.array(rates), "float64"
        for key, (values, dtype) in meta.items():
            _write_rows(out / "meta" / key, Kind((), dtype), len(values), [values])


def _write_frames(take: OutputEpisode, data: Path) -> None:
    from numcodecs import get_codec

    blosc = get_codec(_BLOSC)
    for key, feed in take.feeds.items():
        (data / key).mkdir(parents=True, exist_ok=True)
        suffix = ".0.0" if feed.camera.depth else ".0.0.0"
        for step in range(take.steps):
            if feed.treatment == "raw":
                chunk = blosc.encode(np.ascontiguousarray(feed.pixels(step)))
            else:
                chunk = feed.encode(step)
            (data / key / f"{take.first_step + step}{suffix}").write_bytes(chunk)


def _spool(file: Path, rows: Array) -> None:
    """Add rows to a scratch file. Strings go as their lengths and bytes, to need no pickle."""
    pieces = [rows]
    if rows.dtype == object:
        items = [as_bytes(item) for item in rows.flat]
        lengths = np.array([len(item) for item in items], np.int64).reshape(rows.shape)
        pieces = [lengths, np.frombuffer(b"".join(items), np.uint8)]
    file.parent.mkdir(exist_ok=True)
    with file.open("ab") as stream:
        for piece in pieces:
            npy.write_array(stream, piece, allow_pickle=False)


def _unspool(file: Path, kind: Kind) -> Iterator[Array]:
    with file.open("rb") as stream:
        while stream.tell() < file.stat().st_size:
            rows = npy.read_array(stream)
            if kind.is_string:
                pieces = np.split(npy.read_array(stream), np.cumsum(rows)[:-1])
                items = [
                    p.tobytes().decode() if kind.dtype == TEXT else p.tobytes() for p in pieces
                ]
                rows = np.array(items, object).reshape(rows.shape)
            yield rows


def _write_rows(folder: Path, kind: Kind, count: int, pieces: Iterable[Array]) -> None:
    """Write an array from consecutive runs of its rows, holding one chunk at a time."""
    from numcodecs import get_codec

    dtype = np.dtype(object if kind.is_string else kind.dtype)
    size = max(min(_CHUNK_BYTES // (math.prod(kind.shape) * dtype.itemsize), count), 1)
    _describe(folder, kind, count, size, _BLOSC)
    codecs = [get_codec(config) for config in (_STRING_CODECS.get(kind.dtype), _BLOSC) if config]
    blank = {TEXT: "", BYTES: b""}.get(kind.dtype, 0)
    chunk, done = np.full((size, *kind.shape), blank, dtype), 0
    for rows in pieces:
        while len(rows):
            start = done % size
            taken, rows = rows[: size - start], rows[size - start :]
            chunk[start : start + len(taken)] = taken
            done += len(taken)
            if done % size == 0 or done == count:
                chunk[start + len(taken) :] = blank
                data: Any = chunk
                for codec in codecs:
                    data = codec.encode(data)
                (folder / f"{(done - 1) // size}{'.0' * len(kind.shape)}").write_bytes(data)


def _describe(folder: Path, kind: Kind, count: int, size: int, compressor: Any) -> None:
    metadata = {
        "zarr_format": 2,
        "shape": [count, *kind.shape],
        "chunks": [size, *kind.shape],
        "dtype": "|O" if kind.is_string else np.dtype(kind.dtype).str,
        "filters": [_STRING_CODECS[kind.dtype]] if kind.is_string else None,
        "compressor": compressor,
        "fill_value": None,
        "order": "C",
    }
    _write_json(folder / ".zarray", metadata)


def _write_json(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content, indent=4, sort_keys=True))
