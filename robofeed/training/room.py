"""Preflight checks of free disk space and shared memory."""

import shutil
from pathlib import Path

from robofeed.hardware.findings import Finding
from robofeed.profile import Profile
from robofeed.support.text import byte_size

_LEAST_FREE_BYTES = 200 << 20
_WARN_BELOW_BYTES = 1 << 30
"""A check warns below this much free space."""

_SHARED_MEMORY = Path("/dev/shm")


def check_disk(profile: Profile) -> Finding:
    output = Path(profile.output)
    free = shutil.disk_usage(next(p for p in (output, *output.parents) if p.exists())).free
    seen, fix = f"{byte_size(free)} free for {output}", "Free some space, or move `output`."
    if free < _WARN_BELOW_BYTES:
        return Finding("disk", "fail" if free < _LEAST_FREE_BYTES else "warn", seen, fix)
    return Finding("disk", "pass", seen)


def check_shared_memory() -> Finding:
    """Check /dev/shm, through which DataLoader workers pass batches."""
    if not _SHARED_MEMORY.is_dir():
        return Finding("shared memory", "warn", f"there is no {_SHARED_MEMORY}", "Mount a tmpfs.")
    free = shutil.disk_usage(_SHARED_MEMORY).free
    seen = f"{byte_size(free)} free in {_SHARED_MEMORY}"
    if free < _WARN_BELOW_BYTES:
        return Finding(
            "shared memory", "warn", seen, "Enlarge it, as with `docker run --shm-size=8g`."
        )
    return Finding("shared memory", "pass", seen)
