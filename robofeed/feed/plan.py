"""A mixture that is ready to sample: its episodes, their shares, and the shape of a sample."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from robofeed.data.mixture import sample_shares
from robofeed.data.names import describe_order, find_misordered, reordering_recipe
from robofeed.data.selection import select
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable
from robofeed.data.vectors import FIELDS
from robofeed.errors import DataError, UsageError, combine_faults
from robofeed.feed.sample import Blank, Shape
from robofeed.feed.source import (
    EXTRA_ORDER_FIX,
    NoEpisodes,
    SampleSource,
    open_source,
    ordered_like,
)
from robofeed.profile import Profile, SampleSettings
from robofeed.support.text import counted
from robofeed.transforms.actions import check_absolute_dims

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Everything that a worker needs to make samples."""

    sources: Sequence[SampleSource]
    shares: Sequence[float]
    settings: SampleSettings
    shape: Shape

    @property
    def tables(self) -> list[EpisodeTable]:
        return [source.table for source in self.sources]

    @property
    def sample_bytes(self) -> int:
        sizes = [source.sample_bytes for source in self.sources]
        return int(np.dot(sizes, self.shares))


def make_plan(
    profile: Profile, sources: Sequence[SampleSource], weights: Mapping[str, float]
) -> Plan:
    """Combine a mixture's datasets: their shares, and one shape for all their samples."""
    settings = profile.sample
    means = {s.name: float(np.minimum(s.lengths, settings.max_steps).mean()) for s in sources}
    shares = sample_shares(profile, {s.name: weights[s.name] for s in sources}, means)
    if profile.space is None and len({source.widths for source in sources}) > 1:
        widths = ", ".join(f"{s.name} {s.widths[0]} and {s.widths[1]}" for s in sources)
        raise UsageError(
            f"The datasets' states and actions differ in width: {widths}.",
            fix="Add `space: pad` to the profile, or `space: rdt128` with a recipe for each.",
        )
    if profile.space != "pad":
        _warn_of_orders(sources)
    _check_extras(sources)
    shape = Shape(
        state_width=max(source.widths[0] for source in sources),
        action_width=max(source.widths[1] for source in sources),
        image_history=settings.image_history,
        blanks=_blanks(sources, settings),
    )
    check_absolute_dims(settings, shape.action_width)
    return Plan(sources, [shares[source.name] for source in sources], settings, shape)


def training_plan(profile: Profile, specs: Sequence[DatasetSpec]) -> Plan:
    sources = [_open(profile, spec.training()) for spec in specs]
    return make_plan(profile, sources, {spec.name: spec.settings.weight for spec in specs})


def held_out_plan(profile: Profile, specs: Sequence[DatasetSpec]) -> Plan:
    """A dataset with no validation episodes still sets the widths, so both splits share them."""
    sources, given = [], []
    for spec in specs:
        try:
            held_out = _open(profile, spec.held_out())
        except NoEpisodes:
            sources.append(open_source(spec.training(), profile.sample, trust_index=True))
        else:
            # Not `spec.training()`, which refuses a dataset that is held out whole.
            trained = select(spec.everything(), spec.split(), quiet=True)
            given.append(len(sources))
            sources.append(ordered_like(held_out, trained))
    if not given:
        raise DataError(
            f"The profile '{profile.name}' holds out no episode that is long enough to sample.",
            fix="Set or raise its `val_fraction`.",
        )
    if absent := [found.name for index, found in enumerate(sources) if index not in given]:
        _log.warning("No episode of %s is held out.", ", ".join(absent))
    plan = make_plan(profile, sources, {spec.name: spec.settings.weight for spec in specs})
    total = sum(plan.shares[index] for index in given)
    shares = [plan.shares[index] / total for index in given]
    return replace(plan, sources=[sources[index] for index in given], shares=shares)


def _open(profile: Profile, table: EpisodeTable) -> SampleSource:
    found = open_source(table, profile.sample, trust_index=True)
    if found.faults:
        raise combine_faults(found.faults)
    if found.too_short:
        short = counted(found.too_short, "episode")
        _log.warning("%s: left out %s under `sample.min_steps`.", found.name, short)
    return found


def _check_extras(sources: Sequence[SampleSource]) -> None:
    first, *others = sources
    for other in others:
        for key, shape in first.extras.items():
            if other.extras[key] != shape:
                raise UsageError(
                    f"The extra '{key}' has rows of shape {shape} in {first.name}, and of "
                    f"{other.extras[key]} in {other.name}, so a batch would not stack.",
                    fix="Take it out of `sample.extras`, or make it a piece of `state`.",
                )
    for key in first.extras:
        if pair := find_misordered({source.name: source.extra_names[key] for source in sources}):
            cause = describe_order(f"extra '{key}'", *pair)
            raise UsageError(f"Samples would mix up joints, as {cause}.", fix=EXTRA_ORDER_FIX)


def _warn_of_orders(sources: Sequence[SampleSource]) -> None:
    """Only warn, as a run that began with such a mixture must still resume."""
    by_name = {source.name: source for source in sources}
    for field in FIELDS:
        if pair := find_misordered({source.name: source.names[field] for source in sources}):
            key = by_name[pair[2]].table.ref(0).open().only_key(field)
            fix = reordering_recipe(field, key, pair[1], pair[3])
            _log.warning("Samples mix up joints, as %s. %s", describe_order(field, *pair), fix)


def _blanks(sources: Sequence[SampleSource], settings: SampleSettings) -> dict[str, Blank]:
    """Give each role its first camera's size and type, and refuse a mix of depth and colour."""
    blanks: dict[str, Blank] = {}
    owners: dict[str, str] = {}
    uneven = set()
    for source in sources:
        for role, camera in source.cameras.items():
            blank = (camera.height, camera.width, 1 if camera.depth else 3, camera.dtype)
            if blanks.setdefault(role, blank)[:2] != blank[:2]:
                uneven.add(role)
            first = owners.setdefault(role, source.name)
            if blanks[role][2:] != blank[2:]:
                raise UsageError(
                    f"The camera '{role}' has {_pixels(blanks[role])} in {first}, and "
                    f"{_pixels(blank)} in {source.name}. A batch would cast one to the other.",
                    fix="Give the two different roles, under `cameras` in their recipes.",
                )
    if uneven and settings.image_size is None:
        _log.warning(
            "The frames of %s differ in size between datasets. `Loader` and `robofeed.torch."
            "collate` pad them to one size; set `sample.image_size` to resize them.",
            ", ".join(sorted(uneven)),
        )
    return dict(sorted(blanks.items()))


def _pixels(blank: Blank) -> str:
    return f"{blank[3]} {'depth' if blank[2] == 1 else 'colour'}"
