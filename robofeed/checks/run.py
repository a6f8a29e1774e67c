"""Check every dataset below a path, on all cores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from robofeed.checks.agreement import Seen, compare
from robofeed.checks.episode import Examined, SharedOutlines, examine
from robofeed.checks.findings import Checked, from_fault
from robofeed.checks.store import check_store
from robofeed.data.listing import Listing, Progress, list_dataset
from robofeed.errors import DataError, PassingFault, RobofeedError
from robofeed.formats.base import Entry, Part
from robofeed.formats.detect import Found, find_datasets
from robofeed.inspection.sweep import sweep
from robofeed.recipes.model import Recipe, load_recipe
from robofeed.support.workers import count_workers

_SECONDS_AN_EPISODE = 0.004
_BYTES_A_SECOND = 20e6
_CHECKSUMS_COVER_FRAMES = ("rlds", "vla")

_Outcome = tuple[Part, Entry, Examined | RobofeedError | None]


def check_datasets(
    path: str | Path,
    *,
    recipe: str | Path | dict[str, Any] | None = None,
    format: str | None = None,
    quick: bool = False,
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Iterator[Checked]:
    """Check each dataset at or below a path. With `quick`, the frames' bytes are not read."""
    chosen = None if recipe is None else load_recipe(recipe)
    for found in find_datasets(path, format):
        checked = Checked(found.name, found.path, found.format.name, quick)
        try:
            _check(checked, found, chosen, n_workers, progress)
        except (DataError, PassingFault) as fault:
            checked.findings.append(from_fault(fault, origin=str(found.path)))
        checked.findings = [replace(f, file=f.file or str(found.path)) for f in checked.findings]
        yield checked


def _check(
    checked: Checked,
    found: Found,
    recipe: Recipe | None,
    n_workers: int | None,
    progress: Progress | None,
) -> None:
    quick, findings = checked.quick, checked.findings
    if checked.format == "store":
        findings += check_store(found.path, quick=quick, n_workers=n_workers)
    listing = list_dataset(found, recipe, allow_incomplete=True)

    episodes, shared = [], SharedOutlines()
    for part, entry, outcome in _examine(listing, quick, n_workers, progress):
        file = part.file.path
        if outcome is None:
            checked.dropped += 1
            continue
        checked.episodes += 1
        if isinstance(outcome, RobofeedError):
            finding = from_fault(outcome, origin=_origin(outcome.message, file))
            findings.append(replace(finding, file=file, episode=entry.id))
            continue
        seen = Seen(file, entry, shared.share(outcome))
        findings += map(seen.place, outcome.findings)
        if outcome.steps:
            episodes.append(seen)
    findings += compare(episodes)
    order = {entry.id: i for i, entry in enumerate(e for p in listing.parts for e in p.entries)}
    findings.sort(key=lambda finding: order.get(finding.episode or "", -1))


def _examine(
    listing: Listing, quick: bool, n_workers: int | None, progress: Progress | None
) -> Iterator[_Outcome]:
    pixels = 0 if quick else sum(part.size for part in listing.parts)
    seconds = listing.episodes * _SECONDS_AN_EPISODE + pixels / _BYTES_A_SECOND
    workers = count_workers(n_workers, seconds=seconds)
    verify = not quick or listing.format not in _CHECKSUMS_COVER_FRAMES
    work = partial(examine, pixels=not quick, verify=verify)
    return sweep(listing, work, workers, progress)


def _origin(message: str, file: str) -> str:
    """Give the start of a message that only names the file and the episode once more."""
    if not message.startswith((f"{file}: ", f"{file}, episode ")):
        return ""
    return file + message.removeprefix(file).partition(": ")[0]
