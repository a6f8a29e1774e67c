"""Per-GPU locks, shared by all users of the machine.

A lock is a name in Linux's abstract socket namespace. Only one socket can bind a name, and the
kernel frees it when the last descriptor closes. Unlike a lock file, it has no permissions to keep
other users out, and no cleaner of /tmp or /dev/shm can delete it during a long job.
"""

import errno
import os
import re
import socket
from pathlib import Path

from robofeed.errors import explain_os_error

# Other versions of robofeed on the machine must agree on this name.
_PREFIX = "robofeed/gpu/"


def take_lock(uuid: str) -> socket.socket | None:
    """Lock a GPU until the socket and every copy of it are closed; None if it is locked."""
    lock = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        lock.bind(f"\0{_PREFIX}{uuid}")
    except OSError as error:
        lock.close()
        if error.errno == errno.EADDRINUSE:
            return None
        raise explain_os_error(error, f"The lease on {uuid}") from None
    return lock


def locked_gpus(*, but_ours: bool = False) -> set[str]:
    """List the locked UUIDs without taking a lock.

    `but_ours` omits those held by this process or its ancestors.
    """
    try:
        table = Path("/proc/net/unix").read_text(errors="replace")
    except OSError as error:
        raise explain_os_error(error) from None
    locks = re.findall(rf" (\d+) @{_PREFIX}(\S+)$", table, flags=re.MULTILINE)
    ours = _our_open_files() if but_ours and locks else set()
    return {uuid for inode, uuid in locks if f"socket:[{inode}]" not in ours}


def _our_open_files() -> set[str]:
    files: set[str] = set()
    pid = os.getpid()
    while pid:
        try:
            descriptors = list(Path(f"/proc/{pid}/fd").iterdir())
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except (PermissionError, FileNotFoundError, ProcessLookupError):
            break  # Another user's process, or one that has ended, is not part of this job.
        for descriptor in descriptors:
            try:
                files.add(os.readlink(descriptor))
            except (PermissionError, FileNotFoundError):
                continue  # Closed since the listing, or not ours to see.
    return files
