"""RDT's step records: a TFRecord file for each episode, with a `tf.train.Example` for each step."""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robofeed.errors import marked
from robofeed.formats.base import (
    ArrayInfo,
    Contents,
    Conventions,
    Entry,
    Part,
    Recording,
    ScanOptions,
    as_text,
    file_part,
    name_cameras,
)
from robofeed.formats.faults import Malformed, undecodable
from robofeed.formats.rlds.example import BYTES, INTEGERS, Cursor, open_cursor
from robofeed.formats.rlds.tfrecord import Span, find_records, verify_record
from robofeed.images.frames import Array, Camera, Frame, frame_size, sniff_codec
from robofeed.support.handles import ByteFile, Handle
from robofeed.support.sources import Folder

_INSTRUCTIONS = ("instruction", "language")
_STRING = 7
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 4: "u1", 9: "<i8", 10: "?", 17: "<u2", 19: "<f2"}
"""NumPy dtypes, by their number in TensorFlow's `DataType` enum."""


class StepRecordsFormat:
    """The files that RDT's converters write for the datasets that TFDS does not have."""

    name = "step-records"
    loose_files = True

    def recognises(self, folder: Folder) -> bool:
        return any(name.endswith(".tfrecord") for name in folder.files)

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        parts = []
        for inner in folder.walk() if options.nested else [folder]:
            for name, file in inner.files.items():
                if name.endswith(".tfrecord"):
                    path = (inner.path / name).relative_to(folder.path).as_posix()
                    parts.append(file_part(path, file, [Entry(path)], StepRecordsRecording))
        return Contents(parts)


class _Value(NamedTuple):
    """The location of one key's value at one step. Text and encoded frames have dtype `object`."""

    dtype: str
    shape: tuple[int, ...]
    span: Span
    kind: int = BYTES


class StepRecordsRecording(Recording):
    """An episode whose values are serialised tensors, text, or lists of numbers."""

    conventions = Conventions("step-records", state="qpos", action="action")

    def __init__(self, part: Part, entry: Entry) -> None:
        super().__init__(part, entry)
        self._handle = Handle.shared(part.file, ByteFile)

    @property
    def steps(self) -> int:
        return len(self._payloads)

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        cameras = {camera.key for camera in self.cameras.values()}
        return {key: self._info(key) for key in self._values if key not in cameras}

    def array(self, key: str) -> Array:
        if key not in self.arrays:
            raise self.missing(key)
        rows = [np.empty(0) if value is None else self._read(value) for value in self._values[key]]
        if self.arrays[key].dtype != "object":
            return np.stack([np.asarray(row) for row in rows])
        return np.fromiter(rows, object)

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        firsts = {key: next(filter(None, values)) for key, values in self._values.items()}
        found = {key: kind for key, first in firsts.items() if (kind := self._pictures(key, first))}
        return {
            name: Camera(name, key, *found[key]) for key, name in name_cameras([*found]).items()
        }

    def frame_count(self, camera: Camera) -> int:
        return sum(value is not None for value in self._values[camera.key])

    def frame(self, camera: Camera, row: int) -> Frame:
        value = self._values[camera.key][row]
        if value is None:
            fault = self.fault(f"step {row} has no frame of '{camera.key}'")
            raise marked(fault, "missing_key", camera.key, row)
        frame = self._read(value)
        return frame[0] if isinstance(frame, np.ndarray) and frame.ndim == 4 else frame

    @cached_property
    def instruction(self) -> str:
        firsts = (self._values[key][0] for key in _INSTRUCTIONS if key in self._values)
        return next((as_text(self._read(v)) for v in firsts if v and v.dtype == "object"), "")

    def verify(self) -> None:
        with open_cursor(self, self._handle):
            for payload in self._payloads:
                verify_record(self._handle.get(), payload)

    @cached_property
    def _payloads(self) -> list[Span]:
        with open_cursor(self, self._handle):
            payloads, damage = find_records(self._handle.get(), self.part.file.size)
            if damage or not payloads:
                raise Malformed(damage or "the file is empty")
        return payloads

    @cached_property
    def _values(self) -> dict[str, list[_Value | None]]:
        """Each key's value at each step; None where a step lacks it."""
        payloads = self._payloads
        values: dict[str, list[_Value | None]] = defaultdict(lambda: [None] * len(payloads))
        with open_cursor(self, self._handle) as cursor:
            for step, payload in enumerate(payloads):
                for key, (kind, span) in cursor.features(payload).items():
                    values[key][step] = _locate(cursor, kind, span)
        return dict(sorted(values.items()))

    def _info(self, key: str) -> ArrayInfo:
        kinds = {value and (value.dtype, value.shape) for value in self._values[key]}
        if len(kinds) > 1 or (kind := kinds.pop()) is None:
            return ArrayInfo((self.steps, -1), "object")
        return ArrayInfo((self.steps, *kind[1]), np.dtype(kind[0]).name)

    def _pictures(self, key: str, first: _Value) -> tuple[str, int, int] | None:
        """Return the codec, height and width, if the value is a frame."""
        if first.dtype == "u1" and first.shape[:-3] in ((), (1,)) and first.shape[2:][-1:] == (3,):
            return "raw", first.shape[-3], first.shape[-2]
        data = self._read(first) if first.dtype == "object" else None
        if not isinstance(data, bytes) or not (codec := sniff_codec(data)):
            return None
        try:
            return codec, *frame_size(data)
        except ValueError as error:
            raise undecodable(self, key, 0, error) from None

    def _read(self, value: _Value) -> bytes | Array:
        with open_cursor(self, self._handle) as cursor:
            if value.kind != BYTES:
                return cursor.numbers(value.kind, value.span, value.dtype).reshape(value.shape)
            data = cursor.read(value.span)
        if value.dtype == "object":
            return data
        return np.frombuffer(data, value.dtype).reshape(value.shape).copy()


def _locate(cursor: Cursor, kind: int, values: Span) -> _Value:
    if kind != BYTES:
        numbers = cursor.numbers(kind, values, "<i8" if kind == INTEGERS else "<f4")
        return _Value(numbers.dtype.str, numbers.shape if len(numbers) != 1 else (), values, kind)
    items = cursor.items(values)
    if len(items) != 1:
        raise Malformed(f"a step has {len(items)} strings under one key, so this is another layout")
    [span] = items
    # A `TensorProto` starts with its type and its shape, and no text starts with a backspace.
    head = cursor.read(Span(span.start, min(span.start + 3, span.end)))
    if head[::2] != b"\x08\x12":
        return _Value("object", (), span)
    fields = dict(cursor.fields(span))
    shape = tuple(_size(cursor, axis) for number, axis in cursor.fields(fields[2]) if number == 2)
    if head[1] == _STRING and not shape:
        return _Value("object", (), fields.get(8, Span(0, 0)))
    if head[1] not in _DTYPES:
        raise Malformed(f"a tensor has TensorFlow's type {head[1]}, which is not supported")
    content = fields.get(4, Span(0, 0))
    size = np.dtype(_DTYPES[head[1]]).itemsize * math.prod(shape)
    if content.size != size or len(shape) > 8 or max(shape, default=0) >= 2**31:
        raise Malformed(f"the tensor at byte {span.start:,} does not match its shape")
    return _Value(_DTYPES[head[1]], shape, content)


def _size(cursor: Cursor, axis: Span) -> int:
    digits = cursor.read(dict(cursor.fields(axis)).get(1, Span(0, 0)))[:10]
    return sum((digit & 0x7F) << 7 * place for place, digit in enumerate(digits))
