"""Cut the windows of one episode."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.feed.sample import Sample, UnreadFrames
from robofeed.formats.base import Recording
from robofeed.images import frames
from robofeed.images.frames import Array, Frame
from robofeed.profile import SampleSettings
from robofeed.recipes.columns import check_rows
from robofeed.transforms.episodes import action_chunks

_LARGEST = float(np.finfo(np.float32).max)


class EpisodeArrays:
    """All of an episode that samples need but its frames, in memory and with no file open.

    A window is an index into the arrays, clamped to the step's uncut segment, so its cost does not
    depend on the episode's length.
    """

    def __init__(self, dataset: str, episode: EpisodeReader, settings: SampleSettings) -> None:
        state, action = episode.finite_vectors("state"), episode.finite_vectors("action")
        self._chunks = action_chunks(episode, settings)
        # Differences and sums are taken before the values are rounded.
        exact = bool(self._chunks.relative or self._chunks.deltas)
        self._state = _checked(episode, state.values, narrow=not exact)
        self._action = _checked(episode, action.values, narrow=not exact)
        self._extras = {key: _read_extra(episode, key) for key in settings.extras}
        cameras = episode.sampled_cameras if settings.image_history else {}
        self._rows = {role: _compact(episode.camera_rows(c)) for role, c in cameras.items()}
        self._bounds = [0, *episode.timeline.cuts.tolist(), len(episode)]
        self._instructions = episode.changing_instructions
        self._past = np.arange(1 - settings.state_history, 1) * settings.state_stride
        self._settings = settings
        self.template = Sample(
            dataset=dataset,
            episode=episode.id,
            step=0,
            action_end=episode.real_actions,
            instruction=episode.instruction,
            control_hz=episode.control_hz or 0.0,
            state=self._state,
            action=self._action,
            episode_state=_measures(state.values),
            state_dimensions=state.dimensions,
            action_dimensions=action.dimensions,
            cameras=cameras,
            frames={},
            state_stride=settings.state_stride,
            action_stride=settings.action_stride,
            image_stride=settings.image_stride,
            extras=self._extras,
        )
        """What the episode's samples share. Its arrays have a row for every step."""

    def __len__(self) -> int:
        return self._bounds[-1]

    @property
    def nbytes(self) -> int:
        arrays = self._state, self._action, *self._extras.values(), *self._rows.values()
        texts = 8 * len(self._instructions or ())
        return texts + sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))

    def at(self, step: int, recording: Recording | None) -> Sample:
        """Cut a sample, whose frames are read from `recording` only when they are asked for."""
        template, segment = self.template, bisect_right(self._bounds, step)
        start, stop = self._bounds[segment - 1 : segment + 1]
        past = np.maximum(self._past + step, start)
        action = self._chunks.apply(self._action, self._state, step, stop)
        seen = self.image_steps(step)
        return template._replace(
            step=step,
            instruction=self._instructions[step] if self._instructions else template.instruction,
            start=start,
            action_end=min(template.action_end, stop),
            state=self._state.take(past, axis=0).astype(np.float32, copy=False),
            action=action.astype(np.float32, copy=False),
            extras={key: values.take(past, axis=0) for key, values in self._extras.items()},
            frames={
                role: UnreadFrames(recording, template.cameras[role], [int(rows[t]) for t in seen])
                for role, rows in self._rows.items()
                if recording
            },
        )

    def image_steps(self, step: int) -> Sequence[int]:
        """Give the steps whose frames a sample has, oldest first and each once."""
        start = self._bounds[bisect_right(self._bounds, step) - 1]
        stride = self._settings.image_stride
        oldest = step - (self._settings.image_history - 1) * stride
        if oldest >= start:
            return range(oldest, step + 1, stride)
        return [start, *reversed(range(step, start, -stride))]


class Windows:
    """The samples of an open episode, with their frames read.

    With `encode`, raw frames are packed; taken in order, the windows then pack each frame once.
    With `resize_video`, the frames of a video are at `image_size`, as a trainer gets them, and
    are not packed.
    """

    def __init__(
        self,
        dataset: str,
        episode: EpisodeReader,
        settings: SampleSettings,
        *,
        encode: bool = False,
        resize_video: bool = False,
    ) -> None:
        self.episode = episode
        self.settings = settings
        self.arrays = EpisodeArrays(dataset, episode, settings)
        self._recorded = self.arrays.template.cameras
        size = settings.image_size if resize_video else None
        self._resized = {
            role: replace(camera, height=size[0], width=size[1], channel_order="rgb", flip="none")
            for role, camera in self._recorded.items()
            if size and frames.is_video(camera)
        }
        self.template = self.arrays.template._replace(cameras={**self._recorded, **self._resized})
        self._encode = encode
        self._recent: dict[tuple[str, int], Frame] = {}

    def at(self, step: int) -> Sample:
        steps, cameras = self.arrays.image_steps(step), self.template.cameras
        self._recent = {key: f for key, f in self._recent.items() if steps[0] <= key[1] <= step}
        read = {role: [self._frame(role, t) for t in steps] for role in cameras}
        return self.arrays.at(step, None)._replace(cameras=cameras, frames=read)

    def _frame(self, role: str, step: int) -> Frame:
        if (role, step) not in self._recent:
            camera, settings = self._recorded[role], self.settings
            frame = self.episode.encoded(camera, step)
            if role in self._resized:
                frame = frames.decode(frame, camera, settings.image_size, fit=settings.image_fit)
            packed = self._encode and role not in self._resized
            self._recent[role, step] = frames.encode(frame) if packed else frame
        return self._recent[role, step]


def _checked(episode: EpisodeReader, values: Array, *, narrow: bool) -> Array:
    """Refuse what float32 cannot hold, and with `narrow` convert to it."""
    if values.dtype == np.float64 and (large := np.abs(values) > _LARGEST).any():
        raise episode.fault(f"a value at step {np.argwhere(large)[0, 0]} is too large for float32")
    return values.astype(np.float32, copy=False) if narrow else values


def _measures(state: Array) -> Array:
    exact = state.astype(np.float64)
    measures = [exact.mean(axis=0), exact.std(axis=0), np.sqrt(np.square(exact).mean(axis=0))]
    return np.array(measures, np.float32)


def _read_extra(episode: EpisodeReader, key: str) -> Array:
    fix = "Take it out of `sample.extras`."
    if any(key in (camera.key, camera.name) for camera in episode.recording.cameras.values()):
        raise episode.fault(f"the extra '{key}' is a camera", f"{fix} Give it a role in a recipe.")
    recorded = episode.recording.array(key)
    if recorded.dtype.kind not in "biuf" or not recorded.ndim:
        raise episode.fault(f"the extra '{key}' is not a row of numbers for each step", fix)
    check_rows(episode.recording, key, len(recorded))
    values = episode.at_steps(key)
    if not (finite := np.isfinite(values)).all():
        place = tuple(np.argwhere(~finite)[0])
        step = episode.recorded_steps[place[0]]
        raise episode.fault(f"the extra '{key}' is {values[place]} at step {step}")
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _compact(rows: Array) -> Sequence[int] | Array:
    even = range(int(rows[0]), int(rows[0]) + len(rows)) if len(rows) else range(0)
    return even if (rows[1:] - rows[:-1] == 1).all() else rows
