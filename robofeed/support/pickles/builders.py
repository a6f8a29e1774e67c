"""Safe replacements for the Python, NumPy and torch functions that a pickle may call."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robofeed.support.pickles.instructions import Name, PendingState, interpret
from robofeed.support.pickles.limits import (
    MAX_DEPTH,
    SCALARS,
    BadPickle,
    Budget,
    checked_keys,
    expect,
)

Array = NDArray[Any]

_TORCH_MAGIC = 0x1950A86A20F9469CFC6C
_DTYPE = re.compile(r"b1|[iu][1248]|f[248]|c(8|16)|[SU][0-9]{1,8}|O[48]")
_STORAGES = {
    "torch.BFloat16Storage": "bfloat16",
    "torch.BoolStorage": "?",
    "torch.ByteStorage": "u1",
    "torch.CharStorage": "i1",
    "torch.ComplexDoubleStorage": "<c16",
    "torch.ComplexFloatStorage": "<c8",
    "torch.DoubleStorage": "<f8",
    "torch.FloatStorage": "<f4",
    "torch.HalfStorage": "<f2",
    "torch.IntStorage": "<i4",
    "torch.LongStorage": "<i8",
    "torch.ShortStorage": "<i2",
    "torch.storage.UntypedStorage": "u1",
}
_UNSIGNED = {"torch.uint16": "<u2", "torch.uint32": "<u4", "torch.uint64": "<u8"}


@dataclass(slots=True, eq=False)
class _Storage:
    """The memory under a torch tensor."""

    dtype: str
    data: bytes = b""


def find_name(module: str, name: str) -> Name:
    expect(type(module) is str and type(name) is str, "a name that is not text")
    module = module.replace("numpy.core.", "numpy._core.").replace("__builtin__", "builtins")
    full = f"{module}.{name}"
    if not (full in _BUILDERS or full in _STORAGES or full in (*_UNSIGNED, "numpy.ndarray")):
        raise BadPickle(
            f"the pickle asks for {full[:100]!r}, and only tensors, arrays and plain values "
            "are admitted"
        )
    return Name(full)


class Builder:
    """Builds the objects of one pickle, within its budget."""

    def __init__(self, budget: Budget, containers: bool = False) -> None:
        self._budget = budget
        self._containers = containers

    def call(self, function: Name, arguments: tuple[Any, ...]) -> Any:
        return _BUILDERS[function.name](self, *arguments)

    def _dict(self) -> dict[Any, Any]:
        return {}

    def _set(self, items: list[Any]) -> set[Any]:
        expect(type(items) is list, "a bad set")
        self._budget.spend(8 * len(items))
        return set(checked_keys(items))

    def _frozenset(self, items: list[Any]) -> frozenset[Any]:
        return frozenset(self._set(items))

    def _complex(self, real: float, imaginary: float) -> complex:
        expect(type(real) is float and type(imaginary) is float, "a bad number")
        return complex(real, imaginary)

    def _bytes(self, data: bytes = b"") -> bytes:
        expect(type(data) is bytes, "bad bytes")
        return data

    def _latin1(self, text: str, encoding: str) -> bytes:
        expect(type(text) is str and type(encoding) is str and encoding == "latin1", "bad bytes")
        self._budget.spend(len(text))
        return text.encode("latin1")

    def _dtype(self, code: str, align: bool, copy: bool) -> PendingState:
        if type(code) is not str or not _DTYPE.fullmatch(code):
            raise BadPickle("the pickle has an array that is not of numbers, text or plain values")

        def build(state: tuple[Any, ...]) -> np.dtype[Any]:
            order = state[1]
            expect(type(order) is str and order in ("<", ">", "|", "="), "a bad byte order")
            return np.dtype(object if code[0] == "O" else order + code)

        return PendingState(build)

    def _reconstruct(self, kind: Name, shape: Any, code: Any) -> PendingState:
        expect(kind.name == "numpy.ndarray", "a bad array")

        def build(state: tuple[Any, ...]) -> Array:
            _, shape, dtype, fortran, data = state
            return self._array(data, dtype, shape, "F" if fortran is True else "C")

        return PendingState(build)

    def _array(self, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Array:
        expect(isinstance(dtype, np.dtype) and type(order) is str, "a bad array")
        count = math.prod(_sizes(shape))
        self._budget.spend(count * dtype.itemsize)
        if dtype.hasobject:
            expect(type(data) is list and len(data) == count, "an array of the wrong size")
            return _objects(data, self._containers).reshape(shape)
        expect(type(data) is bytes, "a bad array")
        expect(len(data) == count * dtype.itemsize, "an array of the wrong size")
        if dtype.kind == "U":
            points = np.frombuffer(data, f"{dtype.str[0]}u4")
            expect(points.max(initial=0) <= 0x10FFFF, "bad text")
        if order == "K":
            return np.ndarray(shape, dtype, data).transpose(_sizes(axes)).copy()
        return np.ndarray(shape, dtype, data, order=order).copy()

    def _scalar(self, dtype: Any, data: bytes) -> Any:
        return self._array(data, dtype, (), "C")[()]

    def _storage(self, data: bytes) -> _Storage:
        """Replace torch's `_load_from_bytes`, which would unpickle again without limits.

        The bytes are five pickles (magic, version, system, storage, keys), a count and the data.
        """
        expect(type(data) is bytes, "a bad storage")
        self._budget.spend(len(data))
        stream = BytesIO(data)
        magic, _, system, storage, _ = (
            interpret(stream, self._budget, find_name, persistent=_declared_storage)
            for _ in range(5)
        )
        expect(type(magic) is int and magic == _TORCH_MAGIC, "a bad storage")
        expect(type(storage) is _Storage and system["little_endian"] is True, "a bad storage")
        count = int.from_bytes(stream.read(8), "little")
        filled = _Storage(storage.dtype, stream.read())
        expect(len(filled.data) == count * _stored_dtype(filled).itemsize, "a cut storage")
        return filled

    def _tensor(
        self, storage: _Storage, offset: int, shape: Any, strides: Any, *gradient_and_flags: Any
    ) -> Array:
        expect(type(storage) is _Storage, "a tensor with no storage")
        if any(flags for flags in gradient_and_flags[2:]):
            raise BadPickle("the pickle has a negated or conjugated view of a tensor")
        dtype, count = _stored_dtype(storage), math.prod(_sizes(shape))
        self._budget.spend(count * dtype.itemsize)
        start, *steps = (size * dtype.itemsize for size in (*_sizes((offset,)), *_sizes(strides)))
        last = start + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
        expect(not count or last < len(storage.data), "a tensor larger than its storage")
        view = np.ndarray(shape, dtype, storage.data, start, steps) if count else None
        tensor = np.empty(shape, dtype) if view is None else view.copy()
        if storage.dtype == "bfloat16":  # NumPy lacks it, and it is the top half of a float32.
            return np.array(tensor.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return tensor

    def _unsigned_tensor(self, storage: _Storage, *layout: Any) -> Array:
        offset, shape, strides, _, _, dtype = layout
        expect(type(storage) is _Storage, "a tensor with no storage")
        return self._tensor(_Storage(_UNSIGNED[dtype.name], storage.data), offset, shape, strides)

    def _parameter(self, tensor: Array, requires_grad: bool, hooks: Any) -> Array:
        return tensor


def _sizes(values: Any) -> tuple[int, ...]:
    sound = type(values) is tuple and len(values) <= MAX_DEPTH
    expect(sound and all(type(v) is int and 0 <= v < 1 << 40 for v in values), "a bad shape")
    return tuple(values)


def _objects(items: list[Any], containers: bool) -> Array:
    for item in items:
        if containers and type(item) in (dict, list, tuple):
            continue  # `check_plain` looks inside.
        if not isinstance(item, SCALARS) and (type(item) is not np.ndarray or item.dtype == "O"):
            raise BadPickle("the pickle has an array whose items are not scalars, text or arrays")
    return np.fromiter(items, object)


def _declared_storage(identifier: tuple[Any, ...]) -> _Storage:
    _, kind, _key, _device, _count, view = identifier
    expect(view is None, "a view of a storage")
    return _Storage(_STORAGES[kind.name])


def _stored_dtype(storage: _Storage) -> np.dtype[Any]:
    return np.dtype("<u2" if storage.dtype == "bfloat16" else storage.dtype)


_BUILDERS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": Builder._latin1,
    "builtins.bytearray": Builder._bytes,
    "builtins.bytes": Builder._bytes,
    "builtins.complex": Builder._complex,
    "builtins.frozenset": Builder._frozenset,
    "builtins.set": Builder._set,
    "collections.OrderedDict": Builder._dict,
    "numpy._core.multiarray._reconstruct": Builder._reconstruct,
    "numpy._core.multiarray.scalar": Builder._scalar,
    "numpy._core.numeric._frombuffer": Builder._array,
    "numpy.dtype": Builder._dtype,
    "torch._utils._rebuild_parameter": Builder._parameter,
    "torch._utils._rebuild_tensor_v2": Builder._tensor,
    "torch._utils._rebuild_tensor_v3": Builder._unsigned_tensor,
    "torch.storage._load_from_bytes": Builder._storage,
}
