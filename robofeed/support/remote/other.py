"""Every other scheme that fsspec knows, such as `gs://`."""

import posixpath
from functools import partial
from typing import Any

import fsspec  # type: ignore[import-untyped]

from robofeed.errors import DataError, UsageError
from robofeed.support.remote.service import Object, Service, denied, missing, passing, replaced

_STAMPS = ("etag", "ETag", "generation", "blob_id", "mtime", "last_modified", "created")


class FsspecService(Service):
    """fsspec's reads return no ETag, so this checks the object again after each read."""

    def __init__(self, bucket: str, options: dict[str, Any]) -> None:
        super().__init__(bucket)
        scheme = bucket.partition(":")[0]
        try:
            fsspec.get_filesystem_class(scheme)
        except ImportError as error:
            message = f"{bucket}: the package for {scheme}:// is not installed."
            raise UsageError(message, fix=f"{str(error).rstrip('.')}.") from None
        except ValueError:
            message = f"{bucket}: there is no scheme '{scheme}'."
            raise UsageError(message, fix="Write it as s3://BUCKET/FOLDER.") from None
        own = {"use_listings_cache": False, "skip_instance_cache": True}
        connect = partial(fsspec.core.url_to_fs, f"{bucket}/", **{**options, **own})
        self._files, root = self.request("", connect)
        self._root = f"{root.rstrip('/')}/"

    def describe(self, key: str) -> Object:
        info = self.request(key, partial(self._files.info, self._root + key))
        if info["type"] == "directory":
            raise missing(self.url(key))
        return _object(key, info)

    def objects(self, prefix: str) -> list[Object]:
        find = partial(self._files.find, self._root + prefix, detail=True)
        try:
            found = self.request(prefix, find)
        except FileNotFoundError:  # Some schemes raise this where most list nothing.
            return []
        keys = {name.removeprefix(self._root): info for name, info in found.items()}
        return [_object(key, info) for key, info in keys.items() if key.startswith(prefix)]

    def read(self, listed: Object, start: int, end: int) -> bytes:
        get = partial(self._files.cat_file, self._root + listed.key, start=start, end=end)
        try:
            content = bytes(self.request(listed.key, get))
            if self.describe(listed.key) == listed and len(content) == end - start:
                return content
        except FileNotFoundError:
            raise replaced(self.url(listed.key)) from None
        raise replaced(self.url(listed.key))

    def read_whole(self, key: str) -> bytes:
        return bytes(self.request(key, partial(self._files.cat_file, self._root + key)))

    def write(self, key: str, content: bytes, *, replace: bool = True) -> None:
        mode = "overwrite" if replace else "create"
        self.request(key, lambda: self._files.pipe_file(self._place(key), content, mode=mode))

    def upload(self, file: str, key: str) -> None:
        self.request(key, lambda: self._files.put_file(file, self._place(key)))

    def delete(self, key: str) -> None:
        self.request(key, partial(self._files.rm_file, self._root + key))

    def explain(self, error: Exception, url: str) -> Exception:
        name, status = type(error).__name__, getattr(error, "code", getattr(error, "status", None))
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            return missing(url)
        if isinstance(error, FileExistsError):
            return error
        if isinstance(error, PermissionError) or status in (401, 403) or "Forbidden" in str(error):
            return denied(url, name)
        if isinstance(error, ConnectionError | TimeoutError) or status in (429, 500, 502, 503, 504):
            return passing(url, f"the connection or the service failed ({name})")
        return DataError(
            f"{url}: the request failed ({name}).",
            fix="Check the path, the credentials and the profile's `storage_options`.",
        )

    def _place(self, key: str) -> str:
        if "/" in key:
            self._files.makedirs(posixpath.dirname(self._root + key), exist_ok=True)
        return self._root + key


def _object(key: str, info: dict[str, Any]) -> Object:
    stamp = next((info[name] for name in _STAMPS if info.get(name)), "-")
    # One scheme may give a time as a number in a listing, and as a date for a single file.
    return Object(key, info["size"], str(getattr(stamp, "timestamp", lambda: stamp)()))
