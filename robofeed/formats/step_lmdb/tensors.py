"""Pickle arrays as torch tensors, without torch."""

import pickle
import struct
from functools import lru_cache

from robofeed.images.frames import Array

_STORAGES = {
    "bool": "Bool",
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
    "float16": "Half",
    "float32": "Float",
    "float64": "Double",
}
_MAGIC, _VERSION = 0x1950A86A20F9469CFC6C, 1001
_SYSTEM = {
    "protocol_version": _VERSION,
    "little_endian": True,
    "type_sizes": {"short": 2, "int": 4, "long": 4},
}
_START, _KEY = pickle.PROTO + b"\x03", "0"


def dumps(array: Array) -> bytes:
    """Pickle an array as a torch tensor. Text, and dtypes that torch lacks, stay as they are."""
    if array.dtype.name not in _STORAGES:
        return pickle.dumps(array.tolist() if array.dtype == object else array, protocol=4)
    before, after = _around(array.shape, array.dtype.name, array.size, array.nbytes)
    return b"".join([before, array.tobytes(), after])


@lru_cache(maxsize=256)
def _around(shape: tuple[int, ...], dtype: str, count: int, size: int) -> tuple[bytes, bytes]:
    """Return the pickle's bytes before and after the tensor's data."""
    kind = _global("torch", f"{_STORAGES[dtype]}Storage")
    identity = _tuple(_text("storage"), kind, _text(_KEY), _text("cpu"), _int(count), pickle.NONE)
    saved = b"".join(
        [
            *(pickle.dumps(value, protocol=2) for value in (_MAGIC, _VERSION, _SYSTEM)),
            pickle.PROTO + b"\x02" + identity + pickle.BINPERSID + pickle.STOP,
            pickle.dumps([_KEY], protocol=2),
            struct.pack("<q", count),
        ]
    )
    strides = [count := count // length for length in shape]
    before = [
        _START + _global("torch._utils", "_rebuild_tensor_v2") + pickle.MARK,
        _global("torch.storage", "_load_from_bytes"),
        pickle.BINBYTES + struct.pack("<I", len(saved) + size) + saved,
    ]
    after = [
        pickle.TUPLE1 + pickle.REDUCE + _int(0),
        _tuple(*map(_int, shape)) + _tuple(*map(_int, strides)) + pickle.NEWFALSE,
        _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE,
        pickle.TUPLE + pickle.REDUCE + pickle.STOP,
    ]
    return b"".join(before), b"".join(after)


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _int(value: int) -> bytes:
    return pickle.BININT + struct.pack("<i", value)


def _text(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(text)) + text.encode()
