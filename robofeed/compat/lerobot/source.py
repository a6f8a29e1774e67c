"""Open a profile, a path or a `Dataset` as tables of episodes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from robofeed.data.dataset import Dataset, open_dataset, table_of
from robofeed.data.mixture import Mixture
from robofeed.data.table import EpisodeTable
from robofeed.errors import UsageError
from robofeed.profile import Profile, ProfileSource, SampleSettings, load_profile
from robofeed.recipes.spaces import PAD
from robofeed.support.remote.paths import as_path, is_url

_EVERY_STEP = SampleSettings(min_steps=1)
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """The episodes to deliver, and the settings of the profile that chose them."""

    name: str
    tables: Sequence[EpisodeTable]
    settings: SampleSettings = _EVERY_STEP
    pads: bool = False
    """Whether narrower states and actions are padded with zeros."""
    as_recorded: bool = False
    """Whether this is all of a LeRobot dataset, whose own `meta` folder then holds."""


def open_source(given: ProfileSource | Dataset, held_out: bool) -> Source:
    if not (isinstance(given, Dataset) or is_dataset_path(given)):
        return _of_profile(load_profile(given), held_out)
    if held_out:
        raise UsageError(
            "Only a profile holds episodes out.", fix="Give a profile with a `val_fraction`."
        )
    if isinstance(given, Dataset):
        return Source(given.name, [table_of(given)])
    table = table_of(open_dataset(str(given)))
    return Source(table.name, [table], as_recorded=table.format == "lerobot")


def is_dataset_path(given: object) -> bool:
    """Tell a dataset's path from a profile's file or name. A folder wins over a name."""
    if not isinstance(given, str | Path) or str(given).endswith((".yaml", ".yml")):
        return False
    if is_url(given) or as_path(given).exists():
        return True
    return "/" in str(given) and not as_path(f"{given}.yaml").exists()


def _of_profile(profile: Profile, held_out: bool) -> Source:
    specs = Mixture(profile).fed
    if len({spec.settings.weight for spec in specs}) > 1:
        _log.warning(
            "%s: the datasets' weights are not applied, as an item is a step and each comes once.",
            profile.name,
        )
    if profile.sample.normalize:
        _log.warning(
            "%s: `sample.normalize` is not applied, as the trainer normalises items itself. "
            "Remove it before you use PolicyIO, which would undo it.",
            profile.name,
        )
    if profile.feed == "buffer":
        _log.warning("%s: items come from the recordings, as a buffer has no index.", profile.name)
    tables = [spec.held_out() if held_out else spec.training() for spec in specs]
    if not (tables := [table for table in tables if len(table)]):
        raise UsageError(
            f"The profile '{profile.name}' holds out no episode.",
            fix="Set or raise its `val_fraction`.",
        )
    return Source(profile.name, tables, profile.sample, pads=profile.space == PAD)
