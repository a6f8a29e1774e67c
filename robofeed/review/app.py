"""The review page's routes."""

import json
import secrets
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, Json, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from robofeed.data.decision_editing import EditConflict
from robofeed.errors import RobofeedError, explain_os_error
from robofeed.review.catalogue import Catalogue
from robofeed.review.guard import LOOPBACK_NAMES, SameOrigin
from robofeed.review.ledger import Content, Edit, Ledger
from robofeed.review.pictures import Picture, pack
from robofeed.review.viewing import EpisodeView
from robofeed.support.files import digest

Model = TypeVar("Model", bound=BaseModel)

_PAGE = Path(__file__).with_name("page")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_PICTURES = "application/octet-stream"
_LASTING = {"Cache-Control": "private, max-age=31536000, immutable"}
"""For an address that holds a hash of its file, or the key of this run of the server."""
_PASSING = {"Cache-Control": "no-store"}
_MOST_BODY_BYTES = 256 << 20
_RESTARTED = "The server was started again since this page was loaded. Reload the page."


class _Frames(BaseModel):
    cameras: Json[Annotated[list[tuple[str, int]], Field(max_length=64)]]
    start: int
    stride: int = Field(1, ge=1)
    count: int = Field(1, ge=1, le=32)
    height: int | None = Field(None, ge=1)


class _Thumbnails(BaseModel):
    episodes: Json[Annotated[list[int], Field(max_length=64)]]


class _Edit(BaseModel):
    episode: int
    old: Content | None
    new: Content | None


class _Edits(BaseModel):
    edits: list[_Edit]


def build_app(catalogue: Catalogue, ledger: Ledger) -> Starlette:
    api, key = _Api(catalogue, ledger), secrets.token_urlsafe(9)
    routes = [
        Route("/episodes", api.episodes),
        Route("/episodes/{number:int}", api.episode),
        Route("/episodes/{number:int}/frames", api.frames),
        Route("/thumbnails", api.thumbnails),
        Route("/status", api.status),
        Route("/decisions", api.decide, methods=["POST"]),
    ]
    return Starlette(
        routes=[
            *_page_routes(f"api/{key}"),
            Mount(f"/api/{key}", routes=routes),
            # A page from an earlier run may have other episodes under the same numbers.
            Mount("/api", PlainTextResponse(_RESTARTED, 410, _PASSING)),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK_NAMES),
            Middleware(SameOrigin),
            Middleware(GZipMiddleware, compresslevel=4, exclude_content_types=(_PICTURES,)),
        ],
        exception_handlers={RobofeedError: _explain, OSError: _explain},
        max_body_size=_MOST_BODY_BYTES,
    )


def _page_routes(api: str) -> list[Route]:
    """Give a route for each of the page's files, and for the script in Plotly's own package."""
    own = sorted(file for file in _PAGE.iterdir() if file.suffix in _TYPES)
    folder = f"page/{digest([file.read_text('utf-8') for file in own])[:12]}"
    package, plotly = find_spec("plotly"), f"plotly/{version('plotly')}/plotly.min.js"
    assert package and package.origin
    files = {f"{folder}/{file.name}": file for file in own}
    # All modules are asked for at once, and not one level of imports after another.
    preloads = (f'<link rel="modulepreload" href="{a}">' for a in files if a.endswith(".js"))
    index = Template((_PAGE / "index.html").read_text("utf-8")).substitute(
        api=api, files=folder, plotly=plotly, preloads="\n".join(preloads)
    )
    files[plotly] = Path(package.origin).with_name("package_data") / "plotly.min.js"

    def serving(file: Path) -> Callable[[Request], Response]:
        return lambda _: FileResponse(file, headers=_LASTING, media_type=_TYPES[file.suffix])

    routes = [Route(f"/{address}", serving(file)) for address, file in files.items()]
    return [Route("/", lambda _: HTMLResponse(index, headers=_PASSING)), *routes]


class _Api:
    def __init__(self, catalogue: Catalogue, ledger: Ledger) -> None:
        self._catalogue = catalogue
        self._ledger = ledger

    def episodes(self, request: Request) -> Response:
        return _json(self._catalogue.record(), _PASSING)

    def episode(self, request: Request) -> Response:
        described = self._view(request).describe()
        return _json(described, _PASSING if described["problems"] else _LASTING)

    def frames(self, request: Request) -> Response:
        asked = _parsed(_Frames, dict(request.query_params))
        steps = range(asked.start, asked.start + asked.count * asked.stride, asked.stride)
        return _pictures(self._view(request).frames(asked.cameras, steps, asked.height))

    def thumbnails(self, request: Request) -> Response:
        numbers = _parsed(_Thumbnails, dict(request.query_params)).episodes
        return _pictures([self._thumbnail(self._known(number)) for number in numbers])

    def status(self, request: Request) -> Response:
        """Say how far the check is, and give the decisions if the page's are not the latest."""
        status: dict[str, Any] = {"checking": self._catalogue.checking, "problem": ""}
        try:
            known = request.query_params.get("revision", "")
            status["revision"], status["decisions"] = self._ledger.read(known)
        except (RobofeedError, OSError) as fault:
            status["problem"] = f"Nothing can be saved until this is mended. {_text(fault)}"
        return _json({**status, "listed": self._catalogue.version}, _PASSING)

    async def decide(self, request: Request) -> Response:
        def work(body: bytes) -> Response:
            edits = _parsed(_Edits, body).edits
            self._ledger.edit([Edit(self._known(e.episode), e.old, e.new) for e in edits])
            return _json({"saved": len(edits)}, _PASSING)

        return await run_in_threadpool(work, await request.body())

    def _known(self, number: int) -> int:
        if not 0 <= number < len(self._catalogue):
            raise HTTPException(404, f"There is no episode {number}.")
        return number

    def _view(self, request: Request) -> EpisodeView:
        return self._catalogue.view(self._known(request.path_params["number"]))

    def _thumbnail(self, number: int) -> Picture:
        try:  # Not among the open episodes, which scrolling would push out.
            return EpisodeView(self._catalogue.ref(number)).thumbnail()
        except (RobofeedError, OSError) as fault:
            return _text(fault)


def _parsed(model: type[Model], given: bytes | dict[str, str]) -> Model:
    try:
        return model.model_validate_json(given) if isinstance(given, bytes) else model(**given)
    except ValidationError as error:
        raise HTTPException(400, str(error)) from None


def _json(content: object, headers: dict[str, str]) -> Response:
    # As ASCII, since a file's name may hold bytes that are not UTF-8.
    return Response(json.dumps(content, separators=(",", ":")), 200, headers, "application/json")


def _pictures(pictures: list[Picture]) -> Response:
    whole = all(isinstance(picture, bytes) for picture in pictures)
    return Response(pack(pictures), 200, _LASTING if whole else _PASSING, _PICTURES)


def _text(fault: Exception) -> str:
    return str(explain_os_error(fault) if isinstance(fault, OSError) else fault)


def _explain(request: Request, fault: Exception) -> Response:
    status = 409 if isinstance(fault, EditConflict) else 422
    return PlainTextResponse(_text(fault).encode(errors="backslashreplace"), status, _PASSING)
