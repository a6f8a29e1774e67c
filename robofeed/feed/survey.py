"""Find which episodes of a dataset can give samples, and what those samples look like."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from robofeed.data.episode import Episode
from robofeed.data.listing import Listing, Progress, View
from robofeed.errors import DataError, RobofeedError, combine_faults
from robofeed.feed.lengths import indexed_lengths
from robofeed.feed.sample import Sample
from robofeed.feed.windows import Windows
from robofeed.formats.base import Entry, Part
from robofeed.formats.parts import Parts
from robofeed.images.frames import Array, Camera
from robofeed.profile import SampleSettings
from robofeed.support.files import digest_each
from robofeed.support.rows import OnDemand
from robofeed.support.workers import retry_part

_PROBES = 5


class NoEpisodes(DataError):
    """Every episode of a listing was too short, or was filtered out."""


@dataclass(frozen=True)
class Survey:
    """The episodes of one dataset that are long enough to sample."""

    name: str
    view: View
    fingerprint: str
    ids_digest: str
    """Of the episodes' ids alone, which a conversion keeps."""
    parts: Parts
    places: Array
    """For each episode, the number of its part, and of its entry in that part."""
    lengths: Array
    too_short: int
    faults: Sequence[RobofeedError]
    """Of the episodes that did not open, which are left out."""
    state_dimensions: Sequence[int]
    action_dimensions: Sequence[int]
    widths: tuple[int, int]
    cameras: Mapping[str, Camera]
    sample_bytes: int

    def windows(self, index: int, settings: SampleSettings, *, encode: bool = False) -> Windows:
        """Open an episode, and refuse one that would not stack with the dataset's others."""
        episode = self.view.episode(*_place(self.parts, self.places[index]))
        windows = Windows(self.name, episode, settings, encode=encode)
        ours = windows.template
        for field, found, usual in (
            ("state", ours.state_dimensions, self.state_dimensions),
            ("action", ours.action_dimensions, self.action_dimensions),
        ):
            if found != usual:
                cause = f"its {field} has {len(found)} dimensions, where others have {len(usual)}"
                raise episode._recording.fault(cause)
        if extra := ours.cameras.keys() - self.cameras.keys():
            raise episode._recording.fault(
                f"it has the camera '{min(extra)}', which other episodes lack",
                "Name the cameras to use under `cameras` in a recipe.",
            )
        return windows


def survey(
    listing: Listing,
    settings: SampleSettings,
    *,
    n_workers: int | None = None,
    progress: Progress | None = None,
    trust_index: bool = False,
) -> Survey:
    """Measure every episode, and look closely at a few.

    With `trust_index`, a store's index gives the lengths, and so a fault in an episode may be
    found only when it is read.
    """
    indexed = indexed_lengths(listing) if trust_index else None
    found = _Measured(settings.min_steps)
    parts = Parts(found.usable(indexed or listing.visit(len, n_workers, progress)))
    numbers, short, faults = np.array(found.places).reshape(-1, 2), found.short, found.faults
    places = OnDemand(lambda index: _place(parts, numbers[index]), range(len(numbers)))
    if len(faults) > len(places) + len(short):
        raise combine_faults(faults)
    if not places and short:
        raise NoEpisodes(
            f"{listing.path}: every episode was too short: the longest has {max(short)} steps, "
            f"and `sample.min_steps` is {settings.min_steps}.",
            fix=f"Lower it in the profile, as in `sample: {{min_steps: {max(1, min(short))}}}`.",
        )
    if not places:
        raise NoEpisodes(f"{listing.path}: no episode is left.", fix="Check the selection.")

    probes = _probe(listing, places, settings)
    layouts = Counter((s.state_dimensions, s.action_dimensions, widths) for s, widths in probes)
    state_dimensions, action_dimensions, widths = layouts.most_common(1)[0][0]
    return Survey(
        name=listing.name,
        view=listing.view,
        fingerprint=listing.fingerprint(),
        ids_digest=digest_each(entry.id for _, entry in places),
        parts=parts,
        places=numbers,
        lengths=np.array(found.lengths),
        too_short=len(short),
        faults=faults,
        state_dimensions=state_dimensions,
        action_dimensions=action_dimensions,
        widths=widths,
        cameras={role: camera for sample, _ in probes for role, camera in sample.cameras.items()},
        sample_bytes=sum(_size(sample) for sample, _ in probes) // len(probes),
    )


class _Measured:
    """Sorts episodes by their outcomes as they come, and keeps only numbers of those it can use."""

    def __init__(self, min_steps: int) -> None:
        self._min_steps = min_steps
        self.places = array("i")
        self.lengths = array("q")
        self.short = array("q")
        self.faults: list[RobofeedError] = []

    def usable(self, outcomes: Iterable[tuple[Part, Entry, int | RobofeedError]]) -> Iterator[Part]:
        """Yield each part that has an episode to sample."""
        last, number, at = None, -1, 0
        for part, entry, outcome in outcomes:
            if isinstance(outcome, RobofeedError):
                self.faults.append(outcome)
            elif outcome < self._min_steps:
                self.short.append(outcome)
            else:
                if part is not last:
                    last, number, at = part, number + 1, 0
                    yield part
                at = part.entries.index(entry, at)
                self.places.extend((number, at))
                self.lengths.append(outcome)


def _place(parts: Parts, numbers: Array) -> tuple[Part, Entry]:
    number, entry = numbers.tolist()
    return (part := parts[number]), part.entries[entry]


def _probe(
    listing: Listing, places: Sequence[tuple[Part, Entry]], settings: SampleSettings
) -> list[tuple[Sample, tuple[int, int]]]:
    probes, faults = [], []
    for index in sorted({*np.linspace(0, len(places) - 1, _PROBES).astype(int).tolist()}):
        episode = listing.view.episode(*places[index])
        try:
            probes.append(retry_part(partial(_middle_sample, listing.name, episode, settings)))
        except DataError as fault:
            faults.append(fault)  # Alone, it is met again and reported when its turn comes.
    if not probes:
        raise combine_faults(faults, most=1)
    return probes


def _middle_sample(
    dataset: str, episode: Episode, settings: SampleSettings
) -> tuple[Sample, tuple[int, int]]:
    sample = Windows(dataset, episode, settings, encode=True).at(len(episode) // 2)
    return sample, (episode._vectors("state").width, episode._vectors("action").width)


def _size(sample: Sample) -> int:
    encoded = sum(len(frame) for history in sample.frames.values() for frame in history)
    return encoded + sample.state.nbytes + sample.action.nbytes
