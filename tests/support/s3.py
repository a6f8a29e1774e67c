"""moto's S3 server on loopback, behind a layer that counts requests and injects faults."""

import logging
import os
import re
import secrets
import socket
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from robofeed.support import workers
from robofeed.support.remote import options, service

KEY, SECRET = "made-up-key-id", "made-up-secret-4f9c1e"
_STATUS = {
    "SlowDown": 503,
    "InternalError": 500,
    "PermanentRedirect": 301,
    "ExpiredToken": 400,
    **dict.fromkeys(("AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch"), 403),
    **dict.fromkeys(("RequestTimeTooSkewed", "InvalidObjectState"), 403),
    **dict.fromkeys(("AuthorizationHeaderMalformed", "KMS.DisabledException"), 400),
}
_REGIONAL = ("PermanentRedirect", "AuthorizationHeaderMalformed")


class Seen(NamedTuple):
    method: str
    target: str
    """`/bucket/key?query`."""
    sent: int
    key_id: str


@dataclass
class Fault:
    """`kind` is an S3 error's code, `drop` for no answer, or `cut` for half of one."""

    kind: str
    pattern: str
    times: float
    after: int


class Server:
    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self.seen, self.faults = [], []
        self.backend = s3_backends["123456789012"]["aws"]
        self._app = create_backend_app("s3")
        self._lock = threading.Lock()
        self._http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"

    @property
    def environment(self):
        """All that a client needs, and nothing of this machine's own AWS settings."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }

    def inject(self, kind, pattern, times=float("inf"), after=0):
        """Fail the requests whose `METHOD /bucket/key?query` matches, once `after` have passed."""
        self.faults.append(fault := Fault(kind, pattern, times, after))
        return fault

    def matching(self, pattern):
        return [seen for seen in self.seen if re.search(pattern, f"{seen.method} {seen.target}")]

    def _fault(self, request):
        for fault in self.faults:
            if fault.times > 0 and re.search(fault.pattern, request):
                fault.after -= 1
                if fault.after < 0:
                    fault.times -= 1
                    return fault.kind
        return None

    def _answer(self, environ, start_response):
        from werkzeug.wrappers import Request, Response

        method = environ["REQUEST_METHOD"]
        target = f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}".rstrip("?")
        signer = re.search(r"Credential=([^/]*)", environ.get("HTTP_AUTHORIZATION", ""))
        with self._lock:
            kind = self._fault(f"{method} {target}")
            if kind in _STATUS:
                Request(environ).get_data()
                response = Response(f"<Error><Code>{kind}</Code></Error>", _STATUS[kind])
                if kind in _REGIONAL:
                    response.headers["x-amz-bucket-region"] = "eu-west-3"
            elif kind == "drop":
                environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
                response = Response()
            else:
                response = Response.from_app(self._app, environ, buffered=True)
            body = b"" if method == "HEAD" else response.get_data()
            self.seen.append(Seen(method, target, len(body), signer[1] if signer else ""))
        start_response(response.status, response.headers.to_wsgi_list())
        return [body[: len(body) // 2] if kind == "cut" else body]


class Bucket:
    """A new bucket, which is filled and looked into without robofeed and without a request."""

    def __init__(self, server, name=None):
        self.name = name or f"lab-{secrets.token_hex(4)}"
        self.url = f"s3://{self.name}"
        self._backend = server.backend
        self._backend.create_bucket(self.name, "us-east-1")

    def put(self, key, content):
        self._backend.put_object(self.name, key, content)

    def get(self, key):
        return self._backend.get_object(self.name, key).value

    def delete(self, key):
        self._backend.delete_object(self.name, key)

    def keys(self):
        return sorted(self._backend.get_bucket(self.name).keys)

    def upload(self, folder, prefix):
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return f"{self.url}/{prefix}"


@contextmanager
def serving():
    server = Server()
    thread = threading.Thread(target=server._http.serve_forever, args=(0.05,), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        server._http.shutdown()
        server._http.server_close()


@pytest.fixture(scope="session")
def _s3():
    pytest.importorskip("moto", reason="needs moto's S3 server")
    with serving() as running:
        yield running


@pytest.fixture
def s3_server(_s3, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    own = {options.VARIABLE: "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    for name, value in (_s3.environment | own).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(service, "DELAYS", (0,) * len(service.DELAYS))
    monkeypatch.setattr(workers, "DATASET_DELAYS", ())
    monkeypatch.setattr(workers, "PART_DELAYS", ())
    monkeypatch.chdir(tmp_path)
    _s3.seen.clear()
    _s3.faults.clear()
    return _s3
