"""What a LeRobot export takes over from the `meta` folders of LeRobot sources."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from robofeed.data.table import EpisodeTable
from robofeed.formats.detect import find_dataset
from robofeed.formats.lerobot.metadata import read_info, read_tasks
from robofeed.formats.lerobot.names import MODALITY, read_modality
from robofeed.formats.writing.base import Inheritance
from robofeed.formats.writing.values import as_utf8
from robofeed.support.sources import File, Folder, reading

ASIDE = "meta/sources/"
_REWRITTEN = (
    "info.json",
    "stats.json",
    "tasks.jsonl",
    "tasks.parquet",
    "episodes.jsonl",
    "episodes_stats.jsonl",
)
_LAYOUT = ("total_", "chunks_size", "data_files_size_in_mb", "video_files_size_in_mb")


class SourceMeta(NamedTuple):
    """The `meta` folder of one source."""

    name: str
    info: dict[str, Any]
    """The fields of `info.json` that robofeed does not write itself."""
    tasks: dict[int, str]
    annotations: set[str]
    """The columns that hold indices into `tasks`."""
    files: dict[str, File]
    stats: File | None


class Changes(NamedTuple):
    """How one source differs in the export."""

    steps: bool
    """Episodes or steps are left out."""
    keys: bool
    """A key has another content, or a camera another key."""


def read_meta(table: EpisodeTable) -> SourceMeta:
    folder = find_dataset(table.path, "lerobot").folder
    info, said = read_info(folder), list[str]()  # The scan has reported these already.
    tasks = read_tasks(folder, info.codebase_version == "v3.0", said)
    tasks = tasks or read_tasks(folder, info.codebase_version != "v3.0", said)
    named = read_modality(folder, said).get("annotation", {}).values()
    keys = {str(entry.get("original_key")) for entry in named} - {"task_index"}
    return SourceMeta(
        table.name,
        {k: v for k, v in (info.model_extra or {}).items() if not k.startswith(_LAYOUT)},
        {number: as_utf8(tasks[number]) for number in sorted(tasks)},
        {
            key
            for key, feature in info.features.items()
            if (key in keys or key.startswith("annotation.")) and "int" in feature.dtype
            if feature.shape in ([], [1])
        },
        dict(_other_files(folder)),
        folder.find("meta/stats.json"),
    )


def inherit(
    sources: Sequence[tuple[SourceMeta, Changes]], alone: bool, note: Callable[[str, str], None]
) -> Inheritance:
    """Keep each file in its place if it is still true of the export, and else below `ASIDE`.

    With `alone`, the export has one source and no other.
    """
    info: dict[str, Any] = {}
    holders: dict[str, list[tuple[SourceMeta, Changes]]] = defaultdict(list)
    for meta, changes in sources:
        for key, value in meta.info.items():
            if info.setdefault(key, value) != value:
                note("The sources' info.json differ, and the first is followed, in", key)
        for name in meta.files:
            holders[name].append((meta, changes))
    files: dict[str, File] = {}
    for name, having in holders.items():
        same = len({_content(meta.files[name]) for meta, _ in having}) == 1 if having[1:] else True
        rekeyed = any(changes.keys for _, changes in having)
        counted = "stat" in name or "episode" in name
        unchanged = alone and not any(having[0][1])
        true = not rekeyed if name == MODALITY else unchanged or not counted
        if same and (true or name.startswith(ASIDE)):
            files[name] = having[0][0].files[name]
            continue
        for meta, _ in having:
            folder = f"{ASIDE}{meta.name}"
            while (aside := f"{folder}/{name.removeprefix('meta/')}") in files or aside in holders:
                folder += "_"
            files[aside] = meta.files[name]
        note(f"Kept below {ASIDE}, as they describe a source and not this dataset", name)
    whole = alone and sources and not any(sources[0][1])
    return Inheritance(info, files, _read_stats(sources[0][0].stats) if whole else {})


def _other_files(folder: Folder) -> Iterable[tuple[str, File]]:
    for inner in folder.folders["meta"].walk():
        parts = inner.path.relative_to(folder.path).parts
        if parts[:2] != ("meta", "episodes"):
            for name, file in inner.files.items():
                if file.size >= 0 and (parts[1:] or name not in _REWRITTEN):
                    yield "/".join((*parts, name)), file


def _content(file: File) -> bytes:
    with reading(file):
        return file.read_bytes()


def _read_stats(file: File | None) -> dict[str, Any]:
    """Damaged statistics are passed over, as the export computes its own."""
    try:
        stats = json.loads(_content(file)) if file else {}
    except ValueError:
        return {}
    return stats if isinstance(stats, dict) else {}
