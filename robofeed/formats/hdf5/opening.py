"""Open a local HDF5 file for reading, also without file locks and after a SWMR writer."""

import logging
import os
import re
from functools import lru_cache

import h5py

from robofeed.formats.faults import Malformed
from robofeed.support.sources import File

_NO_LOCKS = re.compile(r"unable to lock file, errno = (37|38|95|524)\b")
"""ENOLCK, ENOSYS, EOPNOTSUPP and the kernel's ENOTSUPP, from NFS, Lustre and FUSE mounts."""
_log = logging.getLogger(__name__)


def open_local(path: str) -> h5py.h5f.FileID:
    try:
        return _open(path, h5py.h5f.ACC_RDONLY)
    except OSError as error:
        if "h5clear" not in str(error):
            raise
    # The file is marked as open for writing, and nothing locks it. A SWMR writer holds no lock.
    (file := File.at(path)).check_settled()
    try:
        opened = _open(path, h5py.h5f.ACC_RDONLY | h5py.h5f.ACC_SWMR_READ)
    except OSError:
        raise Malformed(
            "its writer never closed it (`h5clear -s` on a copy may make it readable)"
        ) from None
    _warn_of_swmr(file)
    return opened


def _open(path: str, flags: int) -> h5py.h5f.FileID:
    try:
        return h5py.h5f.open(os.fsencode(path), flags)
    except OSError as error:
        if not _NO_LOCKS.search(str(error)):
            raise
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, True)
    return h5py.h5f.open(os.fsencode(path), flags, access)


@lru_cache(maxsize=1024)
def _warn_of_swmr(file: File) -> None:
    _log.warning("%s: its SWMR writer has not closed it, so it may lack its last steps.", file.path)
