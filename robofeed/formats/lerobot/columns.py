"""Convert Arrow columns to NumPy arrays. Binary values are never interpreted."""

import json
import math

import numpy as np
import pyarrow as pa

from robofeed.images.frames import Array


def is_image(kind: pa.DataType) -> bool:
    """Whether the type is {bytes, path}, which is how Hugging Face's `datasets` stores files."""
    return bool(pa.types.is_struct(kind)) and kind.get_field_index("bytes") >= 0


def is_scalar(kind: pa.DataType) -> bool:
    """Whether the type is a single number, string or byte string."""
    return _is_number(kind) or kind in (pa.string(), pa.binary())


def item_type(kind: pa.DataType) -> pa.DataType:
    """Return the type of the values inside any lists."""
    kind = getattr(kind, "storage_type", kind)
    return item_type(kind.value_type) if hasattr(kind, "value_type") else kind


def dtype_name(kind: pa.DataType) -> str:
    kind = item_type(kind)
    return to_array(pa.array([], kind)).dtype.name if _is_number(kind) else "object"


def to_array(column: pa.Array) -> Array:
    """Convert a column. Raises `ValueError` for a null that the dtype cannot represent.

    Where lists differ in length, the array has the dtype `object` and holds an array a step. A
    null is NaN among floats, empty among lists, text and bytes, and an error among integers.
    """
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if isinstance(column, pa.DictionaryArray):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_struct(item_type(kind)) or pa.types.is_map(kind):
        texts = (json.dumps(value, default=repr) for value in column.to_pylist())
        return np.fromiter(texts, object)
    if hasattr(kind, "value_type"):
        return _from_lists(column)
    if pa.types.is_null(kind):
        return np.full(len(column), math.nan)
    if _is_number(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        if column.null_count and not pa.types.is_floating(kind):
            raise ValueError("has a null among its values")
        return np.array(column.to_numpy(zero_copy_only=False))
    empty = b"" if "binary" in str(kind) else ""
    values = (empty if value is None else value for value in column.to_pylist())
    return np.fromiter((v if isinstance(v, bytes) else str(v) for v in values), object)


def _from_lists(column: pa.Array) -> Array:
    if isinstance(column, pa.FixedSizeListArray) and not column.null_count:
        size = column.type.list_size
        values = to_array(column.values.slice(column.offset * size, len(column) * size))
        return values.reshape(len(column), size, *values.shape[1:])
    values = to_array(column.flatten())
    lengths = column.value_lengths().fill_null(0).to_numpy()
    if len(set(lengths.tolist())) > 1:
        return np.fromiter(np.split(values, np.cumsum(lengths)[:-1]), object)
    return values.reshape(len(column), lengths.max(initial=0), *values.shape[1:])


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))
