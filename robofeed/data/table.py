"""The table of a dataset's episodes, which every stage takes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from robofeed.data.decisions import Decision
from robofeed.data.reader import EpisodeReader
from robofeed.data.timing import changes_length
from robofeed.errors import DataError, NoRecordings
from robofeed.formats.base import DERIVED, Entry, Part, ScanOptions
from robofeed.formats.detect import DetectedDataset
from robofeed.formats.listing import SPLIT_SEPARATOR, Listing
from robofeed.recipes.conditions import holds
from robofeed.recipes.model import EpisodeSplit, Recipe
from robofeed.recipes.spaces import Space
from robofeed.support.columns import Mask, Numbers, numbers, texts, to_arrow, with_column
from robofeed.support.config import check_settings
from robofeed.support.files import digest

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadOptions:
    """How a dataset's recordings are read as episodes. It is small, and is sent to workers."""

    recipe: Recipe
    space: Space | None = None
    lengths: tuple[int, int | None] = (0, None)
    """The fewest and the most steps that an episode may have."""
    rate: float | None = None
    extras: tuple[str, ...] = ()
    decision: Decision | None = None
    """Set only in the options of one row."""
    segment: int | None = None
    """Read only this one of the episode's uncut segments, as an export does."""

    @property
    def tests_content(self) -> bool:
        """Whether a filter needs each episode to be opened."""
        return bool(self.recipe.keep_if or self.recipe.min_steps) or self.lengths != (0, None)

    def reason_to_drop(self, episode: EpisodeReader) -> str | None:
        """Apply the filters that need the episode open: `min_steps`, `keep_if` and `length`."""
        recipe, (least, most) = self.recipe, self.lengths
        if recipe.min_steps and episode.recording.steps < recipe.min_steps:
            return f"shorter than the recipe's `min_steps` of {recipe.min_steps}"
        for condition in recipe.keep_if:
            if not holds(episode.recording, condition):
                return f"fails the recipe's `keep_if` on '{condition.key}'"
        if (least or most) and not least <= len(episode) <= (most or len(episode)):
            return self.outside_lengths
        return None

    @property
    def outside_lengths(self) -> str:
        least, most = self.lengths
        return f"outside `length`: {f'{least} to {most}' if most else f'at least {least}'} steps"

    def record(self) -> dict[str, Any]:
        space = self.space.model_dump(mode="json") if self.space else None
        recipe = self.recipe.content() if self.rate else self.recipe.record()
        decision = self.decision.effects() if self.decision else None
        later = {"rate": self.rate, "extras": list(self.extras), "decision": decision}
        given = {key: value for key, value in later.items() if value}
        return {"recipe": recipe, "space": space, "length": list(self.lengths), **given}


class EpisodeRef(NamedTuple):
    """One row of a table: all that a worker needs to open the episode."""

    row: int
    part: Part
    entry: Entry
    options: ReadOptions
    extra: Any = None
    """What a stage sends along to its worker."""

    def open(self) -> EpisodeReader:
        own, recording = self.options, self.part.read(self.entry)
        whole = EpisodeReader(recording, own.recipe, own.space, own.decision, own.rate, own.extras)
        return whole if own.segment is None else whole.segment(own.segment)


@dataclass(frozen=True)
class EpisodeTable:
    """Every episode of one dataset, each either kept or dropped with a reason.

    `len` and iteration cover the kept rows. Until `loop.measure` has run, those include episodes
    that `options.reason_to_drop` will drop; the loop over episodes passes them over.
    """

    name: str
    path: Path
    format: str
    listing: Listing
    options: ReadOptions
    source: tuple[Path, str] | None = None
    """For a store, the path and the format that it was converted from."""
    links: Mapping[str, str] = field(default_factory=dict)
    """For each file that is a link, its original: a file of this dataset, or an absolute path."""
    own_options: Mapping[int, ReadOptions] = field(default_factory=dict)
    """By row, in a table of episodes from several datasets."""
    decisions: Mapping[int, Decision] = field(default_factory=dict)
    """By row."""

    def __len__(self) -> int:
        return int(self["reason"].null_count)

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        """Give a column of `formats.listing.SCHEMA`, for kept and dropped rows."""
        return self.listing.rows[column]

    def __iter__(self) -> Iterator[EpisodeRef]:
        return self.refs(self.rows)

    @cached_property
    def kept(self) -> Mask:
        return numbers(self["reason"].is_null())

    @cached_property
    def rows(self) -> Numbers:
        """The numbers of the kept rows."""
        return np.flatnonzero(self.kept)

    def ids(self) -> Iterator[str]:
        return texts(self["id"].filter(self.kept))

    def refs(self, rows: Numbers) -> Iterator[EpisodeRef]:
        for row, (part, entry) in zip(map(int, rows), self.listing.episodes(rows), strict=True):
            options = self.own_options.get(row, self.options)
            if row in self.decisions:
                options = replace(options, decision=self.decisions[row])
            yield EpisodeRef(row, part, entry, options)

    def ref(self, number: int) -> EpisodeRef:
        """Give the kept episode at this position."""
        return next(self.refs(self.rows[[number]]))

    def splits(self, among: Mask | None = None) -> list[str]:
        joined = texts(self["splits"].filter(self.kept if among is None else among).unique())
        return sorted({split for text in joined if text for split in text.split(SPLIT_SEPARATOR)})

    def with_column(self, name: str, values: Any) -> "EpisodeTable":
        rows = with_column(self.listing.rows, name, values)
        return replace(self, listing=replace(self.listing, rows=rows))

    def drop(self, mask: Mask, reason: str | pa.Array) -> "EpisodeTable":
        """Drop rows, with one reason or a column of them. A row keeps its first reason."""
        if not (newly := mask & self.kept).any():
            return self
        reasons = pc.if_else(
            newly, to_arrow(reason) if isinstance(reason, str) else reason, self["reason"]
        )
        return self.with_column("reason", reasons)

    def only(self, rows: Numbers | Sequence[int]) -> "EpisodeTable":
        """Keep just these rows, dropped or not, for a stage that has work on some episodes."""
        reasons = np.zeros(len(self.kept), np.int8)
        reasons[rows] = 1
        return self.with_column("reason", pa.array(["", None], pa.string()).take(reasons))

    def delivering(self, rate: float | None, extras: tuple[str, ...]) -> "EpisodeTable":
        """Read the episodes at this rate and, if they are bags, with these keys in use too."""
        if extras and len(self):
            with suppress(DataError):  # The stage meets it again, and reports it.
                extras = extras if self.ref(0).open().recording.streams else ()
        if not (rate or extras):
            return self
        table = replace(self, options=replace(self.options, rate=rate, extras=extras))
        return table.with_column("steps", pa.nulls(len(self.kept), pa.int64()))

    def unfiltered(self) -> "EpisodeTable":
        """Switch off the filters that need an episode open, which a store does not apply."""
        recipe = self.options.recipe.model_copy(update={"keep_if": (), "min_steps": None})
        return replace(self, options=replace(self.options, recipe=recipe, lengths=(0, None)))

    @cached_property
    def hint(self) -> str:
        """A hash of the kept episodes' ids, their files' sizes and times, and the read options."""
        hashed = xxhash.xxh3_128(digest(self.options.record()).encode())
        for ref in self:
            hashed.update(f"{ref.part.hint}\n{ref.entry.id}\n".encode(errors="surrogatepass"))
            if ref.options.decision and (effects := ref.options.decision.effects()):
                hashed.update(digest(effects).encode())
        return hashed.hexdigest()


def list_episodes(
    found: DetectedDataset,
    recipe: Recipe | None = None,
    space: Space | None = None,
    *,
    allow_incomplete: bool = False,
    empty: bool = False,
) -> EpisodeTable:
    """Scan a dataset. Pass the result to `select`. With `empty`, a store may have none."""
    listing, contents = found.scan(scan_options(recipe) if recipe else None)
    if contents.unfinished and not allow_incomplete:
        raise contents.unfinished
    for note in (*found.notes, *contents.notes):
        _log.warning("%s: %s", found.name, note)
    if not (len(listing.rows) or ((allow_incomplete or empty) and contents.source)):
        raise NoRecordings(f"{found.path}: the dataset has no episodes.", fix="Check the path.")
    if recipe is None:
        recipe = check_settings(Recipe, contents.recipe or {}, f"{found.path}, its recipe")
    inside = f"{found.path}/"
    links = {
        link.removeprefix(inside): original.removeprefix(inside)
        for link, original in found.links.items()
        if link.startswith(inside)
    }
    options = read_options(found.name, recipe, space)
    table = EpisodeTable(
        found.name, found.path, found.format.name, listing, options, contents.source, links
    )
    if table.format == "hdf5" and not found.folder.only:
        table = mark_derived(table)
    return forget_lengths(table)


def scan_options(recipe: Recipe) -> ScanOptions:
    split = vars(recipe.episodes) if isinstance(recipe.episodes, EpisodeSplit) else {}
    return ScanOptions(
        episodes=recipe.groups, messages=recipe.messages, recover=recipe.recover, **split
    )


def read_options(dataset: str, recipe: Recipe, space: Space | None) -> ReadOptions:
    # Outputs record the recipe with the dataset's name taken off its patterns.
    if own := tuple(pattern.removeprefix(f"{dataset}/") for pattern in recipe.exclude):
        recipe = recipe.model_copy(update={"exclude": own})
    return ReadOptions(recipe, space)


def mark_derived(table: EpisodeTable) -> EpisodeTable:
    return table.with_column(
        "on_request", numbers(pc.match_substring_regex(table["file"], DERIVED))
    )


def forget_lengths(table: EpisodeTable) -> EpisodeTable:
    """Clear the lengths from a store's index if the recipe changes them."""
    if not changes_length(table.options.recipe):
        return table
    return table.with_column("steps", pa.nulls(len(table.kept), pa.int64()))
