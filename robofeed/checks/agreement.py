"""Checks that compare each episode with the rest of its dataset."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robofeed.checks.curation.peers import Demonstration
from robofeed.checks.curation.run import curate
from robofeed.checks.findings import Finding, Severity, name_columns
from robofeed.checks.outline import EpisodeOutline
from robofeed.data.names import describe_order, is_misordered
from robofeed.formats.base import Entry

_NEARLY_ALL_STEPS = 0.75
_FEWEST_ROWS = 5


class CheckedEpisode(NamedTuple):
    """A checked episode: its file, its id and its shapes."""

    file: str
    entry: Entry
    outline: EpisodeOutline

    def place(self, finding: Finding) -> Finding:
        return replace(finding, file=self.file, episode=self.entry.id)


class _UsualShape(NamedTuple):
    """The most common shape of one key."""

    holders: int
    vital: bool
    surplus: int | None
    """Usual rows minus steps; None if the key is not per-step."""
    row: tuple[int, ...]


def compare(episodes: Sequence[CheckedEpisode]) -> Iterator[Finding]:
    """Find outlier episodes, and problems that all episodes share."""
    norms = _usual_shapes(episodes)
    mixed = len({seen.outline.trailing_row for seen in episodes}) > 1
    for seen in episodes:
        outline = seen.outline
        own = (*_missing(outline, norms, len(episodes)), *_lengths(outline, norms, mixed))
        yield from map(seen.place, (*own, *_widths(outline, norms)))
    yield from _absent_fields(episodes)
    yield from _column_orders(episodes)
    yield from _still_columns(episodes)
    yield from (duplicates := list(_duplicates(episodes)))
    yield from _empty_instructions(episodes)
    yield from curate(_demonstrations(episodes, {finding.episode for finding in duplicates}))


def _demonstrations(
    episodes: Sequence[CheckedEpisode], duplicates: set[str | None]
) -> Iterator[Demonstration]:
    for file, entry, own in episodes:
        if own.movement and entry.id not in duplicates:
            task = " ".join((own.instruction or "").lower().split()).rstrip(".")
            about = entry.id, file, entry.splits, task, own.control_hz
            yield Demonstration(*about, own.movement, own.cameras)


def _usual_shapes(episodes: Sequence[CheckedEpisode]) -> dict[str, _UsualShape]:
    holders: dict[str, list[EpisodeOutline]] = defaultdict(list)
    for seen in episodes:
        for key in seen.outline.shapes:
            holders[key].append(seen.outline)
    norms = {}
    for key, outlines in holders.items():
        shapes = [outline.shapes[key] for outline in outlines]
        surpluses, vital = Counter(s.surplus for s in shapes), any(s.vital for s in shapes)
        surplus = int(outlines[0].trailing_row and surpluses[1] >= surpluses[0])
        stepped = vital or 2 * surpluses[surplus] >= len(shapes)
        rows = Counter(shape.row for shape in shapes if shape.row != (-1, -1))
        row = rows.most_common(1)[0][0] if rows else ()
        norms[key] = _UsualShape(len(shapes), vital, surplus if stepped else None, row)
    return norms


def _missing(
    outline: EpisodeOutline, norms: dict[str, _UsualShape], total: int
) -> Iterator[Finding]:
    reported = {finding.key for finding in outline.findings}
    for key, norm in norms.items():
        expected = 2 * norm.holders >= total or key in outline.absent.values()
        if expected and key not in outline.shapes and key not in reported:
            message = f"it is missing, and {norm.holders:,} of {total:,} episodes have it"
            yield Finding(_severity(norm), "missing_key", message, key)


def _lengths(
    outline: EpisodeOutline, norms: dict[str, _UsualShape], mixed: bool
) -> Iterator[Finding]:
    """With `mixed`, only some episodes have a row after the last step, and either is right."""
    steps, rows, excess = outline.steps, {}, {}
    for key, shape in outline.shapes.items():
        if shape.surplus is None:
            continue
        rows[key], usual = steps + shape.surplus, norms[key].surplus
        near = (
            max(_NEARLY_ALL_STEPS * steps, _FEWEST_ROWS) <= rows[key] <= steps / _NEARLY_ALL_STEPS
        )
        if usual is not None:
            usual = int(outline.trailing_row and shape.surplus > 0) if mixed else usual
            excess[key] = shape.surplus - usual
        elif near and not 0 <= shape.surplus <= outline.trailing_row:
            excess[key] = shape.surplus
    if not any(excess.values()):
        return
    # The majority sets the length, even against the key that `steps` was taken from.
    counts = Counter(excess.values())
    right = max(counts, key=lambda value: (counts[value], value == 0)) if 0 in counts else 0
    for key, value in excess.items():
        if value != right:
            expected = rows[key] - value + right
            message = f"it has {rows[key]:,} rows, where {expected:,} would match the episode"
            sure = norms[key].surplus is not None
            yield Finding(
                "error" if sure else "warning", "length", message, key, min(rows[key], expected)
            )


def _widths(outline: EpisodeOutline, norms: dict[str, _UsualShape]) -> Iterator[Finding]:
    reported = {finding.key for finding in outline.findings if finding.kind == "width"}
    for key, shape in outline.shapes.items():
        norm = norms[key]
        comparable = norm.surplus is not None and -1 not in (*shape.row, *norm.row)
        if comparable and shape.row != norm.row and key not in reported:
            message = (
                f"a step has the shape {list(shape.row)}, and {list(norm.row)} in most episodes"
            )
            yield Finding(_severity(norm), "width", message, key)


def _severity(norm: _UsualShape) -> Severity:
    return "error" if norm.vital else "warning"


def _absent_fields(episodes: Sequence[CheckedEpisode]) -> Iterator[Finding]:
    for name, key in episodes[0].outline.absent.items() if episodes else ():
        if all(name in seen.outline.absent for seen in episodes):
            fix = "Name it in a recipe; `robofeed inspect` shows the keys."
            message = f"no episode has a conventional {name}"
            yield Finding("warning", "missing_key", message, key or None, fix=fix)


def _column_orders(episodes: Sequence[CheckedEpisode]) -> Iterator[Finding]:
    counts = Counter(pair for seen in episodes for pair in seen.outline.names.items() if pair[1])
    usual = dict(pair for pair, _ in reversed(counts.most_common()))
    for seen in episodes:
        for key, names in seen.outline.names.items():
            if is_misordered(usual.get(key), names):
                message = describe_order(key, "most episodes", usual[key], "this one", names)
                fix = "Pick the `columns` by name in a recipe."
                yield seen.place(Finding("error", "column_order", message, key, fix=fix))
            elif seen.outline.clock:  # A bag's messages choose their own joints.
                pairs = zip(names, usual.get(key, ()), strict=False)
                if odd := next((pair for pair in pairs if pair[0] != pair[1]), None):
                    message = f"it has the column '{odd[0]}' where most episodes have '{odd[1]}'"
                    fix = "Pick the `columns` by name in a recipe, or give them `names` there."
                    yield seen.place(Finding("error", "column_order", message, key, fix=fix))


def _still_columns(episodes: Sequence[CheckedEpisode]) -> Iterator[Finding]:
    groups: dict[tuple[str, int], list[CheckedEpisode]] = defaultdict(list)
    for seen in episodes:
        for key, motion in seen.outline.motions.items():
            if seen.outline.steps > 1:
                groups[key, len(motion.still)].append(seen)
    for (key, _), group in groups.items():
        still, smooth = np.array([s.outline.motions[key] for s in group]).swapaxes(0, 1)
        names = group[0].outline.names.get(key)
        if columns := np.flatnonzero(still.all(axis=0)).tolist():
            message = f"no movement in {name_columns(columns, names)} in any episode"
            yield Finding("warning", "still", message, key)
        # A switch, such as a gripper, may well rest through an episode.
        odd = still & (2 * (smooth & ~still).sum(axis=0) >= len(group))
        for index in np.flatnonzero(odd.any(axis=1)):
            named = name_columns(np.flatnonzero(odd[index]).tolist(), names)
            message = f"no movement in {named}, unlike in most episodes"
            yield group[index].place(Finding("warning", "still", message, key))


def _duplicates(episodes: Sequence[CheckedEpisode]) -> Iterator[Finding]:
    firsts: dict[str, Entry] = {}
    for seen in episodes:
        if seen.outline.digest:
            first = firsts.setdefault(seen.outline.digest, seen.entry)
            if first is not seen.entry:
                apart = first.splits and first.splits != seen.entry.splits
                split = f", of the split {', '.join(first.splits)}" if apart else ""
                message = f"its numbers are those of {first.id}{split}"
                found = Finding("warning", "duplicate", message, score=0.9 if apart else 0.6)
                yield seen.place(
                    replace(found, twin=first.id, twin_offset=0, proposal={"drop": True})
                )


def _empty_instructions(episodes: Sequence[CheckedEpisode]) -> Iterator[Finding]:
    texts = ((seen, seen.outline.instruction) for seen in episodes)
    empty = [seen for seen, text in texts if text is not None and not text.strip()]
    if empty and len(empty) == len(episodes):
        fix = "If the policy takes one, give it in a recipe, as `instruction: {text: ...}`."
        yield Finding("warning", "empty_instruction", "no episode has an instruction", fix=fix)
        return
    for seen in empty:
        yield seen.place(Finding("warning", "empty_instruction", "the instruction is empty"))
