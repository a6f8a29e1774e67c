"""Outputs that appear whole, locks that die with their owner, and versioned JSON documents."""

import fcntl
import json
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from robofeed.errors import DataError, PassingFault, UsageError
from robofeed.support.remote.paths import Url, is_url


def digest(value: object) -> str:
    """Fingerprint a JSON value."""
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


def digest_each(texts: Iterable[str]) -> str:
    """Give the `digest` of a list, without holding the list."""
    hashed = xxhash.xxh3_128(b"[")
    for index, text in enumerate(texts):
        hashed.update(f"{', ' if index else ''}{json.dumps(text)}".encode())
    hashed.update(b"]")
    return hashed.hexdigest()


def hash_text(text: str, seed: int = 0) -> int:
    """Hash text to 64 bits, the same in every process and release."""
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"), seed)


def user_cache(name: str) -> Path:
    """Give a folder in the user's cache, which may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "robofeed", name)


def sync(path: Path) -> None:
    """`fsync` a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Give a hidden file to write, which becomes `target` only if the block succeeds."""
    if is_url(target):
        with tempfile.TemporaryDirectory(prefix="robofeed-") as folder:
            yield (draft := Path(folder, target.name))
            Url.parse(str(target)).upload(draft)
        return
    if re.match(r"[a-z][a-z0-9]+:/", str(target)):  # What `Path` makes of a URL.
        raise UsageError(
            f"{str(target).replace(':/', '://', 1)}: this file is only written to a local path.",
            fix="Give one, and upload the file afterwards.",
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.partial")
    try:
        yield draft
        sync(draft)
        draft.replace(target)
        sync(target.parent)
    except OSError as error:
        error.filename = error.filename or str(target)
        raise
    finally:
        draft.unlink(missing_ok=True)


def is_draft(path: Path) -> bool:
    """Tell whether `staged` left this file behind when its process was killed."""
    return path.name.startswith(".") and path.name.endswith(".partial")


def write_json(target: Path, content: Mapping[str, Any], *, indent: int | None = 1) -> None:
    """Write a JSON file whole or not at all."""
    with staged(target) as draft:
        draft.write_text(json.dumps(content, indent=indent, allow_nan=False) + "\n")


def read_document(
    file: Path, *, schema: str, version: int, fix: str, oldest: int | None = None
) -> dict[str, Any]:
    """Read one of our JSON documents, of `version` or else from `oldest` up to it."""
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise DataError(f"{file}: this is not valid JSON ({error}).", fix=fix) from None
    if not isinstance(content, dict) or content.get("schema") != schema:
        raise DataError(f"{file}: this is not a '{schema}' document.", fix=fix)
    if content.get("version") not in range(oldest or version, version + 1):
        raise DataError(
            f"{file}: its format is version {content.get('version')}, "
            f"and this robofeed reads version {version}.",
            fix="Upgrade robofeed.",
        )
    return content


@contextmanager
def locked(file: Path, *, shared: bool = False, busy: str | None = None) -> Iterator[int]:
    """Hold a lock file, and give its descriptor.

    If another process holds it, wait; or, given `busy`, raise a passing fault with that message.
    """
    descriptor = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(descriptor, mode | (fcntl.LOCK_NB if busy else 0))
        except BlockingIOError:
            raise PassingFault(str(busy), fix="Wait for it to end, or stop it.") from None
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(file: Path) -> bool:
    """Tell whether a live process holds this lock file exclusively."""
    try:
        with file.open("rb") as opened:
            fcntl.flock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    return False
