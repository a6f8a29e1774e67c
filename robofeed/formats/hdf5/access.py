"""Read-only access to an HDF5 file, through h5py's low-level calls where they are faster."""

import errno
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import h5py
import numpy as np

from robofeed.errors import DataError, PassingFault, explain_os_error, marked
from robofeed.formats.base import EXCLUDE_FIX, ArrayInfo
from robofeed.formats.faults import Malformed
from robofeed.formats.hdf5.opening import open_local
from robofeed.formats.hdf5.remote import check_own, open_object
from robofeed.formats.hdf5.storage import check_stored, virtual_sources
from robofeed.formats.keys import by_number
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
        self._id = open_object(path) if self._url else open_local(path)
        self._checked: set[str] = set()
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
            if stored.get_layout() == h5py.h5d.VIRTUAL:
                own = os.fsdecode(h5py.h5f.get_name(node))
                yield from (path for _, path in virtual_sources(node) if path != own)

    @cached_property
    def numbered(self) -> dict[str, dict[str, str]]:
        """The names at the root, by their number."""
        return by_number(map(_decoded, h5py.File(self._id)))

    def stored(self, key: str) -> h5py.h5d.DatasetID | None:
        """Open a dataset in order to read it. Raises `Malformed` if its values are not there."""
        dataset = self.dataset(key)
        if dataset is None:
            self._check_links(key)
        elif key not in self._checked:
            check_stored(dataset, key, open_local)
            self._checked.add(key)
        return dataset

    def dangling(self, key: str) -> str | None:
        """Say where the link at a key, or above it, points, if nothing is there."""
        links, path = self._id.links, b""
        for step in filter(None, _encoded(key).split(b"/")):
            if not links.exists(path := path + b"/" + step):
                return None
            hard = links.get_info(path).type == h5py.h5l.TYPE_HARD
            if not hard and h5py.File(self._id).get(path) is None:
                target = links.get_val(path)
                if isinstance(target, tuple):
                    return f"'{_decoded(target[1])}' in {_decoded(target[0])}"
                return f"'{_decoded(target)}'"
            if not isinstance(h5py.h5o.open(self._id, path), h5py.h5g.GroupID):
                return None
        return None

    def _check_links(self, key: str) -> None:
        if target := self.dangling(key):
            raise Malformed(f"'{key}' is behind a link to {target}, which is missing", key=key)

    def rows(self, key: str) -> h5py.Dataset:
        """Give a dataset to be read row by row."""
        rows = self._rows.get(key)
        if rows is None:
            rows = h5py.Dataset(self.stored(key), readonly=True)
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
    dangling: list[str]
    """The links that lead nowhere. They are among `datasets`, and fail when they are read."""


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

    def check_stored(self, key: str) -> None:
        """Raise `DataError` if a key has rows that were never written, or a broken link."""
        with self._reading:
            self._handle.get().stored(self._whole(key))

    def is_chunked(self, key: str) -> bool:
        with self._reading:
            dataset: Any = self._handle.get().dataset(self._whole(key))
            return bool(dataset.get_create_plist().get_layout() == h5py.h5d.CHUNKED)

    def is_dangling(self, key: str) -> bool:
        with self._reading:
            return self._handle.get().dangling(self._whole(key)) is not None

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
            if (dataset := file.stored(self._whole(key))) is None:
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
        tree, steps = Tree({}, {}, []), self.path.split("/") if self.path else []
        with self._reading:
            file = self._handle.get()
            for depth in range(len(steps)):
                above = "/" + "/".join(steps[:depth])
                tree.attributes.update(_attributes(above, file.group(above)))
            for key, node in self._nodes(file):
                if node is None:
                    tree.datasets[key] = ArrayInfo((), "object")
                    tree.dangling.append(key)
                    continue
                tree.attributes.update(_attributes(key, node))
                if isinstance(node, h5py.Dataset):
                    tree.datasets[key] = ArrayInfo(_shape(node.id), node.dtype.name)
                self.linked.update(file.other_files(node.id))
        return tree

    def _nodes(self, file: Hdf5File) -> Iterator[tuple[str, Any]]:
        return _walk("", file.group(self.path), set())

    def _whole(self, key: str) -> str:
        return f"{self.path}/{key}" if self.path and not key.startswith("/") else key


class NumberedArrays(Group):
    """The arrays at a file's root that share a number. With the path `*_3`, `a` is `a_3`."""

    def _nodes(self, file: Hdf5File) -> Iterator[tuple[str, Any]]:
        root: Any = file.group("")
        return ((key, root.get(name)) for key, name in file.numbered[self.path].items())

    def _whole(self, key: str) -> str:
        return self.path.replace("*", key) if key and not key.startswith("/") else key


def open_group(file: File, path: str) -> Group:
    numbered = "*" in path and not Group(file).has_group(path)
    return (NumberedArrays if numbered else Group)(file, path)


def _walk(key: str, node: Any, above: set[Any]) -> Iterator[tuple[str, Any]]:
    yield key, node
    if isinstance(node, h5py.Group) and node not in above:  # A link may lead back up.
        for name in node:
            inner = f"{key}/{_decoded(name)}" if key else _decoded(name)
            linked = node.id.links.get_info(_encoded(_decoded(name))).type != h5py.h5l.TYPE_HARD
            yield from _walk(inner, node.get(name) if linked else node[name], above | {node})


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
    absent = ("not found", "exist", "not a dataset", "can't open file", "open external file")
    return any(words in str(error) for words in absent)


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
    if isinstance(error, Malformed):
        return marked(DataError(f"{file.path}: {text}.", fix=EXCLUDE_FIX), error.kind, error.key)
    if isinstance(error, OSError) and error.errno and error.errno != errno.EAGAIN:
        return explain_os_error(OSError(error.errno, os.strerror(error.errno)), file.path)
    if isinstance(error, BlockingIOError) or "already open for write" in text:
        return PassingFault(
            f"{file.path}: another program has the file open for writing.",
            fix="Run again once the recorder has closed it.",
        )
    if "plugin" in text or "required filter" in text:
        return DataError(
            f"{file.path}: it is compressed with a filter that hdf5plugin lacks too ({text}).",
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
