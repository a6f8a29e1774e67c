"""Read-only access to an HDF5 file, through h5py's low-level calls where they are faster."""

import errno
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np

from robofeed.errors import DataError, PassingFault, explain_os_error
from robofeed.formats.base import EXCLUDE_FIX, ArrayInfo
from robofeed.formats.hdf5.remote import check_own, open_object
from robofeed.images.frames import Array
from robofeed.support.handles import Handle
from robofeed.support.remote.paths import is_url
from robofeed.support.sources import File, reading

_MAX_OPEN_DATASETS = 16
_REFERENCES = ("DIMENSION_LIST", "REFERENCE_LIST")  # They point into the file, and hold no data.
_FLOATS = ((np.dtype("f4"), h5py.h5t.NATIVE_FLOAT), (np.dtype("f8"), h5py.h5t.NATIVE_DOUBLE))
_H5PY_ERRORS = (OSError, KeyError, RuntimeError, ValueError, TypeError, MemoryError)


class Hdf5File:
    """An open file. It closes when it, and every dataset taken from it, has been dropped."""

    def __init__(self, path: str) -> None:
        self._url = path if is_url(path) else None
        if self._url:
            self._id = open_object(path)
        else:
            self._id = h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY)
        self._datasets: dict[str, h5py.h5d.DatasetID] = {}
        self._rows: dict[str, h5py.Dataset] = {}
        self._number = self._id.fileno

    def close(self) -> None:
        self._datasets, self._rows, self._id = {}, {}, None

    def other_files(self, node: Any) -> Iterator[str]:
        """Yield the files that an external link, a virtual dataset or external storage reads."""
        if node.fileno != self._number:
            yield os.fsdecode(h5py.h5f.get_name(node))
        # Only a dataset that is one contiguous block of its own file has an offset.
        if isinstance(node, h5py.h5d.DatasetID) and node.get_offset() is None:
            stored = node.get_create_plist()
            for number in range(stored.get_external_count()):
                yield os.fsdecode(stored.get_external(number)[0])
            virtual = stored.get_layout() == h5py.h5d.VIRTUAL
            for number in range(stored.get_virtual_count() if virtual else 0):
                if (name := stored.get_virtual_filename(number)) != ".":
                    folder = os.path.dirname(os.fsdecode(h5py.h5f.get_name(node)))
                    yield os.path.join(folder, name)

    def rows(self, key: str) -> h5py.Dataset:
        """Give a dataset to be read row by row."""
        rows = self._rows.get(key)
        if rows is None:
            rows = h5py.Dataset(self.dataset(key), readonly=True)
            self._rows[key] = rows
        return rows

    def group(self, key: str) -> h5py.Group | None:
        """Open a group, or give None where the key names none."""
        try:
            node = h5py.h5o.open(self._id, _encoded(key or "/"))
        except KeyError as error:
            if _is_absence(error):
                return None
            raise
        if self._url:
            check_own(node, self._id, self._url, key)
        return h5py.Group(node) if isinstance(node, h5py.h5g.GroupID) else None

    def dataset(self, key: str) -> h5py.h5d.DatasetID | None:
        """Open a dataset, or give None where the key names none."""
        dataset = self._datasets.get(key)
        if dataset is None:
            try:
                dataset = h5py.h5d.open(self._id, _encoded(key))
            except KeyError as error:
                if _is_absence(error):
                    return None
                raise
            if self._url:
                check_own(dataset, self._id, self._url, key)
            if len(self._datasets) >= _MAX_OPEN_DATASETS:
                self._datasets, self._rows = {}, {}
            self._datasets[key] = dataset
        return dataset


class Tree(NamedTuple):
    """All that lies below a group. An attribute of `a/b` has the key `a/b@name`."""

    datasets: dict[str, ArrayInfo]
    attributes: dict[str, Any]


class Group:
    """A group of a file, by its path. Keys are relative to it, unless they start with a slash."""

    def __init__(self, file: File, path: str = "") -> None:
        self.file = file
        self.path = path
        self.linked: set[str] = set()
        """The other files that `read` and `tree` have met."""
        self._handle = Handle.shared(file, Hdf5File)
        self._reading = _Reading(file)

    def shape(self, key: str) -> tuple[int, ...] | None:
        """Give a dataset's shape, or None where there is no such dataset."""
        with self._reading:
            dataset = self._handle.get().dataset(self._whole(key))
            return None if dataset is None else _shape(dataset)

    def has_dataset(self, key: str) -> bool:
        with self._reading:
            return self._handle.get().dataset(self._whole(key)) is not None

    def has_group(self, key: str) -> bool:
        with self._reading:
            return self._handle.get().group(self._whole(key)) is not None

    def names(self, key: str = "") -> list[str]:
        """List what a group holds; nothing where there is no such group."""
        with self._reading:
            group = self._handle.get().group(self._whole(key))
            return [] if group is None else [_decoded(name) for name in group]

    def attribute(self, name: str, *, of: str = "") -> Any:
        """Read one attribute of a group, or give None."""
        with self._reading:
            group = self._handle.get().group(self._whole(of))
            return group.attrs[name] if group is not None and name in group.attrs else None

    def read(self, key: str) -> Array | None:
        """Read a dataset whole, in this machine's byte order, or give None."""
        with self._reading:
            file = self._handle.get()
            if (dataset := file.dataset(self._whole(key))) is None:
                return None
            self.linked.update(file.other_files(dataset))
            return _read_whole(dataset)

    def rows(self, key: str, rows: int | slice) -> Array:
        with self._reading:
            values = np.asarray(self._handle.get().rows(self._whole(key))[rows])
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def rows_packed_together(self, key: str) -> int:
        """Count the rows that must be decompressed to read any one of them."""
        with self._reading:
            dataset = self._handle.get().rows(self._whole(key))
            return int(dataset.chunks[0]) if dataset.id.get_create_plist().get_nfilters() else 1

    def tree(self) -> Tree:
        """Walk the group. The groups above it add their attributes, as in `/data@name`."""
        tree, steps = Tree({}, {}), self.path.split("/") if self.path else []
        with self._reading:
            file = self._handle.get()
            for depth in range(len(steps)):
                above = "/" + "/".join(steps[:depth])
                tree.attributes.update(_attributes(above, file.group(above)))
            for key, node in _walk("", file.group(self.path), set()):
                tree.attributes.update(_attributes(key, node))
                if isinstance(node, h5py.Dataset):
                    tree.datasets[key] = ArrayInfo(_shape(node.id), node.dtype.name)
                self.linked.update(file.other_files(node.id))
        return tree

    def _whole(self, key: str) -> str:
        return f"{self.path}/{key}" if self.path and not key.startswith("/") else key


def _walk(key: str, node: Any, above: set[Any]) -> Iterator[tuple[str, Any]]:
    yield key, node
    if isinstance(node, h5py.Group) and node not in above:  # A link may lead back up.
        for name in node:
            inner = f"{key}/{_decoded(name)}" if key else _decoded(name)
            yield from _walk(inner, node[name], above | {node})


def _attributes(key: str, node: Any) -> Iterator[tuple[str, Any]]:
    for name in node.attrs if h5py.h5a.get_num_attrs(node.id) else ():
        if name not in _REFERENCES:
            value = node.attrs[name]
            empty = isinstance(value, h5py.Empty)
            yield f"{key}@{name}" if key else _decoded(name), np.empty(0) if empty else value


def _shape(dataset: h5py.h5d.DatasetID) -> tuple[int, ...]:
    shape: tuple[int, ...] | None = dataset.shape
    return (0,) if shape is None else shape


def _read_whole(dataset: h5py.h5d.DatasetID) -> Array:
    (dtype, in_memory), shape = _types(dataset), dataset.shape
    if shape is None:
        return np.empty(0, dtype)
    if dtype.kind not in "iuf":
        return np.asarray(h5py.Dataset(dataset)[...])
    values = np.empty(shape, dtype.newbyteorder("="))
    if values.size:
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values, in_memory)
    return values


def _types(dataset: h5py.h5d.DatasetID) -> tuple[np.dtype[Any], h5py.h5t.TypeID | None]:
    """Give NumPy's type, and HDF5's for plain floats: h5py takes as long to find it as to read."""
    stored = dataset.get_type()
    for dtype, native in _FLOATS:
        if stored.equal(native):
            return dtype, native
    return stored.dtype, None


def _encoded(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def _decoded(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="surrogateescape")


def _is_absence(error: KeyError) -> bool:
    return any(words in str(error) for words in ("not found", "exist", "not a dataset"))


class _Reading:
    """Restates h5py's errors, which have many types, as passing or lasting faults.

    A class, as a generator would cost every read more than a small array does.
    """

    def __init__(self, file: File) -> None:
        self._file = file

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None and isinstance(error, (*_H5PY_ERRORS, DataError)):
            with reading(self._file):
                if isinstance(error, DataError):
                    raise error
                raise _explain(error, self._file) from error


def _explain(error: Exception, file: File) -> Exception:
    text = str(error.args[-1] if error.args else error)
    if isinstance(error, OSError) and error.errno and error.errno != errno.EAGAIN:
        return explain_os_error(OSError(error.errno, os.strerror(error.errno)), file.path)
    if isinstance(error, BlockingIOError) or "already open for write" in text:
        return PassingFault(
            f"{file.path}: another program has the file open for writing.",
            fix="Run again once the recorder has closed it.",
        )
    if "plugin" in text or "required filter" in text:
        return DataError(
            f"{file.path}: it is compressed with a filter that HDF5 does not have ({text}).",
            fix="Install that filter, and set HDF5_PLUGIN_PATH to its folder.",
        )
    if isinstance(error, MemoryError):
        cause = f"an array does not fit in memory ({error})"
    elif "truncated file" in text:
        cause = f"the file is truncated: it ends after {file.size:,} bytes"
    elif "signature not found" in text:
        cause = "this is not an HDF5 file" if file.size else "the file is empty"
    else:
        cause = f"the file is corrupt ({text})"
    return DataError(f"{file.path}: {cause}.", fix=EXCLUDE_FIX)
