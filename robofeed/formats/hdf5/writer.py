"""ALOHA's layout of HDF5: `episode_N.hdf5`, as the ACT utilities read it."""

import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import h5py
import numpy as np

from robofeed.formats.writing.base import (
    COPY,
    BatchPosition,
    FrameSource,
    OutputEpisode,
    Plan,
    Schema,
    Target,
    can_copy,
)
from robofeed.formats.writing.values import RAGGED, SPOOL_BYTES, Kind
from robofeed.images.frames import Array, Camera, ChannelOrder
from robofeed.images.recoding import Frames

_IMAGES = "observations/images"
_INSTRUCTIONS = "language_instruction"


class Hdf5(Target):
    """Colour frames are either all raw or all encoded and zero-padded, as `compress` records."""

    name = reader = "hdf5"
    state_key, action_key = "observations/qpos", "action"
    own_keys = ("instruction", "compress_len", _IMAGES, f"{_IMAGES}_depth")
    own_attributes = ("compress", "control_hz")
    uniform = False
    holds_rate = True

    def camera_key(self, name: str, camera: Camera, number: int) -> str:
        if camera.depth:
            return f"{_IMAGES}_depth/{name.removesuffix('_depth')}"
        return f"{_IMAGES}/{name}"

    def holds(self, kind: Kind) -> bool:
        return kind.dtype != RAGGED and not kind.dtype.startswith(("datetime", "timedelta"))

    holds_attribute = holds

    def channel_order(self, schema: Schema) -> ChannelOrder:
        """BGR if readers will detect the file as ALOHA, whose recorders swap the channels."""
        aloha = {self.state_key, self.action_key} & schema.arrays.keys()
        groups = {key.partition("/")[0] for key in schema.arrays if "/" in key}
        rmbench = {"vision", "state"} <= groups  # Read back as RMBench, which is BGR too.
        return "bgr" if aloha or rmbench else "rgb"

    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        order = self.channel_order(schema)
        if camera.depth:
            return "raw"
        if frames.codec == "jpeg":
            return COPY if can_copy(camera, frames, order) else "jpeg"
        # After a resize nothing is copied. `can_copy` would only see the schema's new sizes.
        cameras = () if frames.size else schema.cameras.values()
        copying = any(can_copy(other, frames, order) for other in cameras)
        if copying or frames.codec == "lossless":
            return COPY if can_copy(camera, frames, order) else "png"
        return "raw"

    def write(
        self, takes: Iterable[OutputEpisode], out: Path, slot: BatchPosition, plan: Plan
    ) -> None:
        for take in takes:
            file = out / f"episode_{take.number}.hdf5"
            try:
                # `track_order` also lifts the limit of 64 kB on an attribute.
                with h5py.File(file, "w", track_order=True) as root:
                    _write_episode(root, take, out.parent)
            except RuntimeError as error:  # How h5py reports a write that fails as a file closes.
                found = re.search(r"errno = (\d+)", str(error))
                number = int(found[1]) if found else errno.EIO
                raise OSError(number, os.strerror(number), str(file)) from error


def _write_episode(root: h5py.File, take: OutputEpisode, scratch: Path) -> None:
    root.require_group(_IMAGES)
    for key, values in take.arrays.items():
        root[key] = _storable(values)
    if take.instruction:
        root["instruction"] = take.instruction
    if len(set(take.tasks)) > 1 and _INSTRUCTIONS not in take.arrays:
        root[_INSTRUCTIONS] = _storable(np.array(take.tasks, object))
    lengths = []
    for key, feed in take.feeds.items():
        if feed.treatment == "raw":
            _write_raw(root, key, feed, take.steps)
        else:
            lengths.append(_write_encoded(root, key, feed, scratch))
    if lengths:
        root["compress_len"] = np.array(lengths, np.float32)
    root.attrs["sim"], root.attrs["compress"] = False, bool(lengths)
    if take.control_hz:
        root.attrs["control_hz"] = take.control_hz
    for key, values in take.attributes.items():
        root.attrs[key] = _storable(values)


def _write_raw(root: h5py.File, key: str, feed: FrameSource, steps: int) -> None:
    dataset = None
    for step in range(steps):
        pixels = feed.pixels(step)
        pixels = pixels[..., 0] if feed.camera.depth else pixels
        if dataset is None:
            shape = pixels.shape
            dataset = root.create_dataset(key, (steps, *shape), pixels.dtype, chunks=(1, *shape))
        dataset.id.write_direct_chunk((step, *[0] * pixels.ndim), pixels.tobytes())


def _write_encoded(root: h5py.File, key: str, feed: FrameSource, scratch: Path) -> list[int]:
    with SpooledTemporaryFile(SPOOL_BYTES, dir=str(scratch)) as spool:
        lengths = [spool.write(frame) for frame in feed.encoded()]
        width = max(lengths)  # The longest frame sets the width of every row.
        dataset = root.create_dataset(key, (len(lengths), width), np.uint8, chunks=(1, width))
        spool.seek(0)
        for step, frame in enumerate(map(spool.read, lengths)):
            dataset.id.write_direct_chunk((step, 0), frame.ljust(width, b"\0"))
    return lengths


def _storable(values: Array) -> Any:
    if values.dtype != object:
        return values
    if all(isinstance(item, str) for item in values.flat):
        return values.astype(h5py.string_dtype())
    if not any(item.endswith(b"\0") for item in values.flat):
        return values.astype(bytes)
    rows = np.empty(values.shape, h5py.vlen_dtype(np.uint8))  # A string would lose its last zeros.
    for index, item in np.ndenumerate(values):
        rows[index] = np.frombuffer(item, np.uint8)
    return rows
