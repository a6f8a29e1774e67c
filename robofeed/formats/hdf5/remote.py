"""Open HDF5 files in a bucket, through h5py's driver for Python file objects."""

import atexit
import gc
import weakref
from typing import Any

import h5py

from robofeed.errors import DataError
from robofeed.support.remote.reading import RemoteFile, Stream


class _Stream(Stream):
    def readinto(self, buffer: Any) -> int:
        # h5py holds its lock while it waits for fsspec's thread. If that thread collected an h5py
        # object, it would wait for the lock, for ever.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().readinto(buffer)
        finally:
            if collecting:
                gc.enable()


_open: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def open_object(url: str) -> h5py.h5f.FileID:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_fileobj_driver(h5py.h5fd.fileobj_driver, _Stream(RemoteFile(url)))
    access.set_sieve_buf_size(0)  # It would read 64 KB around each small array.
    opened = h5py.h5f.open(b"object", h5py.h5f.ACC_RDONLY, fapl=access)
    _open[opened.id] = opened
    return opened


def check_own(node: Any, file: h5py.h5f.FileID, url: str, key: str) -> None:
    """Refuse a dataset stored in another file. HDF5 would read the wrong file, or return zeros."""
    elsewhere = node.fileno != file.fileno
    if isinstance(node, h5py.h5d.DatasetID):
        layout = node.get_create_plist()
        elsewhere |= layout.get_layout() == h5py.h5d.VIRTUAL or layout.get_external_count() > 0
    if elsewhere:
        raise DataError(
            f"{url}: '{key}' is linked from another file, which is not followed in a bucket.",
            fix="Convert the local files into a store, and upload that.",
        )


@atexit.register
def _close_all() -> None:
    """Close the files now: HDF5's own exit handler runs after Python ends, and would crash."""
    for opened in list(_open.values()):
        if opened.valid:
            h5py.File(opened).close()
