"""What a run shows on its Artifacts tab. Users' text stays text there."""

import json
import re
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast
from uuid import UUID

from prefect import get_client, runtime
from prefect.artifacts import (
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.client.schemas.actions import ArtifactCreate

from robofeed.support import console
from robofeed.support.text import Table
from robofeed.support.workers import Progress

_UPDATE_SECONDS = 2.0
_CODE_SPAN = re.compile(r"(?<![^\s(])`[\w .:=/-]+`(?![^\s.,;:)])")
"""As our own messages mark a key or a command."""
_MARKUP = re.compile(
    r"[\\`*<~@]|&#?\w+;|(?<!\w)_|\][(\[:]|://|www\.|^(\s|[#>]|[-+](\s|$)|\d+[.)](\s|$)|[- ]{3,}$)"
)


def publish(
    kind: str,
    profile: str,
    tables: Iterable[Table],
    notes: Iterable[str] = (),
    *,
    flow_run: UUID | None = None,
) -> None:
    """Make a table artifact of each table, and one of the notes.

    The first has the key `KIND-PROFILE`, and the others add their title to it.
    """
    lines = [[note] for note in notes]
    keys: list[str] = []
    for table in [*tables, *([Table("Notes", ["note"], lines)] if lines else ())]:
        key = _key(kind, profile, table.title.partition(":")[0][:40] if keys else "")
        keys.append(f"{key}-{len(keys)}" if key in keys else key)
        names = [c.lstrip(">") or ("name", "value")[at > 0] for at, c in enumerate(table.columns)]
        rows = [dict(zip(names, map(_text, row), strict=True)) for row in table.rows]
        if rows:
            _create("table", keys[-1], json.dumps(rows), table.title, flow_run)


def show_plot(
    kind: str, profile: str, image: bytes, media_type: str, *, flow_run: UUID | None = None
) -> None:
    """Make an image artifact that holds the picture itself, as a browser may not see our files."""
    url = f"data:{media_type};base64,{b64encode(image).decode()}"
    _create("image", _key(kind, profile), url, f"{kind} of {profile}", flow_run)


def _create(type: str, key: str, data: str, title: str, flow_run: UUID | None) -> None:
    artifact = ArtifactCreate(
        type=type,
        key=key,
        data=data,
        description=_text(title),
        flow_run_id=flow_run or runtime.flow_run.id,
    )
    with get_client(sync_client=True) as client:
        client.create_artifact(artifact)


def _key(*words: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower()).strip("-")


def _text(text: str) -> str:
    """Put text that Markdown would change into a code span, and leave all other text as it is.

    Prefect's V1 UI reads a table's cells as Markdown and V2 does not, so an escape would show.
    """
    plain = console.printable(text).replace("\n", " ")
    if not _MARKUP.search(_CODE_SPAN.sub("code", plain)):
        return plain
    fence = "`" * (1 + max(map(len, re.findall("`+", plain)), default=0))
    return f"{fence} {plain} {fence}"


@contextmanager
def progress(label: str, unit: str) -> Iterator[Progress]:
    """Show progress on the terminal and, once the work has lasted a moment, in the UI."""
    artifact: UUID | None = None
    updated = time.monotonic()
    with console.progress(label, unit) as show:

        def update(done: int, total: int) -> None:
            nonlocal artifact, updated
            show(done, total)
            finished = artifact is not None and done >= total
            if finished or time.monotonic() - updated >= _UPDATE_SECONDS:
                percent, updated = min(100.0, 100 * done / max(total, 1)), time.monotonic()
                if artifact is None:
                    artifact = cast(UUID, create_progress_artifact(percent, None, _text(label)))
                else:
                    update_progress_artifact(artifact, percent)

        yield update
