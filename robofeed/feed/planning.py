"""The plans of a profile's training and held-out samples, for a loader that is about to start."""

import logging
from dataclasses import replace

from robofeed.data.listing import Listing
from robofeed.data.mixture import DatasetSpec
from robofeed.errors import DataError, combine_faults
from robofeed.feed.plan import Plan, make_plan
from robofeed.feed.survey import NoEpisodes, Survey, survey
from robofeed.profile import Profile
from robofeed.support.text import counted

_log = logging.getLogger(__name__)


def training_plan(profile: Profile, specs: list[DatasetSpec]) -> Plan:
    surveys = [_survey(profile, spec.training()) for spec in specs]
    return make_plan(profile, surveys, {spec.name: spec.settings.weight for spec in specs})


def held_out_plan(profile: Profile, specs: list[DatasetSpec]) -> Plan:
    """A dataset that holds nothing out gives no samples, but still has a say in their shape."""
    surveys, given = [], []
    for spec in specs:
        try:
            surveys.append(_survey(profile, spec.held_out()))
            given.append(len(surveys) - 1)
        except NoEpisodes:
            surveys.append(survey(spec.training(), profile.sample, trust_index=True))
    if not given:
        raise DataError(
            f"The profile '{profile.name}' holds out no episode that is long enough to sample.",
            fix="Set or raise its `val_fraction`.",
        )
    if absent := [found.name for index, found in enumerate(surveys) if index not in given]:
        _log.warning("No episode of %s is held out.", ", ".join(absent))
    plan = make_plan(profile, surveys, {spec.name: spec.settings.weight for spec in specs})
    total = sum(plan.shares[index] for index in given)
    shares = [plan.shares[index] / total for index in given]
    return replace(plan, surveys=[surveys[index] for index in given], shares=shares)


def _survey(profile: Profile, listing: Listing) -> Survey:
    found = survey(listing, profile.sample, trust_index=True)
    if found.faults:
        raise combine_faults(found.faults)
    if found.too_short:
        short = counted(found.too_short, "episode")
        _log.warning("%s: left out %s under `sample.min_steps`.", found.name, short)
    return found
