"""`LeRobotDataset`: a step of an episode, with windows by `delta_timestamps`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from typing import Any, Self, overload

import numpy as np
import torch

from robofeed.compat.lerobot.metadata import Metadata
from robofeed.compat.lerobot.segments import Segments
from robofeed.compat.lerobot.source import open_source
from robofeed.compat.lerobot.steps import messages
from robofeed.data.dataset import Dataset
from robofeed.errors import UsageError, suggest
from robofeed.formats.lerobot.recording import ACTION
from robofeed.images.frames import Array
from robofeed.profile import ProfileSource
from robofeed.support.workers import retry_part

Item = dict[str, Any]
DeltaTimestamps = Mapping[str, Sequence[float]]
ImageTransforms = Callable[[torch.Tensor], torch.Tensor]


class LeRobotDataset(torch.utils.data.Dataset[Item]):
    """Gives the items and the `meta` of LeRobot's class of this name, and does not need LeRobot.

    Args:
        profile_or_path: A profile's name, file or dict, for its training episodes; a dataset's
            path, for all of its episodes; or a `Dataset`.
        delta_timestamps: For some features, the seconds from the step to each row of a window.
            The item then also has `KEY_is_pad`.
        episodes: The `episode_index` of those to take; by default all.
        image_transforms: Is applied to each colour camera's tensor.
        tolerance_s: How far a delta may be from a whole number of steps.
        return_uint8: Give the frames of `video` features as `uint8`, not as floats from 0 to 1.
        held_out: Take a profile's validation episodes.
    """

    def __init__(
        self,
        profile_or_path: ProfileSource | Dataset,
        delta_timestamps: DeltaTimestamps | None = None,
        *,
        episodes: Sequence[int] | None = None,
        image_transforms: ImageTransforms | None = None,
        tolerance_s: float = 1e-4,
        return_uint8: bool = False,
        held_out: bool = False,
    ) -> None:
        self._segments = Segments(open_source(profile_or_path, held_out))
        self.meta = Metadata(self._segments)
        self._arrange(delta_timestamps, episodes, image_transforms, tolerance_s, return_uint8)

    def _view(self, *arrangement: Any) -> Self:
        """Give other windows or episodes of the same data, without another survey."""
        view = copy(self)
        view._arrange(*arrangement)
        return view

    def _arrange(
        self,
        delta_timestamps: DeltaTimestamps | None,
        episodes: Sequence[int] | None,
        image_transforms: ImageTransforms | None,
        tolerance_s: float,
        return_uint8: bool,
    ) -> None:
        self.delta_timestamps = delta_timestamps
        self.image_transforms = image_transforms
        self._return_uint8 = return_uint8
        self._offsets = {
            key: self._in_steps(key, deltas, tolerance_s)
            for key, deltas in (delta_timestamps or {}).items()
        }
        total = self.meta.total_episodes
        self.episodes = None if episodes is None else list(map(operator.index, episodes))
        if outside := [number for number in self.episodes or () if not 0 <= number < total]:
            raise UsageError(
                f"{self.meta.repo_id} has no episode {outside[0]}.",
                fix=f"Give `episodes` from 0 to {total - 1}.",
            )
        self._numbers = np.arange(total) if episodes is None else np.unique(self.episodes or [])
        lengths = np.diff(self._segments.borders)[self._numbers.astype(int)]
        self._borders = np.cumsum([0, *lengths])

    @property
    def repo_id(self) -> str:
        return self.meta.repo_id

    @property
    def fps(self) -> float:
        return self.meta.fps

    @property
    def features(self) -> dict[str, dict[str, Any]]:
        return self.meta.features

    @property
    def num_episodes(self) -> int:
        return len(self._numbers)

    @property
    def num_frames(self) -> int:
        return int(self._borders[-1])

    @property
    def absolute_to_relative_idx(self) -> dict[int, int] | None:
        """With `episodes`, the position in this dataset of each item's `index`."""
        if self.episodes is None:
            return None
        borders = self._segments.borders
        indices = (i for number in self._numbers for i in range(*borders[number : number + 2]))
        return {index: position for position, index in enumerate(indices)}

    def __len__(self) -> int:
        return self.num_frames

    def __repr__(self) -> str:
        return f"<LeRobotDataset {self.repo_id}: {self.num_episodes} episodes, {len(self)} items>"

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self.repo_id} has {len(self)} items, and so no item {index}")
        position = operator.index(index) % len(self)
        place = int(self._borders.searchsorted(position, side="right")) - 1
        step = position - int(self._borders[place])
        return retry_part(partial(self._item, int(self._numbers[place]), step))

    def _item(self, number: int, step: int) -> Item:
        segments, within = self._segments, self._segments.survey.segments[number].steps
        episode = segments.steps(number)
        arrays = {key: rows[0] for key, rows in segments.columns(number, np.array([step])).items()}
        task, windows = segments.survey.tasks[arrays["task_index"]], {}
        for key, offsets in self._offsets.items():
            windows[key] = (wanted := step + offsets).clip(0, len(within) - 1)
            arrays[f"{key}_is_pad"] = wanted != windows[key]
            if key in arrays:
                arrays[key] = segments.columns(number, windows[key])[key]
            if key == ACTION:  # A recipe's `shift` may pad the last actions too.
                arrays[f"{key}_is_pad"] |= within.start + wanted >= episode.real_actions
        if episode.is_relative:
            self._check_chunk()
            arrays[ACTION] = episode.action_windows(within.start + step, within.stop)
        item = {key: self._delivered(key, values) for key, values in arrays.items()}
        for key in self.meta.camera_keys:
            frames = segments.frames(number, key, windows.get(key, np.array([step])))
            item[key] = self._pictures(key, frames.transpose(0, 3, 1, 2))
        return item | {"task": task}

    def _delivered(self, key: str, values: Any) -> Any:
        if not isinstance(values, str):
            return torch.from_numpy(np.array(values))
        return messages(values) if self.features[key]["dtype"] == "language" else values

    def _pictures(self, key: str, frames: Array) -> torch.Tensor:
        """As in LeRobot, a video's window of one frame loses its first axis."""
        pictures, is_video = torch.from_numpy(frames), self.features[key]["dtype"] == "video"
        if is_video or key not in self._offsets:
            pictures = pictures.squeeze(0)
        if frames.dtype != np.uint8:
            return pictures
        if not (self._return_uint8 and is_video):
            pictures = pictures.to(torch.float32) / 255
        return self.image_transforms(pictures) if self.image_transforms else pictures

    def _in_steps(self, key: str, deltas: Sequence[float], tolerance_s: float) -> Array:
        if key not in self.features:
            raise UsageError(
                f"`delta_timestamps` names '{key}', which {self.repo_id} does not have.",
                fix=suggest(key, self.features),
            )
        if self.features[key]["dtype"] in ("string", "language") or not len(deltas):
            raise UsageError(f"'{key}' can have no such window.", fix="Take it out of the deltas.")
        steps = np.array(deltas, float) * self.fps
        if not (fits := np.abs(steps - steps.round()) / self.fps <= tolerance_s).all():
            raise UsageError(
                f"`delta_timestamps` of '{key}' has {deltas[int(fits.argmin())]:g} s, which is "
                f"not a whole number of steps at {self.fps:g} a second.",
                fix="Give multiples of `1 / dataset.fps`, or set `sample.rate` in a profile.",
            )
        return np.array(steps.round(), int)

    def _check_chunk(self) -> None:
        """Relative actions and their statistics are of one window, which the profile sets."""
        settings = self._segments.source.settings
        chunk = np.arange(settings.action_chunk) * settings.action_stride
        if not np.array_equal(offsets := self._offsets.get(ACTION, chunk[:0]), chunk):
            raise UsageError(
                f"With `action_mode: {settings.action_mode}`, the action's window is the "
                f"profile's {len(chunk)} steps, {settings.action_stride} apart and from 0, but "
                f"`delta_timestamps` asks for {len(offsets)} steps{_span(offsets)}.",
                fix="Give `sample.action_chunk` and the policy's chunk the same length.",
            )


def _span(offsets: Array) -> str:
    return f", from {offsets[0]} to {offsets[-1]}" if len(offsets) else ""
