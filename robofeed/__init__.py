"""Statistics, stores and shuffle buffers for robot-learning data.

The public API is `__all__` here, in `robofeed.torch`, `robofeed.hardware` and `robofeed.testing`,
and in the modules of `robofeed.compat`. Every other name is private and may change in any release.
"""

from typing import TYPE_CHECKING

from robofeed.errors import DataError, PassingFault, RobofeedError, UsageError
from robofeed.support.lazy import lazy_names

if TYPE_CHECKING:
    from robofeed.checks.run import check_dataset
    from robofeed.convert.run import convert_dataset
    from robofeed.data.dataset import Dataset, open_dataset, open_mixture
    from robofeed.data.episode import Episode
    from robofeed.feed.loader import Loader
    from robofeed.feed.samples import Samples
    from robofeed.formats.store.live import StoreWriter
    from robofeed.inspection.overview import inspect_dataset
    from robofeed.policy import PolicyIO
    from robofeed.profile import load_profile
    from robofeed.stats import compute_stats
    from robofeed.stats.normalizer import Normalizer

__version__ = "0.2.0"
__all__ = [
    "DataError",
    "Dataset",
    "Episode",
    "Loader",
    "Normalizer",
    "PassingFault",
    "PolicyIO",
    "RobofeedError",
    "Samples",
    "StoreWriter",
    "UsageError",
    "check_dataset",
    "compute_stats",
    "convert_dataset",
    "inspect_dataset",
    "load_profile",
    "open_dataset",
    "open_mixture",
]

# Loaded on first use, so that `robofeed --help` does not wait for NumPy and pydantic.
_HOMES = {
    "Dataset": "data.dataset",
    "Episode": "data.episode",
    "Loader": "feed.loader",
    "Normalizer": "stats.normalizer",
    "PolicyIO": "policy",
    "Samples": "feed.samples",
    "StoreWriter": "formats.store.live",
    "check_dataset": "checks.run",
    "compute_stats": "stats",
    "convert_dataset": "convert.run",
    "inspect_dataset": "inspection.overview",
    "load_profile": "profile",
    "open_dataset": "data.dataset",
    "open_mixture": "data.dataset",
}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
