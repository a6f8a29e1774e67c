"""The ACT utilities, over a folder of any format. docs/from-act.md lists what differs."""

import operator
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robofeed.errors import DataError, UsageError, explain_os_error, require

if not TYPE_CHECKING:
    require("torch", extra="torch")

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from robofeed.compat.episodes import NumberedEpisodes, RecipeChoice
from robofeed.compat.hardware import CAN_Tools, GPUer
from robofeed.compat.helpers import (
    compute_dict_mean,
    detach_dict,
    get_pkl_info,
    pretty_print_dict,
    replace_timestamp,
    set_seed,
)
from robofeed.data.dataset import Patterns
from robofeed.data.reader import EpisodeReader
from robofeed.images.frames import Array
from robofeed.stats.moments import episode_moments, merge
from robofeed.support.sources import natural_key
from robofeed.support.workers import retry_part

__all__ = [
    "CAN_Tools",
    "EpisodicDataset",
    "GPUer",
    "compute_dict_mean",
    "detach_dict",
    "find_all_hdf5",
    "get_init_states",
    "get_norm_stats",
    "get_pkl_info",
    "load_data",
    "pretty_print_dict",
    "replace_timestamp",
    "set_seed",
]

Item = tuple[Tensor, Tensor, Tensor, Tensor]

_LEAST_STD = 0.01


class EpisodicDataset(Dataset[Item]):
    """One item an episode, at a step drawn from NumPy's global generator.

    An item is `(image, qpos, action, is_pad)`: float32 [cameras, 3, H, W] in 0–1, [D] and
    [T, D], and bool [T]. T is the length of the longest episode.

    Args:
        episode_ids: The numbers of the episodes, as in `episode_N.hdf5`.
        norm_stats: From `get_norm_stats`.
        augmentors: Its `"image"`, while that is `.activated`, is given the uint8 frames.
        other_config: Accepted, and has no effect.
        action_bias: How many steps before the observation the actions start.
        recipe: Says which keys are state and action, where the format does not.
    """

    def __init__(
        self,
        episode_ids: Iterable[int],
        dataset_dir: str | Path,
        camera_names: Sequence[str],
        norm_stats: Mapping[str, Any],
        augmentors: Mapping[str, Any] | None = None,
        other_config: Mapping[str, Any] | None = None,
        *,
        action_bias: int = 1,
        recipe: RecipeChoice = None,
    ) -> None:
        self.episode_ids = _numbers(episode_ids, dataset_dir)
        self.dataset_dir = dataset_dir
        self.camera_names = [camera_names] if isinstance(camera_names, str) else list(camera_names)
        self.norm_stats = norm_stats
        self.augmentors = augmentors or {}
        self.augment_images = self.augmentors.get("image")
        self.other_config = other_config or {}
        self.action_bias = operator.index(action_bias)
        if not self.camera_names or self.action_bias < 0:
            raise UsageError(
                f"There are {len(self.camera_names)} cameras and an action bias of {action_bias}.",
                fix="Name one camera or more, and give a bias of 0 or more.",
            )
        self._episodes = NumberedEpisodes(dataset_dir, recipe)
        self._length = max(map(self._measure, self.episode_ids))
        self[0]  # As the original does, so that a seed gives the same steps afterwards.

    @property
    def is_sim(self) -> bool:
        """The first episode's attribute `sim`, which upstream ACT's `load_data` also returns."""
        return bool(self._episodes.open(self.episode_ids[0]).recording.attributes.get("sim", False))

    def __len__(self) -> int:
        return len(self.episode_ids)

    def __getitem__(self, index: int) -> Item:
        number = self.episode_ids[index]
        step = int(np.random.choice(self._episodes.read(number, len)))
        frames, qpos, actions, real = self._episodes.read(number, partial(self._read, step))
        padded = np.zeros((self._length, actions.shape[1]), np.float32)
        padded[: len(actions)] = actions
        is_pad = torch.from_numpy(np.arange(self._length) >= real)
        return (
            self._images(frames),
            self._standard(qpos, "qpos"),
            self._standard(padded, "action"),
            is_pad,
        )

    def _measure(self, number: int) -> int:
        episode = self._episodes.open(number)
        if not (steps := retry_part(episode.__len__)):
            raise episode.fault("it has no steps")
        return steps

    def _read(self, step: int, episode: EpisodeReader) -> tuple[list[Array], Array, Array, int]:
        """Give a step's frames, qpos and actions, and how many of those actions are real."""
        frames = [episode.frame(name, step) for name in self.camera_names]
        if len({frame.shape for frame in frames}) > 1:
            shapes = zip(self.camera_names, (list(f.shape) for f in frames), strict=True)
            raise episode.fault(
                f"its cameras do not stack: {', '.join(f'{n} is {s}' for n, s in shapes)}",
                "Name cameras of one size, or resize them with `robofeed convert --resize`.",
            )
        qpos, actions = _vectors(episode)
        first = max(0, step - self.action_bias)
        end = episode.real_actions
        return frames, qpos[step], actions[first:], end - first

    def _images(self, frames: list[Array]) -> Tensor:
        if self.augment_images is not None and self.augment_images.activated:
            stack = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2)
            augmented: Tensor = self.augment_images(stack) / 255.0
            return augmented
        scaled = np.empty((len(frames), *frames[0].shape), np.float32)
        for frame, target in zip(frames, scaled, strict=True):
            np.divide(frame, np.float32(255), out=target)
        return torch.from_numpy(scaled).permute(0, 3, 1, 2)

    def _standard(self, values: Array, name: str) -> Tensor:
        mean, std = (np.asarray(self.norm_stats[f"{name}_{key}"]) for key in ("mean", "std"))
        if mean.ndim and mean.shape[-1] != values.shape[-1]:
            raise UsageError(
                f"{self.dataset_dir}: its {name} has {values.shape[-1]} dimensions, but "
                f"`norm_stats` has {mean.shape[-1]}.",
                fix="Give the statistics of this dataset, from `get_norm_stats`.",
            )
        return torch.from_numpy((values.astype(np.float32, copy=False) - mean) / std).float()


def get_norm_stats(
    dataset_dir: str | Path,
    num_episodes: int | Iterable[int],
    other_config: Mapping[str, Any] | None = None,
    *,
    recipe: RecipeChoice = None,
    exclude: Patterns = (),
) -> dict[str, Array]:
    """Give the mean and the std (ddof 1, at least 0.01) of qpos and action over every step.

    `num_episodes` is a count, or the numbers of the episodes. Of those, `exclude` leaves some out,
    as it does for `open_dataset`.
    """
    episodes = NumberedEpisodes(dataset_dir, recipe)
    moments: dict[str, list[Array]] = {"action": [], "qpos": []}
    rows: list[int] = []
    usual: list[int] = []
    dtypes = dict.fromkeys(moments, "float32")
    for number in _numbers(num_episodes, dataset_dir, episodes.excluded(exclude)):
        episode = episodes.open(number)
        qpos, action = retry_part(partial(_vectors, episode))
        widths = [qpos.shape[1], action.shape[1]]
        if widths != (usual := usual or widths):
            cause = f"its qpos and action have {widths} dimensions, where others have {usual}"
            raise episode.fault(cause)
        if len(qpos):
            rows.append(len(qpos))
            for name, values in (("action", action), ("qpos", qpos)):
                moments[name].append(episode_moments(values.T.astype("f8"), np.array(rows[-1:])))
                if values.dtype == np.float64:
                    dtypes[name] = "float64"
    if not rows:
        raise DataError(f"{dataset_dir}: these episodes have no steps.", fix="Choose others.")
    stats, unbiased = {}, np.sqrt(sum(rows) / max(1, sum(rows) - 1))
    for name, own in moments.items():
        merged = merge(np.concatenate(own, axis=2), np.array(rows))
        stats[f"{name}_mean"] = merged.mean.astype(dtypes[name])
        stats[f"{name}_std"] = np.maximum(merged.std * unbiased, _LEAST_STD).astype(dtypes[name])
    return {**stats, "example_qpos": qpos}


def load_data(
    dataset_dir: str | Path,
    num_episodes: int | Iterable[int],
    camera_names: Sequence[str],
    batch_size_train: int,
    batch_size_val: int,
    augmentors: Mapping[str, Any] | None = None,
    other_config: Mapping[str, Any] | None = None,
    *,
    action_bias: int = 1,
    recipe: RecipeChoice = None,
    exclude: Patterns = (),
) -> tuple[DataLoader[Item], DataLoader[Item], dict[str, Array]]:
    """Split the episodes at random, and give a loader for each side and the statistics of both.

    `other_config` may hold `train_ratio` (0.8), `num_workers_train` and `num_workers_val` (1).
    """
    excluded = NumberedEpisodes(dataset_dir, recipe).excluded(exclude) if exclude else set()
    config, numbers = other_config or {}, _numbers(num_episodes, dataset_dir, excluded)
    ratio, shuffled = config.get("train_ratio", 0.8), list(numbers)
    np.random.shuffle(shuffled)
    cut = int(ratio * len(numbers))
    if not 0 < cut < len(numbers):
        raise UsageError(
            f"{dataset_dir}: a `train_ratio` of {ratio} leaves none of {len(numbers)} episode(s) "
            f"to {'validate' if cut > 0 else 'train'} on.",
            fix="Give more episodes, or another ratio in `other_config`.",
        )
    stats = get_norm_stats(dataset_dir, numbers, recipe=recipe)
    dataset = partial(EpisodicDataset, action_bias=action_bias, recipe=recipe)
    train = dataset(shuffled[:cut], dataset_dir, camera_names, stats, augmentors)
    val = dataset(shuffled[cut:], dataset_dir, camera_names, stats)
    train._length = val._length = max(train._length, val._length)
    return (
        _loader(train, batch_size_train, config.get("num_workers_train", 1)),
        _loader(val, batch_size_val, config.get("num_workers_val", 1)),
        stats,
    )


def find_all_hdf5(dataset_dir: str | Path, skip_mirrored_data: bool = True) -> list[str]:
    """List the `*.hdf5` files below a folder in natural order, less `features` and `mirror`."""

    def refuse(error: OSError) -> None:
        raise explain_os_error(error) from error

    skipped = ("features", "mirror") if skip_mirrored_data else ("features",)
    paths = (
        os.path.join(folder, name)
        for folder, _, names in os.walk(dataset_dir, onerror=refuse)
        for name in names
        if name.endswith(".hdf5") and not any(word in name for word in skipped)
    )
    return sorted(paths, key=natural_key)


def get_init_states(
    dir: str | Path, episode_idx: int | None = None, *, recipe: RecipeChoice = None
) -> tuple[Array, Array]:
    """Give an episode's first qpos and action; or, with no episode, those in `dir/key_info.pkl`."""
    if episode_idx is not None:
        episode = NumberedEpisodes(dir, recipe).open(operator.index(episode_idx))
        qpos, action = retry_part(partial(_vectors, episode))
        if not len(qpos):
            raise episode.fault("it has no steps")
        return qpos[0], action[0]
    file = Path(dir, "key_info.pkl")
    info = get_pkl_info(file)
    try:
        return info["init_info"]["init_joint"], info["init_info"]["init_action"]
    except (LookupError, TypeError):
        raise DataError(
            f"{file}: it has no 'init_info' with 'init_joint' and 'init_action'.",
            fix="Give the folder of a training run, or a dataset and an episode's number.",
        ) from None


def _numbers(
    episodes: int | Iterable[int], dataset_dir: str | Path, excluded: Container[int] = ()
) -> list[int]:
    chosen: Any = range(int(episodes)) if isinstance(episodes, Integral) else episodes
    asked = () if chosen is None else map(int, chosen)
    if not (numbers := [number for number in asked if number not in excluded]):
        raise UsageError(
            f"{dataset_dir}: no episode was asked for.", fix="Give a count, or their numbers."
        )
    return numbers


def _vectors(episode: EpisodeReader) -> tuple[Array, Array]:
    return episode.finite_vectors("state").values, episode.finite_vectors("action").values


def _loader(dataset: EpisodicDataset, batch_size: int, workers: int) -> DataLoader[Item]:
    return DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        num_workers=workers,
        pin_memory=torch.cuda.is_available(),
        prefetch_factor=1 if workers else None,
    )
