"""What a dataset holds: lengths from every episode, and keys from the first that opens."""

import json
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from robofeed.data.loop import READ_FAULTS, visit
from robofeed.data.reader import EpisodeReader
from robofeed.data.selection import open_table
from robofeed.data.table import EpisodeRef, EpisodeTable
from robofeed.data.vectors import FIELDS, Field
from robofeed.errors import DataError, PassingFault, RobofeedError
from robofeed.formats.base import ArrayInfo
from robofeed.formats.detect import DetectedDataset, find_dataset, find_datasets
from robofeed.formats.keys import json_field
from robofeed.formats.store.manifest import Manifest
from robofeed.images.frames import Camera
from robofeed.inspection.bag_starter import bag_starter
from robofeed.inspection.groups import episode_pattern
from robofeed.inspection.signals import has_field, recorded_keys
from robofeed.inspection.starter import starter_recipe
from robofeed.inspection.topics import (
    ClockInfo,
    TopicInfo,
    attribute_map,
    measure_clock,
    measure_topics,
)
from robofeed.recipes import catalogue
from robofeed.recipes.model import Recipe, RecipeSource, load_recipe
from robofeed.support.workers import Progress

_TRIES = 20


@dataclass(frozen=True)
class CameraInfo:
    """A camera with the recipe's roles, channel order and flip."""

    camera: Camera
    roles: list[str]
    assumed: list[str]
    """Which of `channel_order` and `flip` are the layout's default, unset by the recipe."""


@dataclass(frozen=True)
class BagInfo:
    """What only a recording with topics has."""

    topics: list[TopicInfo]
    clock: ClockInfo | None
    """None where no topic is in use, or those in use give no steps."""
    column_names: dict[str, tuple[str, ...]]
    left_out: dict[str, str]
    """Why a topic or a field has no array."""
    recovered: dict[str, str]
    """What is wrong with each file that `recover` let through."""


@dataclass(frozen=True)
class Example:
    """What one episode holds."""

    id: str
    layout: str
    steps: int
    control_hz: float | None
    instruction: str
    environment: str | None
    """The simulator's task, as the robomimic family and ManiSkill record it."""
    fields: dict[Field, dict[str, Any] | None]
    """The `keys`, `width` and any `names` of state and action; None for one that is not there."""
    arrays: dict[str, ArrayInfo]
    cameras: list[CameraInfo]
    attributes: list[str]
    fitting_recipes: list[str]
    starter_recipe: str | None
    """YAML to edit, where no recipe is in force and none of the catalogue fits."""
    episode_groups: str | None
    """A recipe's `episodes`, where this one seems to be a file of several."""
    bag: BagInfo | None = None


@dataclass
class Overview:
    """One dataset."""

    name: str
    path: Path
    format: str
    size: int = 0
    complete: bool = True
    recipe_name: str | None = None
    recipe: dict[str, Any] = field(default_factory=dict)
    lengths: list[int] = field(default_factory=list)
    splits: Counter[str] = field(default_factory=Counter)
    dropped: int = 0
    unreadable: int = 0
    faults: list[RobofeedError] = field(default_factory=list)
    example: Example | None = None
    episode: EpisodeReader | None = None
    """The episode that `example` describes."""
    guessed: EpisodeReader | None = None
    """For a bag, the same episode as the starter recipe reads it."""

    def record(self) -> dict[str, Any]:
        """Give the form that `--json` prints."""
        lengths, example = self.lengths, self.example
        spread = None
        if lengths:
            spread = {
                "min": min(lengths),
                "median": statistics.median(lengths),
                "max": max(lengths),
            }
        return {
            "name": self.name,
            "path": str(self.path),
            "format": self.format,
            "complete": self.complete,
            "bytes": self.size,
            "episodes": len(lengths),
            "dropped_episodes": self.dropped,
            "unreadable_episodes": self.unreadable,
            "steps": sum(lengths),
            "length": spread,
            "splits": dict(self.splits),
            "recipe_name": self.recipe_name,
            "recipe": self.recipe,
            **(_example_record(example) if example else {}),
            "faults": [{"message": fault.message, "fix": fault.fix} for fault in self.faults],
        }


def inspect_datasets(
    path: str | Path,
    *,
    recipe: RecipeSource | None = None,
    format: str | None = None,
    n_workers: int | None = None,
    progress: Progress | None = None,
) -> Iterator[Overview]:
    """Describe each dataset at or below a path. What cannot be read goes into `faults`."""
    chosen = None if recipe is None else load_recipe(recipe)
    for found in find_datasets(path, format):
        overview = Overview(found.name, found.path, found.format.name)
        overview.recipe_name = str(recipe) if isinstance(recipe, str | Path) else None
        try:
            _fill(overview, found, chosen, n_workers, progress)
        except (DataError, PassingFault) as fault:
            overview.faults.append(fault)
        overview.faults = list({fault.message: fault for fault in overview.faults}.values())
        yield overview


def inspect_dataset(
    path: str | Path,
    *,
    recipe: RecipeSource | None = None,
    format: str | None = None,
    n_workers: int | None = None,
) -> dict[str, Any]:
    """Describe the datasets at or below a path. Gives what `robofeed inspect --json` prints."""
    return as_json(inspect_datasets(path, recipe=recipe, format=format, n_workers=n_workers))


def as_json(overviews: Iterable[Overview]) -> dict[str, Any]:
    records = json.loads(json.dumps([overview.record() for overview in overviews]))
    return {"schema": "robofeed-inspect", "version": 1, "datasets": records}


def _fill(
    overview: Overview,
    found: DetectedDataset,
    recipe: Recipe | None,
    n_workers: int | None,
    progress: Progress | None,
) -> None:
    table = open_table(found, recipe)
    overview.recipe = table.options.recipe.record()
    overview.size, overview.dropped = _size(table), int((~table.kept).sum())
    if table.format == "store":
        overview.complete = Manifest.read(table.path).published is not None
    candidates: list[EpisodeRef] = []
    failed: list[EpisodeRef] = []
    visited = visit(table, _length, n_workers, progress, collect=READ_FAULTS)
    for ref, steps, fault, dropped in visited:
        if dropped:
            overview.dropped += 1
        elif fault:
            overview.unreadable += 1
            overview.faults.append(fault)
            failed += [ref] if len(failed) < _TRIES else []
        else:
            overview.lengths.append(steps)
            overview.splits.update(ref.entry.splits)
            if len(candidates) < _TRIES and steps:
                candidates.append(ref)
    for ref in candidates or failed:
        try:
            episode = ref.open()
            if not (candidates or episode.recording.streams):  # A bag's topics explain its fault.
                return
            overview.example = _example(episode, overview)
        except (DataError, PassingFault) as fault:
            overview.faults.append(fault)
        else:
            overview.episode = episode
            return


def _length(episode: EpisodeReader) -> int:
    """Count the steps; for a bag of which nothing is in use yet, its busiest topic's messages."""
    return len(episode) if _uses_something(episode) else episode.recording.steps


def _uses_something(episode: EpisodeReader) -> bool:
    recording, recipe = episode.recording, episode.recipe
    if not recording.streams or recording.conventions.state or recipe.pieces or recipe.clock:
        return True
    return any(recipe.cameras or not camera.depth for camera in episode.roles.values())


def _size(table: EpisodeTable) -> int:
    files = {file for ref in table for file in (ref.part.file, *ref.part.companions)}
    listed = sum(max(file.size, 0) for file in files)
    return max(listed, sum(ref.part.episode_bytes for ref in table))  # Zarr lists no chunks.


def _example(episode: EpisodeReader, overview: Overview) -> Example:
    """Describe an episode. Where the recipe does not fit it, note the fault and go on."""
    recording, recipe, faults = episode.recording, episode.recipe, overview.faults
    bag = _bag(episode, faults) if recording.streams else None
    timed = bag is None or bag.clock is not None
    arrays, recorded = dict(recording.arrays), list(recording.cameras.values())
    fields: dict[Field, dict[str, Any] | None] = dict.fromkeys(FIELDS)
    instruction, cameras = "", [CameraInfo(c, [], _assumed(c, [], Recipe())) for c in recorded]
    for name in FIELDS if timed else ():
        try:
            if getattr(recipe, name) or has_field(episode, name):
                width, names = episode.vectors(name).width, episode.names(name)
                named = {"names": names} if names else {}
                fields[name] = {"keys": recorded_keys(episode, name), "width": width, **named}
        except DataError as fault:
            faults.append(fault)
    try:
        cameras = [_camera_view(episode, camera) for camera in recorded]
    except DataError as fault:
        faults.append(fault)
    try:
        instruction = episode.instruction if timed else ""
    except DataError as fault:
        faults.append(fault)
    fitting, groups = catalogue.fitting(recording), episode_pattern(recording)
    starter = None
    if bag and not recipe.state:
        starter, overview.guessed = bag_starter(episode, bag.topics)
    elif not (fitting or recipe.record()):
        starter = _starter(episode, groups)
    return Example(
        id=episode.id,
        layout=recording.conventions.layout,
        steps=bag.clock.steps if bag and bag.clock else recording.steps,
        control_hz=episode.control_hz if timed else None,
        instruction=instruction,
        environment=_environment(recording.attributes),
        fields=fields,
        arrays=arrays,
        cameras=cameras,
        attributes=[] if bag else list(recording.attributes),
        fitting_recipes=fitting,
        starter_recipe=starter,
        episode_groups=groups,
        bag=bag,
    )


def _bag(episode: EpisodeReader, faults: list[RobofeedError]) -> BagInfo:
    recording, clock = episode.recording, None
    try:
        clock = measure_clock(episode) if _uses_something(episode) else None
    except DataError as fault:
        faults.append(fault)
    names = {key: own.names for key in recording.arrays if (own := recording.column_names(key))}
    notes = (attribute_map(recording, name) for name in ("left_out", "recovered"))
    return BagInfo(measure_topics(recording), clock, names, *notes)


def _environment(attributes: Mapping[str, Any]) -> str | None:
    names = (attributes.get(key) for key in ("/data@env_name", "/data@env", "env_id"))
    named = (json_field(attributes, "/data@env_args.env_name"), *names)
    return next((name for name in named if isinstance(name, str) and name), None)


def _starter(episode: EpisodeReader, groups: str | None) -> str:
    """Where groups are episodes, take the keys from the first: a recipe's start at the group."""
    if groups:
        found = find_dataset(episode.recording.part.file.path, "hdf5")
        episode = open_table(found, Recipe(episodes=groups)).ref(0).open()
    return starter_recipe(episode)


def _camera_view(episode: EpisodeReader, camera: Camera) -> CameraInfo:
    recipe = episode.recipe
    roles = [r for r, c in (recipe.cameras or {}).items() if c.name in (camera.name, camera.key)]
    arranged = episode.camera(roles[0] if roles else camera.key)
    return CameraInfo(replace(arranged, name=camera.name), roles, _assumed(camera, roles, recipe))


def _assumed(camera: Camera, roles: list[str], recipe: Recipe) -> list[str]:
    sources = [recipe, *((recipe.cameras or {})[role] for role in roles[:1])]
    settings = ["flip"] if camera.depth else ["channel_order", "flip"]
    return [name for name in settings if not any(getattr(source, name) for source in sources)]


def _example_record(example: Example) -> dict[str, Any]:
    record = asdict(example)
    record["example_episode"] = {"id": record.pop("id"), "steps": record.pop("steps")}
    record.update(record.pop("fields"))
    record.update(record.pop("bag") or {})
    record["arrays"] = {key: info._asdict() for key, info in example.arrays.items()}
    record["cameras"] = [{**view.pop("camera"), **view} for view in record["cameras"]]
    return record
