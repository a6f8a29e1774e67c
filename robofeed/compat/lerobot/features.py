"""Name and describe an episode's vectors, arrays and cameras as LeRobot's features."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from robofeed.data.reader import EpisodeReader
from robofeed.data.vectors import FIELDS, Field
from robofeed.formats.lerobot import language
from robofeed.formats.lerobot.recording import ACTION, STATE, LeRobotRecording
from robofeed.formats.lerobot.writer import LeRobot3
from robofeed.formats.lerobot.writer_files import NUMBERING
from robofeed.formats.writing.values import TEXT, Kind, normalised
from robofeed.images.frames import Camera
from robofeed.profile import SampleSettings

FIELD_KEYS: dict[Field, str] = {"state": STATE, "action": ACTION}
_EXPORT = LeRobot3()


class Feature(NamedTuple):
    """Where a key's values come from, and its entry in `meta.features`."""

    origin: Literal["field", "array", "camera"]
    name: str
    """The field, the array's key or the camera's role."""
    description: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.description["shape"])


def is_from_lerobot(episode: EpisodeReader) -> bool:
    """Tell whether an episode was recorded by LeRobot, also if it is in a store by now."""
    return episode.recording.conventions.state == STATE


def is_depth(description: dict[str, Any]) -> bool:
    info = {**(description.get("video_info") or {}), **(description.get("info") or {})}
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def find_features(episode: EpisodeReader, settings: SampleSettings) -> dict[str, Feature]:
    """Give the state, the action, the cameras and the extras; and all of LeRobot's columns."""
    features = dict(_fields(episode))
    for key, feature in (*_cameras(episode, settings), *_arrays(episode, settings)):
        features.setdefault(key, feature)
    order = [key for key in _stated(episode) if key in features]  # Policies go by this order.
    return {key: features[key] for key in order} | features


def numbering() -> dict[str, dict[str, Any]]:
    """Describe the five columns that every LeRobot dataset has."""
    return {key: _described(kind) for key, kind in NUMBERING.items()}


def _stated(episode: EpisodeReader) -> dict[str, dict[str, Any]]:
    """Give what a LeRobot dataset's `info.json` says of each key."""
    if not isinstance(episode.recording, LeRobotRecording):
        return {}
    return {
        key: feature.model_dump(exclude_unset=True) | {"shape": tuple(feature.shape)}
        for key, feature in episode.recording.features.items()
    }


def _described(kind: Kind, names: Any = None) -> dict[str, Any]:
    dtype = "string" if kind.dtype == TEXT else kind.dtype
    return {"dtype": dtype, "shape": kind.shape or (1,), "names": list(names) if names else None}


def _fields(episode: EpisodeReader) -> Iterator[tuple[str, Feature]]:
    """A LeRobot dataset's own state and action count as columns, unless a recipe makes them."""
    for field in FIELDS:
        if getattr(episode.recipe, field) or episode.space or not is_from_lerobot(episode):
            kind = Kind((episode.vectors(field).width,), "float32")
            yield FIELD_KEYS[field], Feature("field", field, _described(kind, episode.names(field)))


def _arrays(episode: EpisodeReader, settings: SampleSettings) -> Iterator[tuple[str, Feature]]:
    recording, stated = episode.recording, _stated(episode)
    columns = recording.arrays if is_from_lerobot(episode) else ()
    fields = {key: field for field, key in FIELD_KEYS.items()}
    for key in dict.fromkeys((*columns, *settings.extras)):
        if key in NUMBERING:
            continue
        values, dtype = normalised(episode.at_steps(key))
        kind, names = Kind(values.shape[1:], dtype), recording.column_names(key)
        if key in language.COLUMNS:
            description = {"dtype": "language", "shape": (1,), "names": None}
        elif _EXPORT.holds(kind):
            description = _described(kind, names and names.names)
        elif key in settings.extras:
            raise episode.fault(f"'{key}' is {kind}, which LeRobot's items cannot hold")
        else:
            continue
        if stated.get(key, {}).get("shape") == description["shape"]:
            description = stated[key]
        if key in fields:
            yield key, Feature("field", fields[key], description)
        else:
            yield _EXPORT.array_key(key), Feature("array", key, description)


def _cameras(episode: EpisodeReader, settings: SampleSettings) -> Iterator[tuple[str, Feature]]:
    native, stated = is_from_lerobot(episode), _stated(episode)
    for role, camera in episode.roles.items() if settings.image_history else ():
        if camera.depth and not stated and episode.recipe.cameras is None:
            continue
        episode.camera_rows(camera)  # Refuses a camera that lacks frames.
        key = _EXPORT.camera_key(role.replace("/", "_"), camera, 0)
        if native and role in episode.recording.cameras:
            key = episode.recording.cameras[role].key
        yield key, Feature("camera", role, _camera(camera, settings, stated.get(camera.key, {})))


def _camera(camera: Camera, settings: SampleSettings, stated: dict[str, Any]) -> dict[str, Any]:
    height, width = settings.image_size or (camera.height, camera.width)
    shape = (height, width, 1 if camera.depth else 3)
    if stated.get("shape") in (shape, (shape[2], height, width)):
        return stated
    description = {"dtype": "video", "shape": shape, "names": ["height", "width", "channels"]}
    if not camera.depth:
        return description
    # Depth video is read as millimetres, and depth images in the unit that they are stored in.
    unit = "mm" if stated.get("dtype") == "video" else (stated.get("info") or {}).get("depth_unit")
    return description | {"info": {"is_depth_map": True, **({"depth_unit": unit} if unit else {})}}
