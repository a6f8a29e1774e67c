"""A mixture that is ready to sample: its episodes, their shares, and the shape of a sample."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from robofeed.data.mixture import sample_shares
from robofeed.errors import UsageError
from robofeed.feed.sample import Blank, Shape
from robofeed.feed.survey import Survey
from robofeed.profile import Profile, SampleSettings

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Everything that a worker needs to make samples."""

    surveys: Sequence[Survey]
    shares: Sequence[float]
    settings: SampleSettings
    shape: Shape

    @property
    def sample_bytes(self) -> int:
        sizes = [survey.sample_bytes for survey in self.surveys]
        return int(np.dot(sizes, self.shares))


def make_plan(profile: Profile, surveys: Sequence[Survey], weights: Mapping[str, float]) -> Plan:
    """Join the surveys of a mixture's datasets."""
    settings = profile.sample
    means = {s.name: float(np.minimum(s.lengths, settings.max_steps).mean()) for s in surveys}
    shares = sample_shares(profile, {s.name: weights[s.name] for s in surveys}, means)
    if profile.space is None and len({survey.widths for survey in surveys}) > 1:
        widths = ", ".join(f"{s.name} {s.widths[0]} and {s.widths[1]}" for s in surveys)
        raise UsageError(
            f"The datasets' states and actions differ in width: {widths}.",
            fix="Add `space: pad` to the profile, or `space: rdt128` with a recipe for each.",
        )
    shape = Shape(
        state_width=max(survey.widths[0] for survey in surveys),
        action_width=max(survey.widths[1] for survey in surveys),
        image_history=settings.image_history,
        blanks=_blanks(surveys, settings),
    )
    return Plan(surveys, [shares[survey.name] for survey in surveys], settings, shape)


def _blanks(surveys: Sequence[Survey], settings: SampleSettings) -> dict[str, Blank]:
    """Give each role the form of its first camera, and refuse cameras that are of another kind."""
    blanks: dict[str, Blank] = {}
    owners: dict[str, str] = {}
    uneven = set()
    for survey in surveys:
        for role, camera in survey.cameras.items():
            blank = (camera.height, camera.width, 1 if camera.depth else 3, camera.dtype)
            if blanks.setdefault(role, blank)[:2] != blank[:2]:
                uneven.add(role)
            first = owners.setdefault(role, survey.name)
            if blanks[role][2:] != blank[2:]:
                raise UsageError(
                    f"The camera '{role}' has {_pixels(blanks[role])} in {first}, and "
                    f"{_pixels(blank)} in {survey.name}. A batch would cast one to the other.",
                    fix="Give the two different roles, under `cameras` in their recipes.",
                )
    if uneven and settings.image_size is None:
        _log.warning(
            "The frames of %s differ in size between datasets. Set `sample.image_size`, or give "
            "the DataLoader `collate_fn=robofeed.torch.collate`.",
            ", ".join(sorted(uneven)),
        )
    return dict(sorted(blanks.items()))


def _pixels(blank: Blank) -> str:
    return f"{blank[3]} {'depth' if blank[2] == 1 else 'colour'}"
