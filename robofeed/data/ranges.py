"""Write the kept ranges of steps as the filter file of openpi's DROID loader."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from robofeed.data.loop import Faults, raise_faults, visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.selection import select
from robofeed.data.spec import DatasetSpec
from robofeed.formats.base import as_text
from robofeed.support.files import write_json

_KEYS = ("episode_metadata/recording_folderpath", "episode_metadata/file_path")

Ranges = list[tuple[int, int]]


def write_openpi_ranges(specs: Sequence[DatasetSpec], file: Path, n_workers: int | None) -> int:
    """List every training episode, as that loader skips those that its file does not name."""
    ranges: dict[str, Ranges] = {}
    for spec in specs:
        table, faults = select(spec.everything(), replace(spec.split(), rate=None)), Faults()
        for ref, found, fault, _ in visit(table, _kept_ranges, n_workers):
            if found and ranges.setdefault(*found) != found[1]:
                cause = "another episode has the same `episode_metadata`, and other kept steps"
                fault = ref.open().fault(cause, "Drop one of them.")
            faults |= {ref.row: fault} if fault else {}
        raise_faults(faults)
    write_json(file, ranges, indent=None)
    return len(ranges)


def _kept_ranges(episode: EpisodeReader) -> tuple[str, Ranges]:
    attributes, rows = episode.recording.attributes, episode.recorded_steps
    if absent := [key for key in _KEYS if key not in attributes]:
        raise episode.fault(
            f"it has no '{absent[0]}', by which openpi's DROID loader names an episode",
            "Use DROID in RLDS. For other data, `robofeed convert --to lerobot` writes the kept "
            "ranges as episodes.",
        )
    ranges = [(int(rows[own[0]]), int(rows[own[-1]]) + 1) for own in episode.timeline.uncut()]
    return "--".join(as_text(attributes[key]) for key in _KEYS), ranges
