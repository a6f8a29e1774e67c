"""`PolicyIO`: a trained policy's inputs and outputs, on the robot."""

import logging
from pathlib import Path
from typing import Any, Literal

import numpy as np
import simplejpeg

from robofeed.data.mixture import Mixture
from robofeed.data.vectors import FIELDS, Field
from robofeed.errors import DataError, RobofeedError, UsageError, suggest
from robofeed.images.frames import Array, Camera, decode
from robofeed.images.resizing import ImageFit
from robofeed.profile import load_profile
from robofeed.recipes import rotations
from robofeed.stats.document import Document
from robofeed.stats.freshness import why_other_actions
from robofeed.stats.interface import FILE, Interface, Robot
from robofeed.stats.normalizer import Method, Normalizer
from robofeed.support.remote.paths import as_path
from robofeed.transforms.actions import ActionChunks
from robofeed.transforms.layout import Layout

_UNSAFE = "Do not act on it. Check the robot's readings, and the policy's weights."
_log = logging.getLogger(__name__)


class PolicyIO:
    """Prepares a robot's observations as training did, and turns predictions into commands.

    States and commands are as `Episode.state` and `Episode.action` have them: after the recipe.
    It comes from `load`; the constructor is private.
    """

    def __init__(
        self, interface: Interface, robot: Robot, normalizers: dict[Field, Normalizer]
    ) -> None:
        settings = interface.settings
        self._robot = robot
        self._widths = _widths(interface)
        self._normalizers = normalizers
        self._chunks = ActionChunks.of(settings, robot.state, robot.action)
        self._fit = settings.image_size and ImageFit(settings.image_size, settings.image_fit)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        dataset: str | None = None,
        normalize: Method | Literal[False] | None = None,
    ) -> "PolicyIO":
        """Read `policy.json` and `stats.json`, which are all that the robot needs.

        Args:
            folder: A run's folder, or a profile's `output`.
            dataset: The dataset of this robot, where the mixture's datasets differ.
            normalize: What the loader was given, if not the profile's `sample.normalize`.
        """
        place = as_path(folder).expanduser()
        place = place / "stats" if (place / "stats" / FILE).exists() else place
        interface = _interface(place)
        names = _choose(interface, dataset, place)
        robot = interface.robots[names[0]]
        if robot.converted:
            _log.warning(
                "The recipe of %s converts %s. PolicyIO takes and gives the converted values.",
                *(names[0], ", ".join(robot.converted)),
            )
        method = interface.settings.normalize if normalize is None else normalize
        if method is None:
            _log.warning(
                "%s: the profile has no `sample.normalize`, so PolicyIO normalises nothing. If the "
                "trainer gave its loader a `normalize`, give `load` the same; if not, give False.",
                place,
            )
        return cls(
            interface, robot, _normalizers(place, interface, names, method) if method else {}
        )

    @property
    def control_hz(self) -> float | None:
        """The samples' steps a second, where known. The strides count these steps."""
        return self._robot.control_hz

    @property
    def action_hz(self) -> float | None:
        """The rate at which to send the rows that `actions` gives."""
        return self.control_hz and self.control_hz / self._chunks.stride

    def state(self, raw: Any) -> Array:
        """Turn states [..., D] into float32 rows of a sample's `state`."""
        layout = self._robot.state
        values = _canonical(_own_columns(raw, layout, "state"), layout)
        spread = np.zeros((*values.shape[:-1], self._widths["state"]), np.float32)
        spread[..., layout.dimensions] = values
        if normalizer := self._normalizers.get("state"):
            return normalizer.normalize(spread, np.isin(range(spread.shape[-1]), layout.dimensions))
        return spread

    def image(self, role: str, frame: Any) -> Array:
        """Bring an upright RGB `uint8` frame [H, W, 3], or depth [H, W, 1], to a sample's size."""
        if role not in self._robot.cameras:
            raise UsageError(
                f"There is no camera '{role}'.", fix=suggest(role, self._robot.cameras)
            )
        given, depth = np.asarray(frame), self._robot.depths.get(role)
        pixels = np.atleast_3d(given)
        channels = (1,) if depth else (1, 3)
        is_picture = given.ndim in (2, 3) and given.size and pixels.shape[2] in channels
        if not is_picture or pixels.dtype != (depth or "uint8"):
            wanted = f"depth as {depth} [H, W, 1]" if depth else "RGB as uint8 [H, W, 3]"
            raise UsageError(
                f"The frame of '{role}' is {given.dtype} {list(given.shape)}.",
                fix=f"Give one frame as it was recorded: {wanted}.",
            )
        if not depth and pixels.shape[2] == 1:
            pixels = pixels.repeat(3, axis=2)
        if not self._fit or pixels.shape[:2] == self._fit.size:
            return pixels
        if role not in self._robot.jpegs:
            return self._fit.apply(pixels)
        # Training shrank these frames in the JPEG decoder, which leaves edges sharper.
        encoded = simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), 100, colorsubsampling="444")
        camera = Camera(role, role, "jpeg", *pixels.shape[:2])
        return decode(encoded, camera, self._fit.size, fit=self._fit.mode)

    def actions(self, prediction: Any, state: Any) -> Array:
        """Turn a predicted chunk [..., H, D] into float64 commands, one a row.

        Args:
            prediction: As a sample's `action`. It may be only the first rows of the chunk.
            state: The raw state [..., D] at the step for which the chunk was predicted. In a
                space, give only the robot's own columns to get only those of the commands.
        """
        robot, chunk = self._robot, _finite(prediction, "prediction")
        origin = _own_columns(state, robot.state, "state")
        if chunk.ndim < 2 or chunk.shape[-1] != self._widths["action"]:
            raise UsageError(
                f"The prediction has the shape {list(chunk.shape)}.",
                fix=f"Give rows as in a sample's action: [..., rows, {self._widths['action']}].",
            )
        if origin.shape[:-1] != chunk.shape[:-2]:
            raise UsageError(
                f"The state has the shape {list(np.shape(state))}, and the prediction "
                f"{list(chunk.shape)}.",
                fix="Give one state for each chunk: the latest, without its history.",
            )
        if normalizer := self._normalizers.get("action"):
            chunk = normalizer.unnormalize(chunk)
        try:
            commands = self._chunks.invert(chunk[..., robot.action.dimensions], origin)
        except ValueError as error:
            raise DataError(
                f"The prediction or the state has a rotation of length zero: {error}.",
                fix=_UNSAFE,
            ) from None
        if np.shape(state)[-1] != robot.state.width:
            return commands
        placed = np.zeros((*commands.shape[:-1], robot.action.width))
        placed[..., robot.action.dimensions] = commands
        return placed


def _interface(folder: Path) -> Interface:
    if (folder / FILE).exists():
        return Interface.load(folder / FILE)
    if not ((folder / "run.json").exists() and (folder / "profile.yaml").exists()):
        raise DataError(
            f"{folder}: there is no {FILE}.",
            fix="Give a run's folder, or a profile's output after `robofeed stats --profile`.",
        )
    try:  # An earlier release's run: ask its recordings.
        profile = load_profile(folder / "profile.yaml")
        return Interface.of(profile.sample, [spec.training() for spec in Mixture(profile).datasets])
    except RobofeedError as fault:
        raise DataError(
            f"{folder}: this run has no {FILE}, and its recordings do not open: {fault.message}",
            fix="Where they do, run `robofeed stats` with the profile that it trained on, and "
            f"copy only `stats/{FILE}` from the profile's output into the run's folder.",
        ) from None


def _choose(interface: Interface, dataset: str | None, folder: Path) -> list[str]:
    """Give the datasets that may be meant, which must all be of one robot."""
    if dataset is not None and dataset not in interface.robots:
        fix = suggest(dataset, interface.robots)
        raise UsageError(f"{folder}: there is no dataset '{dataset}'.", fix=fix)
    names = [dataset] if dataset else list(interface.robots)
    if len({interface.robots[name] for name in names}) > 1:
        raise _ambiguous(folder, "columns, cameras or rates", names)
    return names


def _normalizers(
    folder: Path, interface: Interface, names: list[str], method: Method
) -> dict[Field, Normalizer]:
    file = folder / "stats.json"
    document = Document.load(file)
    own = document.choose(names[0], str(file))
    if reason := why_other_actions(interface.settings, own):
        fix = "Run `robofeed stats` with the profile and no other flag."
        raise DataError(f"{file}: these statistics do not fit the samples: {reason}.", fix=fix)
    if len(names) > 1 and not document.mixture:
        raise _ambiguous(folder, "statistics", names)
    return {
        field: Normalizer.of((document.mixture or own).summary(field), method, width=width)
        for field, width in _widths(interface).items()
    }


def _ambiguous(folder: Path, what: str, names: list[str]) -> UsageError:
    return UsageError(
        f"{folder}: the datasets differ in their {what}.",
        fix=f"Give this robot's as `dataset=`: one of {', '.join(names)}.",
    )


def _widths(interface: Interface) -> dict[Field, int]:
    robots = interface.robots.values()
    return {field: max(getattr(robot, field).width for robot in robots) for field in FIELDS}


def _own_columns(given: Any, layout: Layout, what: str) -> Array:
    values = _finite(given, what)
    width = values.shape[-1] if values.ndim else 0
    if width == layout.width:
        return values[..., layout.dimensions]
    if width != len(layout.dimensions):
        raise UsageError(
            f"The {what} has {width} values, but this robot's has {len(layout.dimensions)}.",
            fix=f"Give those of {', '.join(dict.fromkeys(s.key for s in layout.spans))}, in order.",
        )
    return values


def _canonical(values: Array, layout: Layout) -> Array:
    """Write each rotation as a recipe's `rotation` does: q, not −q, and angles within ±π."""
    rows = values.reshape(-1, values.shape[-1]).copy()
    for start, stop, _, form, key in layout.spans:
        if form and form != "6d":  # It has only one way to write a rotation.
            try:
                rows[:, start:stop] = rotations.convert(rows[:, start:stop], form, form)
            except ValueError as error:
                raise DataError(f"In the state's '{key}', {error}.", fix=_UNSAFE) from None
    return rows.reshape(values.shape)


def _finite(given: Any, what: str) -> Array:
    values = np.asarray(given, np.float64)
    if not np.isfinite(values).all():
        at = np.argwhere(~np.isfinite(values))[0].tolist()
        raise DataError(f"The {what} is {values[tuple(at)]} at {at}.", fix=_UNSAFE)
    return values
