"""What a run shows on its Artifacts tab. Users' text stays text there."""

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)

from robofeed.support import console
from robofeed.support.text import Table
from robofeed.support.workers import Progress

_UPDATE_SECONDS = 2.0


def publish(kind: str, profile: str, tables: Iterable[Table], notes: Iterable[str] = ()) -> None:
    """Add a page of tables and notes to the artifact `KIND-PROFILE`."""
    blocks = [*(f"- {_text(note)}" for note in notes), *map(_markdown, tables)]
    key = re.sub(r"[^a-z0-9]+", "-", f"{kind} {profile}".lower()).strip("-")
    create_markdown_artifact(
        "\n\n".join(blocks), key=key, description=_text(f"{kind} of {profile}")
    )


def _markdown(table: Table) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    head = line(_text(name.lstrip(">")) for name in table.columns)
    rule = line("--:" if name.startswith(">") else ":--" for name in table.columns)
    rows = (line(map(_text, row)) for row in table.rows)
    return "\n".join([f"### {_text(table.title)}", "", head, rule, *rows])


def _text(text: str) -> str:
    plain = console.printable(text).replace("\n", " ")
    return re.sub(r"[\\`*_\[\]<>|&#~!:@$]", lambda match: f"&#{ord(match[0])};", plain)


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
