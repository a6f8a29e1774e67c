"""Fit the transforms of a profile's `sample` to an open episode."""

from typing import Any, Literal, Protocol

from robofeed.errors import UsageError
from robofeed.formats.base import Recording
from robofeed.profile import SampleSettings
from robofeed.recipes import rotations
from robofeed.transforms.actions import ActionChunks
from robofeed.transforms.layout import Layout

_Field = Literal["state", "action"]


class OpenEpisode(Protocol):
    """What is used of an `EpisodeReader`, which lies in the layer above."""

    recording: Recording

    def vectors(self, field: _Field) -> Any: ...

    def names(self, field: _Field) -> tuple[str, ...] | None: ...


def layout_of(episode: OpenEpisode, field: _Field) -> Layout:
    vectors = episode.vectors(field)
    return Layout(vectors.spans, vectors.dimensions, vectors.width, episode.names(field))


def action_chunks(episode: OpenEpisode, settings: SampleSettings) -> ActionChunks:
    """Give the transform that makes a sample's action. It holds nothing of the episode."""
    if settings.action_mode == "absolute" and settings.action_stride == 1:
        return ActionChunks(settings.action_chunk)
    try:
        chunks = ActionChunks.of(
            settings, layout_of(episode, "state"), layout_of(episode, "action")
        )
    except UsageError as error:
        raise UsageError(f"{episode.recording.origin}: {error.message}", fix=error.fix) from None
    for span in chunks.deltas:
        if span.rotation:
            _check_rotations(episode, "action", tuple(range(span.start, span.stop)), span.rotation)
    for turn in chunks.relative.turns if chunks.relative else ():
        _check_rotations(episode, "action", turn.action, turn.form)
        _check_rotations(episode, "state", turn.state, turn.form)
    return chunks


def _check_rotations(
    episode: OpenEpisode, field: _Field, columns: tuple[int, ...], form: str
) -> None:
    try:
        rotations.convert(episode.vectors(field).values[:, columns], form, "quat_xyzw")
    except ValueError as error:
        raise episode.recording.fault(
            f"in the {field}'s {form}, {error}",
            "If the recipe pads it with zeros, use `pad: edge`. Or `exclude` the episode.",
        ) from None
