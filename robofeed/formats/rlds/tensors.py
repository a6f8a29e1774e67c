"""Turn the lists of a `tf.train.Example` back into the tensors that TFDS stored in them."""

import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from robofeed.formats.faults import Malformed
from robofeed.formats.rlds.example import BYTES, FLOATS, INTEGERS, Cursor
from robofeed.formats.rlds.features import Feature
from robofeed.formats.rlds.tfrecord import Span
from robofeed.images.frames import Array

MAX_INFLATED_BYTES = 256 << 20
"""The most that one step's value of a zlib tensor may decompress to."""

_SMALL_ROW_BYTES = 4096

Lists = Mapping[str, tuple[int, Span]]


def read_tensor(cursor: Cursor, lists: Lists, feature: Feature) -> Array:
    """Read a feature whole. Rows of unequal shape come as an array of arrays."""
    key, suffix = feature.key, "/ragged_flat_values" if feature.sequences > 1 else ""
    if feature.kind == "image":
        rows = np.fromiter(read_strings(cursor, lists, key + suffix), object)
    elif feature.encoding == "none":
        flat = _flat(cursor, lists, feature, key + suffix)
        rows = _reshaped(flat, (-1 if feature.sequences else 1, *feature.shape), feature)
    elif (even := _even_rows(cursor, lists, feature, key + suffix)) is not None:
        rows = even
    else:
        key += "/value" if feature.shape.count(-1) > 1 else ""
        strings = read_strings(cursor, lists, key + suffix)
        shapes = [feature.shape] * len(strings)
        if key != feature.key:
            stored = _integers(cursor, lists, f"{feature.key}/shape{suffix}")
            shapes = _checked_shapes(stored, len(strings), feature)
        pairs = zip(strings, shapes, strict=True)
        unpacked = [unpack_string(string, feature, shape) for string, shape in pairs]
        rows = stack_rows(unpacked) if unpacked else _no_rows(feature)
    for level in reversed(range(feature.sequences - 1)):
        lengths = _integers(cursor, lists, f"{key}/ragged_row_lengths_{level}")
        if (lengths < 0).any() or (lengths > len(rows)).any() or lengths.sum() != len(rows):
            raise Malformed(f"the row lengths of '{feature.name}' do not match its values")
        rows = stack_rows(np.split(rows, np.cumsum(lengths)[:-1]) if len(lengths) else [])
    if feature.sequences:
        return rows
    if len(rows) != 1:
        raise Malformed(f"'{feature.name}' has {len(rows)} values where one belongs")
    return rows[0] if isinstance(rows[0], np.ndarray) else rows[0, ...]


def count_rows(cursor: Cursor, lists: Lists, feature: Feature) -> int | None:
    """Count a feature's steps cheaply, or return None if it does not determine them."""
    flat = feature.kind in ("tensor", "image") and feature.sequences == 1
    if not flat or feature.key not in lists:
        return None
    if feature.kind == "image" or feature.encoding != "none":
        even = None if feature.is_camera else _even_rows(cursor, lists, feature, feature.key)
        return len(string_spans(cursor, lists, feature.key) if even is None else even)
    if min(feature.shape, default=1) <= 0:
        return None
    if "float" in feature.dtype:
        runs = cursor.items(_list(lists, feature.key, FLOATS))
        return sum(run.size for run in runs) // 4 // math.prod(feature.shape)
    return len(read_tensor(cursor, lists, feature))


def needs_step_count(feature: Feature) -> bool:
    """Whether the feature's values alone cannot give its number of rows."""
    plain = feature.kind == "tensor" and feature.encoding == "none"
    return plain and feature.sequences == 1 and min(feature.shape, default=1) <= 0


def read_steps_alike(cursor: Cursor, lists: Lists, feature: Feature, steps: int) -> Array:
    """Read a tensor of variable or empty shape. TFDS requires all steps to share that shape."""
    flat = _flat(cursor, lists, feature, feature.key)
    if not flat.size:
        return _reshaped(flat, (steps, *(max(size, 0) for size in feature.shape)), feature)
    return _reshaped(flat, (steps, *feature.shape), feature)


def frame_spans(cursor: Cursor, lists: Lists, feature: Feature) -> list[Span] | None:
    """Locate a camera's frames. Returns None for varints, which have no fixed offsets."""
    if feature.kind == "image" or feature.encoding != "none":
        return string_spans(cursor, lists, feature.key)
    runs = cursor.items(_list(lists, feature.key, FLOATS)) if "float" in feature.dtype else []
    size = 4 * math.prod(feature.shape)
    if len(runs) != 1 or runs[0].size % size:
        return None
    return [Span(start, start + size) for start in range(*runs[0], size)]


def unpack_frame(data: bytes, feature: Feature) -> Array:
    """Read one of the `frame_spans` of a tensor."""
    if feature.encoding != "none":
        return unpack_string(data, feature, feature.shape)
    return np.frombuffer(data, "<f4").astype(feature.dtype).reshape(feature.shape)


def string_spans(cursor: Cursor, lists: Lists, key: str) -> list[Span]:
    return cursor.items(_list(lists, key, BYTES))


def read_strings(cursor: Cursor, lists: Lists, key: str) -> list[bytes]:
    return [cursor.read(span) for span in string_spans(cursor, lists, key)]


def unpack_string(data: bytes, feature: Feature, shape: tuple[int, ...]) -> Array:
    """Read a tensor that is stored as one string, perhaps compressed."""
    dtype = np.dtype(feature.dtype)
    if feature.encoding == "zlib":
        limit = MAX_INFLATED_BYTES if -1 in shape else math.prod(shape) * dtype.itemsize
        if not 0 <= limit <= MAX_INFLATED_BYTES:
            raise Malformed(f"'{feature.name}' has the shape {shape}, which is too large")
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(data, limit + 1)
        except zlib.error as error:
            raise Malformed(f"'{feature.name}' does not decompress ({error})") from None
        if not inflater.eof:
            raise Malformed(f"'{feature.name}' does not decompress to its shape {shape}")
    if len(data) % dtype.itemsize:
        raise Malformed(f"'{feature.name}' is not a whole number of {dtype} values")
    return _reshaped(np.frombuffer(data, dtype), shape, feature).copy()


def stack_rows(rows: Sequence[Array]) -> Array:
    """Stack rows of one shape and type, and keep others as an array of arrays."""
    alike = len({(row.shape, row.dtype) for row in rows}) == 1
    return np.stack(rows) if alike else np.fromiter(rows, object)


def _even_rows(cursor: Cursor, lists: Lists, feature: Feature, key: str) -> Array | None:
    """Read equal-sized byte strings as rows, without a Python loop."""
    if feature.encoding != "bytes" or min(feature.shape, default=1) <= 0:
        return None
    size = math.prod(feature.shape) * np.dtype(feature.dtype).itemsize
    if size > _SMALL_ROW_BYTES:
        return None
    strings = cursor.even_items(_list(lists, key, BYTES), size)
    return None if strings is None else strings.view(feature.dtype).reshape(-1, *feature.shape)


def _checked_shapes(stored: Array, count: int, feature: Feature) -> list[tuple[int, ...]]:
    shapes = _reshaped(stored, (count, len(feature.shape)), feature)
    declared = np.array(feature.shape)
    if (shapes < 0).any() or ((shapes != declared) & (declared >= 0)).any():
        raise Malformed(f"a stored shape of '{feature.name}' does not fit {feature.shape}")
    return [tuple(shape) for shape in shapes.tolist()]


def _no_rows(feature: Feature) -> Array:
    shape = (0, *(max(size, 0) for size in feature.shape))
    return _reshaped(np.empty(0, feature.dtype), shape, feature)


def _flat(cursor: Cursor, lists: Lists, feature: Feature, key: str) -> Array:
    if feature.dtype == "string":
        return np.fromiter(read_strings(cursor, lists, key), object)
    kind = FLOATS if "float" in feature.dtype else INTEGERS
    return cursor.numbers(kind, _list(lists, key, kind), feature.dtype)


def _list(lists: Lists, key: str, kind: int) -> Span:
    if key not in lists:
        cause = f"the record lacks '{key}', which features.json lists"
        raise Malformed(cause, "missing_key", key.removeprefix("steps/"))
    found, span = lists[key]
    if found != kind and span.size:
        cause = f"'{key}' is not of the type that features.json gives"
        raise Malformed(cause, key=key.removeprefix("steps/"))
    return span


def _integers(cursor: Cursor, lists: Lists, key: str) -> Array:
    return cursor.numbers(INTEGERS, _list(lists, key, INTEGERS), "int64")


def _reshaped(flat: Array, shape: tuple[int, ...], feature: Feature) -> Array:
    try:
        return flat.reshape(shape)
    except ValueError:
        cause = f"has {flat.size} values, which do not fit the shape {feature.shape}"
        raise Malformed(f"'{feature.name}' {cause}", "width", feature.name) from None
