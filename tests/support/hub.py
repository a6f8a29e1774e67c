"""A server on loopback that follows the Hub's API for reading datasets.

It answers `/api/datasets/NAME/revision/REV`, the paged `/api/datasets/NAME/tree/REV`, and
`/datasets/NAME/resolve/REV/FILE`, which redirects large files to a store as the Hub's LFS does.
"""

import hashlib
import importlib
import json
import os
import re
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
from huggingface_hub import constants, file_download

from robofeed.support.remote import connections

_ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)")
_LFS = (".parquet", ".mp4", ".hdf5", ".zip")
_PAGE = 5


class Hub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.store = f"http://localhost:{self.server_port}"  # To a client, another host.
        self.revisions, self.commits, self.blobs = {}, {}, {}
        self.private, self.gated = {}, set()
        """The token of each private dataset, and the datasets whose files are refused."""
        self.failures = []
        """Statuses to answer the next requests with."""
        self.requests, self.sent = [], []
        """Each request's path and headers; and the name and size of each piece of a file."""

    def commit(self, name, folder, *revisions):
        """Publish a folder under these branches and tags, and give the commit."""
        paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = hashlib.sha1(repr((name, files)).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions.setdefault(name, {}).update(
            dict.fromkeys((commit, *(revisions or ["main"])), commit)
        )
        return commit

    def environment(self, home):
        """The variables that keep the client to this server, and its cache to a folder."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_ASSETS_CACHE": str(home / "assets"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_TOKEN": "",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "ROBOFEED_HUB_COMMITS": "",
            "no_proxy": "127.0.0.1,localhost",
        }


@contextmanager
def running(home):
    """Serve a Hub, and keep this process and its children from every other."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *rest, **options):
        assert host in ("127.0.0.1", "localhost"), f"a test looked up {host}"
        return look_up("127.0.0.1", *rest, **options)

    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", only_loopback)
        for name, value in hub.environment(home).items():
            patch.setenv(name, value)
        importlib.reload(constants)  # The client reads its variables as it is imported.
        template = "HUGGINGFACE_CO_URL_TEMPLATE"  # Older clients keep a copy of it.
        patch.setattr(file_download, template, getattr(constants, template), raising=False)
        new_process()
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
            patch.undo()
            importlib.reload(constants)


def new_process():
    """Forget what a process keeps of the Hub. The cache on disk stays."""
    os.environ["ROBOFEED_HUB_COMMITS"] = ""
    connections._services.clear()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append((url.path, self.headers))
        if hub.failures:
            return self._send(hub.failures.pop(0), {"Retry-After": "0"})
        if url.path in hub.blobs:
            return self._file(*hub.blobs[url.path], {})
        if not (route := _ROUTE.fullmatch(url.path)):
            return self._send(401, {"X-Error-Code": "RepoNotFound"})
        name, what, revision, key = map(unquote, route.groups())
        token = hub.private.get(name)
        if name not in hub.revisions or (
            token and self.headers["Authorization"] != f"Bearer {token}"
        ):
            return self._send(401, {"X-Error-Code": "RepoNotFound"})
        if not (commit := hub.revisions[name].get(revision)):
            return self._send(404, {"X-Error-Code": "RevisionNotFound"})
        if what == "revision":
            return self._json({"id": name, "sha": commit})
        if what == "tree":
            return self._tree(hub.commits[commit], url)
        if name in hub.gated:
            return self._send(403, {"X-Error-Code": "GatedRepo"})
        return self._resolve(commit, key)

    do_HEAD = do_GET

    def _tree(self, files, url):
        folders = {key[: m.start()] for key in files for m in re.finditer("/", key)}
        entries = [{"type": "directory", "oid": "0" * 40, "path": f} for f in sorted(folders)]
        for key, data in files.items():
            entries.append({"type": "file", "oid": _git_hash(data), "size": len(data), "path": key})
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        link = f'<{self.server.url}{url.path}?recursive=true&cursor={start + _PAGE}>; rel="next"'
        more = {"Link": link} if entries[start + _PAGE :] else {}
        self._json(entries[start : start + _PAGE], more)

    def _resolve(self, commit, key):
        headers = {"X-Repo-Commit": commit}
        if (data := self.server.commits[commit].get(key)) is None:
            return self._send(404, {**headers, "X-Error-Code": "EntryNotFound"})
        if not key.endswith(_LFS):
            return self._file(key, data, {**headers, "ETag": f'"{_git_hash(data)}"'})
        sha = hashlib.sha256(data).hexdigest()
        self.server.blobs[place := f"/lfs/{sha}/{quote(key)}"] = key, data
        headers |= {"X-Linked-Etag": f'"{sha}"', "X-Linked-Size": len(data)}
        return self._send(302, {**headers, "Location": self.server.store + place})

    def _file(self, key, data, headers):
        status = 200
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            first, last = int(span[1]), int(span[2] or len(data) - 1)
            headers["Content-Range"] = f"bytes {first}-{last}/{len(data)}"
            status, data = 206, data[first : last + 1]
        if self.command == "GET":
            self.server.sent.append((key, len(data)))
        self._send(status, headers, data)

    def _json(self, content, headers=None):
        self._send(200, headers, json.dumps(content).encode())

    def _send(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
