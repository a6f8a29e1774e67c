"""The step-keyed LMDB datasets, over such a database, our store, or any other format.

docs/from-step-lmdb.md lists what was corrected.
"""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from robofeed.errors import UsageError, require

if not TYPE_CHECKING:
    require("torch", extra="torch")

import torch
from torch import Tensor
from torch.utils.data import Dataset

from robofeed.compat.episodes import NumberedEpisodes, RecipeChoice
from robofeed.data.reader import EpisodeReader
from robofeed.formats.stacking import stack
from robofeed.formats.step_lmdb.recording import StepRecording
from robofeed.images.frames import Array
from robofeed.recipes.model import Recipe
from robofeed.support.workers import retry_part

__all__ = ["CLIP_LMDBDataset", "LMDBDataset"]

Item = tuple[Tensor, str, Tensor, Tensor, Tensor]

_AS_RECORDED = Recipe()


class LMDBDataset(Dataset[Item]):
    """Item i is the window that runs forward from step i, counted through all the episodes.

    With H for `history_len` and C for `chunk_size`, an item is `(rgbs, inst, actions, timesteps,
    distances)`: float32 [H, 3, h, w] in 0–255, text, float32 [H, C, num_actions], int32 [H, 1]
    and float32 [H, C + 1, 1]. What lies past the end of the episode is zero.

    Args:
        desired_rgb_shape: The frames' height and width. They are never resized.
        action_space: The low and the high that become 0 and 1, in the padding too.
        camera: The one to read, where there are several and none is named `rgb`.
        recipe: Says which key is the action, where the format does not.
    """

    def __init__(
        self,
        lmdb_dir: str | Path,
        history_len: int,
        chunk_size: int,
        desired_rgb_shape: Sequence[int],
        action_space: Sequence[Any],
        num_actions: int,
        *,
        camera: str | None = None,
        recipe: RecipeChoice = None,
    ) -> None:
        self.lmdb_dir = lmdb_dir
        self.history_len = history_len
        self.chunk_size = chunk_size
        self.action_space = action_space
        self.num_actions = num_actions
        self._size = tuple(desired_rgb_shape)
        self._low, self._span = _range_of(action_space)
        if min(history_len, chunk_size) < 1:
            raise UsageError(
                f"`history_len` is {history_len} and `chunk_size` is {chunk_size}.",
                fix="Give 1 or more for each.",
            )
        self._episodes = episodes = NumberedEpisodes(lmdb_dir, recipe, by_name=False)
        self._numbers = episodes.numbers
        lengths = [retry_part(episodes.open(number).__len__) for number in self._numbers]
        self._starts = np.cumsum([0, *lengths])
        self.avg_len = sum(lengths) / max(len(lengths), 1)
        self._camera = camera or _only_camera(episodes.open(next(iter(self._numbers), 0)))

    def __len__(self) -> int:
        return max(0, int(self._starts[-1]) - self.history_len - self.chunk_size + 1)

    def __getitem__(self, idx: int) -> Item:
        number, step = self._locate(idx)
        return self._episodes.read(number, partial(self._window, step))

    def _locate(self, index: int) -> tuple[int, int]:
        """Give an item's episode, and its step in that episode."""
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.lmdb_dir} has {len(self)} items, and so no item {index}")
        index = operator.index(index) % len(self)
        at = int(self._starts.searchsorted(index, side="right")) - 1
        return self._numbers[at], index - int(self._starts[at])

    def _window(self, first: int, episode: EpisodeReader) -> Item:
        history, chunk, left = self.history_len, self.chunk_size, len(episode) - first
        rgbs = np.zeros((history, 3, *self._size), np.float32)
        for row in range(min(history, left)):
            rgbs[row] = self._frame(first + row, episode).transpose(2, 0, 1)

        recorded = self._actions(episode, range(first, first + min(left, history + chunk - 1)))
        ahead = np.arange(history)[:, None] + np.arange(chunk)  # [H, C] steps after the first
        real = ahead < left
        actions = np.zeros((history, chunk, self.num_actions), np.float32)
        actions[real] = recorded[ahead[real]]

        timesteps = np.where(real[:, :1], first + ahead[:, :1] + 1, 0).astype(np.int32)
        to_go = np.hstack([left - 1 - ahead[:, :1], left - 2 - ahead])  # [H, C + 1]
        distances = np.where(np.hstack([real[:, :1], real]), to_go / self.avg_len, 0)
        return (
            torch.from_numpy(rgbs),
            episode.instruction_at(first),
            torch.from_numpy((actions - self._low) / self._span),
            torch.from_numpy(timesteps),
            torch.from_numpy(distances.astype(np.float32)[..., None]),
        )

    def _frame(self, step: int, episode: EpisodeReader) -> Array:
        frame = episode.frame(self._camera, step)
        if frame.shape != (*self._size, 3):
            raise episode.fault(
                f"'{self._camera}' is {list(frame.shape)} at step {step}, but `desired_rgb_shape` "
                f"is {self._size}",
                "Give the frames' own height and width, or use `robofeed convert --resize`.",
            )
        return frame

    def _actions(self, episode: EpisodeReader, steps: range) -> Array:
        recording, key = episode.recording, episode.recording.conventions.action
        if isinstance(recording, StepRecording) and key and episode.recipe == _AS_RECORDED:
            # Each row is a pickle, so the whole episode would cost far more than the window.
            values = stack(recording, key, recording._values(key, steps)).reshape(len(steps), -1)
        else:
            values = episode.vectors("action").values[steps.start : steps.stop]
        if values.shape[1] != self.num_actions:
            raise recording.fault(
                f"an action has {values.shape[1]} values, but `num_actions` is {self.num_actions}",
                f"Pass num_actions={values.shape[1]}.",
            )
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise recording.fault(f"an action of steps {steps[0]} to {steps[-1]} is not a number")
        return values


class CLIP_LMDBDataset(Dataset[tuple[Any, Any]]):
    """Item i is `(preprocess(step i's frame as a PIL image), tokenizer(its text).squeeze(0))`."""

    def __init__(
        self,
        path: str | Path,
        preprocess: Callable[[Image.Image], Any],
        tokenizer: Callable[[str], Any],
        history_len: int = 1,
        chunk_size: int = 1,
        desired_rgb_shape: Sequence[int] = (192, 320),
        action_space: Sequence[Any] = (-0.06, 0.06),
        num_actions: int = 2,
        *,
        camera: str | None = None,
        recipe: RecipeChoice = None,
    ) -> None:
        if history_len != 1:
            raise UsageError(
                f"`history_len` is {history_len}, but an item has one frame.", fix="Leave it at 1."
            )
        settings = (history_len, chunk_size, desired_rgb_shape, action_space, num_actions)
        self.lmdb_dataset = LMDBDataset(path, *settings, camera=camera, recipe=recipe)
        self.preprocess = preprocess
        self.tokenizer = tokenizer

    def __len__(self) -> int:
        return len(self.lmdb_dataset)

    def __getitem__(self, idx: int) -> tuple[Any, Any]:
        steps = self.lmdb_dataset
        number, step = steps._locate(idx)
        frame, text = steps._episodes.read(
            number, lambda e: (steps._frame(step, e), e.instruction_at(step))
        )
        return self.preprocess(Image.fromarray(frame)), self.tokenizer(text).squeeze(0)


def _range_of(action_space: Sequence[Any]) -> tuple[Array, Array]:
    """Give the low and the span, each rounded to float32 as torch would."""
    low, high = (np.asarray(bound) for bound in action_space)
    if np.any(high == low):
        raise UsageError(
            f"`action_space` runs from {low} to {high}.", fix="Give a low and a higher high."
        )
    return low.astype(np.float32), np.asarray(high - low, np.float32)


def _only_camera(episode: EpisodeReader) -> str:
    cameras = list(episode.roles)
    if "rgb" in cameras:
        return "rgb"
    if len(cameras) != 1:
        raise episode.fault(
            f"it has {len(cameras)} cameras, and none is named 'rgb'",
            f"Pass one as `camera`: {', '.join(cameras)}." if cameras else "Check the path.",
        )
    return cameras[0]
