"""The episodes of one dataset that can give samples, and the layout of those samples."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from robofeed.data.loop import Batch, measure
from robofeed.data.names import Names, describe_order, is_misordered
from robofeed.data.reader import EpisodeReader
from robofeed.data.table import EpisodeTable
from robofeed.data.vectors import FIELDS, Field
from robofeed.errors import DataError, RobofeedError, combine_faults
from robofeed.feed.sample import Sample
from robofeed.feed.windows import Windows
from robofeed.images.frames import Array, Camera
from robofeed.profile import SampleSettings
from robofeed.recipes.columns import recorded_names
from robofeed.support.columns import numbers
from robofeed.support.workers import Progress

EXTRA_ORDER_FIX = (
    "An extra comes as recorded. Make it a piece of `state` that picks its `columns` by name, or "
    "exclude the episodes of one order."
)
_PROBES = 5


class NoEpisodes(DataError):
    """Every episode of a dataset was too short, or was filtered out."""


@dataclass(frozen=True)
class SampleSource:
    """A dataset's table, narrowed to the episodes that are long enough to sample."""

    table: EpisodeTable
    lengths: Array
    too_short: int
    faults: Sequence[RobofeedError]
    """Of the episodes that did not open, which are left out."""
    state_dimensions: Sequence[int]
    action_dimensions: Sequence[int]
    widths: tuple[int, int]
    cameras: Mapping[str, Camera]
    sample_bytes: int
    names: Mapping[Field, Names | None]
    extras: Mapping[str, tuple[int, ...]]
    """The shape of a row of each."""
    extra_names: Mapping[str, Names]
    """The names of the columns of each extra, or none."""

    @property
    def name(self) -> str:
        return self.table.name

    def windows(
        self,
        index: int,
        settings: SampleSettings,
        *,
        encode: bool = False,
        resize_video: bool = False,
    ) -> Windows:
        """Open an episode, and refuse one that would not stack with the dataset's others."""
        episode = self.table.ref(index).open()
        windows = Windows(self.name, episode, settings, encode=encode, resize_video=resize_video)
        ours = windows.template
        for field, found, usual in (
            ("state", ours.state_dimensions, self.state_dimensions),
            ("action", ours.action_dimensions, self.action_dimensions),
        ):
            if found != usual:
                cause = f"its {field} has {len(found)} dimensions, where others have {len(usual)}"
                raise episode.fault(cause)
        for named in FIELDS:
            episode.check_order(named, self.names[named])
        for key, values in ours.extras.items():
            if values.shape[1:] != self.extras[key]:
                shapes = f"{values.shape[1:]}, where others have {self.extras[key]}"
                raise episode.fault(f"its extra '{key}' has rows of shape {shapes}")
        for key, own in _extra_names(episode, ours).items():
            if is_misordered(order := self.extra_names[key], own):
                cause = describe_order(f"extra '{key}'", "other episodes", order, "this one", own)
                raise episode.fault(cause, EXTRA_ORDER_FIX)
        if extra := ours.cameras.keys() - self.cameras.keys():
            raise episode.fault(
                f"it has the camera '{min(extra)}', which other episodes lack",
                "Name the cameras to use under `cameras` in a recipe.",
            )
        return windows


def open_source(
    table: EpisodeTable,
    settings: SampleSettings,
    *,
    n_workers: int | None = None,
    progress: Progress | None = None,
    trust_index: bool = False,
) -> SampleSource:
    """Measure every episode, and cut a sample from a few.

    With `trust_index`, a store's index gives the lengths, and so a fault in an episode may be
    found only when it is read.
    """
    table, faults = measure(table, n_workers, progress, open_all=not trust_index)
    if len(faults) > len(table) - len(faults):
        raise combine_faults(faults.values())
    steps = numbers(table["steps"])
    table = table.drop(steps < 0, "damaged")
    short = steps[table.kept & (steps < settings.min_steps)]
    table = table.drop(steps < settings.min_steps, "shorter than `sample.min_steps`")
    if not len(table) and len(short):
        raise NoEpisodes(
            f"{table.path}: every episode was too short: the longest has {max(short)} steps, "
            f"and `sample.min_steps` is {settings.min_steps}.",
            fix=f"Lower it in the profile, as in `sample: {{min_steps: {max(1, min(short))}}}`.",
        )
    if not len(table):
        raise NoEpisodes(f"{table.path}: no episode is left.", fix="Check the selection.")
    spaced = np.unique(np.linspace(0, len(table) - 1, _PROBES).astype(int))
    batch = Batch(list(table.refs(table.rows[spaced])))
    # A probe's fault is met again, and reported, when its episode's turn comes.
    if not (probes := [probe for _, probe in batch.map(partial(_probe, table.name, settings))]):
        raise combine_faults(batch.faults.values(), most=1)
    layouts = Counter((s.state_dimensions, s.action_dimensions, widths) for s, widths, *_ in probes)
    return SampleSource(
        table,
        steps[table.rows],
        len(short),
        list(faults.values()),
        *layouts.most_common(1)[0][0],
        cameras={role: camera for s, *_ in probes for role, camera in s.cameras.items()},
        sample_bytes=sum(_size(sample) for sample, *_ in probes) // len(probes),
        names=probes[0][2],
        extras={key: values.shape[1:] for key, values in probes[0][0].extras.items()},
        extra_names=probes[0][3],
    )


def ordered_like(source: SampleSource, table: EpisodeTable) -> SampleSource:
    """Make a source refuse episodes whose columns are in another order than a table's."""
    batch = Batch(list(table.refs(table.rows[:_PROBES])))
    found = batch.map(lambda episode: {field: episode.names(field) for field in FIELDS})
    return next((replace(source, names=names) for _, names in found), source)


def _probe(
    dataset: str, settings: SampleSettings, episode: EpisodeReader
) -> tuple[Sample, tuple[int, int], dict[Field, Names | None], dict[str, Names]]:
    sample = Windows(dataset, episode, settings, encode=True).at(len(episode) // 2)
    widths = episode.vectors("state").width, episode.vectors("action").width
    names = {field: episode.names(field) for field in FIELDS}
    return sample, widths, names, _extra_names(episode, sample)


def _extra_names(episode: EpisodeReader, sample: Sample) -> dict[str, Names]:
    known = {k: recorded_names(episode.recording, k, v[0].size) for k, v in sample.extras.items()}
    return {key: own.names if own else () for key, own in known.items()}


def _size(sample: Sample) -> int:
    encoded = sum(len(frame) for history in sample.frames.values() for frame in history)
    arrays = sample.state, sample.action, *sample.extras.values()
    return encoded + sum(array.nbytes for array in arrays)
