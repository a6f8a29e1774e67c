"""Warnings about differences between a LeRobot dataset's files and its `meta` folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from robofeed.errors import DataError
from robofeed.formats.base import Part
from robofeed.formats.lerobot.metadata import Info
from robofeed.formats.lerobot.recording import ACTION, STATE, LeRobotRecording

_NOT_COLUMNS = ("video", "audio")


class Mismatches:
    """Collects mismatches, and reports each kind in one note."""

    def __init__(self) -> None:
        self._cases: dict[str, list[str]] = defaultdict(list)

    def add(self, what: str, case: str) -> None:
        self._cases[what].append(case)

    def notes(self) -> list[str]:
        return [f"{len(cases)} {what}, such as {cases[0]}." for what, cases in self._cases.items()]


def compare_features(info: Info, parts: Sequence[Part]) -> list[str]:
    """Compare `info.json` with the first episode."""
    if not parts:
        return []
    recording = parts[0].read(parts[0].entries[0])
    assert isinstance(recording, LeRobotRecording)
    try:
        return [f"meta/info.json {difference}." for difference in _differences(info, recording)]
    except DataError as fault:
        return [f"meta/info.json was not compared with the files: {fault.message}"]


def _differences(info: Info, recording: LeRobotRecording) -> Iterator[str]:
    features, dtypes = info.features, recording.column_dtypes
    declared = [key for key, feature in features.items() if feature.dtype not in _NOT_COLUMNS]
    if absent := [key for key in declared if key not in dtypes]:
        yield f"lists {len(absent)} column(s) that the rows lack, such as '{absent[0]}'"
    if extra := [key for key in dtypes if key not in features and not key.startswith("__")]:
        yield f"lacks {len(extra)} column(s) that the rows have, such as '{extra[0]}'"
    for key in (key for key in declared if dtypes.get(key, "object") != "object"):
        if features[key].dtype != dtypes[key]:
            yield f"says that '{key}' is {features[key].dtype}, but it is {dtypes[key]}"
        if key in (STATE, ACTION):
            shape = list(recording.array(key).shape[1:]) or [1]
            if features[key].shape != shape:
                yield f"gives '{key}' the shape {features[key].shape}, but it has {shape}"
    if recording.control_hz != info.fps and info.fps:
        yield f"says {info.fps:g} fps, but the timestamps say {recording.control_hz:g}"
