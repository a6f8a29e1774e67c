"""RLDS: `DESTINATION/1.0.0`, which `tfds.builder_from_directory` loads."""

import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from robofeed.errors import DataError
from robofeed.formats.rlds import tfds
from robofeed.formats.writing.base import (
    COPY,
    BatchPosition,
    Finished,
    FrameSource,
    OutputEpisode,
    Plan,
    Schema,
    Target,
)
from robofeed.formats.writing.values import TEXT, Kind
from robofeed.images.frames import Camera
from robofeed.images.recoding import Frames

_METADATA = "episode_metadata/"
_INSTRUCTION = "language_instruction"
_FLAGS = ("is_first", "is_last", "is_terminal")


class Rlds(Target):
    """Writes one shard per batch."""

    name = reader = "rlds"
    state_key, action_key = "observation/state", "action"
    instruction_key = _INSTRUCTION
    holds_splits = True

    def attribute_key(self, key: str) -> str:
        return _METADATA + "/".join(filter(None, key.removeprefix(_METADATA).split("/")))

    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        return "zlib" if camera.depth else super().treatment(camera, frames, schema)

    def write(
        self, takes: Iterable[OutputEpisode], out: Path, slot: BatchPosition, plan: Plan
    ) -> int:
        name = tfds.shard_name(_name(plan.name), _name(slot.split), *slot[2:])
        (out / tfds.VERSION).mkdir()
        count = 0
        with (out / tfds.VERSION / name).open("wb") as shard:
            for take in takes:
                try:
                    tfds.write_record(shard, _steps(take), take.attributes, out.parent)
                except tfds.TooLarge:
                    raise DataError(
                        f"Episode {take.number} is over 2 GB, the most that RLDS holds in one.",
                        fix="Make it smaller with `--frames jpeg` or `--resize`.",
                    ) from None
                count += 1
        return count

    def finish(self, batches: Sequence[Finished], out: Path, plan: Plan) -> None:
        schema = plan.schema
        kinds = {**dict.fromkeys(_FLAGS, Kind((), "bool")), _INSTRUCTION: Kind((), TEXT)}
        steps = {key: tfds.tensor(kind) for key, kind in {**kinds, **schema.arrays}.items()}
        for key, camera in schema.cameras.items():
            size, codec = (camera.height, camera.width), self.treatment(camera, plan.frames, schema)
            if camera.depth:
                steps[key] = tfds.tensor(Kind((*size, 1), camera.dtype), codec)
            else:
                steps[key] = tfds.image(*size, camera.codec if codec == COPY else codec)
        once = {key: tfds.tensor(kind) for key, kind in schema.attributes.items()}
        splits: dict[str, list[int]] = {}
        for batch in batches:
            splits.setdefault(_name(batch.slot.split), []).append(batch.report())
        tfds.write_description(out / tfds.VERSION, _name(plan.name), steps, once, splits)


def _steps(take: OutputEpisode) -> dict[str, tfds.Values]:
    rows = np.arange(take.steps)
    flags = dict(zip(_FLAGS, (rows == 0, rows == take.steps - 1, rows < 0), strict=True))
    frames = {key: _frames(feed, take.steps) for key, feed in take.feeds.items()}
    return {**flags, _INSTRUCTION: np.array(take.tasks, object), **take.arrays, **frames}


def _frames(feed: FrameSource, steps: int) -> Iterable[bytes]:
    if not feed.camera.depth:
        return feed.encoded()
    return (zlib.compress(feed.pixels(step).tobytes(), 1) for step in range(steps))


def _name(text: str) -> str:
    """Return a name that TFDS accepts for a dataset or a split."""
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    return name if name[:1].isalpha() and name != "all" else f"data_{name}".rstrip("_")
