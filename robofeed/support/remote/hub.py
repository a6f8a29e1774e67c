"""A dataset of the Hugging Face Hub at one commit, through `huggingface_hub`."""

import json
import logging
import os
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import quote, unquote

import huggingface_hub as client
from huggingface_hub import constants, errors
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    disable_progress_bars,
    hf_raise_for_status,
    http_backoff,
)

from robofeed.errors import DataError, UsageError, explain_os_error
from robofeed.support.remote.commits import commit_of, keep_to
from robofeed.support.remote.service import Object, Result, Service, missing, passing, replaced

_REQUEST_BYTES = 128 << 10
"""What a request costs beside its content."""
_SHARE_BY_RANGES = 0.25
"""A file is downloaded whole once its ranges have cost this share of its size."""
_ANNOUNCED_BYTES = 64 << 20
_TIMEOUT_SECONDS = 60
_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_log = logging.getLogger(__name__)


class HubService(Service):
    """Read-only. A file's tag is its Git hash, so it stays the same through other commits."""

    def __init__(self, bucket: str, options: dict[str, Any]) -> None:
        super().__init__(bucket)
        if constants.HF_HUB_DISABLE_PROGRESS_BARS is None:  # Workers' bars garble the console.
            disable_progress_bars("huggingface_hub")
        self._name, _, revision = bucket.removeprefix("hf://datasets/").partition("@")
        self._token = options.get("token")
        self._api = client.HfApi(options.get("endpoint"), self._token, library_name="robofeed")
        self._spent = Counter[str]()
        self._downloaded: dict[str, str] = {}
        self.commit = commit_of(bucket) or self._resolve(unquote(revision) or "main")
        keep_to({bucket: self.commit})

    def describe(self, key: str) -> Object:
        if key not in self._objects:
            raise missing(self.url(key), "file")
        return self._objects[key]

    def objects(self, prefix: str) -> list[Object]:
        return [found for key, found in self._objects.items() if key.startswith(prefix)]

    def read(self, listed: Object, start: int, end: int) -> bytes:
        key = listed.key
        if self._objects.get(key) != listed:
            raise replaced(self.url(key))
        if key not in self._downloaded:
            self._spent[key] += _REQUEST_BYTES + end - start
            if self._spent[key] < _SHARE_BY_RANGES * listed.size and not self._is_cached(key):
                return self._retried_by_client(key, lambda: self._range(key, start, end))
        with open(self._download(listed), "rb") as file:
            file.seek(start)
            return file.read(end - start)

    def read_whole(self, key: str) -> bytes:
        return Path(self._download(self.describe(key))).read_bytes()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            f"{self.bucket}: robofeed only reads from the Hub.",
            fix="Write to a folder, and upload that with `hf upload`.",
        )

    write = upload = delete = _refuse

    def explain(self, error: Exception, url: str) -> Exception:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
            return self.explain(error.__cause__, url)  # type: ignore[arg-type]
        if isinstance(error, errors.OfflineModeIsEnabled):
            fix = "Unset it, and run this once with a connection."
            return DataError(f"{url}: it is not in the cache, and HF_HUB_OFFLINE is set.", fix=fix)
        if isinstance(error, errors.HFValidationError):
            return UsageError(f"{url}: this is not a dataset's name.", fix="Check the name.")
        if isinstance(error, errors.GatedRepoError):
            fix = f"Accept its terms on its page of the Hub, and {_LOG_IN}."
            return DataError(f"{url}: the dataset is gated.", fix=fix)
        if isinstance(error, errors.RepositoryNotFoundError):
            fix = f"Check the name. For a private one, {_LOG_IN}."
            return DataError(f"{url}: there is no such dataset, or it is private.", fix=fix)
        if isinstance(error, errors.RevisionNotFoundError):
            fix = "Give a branch, tag or commit that the dataset still has."
            which = f" ({self.commit})" if hasattr(self, "commit") else ""
            return DataError(f"{url}: there is no such revision{which}.", fix=fix)
        if status in (401, 403):
            fix = f"With a token that may read it, {_LOG_IN}."
            return DataError(f"{url}: the Hub denies access ({status}).", fix=fix)
        if status and (status in (408, 429) or status >= 500):
            return passing(url, f"the Hub is busy or failing ({status})")
        if isinstance(error, OSError) and error.errno:
            return explain_os_error(error, constants.HF_HUB_CACHE)
        if _is_unreachable(error) or type(error) is OSError:  # The latter is a download cut short.
            return passing(url, f"the connection to the Hub failed ({type(error).__name__})")
        cause = f"the request failed ({status or type(error).__name__})"
        return DataError(f"{url}: {cause}.", fix="Check the path, and HF_ENDPOINT if it is set.")

    def _resolve(self, revision: str) -> str:
        """Ask for a revision's commit. Without a connection, take the one that it last had."""
        if len(revision) == 40 and not revision.strip("0123456789abcdef"):
            return revision
        note = self._note(f"revision-{quote(revision, safe='')}")

        def ask() -> str:
            try:
                about = self._api.dataset_info(
                    self._name, revision=revision, timeout=_TIMEOUT_SECONDS, expand=["sha"]
                )
            except Exception as error:
                if not (_is_unreachable(error) and (last := _recall(note))):
                    raise
                _log.warning("%s: The Hub is out of reach, so it is read at %s.", self.bucket, last)
                return str(last)
            _remember(note, about.sha)
            return str(about.sha)

        commit = self.request("", ask)
        _log.info("%s: Reading commit %s.", self.bucket, commit)
        return commit

    @cached_property
    def _objects(self) -> dict[str, Object]:
        """A commit never changes, so its files are listed once for all processes."""
        note = self._note(f"files-{self.commit}")
        if (rows := _recall(note)) is None:
            _remember(note, rows := self.request("", self._list))
        return {row[0]: Object(*row) for row in rows}

    def _note(self, name: str) -> Path:
        """Give a file of ours in the client's cache."""
        return (
            client.cached_assets_path(
                "robofeed", self._name, "v1", assets_dir=constants.HF_ASSETS_CACHE
            )
            / f"{name}.json"
        )

    def _list(self) -> list[Object]:
        tree = self._api.list_repo_tree(self._name, recursive=True, **self._version)
        files = (entry for entry in tree if isinstance(entry, client.hf_api.RepoFile))
        return sorted(Object(file.path, file.size, file.blob_id) for file in files)

    @property
    def _version(self) -> dict[str, Any]:
        return {"repo_type": "dataset", "revision": self.commit}

    def _is_cached(self, key: str) -> bool:
        return isinstance(client.try_to_load_from_cache(self._name, key, **self._version), str)

    def _download(self, listed: Object) -> str:
        """Give a file's path in the client's cache."""
        key = listed.key
        if (path := self._downloaded.get(key)) and os.path.exists(path):
            return path
        if listed.size >= _ANNOUNCED_BYTES and not self._is_cached(key):
            _log.info("Downloading %s (%d MB).", self.url(key), listed.size // 10**6)
        path = self._retried_by_client(
            key, lambda: str(self._api.hf_hub_download(self._name, key, **self._version))
        )
        if os.path.getsize(path) != listed.size:
            raise DataError(
                f"{self.url(key)}: its copy in the cache has the wrong size.",
                fix=f"Delete {os.path.realpath(path)}, and run again.",
            )
        self._downloaded[key] = path
        return path

    def _range(self, key: str, start: int, end: int) -> bytes:
        url = client.hf_hub_url(self._name, key, endpoint=self._api.endpoint, **self._version)
        headers = build_hf_headers(token=self._token, library_name="robofeed")
        headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
        response = http_backoff("GET", url, headers=headers, timeout=_TIMEOUT_SECONDS)
        hf_raise_for_status(response)
        content: bytes = response.content
        content = content if response.status_code == 206 else content[start:end]
        if len(content) != end - start:
            raise OSError("the range was cut short")
        return content

    def _retried_by_client(self, key: str, work: Callable[[], Result]) -> Result:
        try:
            return work()
        except Exception as error:  # noqa: BLE001  They are the client's, and its HTTP library's.
            raise self.explain(error, self.url(key)) from None


def disable_telemetry() -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # For Xet, which reads it as it starts.
    constants.HF_HUB_DISABLE_TELEMETRY = True


def _is_unreachable(error: Exception) -> bool:
    """Go by name, as the client's HTTP library differs between its releases."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return bool(names & {"TransportError", "ConnectionError", "Timeout", "TimeoutError"})


def _recall(note: Path) -> Any:
    with suppress(FileNotFoundError, ValueError):  # The Hub is asked again.
        return json.loads(note.read_bytes())
    return None


def _remember(note: Path, content: Any) -> None:
    draft = note.with_suffix(f".{secrets.token_hex(4)}")
    draft.write_text(json.dumps(content))
    draft.replace(note)
