"""Serialise a sample for a slot. docs/stored-formats.md gives the format."""

import json
import os
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import xxhash

from robofeed.feed.sample import Sample
from robofeed.images.frames import Array, Camera, Frame
from robofeed.profile import SampleSettings

_STAMP = struct.Struct("<Q")
_MAGIC = b"RFSMP002"
_MAGICS = (_MAGIC, b"RFSMP001")
_PREFIX = struct.Struct("<8sQI")  # magic and version, the head's checksum, the head's bytes
# The frames' checksum, step, action_end, frames a camera, and the bytes of the three texts.
_COUNTS = struct.Struct("<Q6I")
_HEAD_AT = _STAMP.size + _PREFIX.size
_START = struct.Struct("<Q8sQIQ6I")  # the stamp, the prefix and the counts
_FIRST_READ = 16384
_PIXELS_MAGIC = b"RFP1"
_PIXELS = struct.Struct("<4s4sIII")  # magic, dtype, height, width, channels
_FLOAT = np.dtype("<f4")


class _Schema(NamedTuple):
    """The header fields that most samples of a dataset share, parsed once."""

    dataset: str
    control_hz: float
    state_history: int
    action_chunk: int
    state_dimensions: Sequence[int]
    action_dimensions: Sequence[int]
    cameras: Mapping[str, Camera]
    # Version 1 has none of these.
    start: int = 0
    strides: Sequence[int] = (1, 1, 1)
    """Of the state, the action and the frames."""
    extras: Mapping[str, tuple[str, Sequence[int]]] = {}
    """The type of each, and the shape of a row."""


def stamp(draw: int) -> bytes:
    """Return a slot's first bytes: its draw number, which exposes stale content."""
    return _STAMP.pack(draw)


def sample_encoder(template: Sample, settings: SampleSettings) -> Callable[[Sample], list[bytes]]:
    """Return a function that serialises this episode's samples, without the stamp."""
    schema = _Schema(
        template.dataset,
        template.control_hz,
        settings.state_history,
        settings.action_chunk,
        template.state_dimensions,
        template.action_dimensions,
        template.cameras,
        strides=(template.state_stride, template.action_stride, template.image_stride),
        extras={key: (rows.dtype.str, rows.shape[1:]) for key, rows in template.extras.items()},
    )

    @lru_cache(maxsize=1)
    def pack_texts(instruction: str, start: int) -> tuple[list[int], bytes]:
        described = json.dumps(schema._replace(start=start)._asdict(), default=vars)
        texts = [
            t.encode(errors="surrogatepass") for t in (described, template.episode, instruction)
        ]
        text = b"".join(texts)
        return list(map(len, texts)), text + bytes(-len(text) % 4)  # Aligns the floats after it.

    def encode(sample: Sample) -> list[bytes]:
        lengths, text = pack_texts(sample.instruction, sample.start)
        encoded = [_frame_bytes(f) for role in schema.cameras for f in sample.frames[role]]
        checksum = xxhash.xxh3_64()
        for frame in encoded:
            checksum.update(frame)
        history = len(encoded) // max(len(schema.cameras), 1)
        counts = (checksum.intdigest(), sample.step, sample.action_end, history, *lengths)
        sizes = struct.pack(f"<{len(encoded)}I", *map(len, encoded))
        vectors = (sample.state, sample.action, sample.episode_state)
        floats = (vector.astype("<f4", copy=False).tobytes() for vector in vectors)
        extras = (sample.extras[key].tobytes() for key in schema.extras)
        head = b"".join([_COUNTS.pack(*counts), text, sizes, *floats, *extras])
        return [_PREFIX.pack(_MAGIC, xxhash.xxh3_64_intdigest(head), len(head)), head, *encoded]

    return encode


def read_sample(descriptor: int, draw: int) -> Sample | None:
    """Read a slot without copying its frames. None if it is partly written or damaged."""
    head = os.pread(descriptor, _FIRST_READ, 0)
    if len(head) < _START.size:
        return None
    stamped, magic, checksum, length, frames_checksum, step, action_end, history, *texts = (
        _START.unpack_from(head)
    )
    end = _HEAD_AT + length
    if end > len(head):
        head = os.pread(descriptor, min(end, os.fstat(descriptor).st_size), 0)
    hashed_head = xxhash.xxh3_64_intdigest(head[_HEAD_AT:end])
    if magic not in _MAGICS or (stamped, checksum) != (draw, hashed_head):
        return None

    episode_at = _START.size + texts[0]
    instruction_at = episode_at + texts[1]
    at = instruction_at + texts[2]
    schema = _parse_schema(head[_START.size : episode_at])
    episode = head[episode_at:instruction_at].decode("utf-8", "surrogatepass")
    instruction = head[instruction_at:at].decode("utf-8", "surrogatepass")
    at += -at % 4
    sizes = struct.unpack_from(f"<{history * len(schema.cameras)}I", head, at)
    at += 4 * len(sizes)
    width = len(schema.state_dimensions)
    state = np.ndarray((schema.state_history, width), _FLOAT, head, at)
    at += state.nbytes
    action = np.ndarray((schema.action_chunk, len(schema.action_dimensions)), _FLOAT, head, at)
    episode_state = np.ndarray((3, width), _FLOAT, head, at + action.nbytes)
    at += action.nbytes + episode_state.nbytes
    extras: dict[str, Array] = {}
    for key, (dtype, row) in schema.extras.items():
        extras[key] = np.ndarray((schema.state_history, *row), dtype, head, at)
        at += extras[key].nbytes

    encoded, hashed = [], xxhash.xxh3_64()
    for size in sizes:
        encoded.append(os.pread(descriptor, size, end))
        hashed.update(encoded[-1])
        end += size
    if hashed.intdigest() != frames_checksum:
        return None
    return Sample(
        dataset=schema.dataset,
        episode=episode,
        step=step,
        action_end=action_end,
        instruction=instruction,
        control_hz=schema.control_hz,
        state=state,
        action=action,
        episode_state=episode_state,
        state_dimensions=schema.state_dimensions,
        action_dimensions=schema.action_dimensions,
        cameras=schema.cameras,
        frames={
            role: list(map(_frame_of, encoded[index * history : (index + 1) * history]))
            for index, role in enumerate(schema.cameras)
        },
        start=schema.start,
        state_stride=schema.strides[0],
        action_stride=schema.strides[1],
        image_stride=schema.strides[2],
        extras=extras,
    )


def _frame_bytes(frame: Frame) -> bytes:
    if isinstance(frame, bytes):
        return frame
    header = _PIXELS.pack(_PIXELS_MAGIC, frame.dtype.str.encode(), *np.atleast_3d(frame).shape)
    return header + np.ascontiguousarray(frame).data


def _frame_of(data: bytes) -> Frame:
    if not data.startswith(_PIXELS_MAGIC):
        return data
    _, dtype, *shape = _PIXELS.unpack_from(data)
    return np.ndarray(shape, dtype.rstrip(b"\0").decode(), data, _PIXELS.size)


@lru_cache(maxsize=1024)
def _parse_schema(described: bytes) -> _Schema:
    fields = json.loads(described)
    cameras = {role: Camera(**camera) for role, camera in fields["cameras"].items()}
    dimensions = {key: tuple(fields[key]) for key in ("state_dimensions", "action_dimensions")}
    return _Schema(**fields | dimensions | {"cameras": cameras})
