"""Serialise values as raw bytes plus a JSON description, without pickle."""

import json
from typing import Any

import numpy as np

Description = dict[str, Any]


def pack(value: Any) -> tuple[Description, bytes]:
    """Describe and serialise text, bytes, a NumPy scalar or array, or an array of those."""
    if isinstance(value, str):
        return {"type": "text"}, value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return {"type": "bytes"}, bytes(value)
    array = np.asarray(value)
    if array.dtype == object and isinstance(value, np.ndarray):
        packed = [pack(item) for item in array.flat]
        # The items are described in the bytes, as a description is read far more often.
        items = json.dumps([{**item, "size": len(data)} for item, data in packed]).encode()
        description = {"type": "objects", "shape": array.shape, "items": len(items)}
        return description, b"".join([items, *(data for _, data in packed)])
    if array.dtype.hasobject and array.dtype.names:  # A record with text of any length in it.
        fields = np.empty(len(array.dtype.names), object)
        for index, name in enumerate(array.dtype.names):
            fields[index] = array[name]
        description, data = pack(fields)
        record = {"type": "records", "names": array.dtype.names, "fields": description}
        return {**record, "shape": array.shape, "scalar": isinstance(value, np.void)}, data
    if array.dtype.hasobject:
        raise TypeError(f"values of type {type(value).__name__} cannot be stored")
    dtype = _describe(array.dtype)
    kind = "array" if isinstance(value, np.ndarray) else "scalar"
    return {"type": kind, "dtype": dtype, "shape": array.shape}, array.tobytes()


def unpack(description: Description, data: bytes) -> Any:
    """Undo `pack`. Arrays are writable copies."""
    kind = description["type"]
    if kind == "text":
        return data.decode(errors="surrogatepass")
    if kind == "bytes":
        return data
    if kind == "objects":
        items = json.loads(data[: (start := description["items"])])
        objects = np.empty(len(items), object)
        for index, item in enumerate(items):
            objects[index] = unpack(item, data[start : start + item["size"]])
            start += item["size"]
        return objects.reshape(description["shape"])
    if kind == "records":
        shape = description["shape"]
        fields = dict(zip(description["names"], unpack(description["fields"], data), strict=True))
        records = np.empty(shape, [(n, v.dtype, v.shape[len(shape) :]) for n, v in fields.items()])
        for name, values in fields.items():
            records[name] = values
        return records[()] if description["scalar"] else records
    array = np.ndarray(description["shape"], plain_dtype(description["dtype"]), bytearray(data))
    return array if kind == "array" else array[()]


def dtype_name(description: Description) -> str:
    """Name the type of a packed array without unpacking it."""
    return plain_dtype(description["dtype"]).name if "dtype" in description else "object"


def _describe(dtype: np.dtype[Any]) -> Any:
    """Describe a dtype as JSON, dropping the metadata that h5py attaches."""
    if dtype.subdtype:
        return [_describe(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.fields is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names or ()]
    formats, offsets = [_describe(field[0]) for field in fields], [field[1] for field in fields]
    return {
        "names": dtype.names,
        "formats": formats,
        "offsets": offsets,
        "itemsize": dtype.itemsize,
    }


def plain_dtype(described: Any) -> np.dtype[Any]:
    if isinstance(described, list):
        described = plain_dtype(described[0]), tuple(described[1])
    elif isinstance(described, dict):
        described = {**described, "formats": [plain_dtype(inner) for inner in described["formats"]]}
    dtype: np.dtype[Any] = np.dtype(described)
    if dtype.hasobject:
        raise ValueError("a stored type cannot hold pointers")
    return dtype
