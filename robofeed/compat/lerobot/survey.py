"""Visit every episode once, for the features, the tasks, the rate and the uncut segments."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from robofeed.compat.lerobot.features import FIELD_KEYS, Feature, find_features
from robofeed.compat.lerobot.source import Source
from robofeed.convert.inheriting import read_meta
from robofeed.data.loop import Faults, raise_faults, visit
from robofeed.data.names import Names, describe_order, is_misordered
from robofeed.data.reader import EpisodeReader
from robofeed.errors import DataError, UsageError
from robofeed.formats.base import as_text
from robofeed.formats.lerobot.recording import LeRobotRecording
from robofeed.formats.lerobot.writer import LeRobot3
from robofeed.formats.writing.values import as_utf8
from robofeed.profile import SampleSettings
from robofeed.support.text import counted

_SAME_RATE = 0.02
"""Real clocks stray, so rates within this share of the median count as one."""
_log = logging.getLogger(__name__)


class Segment(NamedTuple):
    """The steps of an episode between two cuts, which LeRobot sees as an episode."""

    table: int
    row: int
    id: str
    steps: range
    tasks: tuple[str, ...]


@dataclass(frozen=True)
class Survey:
    """What the episodes of a source have in common, and their segments in order."""

    segments: Sequence[Segment]
    features: dict[str, Feature]
    tasks: Sequence[str]
    fps: float
    robot_type: str | None


class _Outline(NamedTuple):
    steps: int
    segments: list[tuple[range, tuple[str, ...]]]
    features: dict[str, Feature]
    names: dict[str, Names | None]
    rate: float | None
    robot_type: str | None


def survey(source: Source) -> Survey:
    segments: list[Segment] = []
    rates: dict[float | None, str] = {}
    features, robots = _CommonFeatures(source), set()
    for table, row, id, outline in _outlines(source):
        segments += [Segment(table, row, id, *segment) for segment in outline.segments]
        features.add(outline, name := f"{source.tables[table].name}/{id}")
        rates.setdefault(outline.rate, name)
        robots.add(outline.robot_type)
    if not segments:
        raise DataError(
            f"{source.name}: no episode is left that has {source.settings.min_steps} steps.",
            fix="Check the selection, or lower `sample.min_steps` in the profile.",
        )
    tasks = _recorded_tasks(source)
    known = set(tasks)
    tasks += [t for t in dict.fromkeys(t for s in segments for t in s.tasks) if t not in known]
    robot = robots.pop() if len(robots) == 1 else None
    return Survey(segments, features.common, tasks, _fps(source, rates), robot)


def _outlines(source: Source) -> Iterator[tuple[int, int, str, _Outline]]:
    for number, table in enumerate(source.tables):
        faults, short = Faults(), 0
        for ref, outline, fault, dropped in visit(table, partial(_outline, source.settings)):
            if fault:
                faults[ref.row] = fault
            elif not dropped and outline.steps < source.settings.min_steps:
                short += 1
            elif not dropped:
                yield number, ref.row, ref.entry.id, outline
        raise_faults(faults)
        if short:
            episodes = counted(short, "episode")
            _log.warning("%s: left out %s under `sample.min_steps`.", table.name, episodes)


def _outline(settings: SampleSettings, episode: EpisodeReader) -> _Outline:
    recording, texts = episode.recording, episode.instructions
    borders = [0, *episode.timeline.cuts.tolist(), len(episode)]
    segments = [
        (range(start, stop), tuple(map(as_utf8, dict.fromkeys(texts[start:stop]))))
        for start, stop in pairwise(borders)
    ]
    features = find_features(episode, settings)
    names = {key: episode.names(field) for field, key in FIELD_KEYS.items() if key in features}
    rate = episode.control_hz
    if isinstance(recording, LeRobotRecording) and not (settings.rate or episode.recipe.control_hz):
        rate = recording.stated_hz or rate
    robot = as_text(recording.attributes.get("robot_type", "")) or None
    return _Outline(len(episode), segments, features, names, rate, robot)


class _CommonFeatures:
    """Keeps every camera, and the arrays that all episodes have. A clash is an error."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._first: dict[str, tuple[str, Names | None]] = {}
        self.common: dict[str, Feature] = {}

    def add(self, outline: _Outline, episode: str) -> None:
        is_first, own = not self._first, outline.features
        for key in [key for key, usual in self.common.items() if usual.origin != "camera"]:
            if key not in own:
                self._drop(key, f"{episode} has no '{key}'")
        for key, feature in own.items():
            if key in self.common:
                self._compare(key, feature, episode, outline.names.get(key))
            elif feature.origin == "camera" or (is_first and not self._is_foreign(key)):
                self.common[key] = feature
                self._first[key] = episode, outline.names.get(key)
            elif feature.origin == "field":
                raise DataError(
                    f"{episode} has '{key}', which the episodes before it lack.",
                    fix=f"Give each dataset a recipe that says which keys are its {feature.name}.",
                )

    def _is_foreign(self, key: str) -> bool:
        """An annotation is an index into its own dataset's tasks, which a mixture renumbers."""
        return key.startswith("annotation.") and len(self._source.tables) > 1

    def _compare(self, key: str, feature: Feature, episode: str, names: Names | None) -> None:
        usual, (first, order) = self.common[key], self._first[key]
        if names and order and is_misordered(order, names) and not self._source.pads:
            raise DataError(
                f"{describe_order(feature.name, first, order, episode, names)}.",
                fix="Put the columns in one order, with `columns` in a recipe.",
            )
        if feature.shape == usual.shape:
            return
        cause = f"'{key}' is {list(feature.shape)} in {episode}, and {list(usual.shape)} in {first}"
        if feature.origin == "camera":
            raise UsageError(f"{cause}.", fix="Set `sample.image_size` in a profile.")
        if feature.origin == "array" or not self._source.pads:
            self._drop(key, cause)
        else:
            widest = {"dtype": "float32", "shape": max(feature.shape, usual.shape), "names": None}
            self.common[key] = usual._replace(description=widest)

    def _drop(self, key: str, cause: str) -> None:
        feature = self.common.pop(key)
        if feature.origin == "field":
            raise DataError(
                f"{cause}.", fix="Give the datasets recipes that agree, or the profile a `space`."
            )
        if feature.name in self._source.settings.extras:
            raise DataError(f"{cause}.", fix="Take it out of `sample.extras`.")
        _log.warning("Items leave out '%s': %s.", key, cause)


def _recorded_tasks(source: Source) -> list[str]:
    """Give a LeRobot dataset's own tasks, so that its indices stay true."""
    table, *others = source.tables
    tasks = read_meta(table).tasks if table.format == "lerobot" and not others else {}
    return [tasks.get(number, "") for number in range(max(tasks, default=-1) + 1)]


def _fps(source: Source, rates: dict[float | None, str]) -> float:
    """Give the one rate of all episodes. `rates` has an episode for each rate that occurs."""
    known = sorted(rate for rate in rates if rate)
    fps = median(known) if known else LeRobot3.default_rate
    if known and not all(math.isclose(rate, fps, rel_tol=_SAME_RATE) for rate in known):
        low, high = known[0], known[-1]
        raise UsageError(
            f"{rates[low]} has {low:g} steps a second and {rates[high]} has {high:g}, but "
            "LeRobot's datasets have one `fps`.",
            fix=f"Add `sample: {{rate: {low:g}}}` to a profile.",
        )
    if None in rates:
        _log.warning(
            "%s records no rate, so `fps` says %g. Give the true one as `control_hz` in a recipe.",
            *(rates[None], fps),
        )
    steady = len(known) == 1 and fps != round(fps)
    return round(fps) if not steady and math.isclose(fps, round(fps), rel_tol=_SAME_RATE) else fps
