"""Statistics, stores and shuffle buffers for robot-learning data.

The public API is `__all__` here, in `robofeed.torch`, `robofeed.hardware` and `robofeed.testing`,
and in the modules of `robofeed.compat`. Every other name is private and may change in any release.
"""

from typing import TYPE_CHECKING

from robofeed.errors import DataError, PassingFault, RobofeedError, UsageError
from robofeed.support.lazy import lazy_names

if TYPE_CHECKING:
    from robofeed.data.dataset import Dataset, open_dataset
    from robofeed.data.episode import Episode
    from robofeed.profile import load_profile
    from robofeed.stats import compute_stats
    from robofeed.stats.normalizer import Normalizer

__version__ = "0.1.0"
__all__ = [
    "DataError",
    "Dataset",
    "Episode",
    "Normalizer",
    "PassingFault",
    "RobofeedError",
    "UsageError",
    "compute_stats",
    "load_profile",
    "open_dataset",
]

# Loaded on first use, so that `robofeed --help` does not wait for NumPy and pydantic.
_HOMES = {
    "Dataset": "data.dataset",
    "Episode": "data.episode",
    "Normalizer": "stats.normalizer",
    "compute_stats": "stats",
    "load_profile": "profile",
    "open_dataset": "data.dataset",
}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
