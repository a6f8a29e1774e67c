"""Read one RLDS episode from its record, fetching only the requested bytes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from robofeed.errors import DataError
from robofeed.formats.base import (
    EXCLUDE_FIX,
    STEP_INSTRUCTIONS,
    ArrayInfo,
    Conventions,
    Entry,
    Part,
    Recording,
    as_text,
    name_cameras,
)
from robofeed.formats.rlds import tensors
from robofeed.formats.rlds.example import open_cursor
from robofeed.formats.rlds.fallback import read_with_tfds
from robofeed.formats.rlds.features import Feature
from robofeed.formats.rlds.tfrecord import Span, find_records, verify_record
from robofeed.images.frames import Array, Camera, Frame, frame_size, sniff_codec
from robofeed.support.handles import ByteFile, Handle
from robofeed.support.sources import File

ALWAYS_VERIFIED_BYTES = 1 << 20
"""Records up to this size are checksummed on every read, even if no frame is needed."""

_INSTRUCTIONS = (*STEP_INSTRUCTIONS, "/language_instruction")
_MAGIC_BYTES = 8


@dataclass(frozen=True)
class ShardReader:
    """Reads the episodes of one TFRecord file."""

    features: Mapping[str, Feature]
    listed_episodes: int

    @cached_property
    def countable(self) -> list[Feature]:
        """The per-step features, floats first: a float list's byte size gives its length."""
        stepped = (feature for feature in self.features.values() if feature.in_steps)
        return sorted(stepped, key=lambda f: (f.is_camera, "float" not in f.dtype))

    def __call__(self, part: Part, entry: Entry) -> Recording:
        return RldsRecording(part, entry, self)


@lru_cache(maxsize=4096)
def _records(file: File) -> tuple[list[Span], str | None]:
    handle = Handle.shared(file, ByteFile)
    return find_records(handle.get(), file.size)


class RldsRecording(Recording):
    """An episode whose arrays are the features of a `tf.train.Example`."""

    conventions = Conventions("rlds", state="observation/state", action="action")

    def __init__(self, part: Part, entry: Entry, reader: ShardReader) -> None:
        super().__init__(part, entry)
        self._reader = reader
        self._features = reader.features
        self._handle = Handle.shared(part.file, ByteFile)
        self._frames: dict[str, list[Span] | Array] = {}

    @cached_property
    def steps(self) -> int:
        with open_cursor(self, self._handle) as cursor:
            for feature in self._reader.countable:
                if (rows := tensors.count_rows(cursor, self._lists, feature)) is not None:
                    return rows
        raise self.fault("no feature of the record tells how many steps it has")

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {
            name: self._describe(feature)
            for name, feature in self._features.items()
            if feature.in_steps and not feature.is_camera and self._is_readable(feature)
        }

    def has_array(self, key: str) -> bool:
        return key in self._features and self._features[key].in_steps

    def array(self, key: str) -> Array:
        if not self.has_array(key):
            raise self.missing(key)
        return self._tensor(self._features[key])

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        keys = [name for name, feature in self._features.items() if feature.is_camera]
        return {name: self._camera(name, key) for key, name in name_cameras(keys).items()}

    def frame_count(self, camera: Camera) -> int:
        return len(self._stored_frames(self._features[camera.key]))

    def frame(self, camera: Camera, row: int) -> Frame:
        feature = self._features[camera.key]
        stored = self._stored_frames(feature)[row]
        if not isinstance(stored, Span):
            return np.array(stored)
        with open_cursor(self, self._handle) as cursor:
            data = cursor.read(stored)
            return data if feature.kind == "image" else tensors.unpack_frame(data, feature)

    @property
    def attributes(self) -> Mapping[str, Any]:
        once = (feature for feature in self._features.values() if not feature.in_steps)
        return _Attributes({f.key: f for f in once if self._is_readable(f)}, self._tensor)

    @cached_property
    def instruction(self) -> str:
        for key in _INSTRUCTIONS:
            feature = self._features.get(key)
            if feature and (feature.kind, feature.dtype) == ("tensor", "string"):
                return as_text(self._tensor(feature)) if self._is_readable(feature) else ""
        return ""

    def verify(self) -> None:
        with open_cursor(self, self._handle):
            verify_record(self._handle.get(), self._payload)

    @cached_property
    def _payload(self) -> Span:
        payloads, damage = _records(self.part.file)
        index, listed = int(self.entry.locator), self._reader.listed_episodes
        if index < len(payloads) <= listed:
            return payloads[index]
        if damage is None or len(payloads) > listed:
            damage = (
                f"the file holds {len(payloads)} episodes, but dataset_info.json lists {listed}"
            )
        raise DataError(f"{self.part.file.path}: {damage}.", fix=EXCLUDE_FIX)

    @cached_property
    def _lists(self) -> tensors.Lists:
        with open_cursor(self, self._handle) as cursor:
            if self._payload.size <= ALWAYS_VERIFIED_BYTES:
                verify_record(self._handle.get(), self._payload)
            return cursor.features(self._payload)

    def _is_readable(self, feature: Feature) -> bool:
        left_out = feature.optional and not any(
            f"{key}/".startswith(f"{feature.key}/") for key in self._lists
        )
        return feature.kind != "foreign" and not left_out

    def _describe(self, feature: Feature) -> ArrayInfo:
        rows = (self.steps, *[-1] * (feature.sequences - 1))
        if feature.kind != "tensor":
            return ArrayInfo(rows, "object")
        dtype = "object" if feature.dtype == "string" else feature.dtype
        return ArrayInfo((*rows, *feature.shape), dtype)

    def _tensor(self, feature: Feature) -> Array:
        if feature.kind == "foreign":
            raise self.fault(
                f"'{feature.name}' is decoded by a class of the dataset's own, which is never run",
                "Use another key, or rebuild the dataset with the features of tfds.features.",
            )
        with open_cursor(self, self._handle) as cursor:
            if feature.kind == "tfds":
                return read_with_tfds(cursor, self._lists, feature)
            if feature.in_steps and tensors.needs_step_count(feature):
                return tensors.read_steps_alike(cursor, self._lists, feature, self.steps)
            return tensors.read_tensor(cursor, self._lists, feature)

    def _stored_frames(self, feature: Feature) -> list[Span] | Array:
        if feature.key not in self._frames:
            with open_cursor(self, self._handle) as cursor:
                spans = tensors.frame_spans(cursor, self._lists, feature)
            self._frames[feature.key] = self._tensor(feature) if spans is None else spans
        return self._frames[feature.key]

    def _camera(self, name: str, key: str) -> Camera:
        feature = self._features[key]
        height, width, channels = (*feature.shape, 1, 1, 1)[:3]
        depth = feature.dtype != "uint8" or ("depth" in key and channels == 1)
        if feature.kind == "tensor":
            return Camera(name, key, "raw", height, width, feature.dtype, depth)
        # The first valid frame describes the camera. A damaged one fails when it is read.
        with open_cursor(self, self._handle) as cursor:
            for span in self._stored_frames(feature):
                head = cursor.read(Span(span.start, min(span.end, span.start + _MAGIC_BYTES)))
                if (codec := sniff_codec(head)) is None:
                    continue
                try:
                    size = (
                        (height, width) if min(height, width) > 0 else frame_size(cursor.read(span))
                    )
                except ValueError:
                    continue
                return Camera(name, key, codec, *size, feature.dtype, depth)
        return Camera(name, key, "unknown", max(height, 0), max(width, 0), feature.dtype, depth)


class _Attributes(Mapping[str, Any]):
    """The episode-level features, read lazily because some need TensorFlow."""

    def __init__(self, features: Mapping[str, Feature], read: Callable[[Feature], Array]) -> None:
        self._features = features
        self._read = read

    def __getitem__(self, key: str) -> Any:
        return self._read(self._features[key])[()]

    def __contains__(self, key: object) -> bool:
        return key in self._features

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)

    def __repr__(self) -> str:
        return repr(dict(self))
