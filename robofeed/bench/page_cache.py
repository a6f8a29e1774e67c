"""Warm and evict the kernel's page cache, and measure what is cached."""

import ctypes
import mmap
import os
from collections.abc import Sequence

import numpy as np

_BLOCK_BYTES = 1 << 20


def evict(files: Sequence[str]) -> float | None:
    """Evict files from the page cache. Return the fraction still cached, or None if unknown."""
    if not hasattr(os, "posix_fadvise"):
        return None
    for file in files:
        with open(file, "rb") as opened:
            try:
                os.fsync(opened.fileno())  # A page that is not yet on the disk cannot be dropped.
            except OSError:
                if not os.fstatvfs(opened.fileno()).f_flag & os.ST_RDONLY:
                    raise
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return cached_share(files)


def cached_share(files: Sequence[str]) -> float | None:
    """Return the fraction of the files' pages that is cached, or None if unknown."""
    mincore = ctypes.CDLL(None).mincore
    mincore.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)
    cached = total = 0
    for file in filter(os.path.getsize, files):
        # Of another user's file, Linux answers that every page is in memory.
        if os.stat(file).st_uid != os.geteuid() and not os.access(file, os.W_OK):
            return None
        with open(file, "rb") as opened:
            try:
                mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError:  # Some network and FUSE mounts map nothing.
                return None
        with mapped:
            pages = np.zeros(-(-len(mapped) // mmap.PAGESIZE), np.uint8)
            start = np.frombuffer(mapped, np.uint8).ctypes.data
            if mincore(start, len(mapped), pages.ctypes.data):
                return None
        cached, total = cached + int(np.count_nonzero(pages & 1)), total + len(pages)
    return cached / max(total, 1)


def fits_in_memory(size: int) -> bool:
    return size < os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE / 2


def warm(files: Sequence[str]) -> None:
    block = bytearray(_BLOCK_BYTES)
    for file in files:
        with open(file, "rb", buffering=0) as opened:
            while opened.readinto(block):
                pass
