"""Tasks that find a profile's data."""

import logging

from robofeed.data.mixture import (
    DatasetSpec,
    find_at_path,
    find_mixture,
    warn_of_idle_patterns,
)
from robofeed.demo.episodes import demo_notice, ensure_episodes
from robofeed.profile import Profile, load_profile
from robofeed.tasks.policy import retried_task
from robofeed.training.inventory import Inventory
from robofeed.training.readiness import training_data, why_stats_are_stale

_log = logging.getLogger(__name__)


def open_profile(name_or_file: str, root: str | None) -> Profile:
    """Load a profile, and generate the demo's episodes if it reads those and they are missing."""
    profile = load_profile(name_or_file, root=root)
    if profile.demo_data:
        _log.info("%s", demo_notice(profile), extra={"to_terminal": False})
        if not profile.demo_data.exists():
            generate_episodes(profile)
    return profile


@retried_task("generate demo episodes")
def generate_episodes(profile: Profile) -> None:
    assert profile.demo_data is not None
    ensure_episodes(profile.demo_data)


@retried_task("find datasets")
def find_datasets(profile: Profile, *, as_fed: bool = False) -> list[DatasetSpec]:
    """Find the recordings or, with `as_fed`, what a job of this profile would read."""
    specs = training_data(profile) if as_fed else find_mixture(profile)
    if not (as_fed and profile.feed == "store"):  # A store may lack what was always excluded.
        warn_of_idle_patterns(specs)
    return specs


@retried_task("find datasets")
def take_inventory(inventory: Inventory) -> None:
    with inventory.forgetting_on_fault():
        specs = inventory.specs()
    if inventory.profile.feed != "store":
        warn_of_idle_patterns(specs)


@retried_task("look for new episodes")
def find_unconverted(inventory: Inventory) -> list[str]:
    with inventory.forgetting_on_fault():
        return [dataset.name for dataset in inventory.behind()]


@retried_task("look for stale statistics")
def find_stale_statistics(inventory: Inventory) -> bool:
    with inventory.forgetting_on_fault():
        reason = why_stats_are_stale(inventory.profile, inventory.specs())
    if reason:
        _log.info("Computing the statistics, as %s.", reason)
    return reason is not None


find_at = retried_task("find datasets")(find_at_path)
