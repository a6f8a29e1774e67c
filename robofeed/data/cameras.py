"""Find an episode's cameras by role, name or key, as its recipe and its decision arrange them."""

from dataclasses import replace
from functools import cached_property

from robofeed.data.decisions import Decision
from robofeed.data.timing import DECISION_FIX
from robofeed.errors import suggest
from robofeed.formats.base import Recording
from robofeed.images.frames import Camera
from robofeed.recipes.model import CameraChoice, Recipe


class EpisodeCameras:
    """The part of `EpisodeReader` that knows no steps."""

    def __init__(self, recording: Recording, recipe: Recipe, decision: Decision | None) -> None:
        self.recording = recording
        self.recipe = recipe
        self.decision = decision
        self.fault = recording.fault

    @cached_property
    def roles(self) -> dict[str, Camera]:
        """The cameras by role, or by name where the recipe gives no roles."""
        choices = self.recipe.cameras
        if choices is None:
            return {name: self._arranged(camera) for name, camera in self._named.items()}
        return {
            role: self._arranged(self.recorded_camera(c.name), c) for role, c in choices.items()
        }

    @property
    def sampled_cameras(self) -> dict[str, Camera]:
        """The cameras that go into samples: those that the recipe maps, or all but depth."""
        chosen = self.recipe.cameras is not None
        return {role: camera for role, camera in self.roles.items() if chosen or not camera.depth}

    def camera(self, name: str) -> Camera:
        """Find a camera by its role, name or key."""
        if name in self.roles:
            return self.roles[name]
        recorded = self.recorded_camera(name)
        in_a_role = (camera for camera in self.roles.values() if camera.key == recorded.key)
        return next(in_a_role, None) or self._arranged(recorded)

    def recorded_camera(self, name: str) -> Camera:
        """Find a camera by its name or key, with the frames that a decision says are its own."""
        return self._named[self._name_of(name)]

    @cached_property
    def _named(self) -> dict[str, Camera]:
        cameras = self.recording.cameras
        named = dict(cameras)
        for given, really in self.decision.cameras.items() if self.decision else ():
            name, other = (self._name_of(each, in_decision=True) for each in (given, really))
            named[name] = replace(cameras[other], name=cameras[name].name)
        return named

    def decided_camera(self, name: str) -> Camera:
        """Find a camera as a decision names it."""
        return self._named[self._name_of(name, in_decision=True)]

    def _name_of(self, name: str, *, in_decision: bool = False) -> str:
        """A decision may also name a camera by its role."""
        cameras, role = self.recording.cameras, (self.recipe.cameras or {}).get(name)
        for word in (name, *([role.name] if role and in_decision else [])):
            for own, camera in cameras.items():
                if word in (camera.name, camera.key):
                    return own
        if in_decision:
            advice = f"{DECISION_FIX} {suggest(name, cameras)}"
            raise self.fault(f"its decision names the camera '{name}', which it lacks", advice)
        raise self.fault(f"there is no camera '{name}'", suggest(name, cameras))

    def _arranged(self, camera: Camera, choice: CameraChoice | None = None) -> Camera:
        """Override the layout's channel order and orientation with the recipe's."""
        order = (choice and choice.channel_order) or self.recipe.channel_order
        flip = (choice and choice.flip) or self.recipe.flip
        return self.recording.arranged(
            replace(camera, channel_order=order or camera.channel_order, flip=flip or camera.flip)
        )
