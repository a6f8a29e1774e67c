"""Exact statistics of state, action and any other array, without touching a frame."""

from collections.abc import Sequence
from typing import Literal

from robofeed.data.dataset import table_of
from robofeed.data.episode import Episode
from robofeed.stats.cache import Cache
from robofeed.stats.options import Options
from robofeed.stats.results import Statistics
from robofeed.stats.summarise import StatsJob, summarise


def compute_stats(
    dataset: Sequence[Episode],
    *,
    arrays: Sequence[str] = (),
    quantiles: Sequence[float] = (),
    delta: bool = False,
    absolute: Sequence[int] = (),
    horizon: int = 1,
    images: bool = False,
    max_episodes: int | None = None,
    seed: int = 0,
    on_error: Literal["fail", "skip"] = "fail",
    n_workers: int | None = None,
) -> Statistics:
    """Compute the statistics of a dataset, reading only the episodes that are not cached.

    Args:
        dataset: A `Dataset`, or any sequence of episodes.
        arrays: Keys to summarise beside state and action; `"*"` is every numeric array, which
            a dataset with no state or no action gets unasked.
        quantiles: Levels to hold beside the fixed grid.
        delta: Take each action relative to the state at the start of its chunk.
        absolute: The action's dimensions that `delta` leaves as they are, such as grippers.
        horizon: Count every step's chunk of this many actions, the last action repeated.
        images: Add each camera's channel statistics, from a seeded sample of frames.
        max_episodes: Use a seeded sample of this many episodes.
        seed: Chooses the samples of episodes and of frames.
        on_error: With `"skip"`, bad episodes are left out and listed in `about["skipped"]`.
        n_workers: Processes to use; by default every core, where the work is worth it.
    """
    options = Options(
        arrays=(arrays,) if isinstance(arrays, str) else tuple(arrays),
        quantiles=tuple(map(float, quantiles)),
        delta=delta,
        absolute=tuple(map(int, absolute)),
        horizon=horizon,
        images=images,
        max_episodes=max_episodes,
        seed=seed,
        on_error=on_error,
    )
    return summarise(StatsJob(table_of(dataset), options, Cache.of_user(), n_workers))
