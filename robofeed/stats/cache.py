"""Where segments and merged results are kept between runs. All of it can be deleted."""

import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import xxhash
from pydantic_core import PydanticSerializationError, to_json

from robofeed.errors import PassingFault
from robofeed.stats.results import Statistics
from robofeed.support.files import is_draft, locked, user_cache

USER_CACHE_BYTES = 4 << 30

_LOCK = ".lock"
_RESULTS = "results"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cache:
    """A folder of merged results, with a folder of segments for each dataset and recipe."""

    folder: Path
    limit: int
    """The most bytes to keep."""

    @classmethod
    def in_output(cls, folder: Path) -> "Cache":
        """A profile's own cache, which may grow with its data, to a tenth of the disk."""
        disk = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
        return cls(folder, max(USER_CACHE_BYTES, disk.total // 10))

    @classmethod
    def of_user(cls) -> "Cache":
        return cls(user_cache("stats"), USER_CACHE_BYTES)

    @contextmanager
    def using(self, key: str) -> Iterator[Path]:
        """Give a dataset's folder, from which nothing is evicted until the block ends."""
        folder = self.folder / key
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(folder / _LOCK, shared=True))
            except OSError as error:
                _log.warning("%s: %s, so nothing is cached.", self.folder, error.strerror)
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="robofeed-")))
            yield folder

    def recall(self, key: str, name: str) -> Statistics | None:
        """Give a merged result, if it is there and whole."""
        with self.using(_RESULTS) as folder:
            file = folder / f"{key}.json"
            content = file.read_bytes() if file.exists() else b""
            checksum, _, text = content.partition(b"\n")
            if checksum.decode(errors="replace") != xxhash.xxh3_64_hexdigest(text):
                return None
            os.utime(file)
        return Statistics.from_record(name, json.loads(text))

    def remember(self, key: str, statistics: Statistics) -> None:
        record = statistics.record()
        try:
            text = to_json(record)  # Several times as fast with floats.
        except PydanticSerializationError:  # A file's name is not Unicode.
            text = json.dumps(record).encode()
        with self.using(_RESULTS) as folder:  # Written in place: the checksum tells if it is whole.
            (folder / f"{key}.json").write_bytes(
                xxhash.xxh3_64_hexdigest(text).encode() + b"\n" + text
            )
        self.trim()

    def trim(self) -> None:
        """Evict what was used longest ago, down to the limit, and what killed runs left."""
        files = []
        for file in self.folder.glob("*/*"):
            if file.name != _LOCK:
                try:
                    status = file.stat()
                except FileNotFoundError:
                    continue  # Another run evicted it first.
                files.append((not is_draft(file), status.st_mtime_ns, status.st_size, file))
        total = sum(size for _, _, size, _ in files)
        for whole, _, size, file in sorted(files):
            if whole and total <= self.limit:
                break
            try:
                with locked(file.parent / _LOCK, busy="in use"):
                    file.unlink(missing_ok=True)
            except PassingFault:
                continue  # A run is using that folder, and trims when it ends.
            total -= size
