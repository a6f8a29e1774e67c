"""Try a request again where Prefect's server would answer that its database is busy.

SQLite refuses at once a transaction that has read while another wrote. The server then answers
503, on which Prefect's Python client tries again, but its UI shows an error and starts no run.
"""

import asyncio
import logging
import random
from http import HTTPStatus

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_DELAYS = (0.02, 0.05, 0.1, 0.2, *[0.4] * 20)
_log = logging.getLogger(__name__)


class Retrying:
    """An ASGI app around the server's. The last try's answer goes out whatever it is."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received: list[Message] = []
        for delay in _DELAYS if scope["type"] == "http" else ():
            if await self._answers(dict(scope), _replaying(received, receive), send):
                return
            await asyncio.sleep(delay * random.uniform(0.5, 1.5))
        await self._app(scope, _replaying(received, receive) if received else receive, send)

    async def _answers(self, scope: Scope, receive: Receive, send: Send) -> bool:
        busy = False

        async def unless_busy(message: Message) -> None:
            nonlocal busy
            busy = busy or message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE
            if not busy:
                await send(message)

        try:
            await self._app(scope, receive, unless_busy)
        except Exception as error:  # Starlette raises a fault again once it has answered it.
            if not busy:
                raise
            _log.debug("Trying %s again after %r.", scope["path"], error)
        return not busy


def _replaying(received: list[Message], receive: Receive) -> Receive:
    """Give the messages that earlier tries took, and then further ones, which are kept too."""
    earlier = received[::-1]

    async def replay() -> Message:
        if earlier:
            return earlier.pop()
        received.append(await receive())
        return received[-1]

    return replay
