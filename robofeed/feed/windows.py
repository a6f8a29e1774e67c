"""Cut the windows of one episode."""

from collections.abc import Mapping

import numpy as np

from robofeed.data.episode import Episode
from robofeed.feed.sample import Sample
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame
from robofeed.profile import SampleSettings
from robofeed.recipes.columns import check_rows
from robofeed.recipes.timeline import count_real_actions


def _sampled_cameras(episode: Episode) -> Mapping[str, Camera]:
    """Give the cameras that go into samples: those that the recipe maps, or all but depth."""
    chosen = episode._recipe.cameras is not None
    return {role: camera for role, camera in episode._roles.items() if chosen or not camera.depth}


class Windows:
    """An episode with its vectors read and padded, so that a window is two slices and its frames.

    With `encode`, raw frames are packed; taken in order, the windows then pack each frame once.
    """

    def __init__(
        self, dataset: str, episode: Episode, settings: SampleSettings, *, encode: bool = False
    ) -> None:
        state, action = episode._finite_vectors("state"), episode._finite_vectors("action")
        exact = state.values.astype(np.float64)
        measures = [exact.mean(axis=0), exact.std(axis=0), np.sqrt(np.square(exact).mean(axis=0))]
        recording = episode._recording
        cameras = _sampled_cameras(episode) if settings.image_history else {}
        for camera in cameras.values():
            check_rows(recording, camera.key, recording.frame_count(camera))
        self.episode = episode
        self.template = Sample(
            dataset=dataset,
            episode=episode.id,
            step=0,
            action_end=count_real_actions(recording, episode._recipe, episode.recorded_steps),
            instruction=episode.instruction,
            control_hz=episode.control_hz or 0.0,
            state=self._padded(state.values, settings.state_history - 1, 0),
            action=self._padded(action.values, 0, settings.action_chunk - 1),
            episode_state=np.array(measures, np.float32),
            state_dimensions=state.dimensions,
            action_dimensions=action.dimensions,
            cameras=cameras,
            frames={},
        )
        self.settings = settings
        self._encode = encode
        self._recent: dict[tuple[str, int], Frame] = {}

    def at(self, step: int) -> Sample:
        settings, template = self.settings, self.template
        steps = range(max(0, step - settings.image_history + 1), step + 1)
        recent = {
            (role, t): self._frame(role, camera, t)
            for role, camera in template.cameras.items()
            for t in steps
        }
        if self._encode:
            self._recent = recent
        return template._replace(
            step=step,
            state=template.state[step : step + settings.state_history],
            action=template.action[step : step + settings.action_chunk],
            frames={role: [recent[role, t] for t in steps] for role in template.cameras},
        )

    def _frame(self, role: str, camera: Camera, step: int) -> Frame:
        if (role, step) in self._recent:
            return self._recent[role, step]
        frame = self.episode._encoded(camera, step)
        return frames.encode(frame) if self._encode else frame

    def _padded(self, values: Array, before: int, after: int) -> Array:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        if values.dtype == np.float64 and not np.isfinite(narrow).all():
            step = np.argwhere(~np.isfinite(narrow))[0, 0]
            raise self.episode._recording.fault(f"a value at step {step} is too large for float32")
        return narrow[np.clip(np.arange(-before, len(values) + after), 0, len(values) - 1)]
