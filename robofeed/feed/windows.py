"""Cut the windows of one episode."""

from collections.abc import Mapping

import numpy as np

from robofeed.data.reader import EpisodeReader
from robofeed.feed.sample import Sample
from robofeed.images import frames
from robofeed.images.frames import Array, Camera, Frame
from robofeed.profile import SampleSettings


def _sampled_cameras(episode: EpisodeReader) -> Mapping[str, Camera]:
    """Give the cameras that go into samples: those that the recipe maps, or all but depth."""
    chosen = episode.recipe.cameras is not None
    return {role: camera for role, camera in episode.roles.items() if chosen or not camera.depth}


class Windows:
    """An episode with its state and action in memory. A window is an index into them, clamped.

    With `encode`, raw frames are packed; taken in order, the windows then pack each frame once.
    """

    def __init__(
        self,
        dataset: str,
        episode: EpisodeReader,
        settings: SampleSettings,
        *,
        encode: bool = False,
    ) -> None:
        state, action = episode.finite_vectors("state"), episode.finite_vectors("action")
        exact = state.values.astype(np.float64)
        measures = [exact.mean(axis=0), exact.std(axis=0), np.sqrt(np.square(exact).mean(axis=0))]
        cameras = _sampled_cameras(episode) if settings.image_history else {}
        for camera in cameras.values():
            episode.camera_rows(camera)  # Refuses a camera that lacks frames.
        self.episode = episode
        self.template = Sample(
            dataset=dataset,
            episode=episode.id,
            step=0,
            action_end=episode.real_actions,
            instruction=episode.instruction,
            control_hz=episode.control_hz or 0.0,
            state=self._narrowed(state.values),
            action=self._narrowed(action.values),
            episode_state=np.array(measures, np.float32),
            state_dimensions=state.dimensions,
            action_dimensions=action.dimensions,
            cameras=cameras,
            frames={},
        )
        self.settings = settings
        self._encode = encode
        self._past = np.arange(1 - settings.state_history, 1)
        self._future = np.arange(settings.action_chunk)
        self._recent: dict[tuple[str, int], Frame] = {}

    def at(self, step: int) -> Sample:
        settings, template = self.settings, self.template
        segment = self.episode.timeline.segment(step)
        steps = range(max(segment.start, step - settings.image_history + 1), step + 1)
        recent = {
            (role, t): self._frame(role, camera, t)
            for role, camera in template.cameras.items()
            for t in steps
        }
        if self._encode:
            self._recent = recent
        return template._replace(
            step=step,
            instruction=self.episode.instruction_at(step),
            start=segment.start,
            action_end=min(template.action_end, segment.stop),
            state=template.state.take(np.maximum(step + self._past, segment.start), axis=0),
            action=template.action.take(np.minimum(step + self._future, segment.stop - 1), axis=0),
            frames={role: [recent[role, t] for t in steps] for role in template.cameras},
        )

    def _frame(self, role: str, camera: Camera, step: int) -> Frame:
        if (role, step) in self._recent:
            return self._recent[role, step]
        frame = self.episode.encoded(camera, step)
        return frames.encode(frame) if self._encode else frame

    def _narrowed(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            narrow = values.astype(np.float32)
        if values.dtype == np.float64 and not np.isfinite(narrow).all():
            step = np.argwhere(~np.isfinite(narrow))[0, 0]
            raise self.episode.fault(f"a value at step {step} is too large for float32")
        return narrow
