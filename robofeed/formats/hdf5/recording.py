"""One episode of an HDF5 file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from robofeed.errors import SourceChanged
from robofeed.formats.base import ArrayInfo, Conventions, Entry, Part, Recording, as_text
from robofeed.formats.hdf5.access import Group, Tree, open_group
from robofeed.formats.hdf5.cameras import Cameras
from robofeed.formats.hdf5.layouts import LAYOUTS, Droid, Layout, Other, identify
from robofeed.formats.hdf5.probe import look_inside
from robofeed.formats.hdf5.sidecar import as_attribute, read_sidecar
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support.sources import File

_MIXED_FIX = "Move it to a folder of its own, or add it to `exclude` in the profile."


@dataclass(frozen=True)
class FileReader:
    """Opens an episode, and checks that its file has the layout that the scan assumed."""

    layout: str | None
    """The dataset's layout; None where no file opened."""
    pattern: str | None
    opened: bool = True
    """False for a file that the listing tried and failed to open."""

    def __call__(self, part: Part, entry: Entry) -> Recording:
        if self.layout == Droid.name:
            from robofeed.formats.hdf5.droid import DroidRecording  # Imports PyAV.

            return DroidRecording(part, entry, self)
        return Hdf5Recording(part, entry, self)


class Hdf5Recording(Recording):
    """An episode whose arrays are the datasets below one group."""

    def __init__(self, part: Part, entry: Entry, reader: FileReader) -> None:
        super().__init__(part, entry)
        self._reader = reader
        self._group = open_group(part.file, entry.locator)

    @cached_property
    def conventions(self) -> Conventions:
        return self._layout.conventions(self._group)

    @cached_property
    def steps(self) -> int:
        return self._count_steps()

    def _count_steps(self) -> int:
        steps = self._layout.steps(self._group)
        if steps is None:
            raise self.fault("it holds no array with a row for each step")
        return steps

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        cameras = self._cameras.keys
        return {key: info for key, info in self._tree.datasets.items() if key not in cameras}

    def has_array(self, key: str) -> bool:
        return self._confirmed.has_dataset(key) or self._group.is_dangling(key)

    def array(self, key: str) -> Array:
        values = self._confirmed.read(key)
        if values is None:
            raise self.missing(key)
        if values.ndim == 2 and values.dtype.kind == "f" and not values[-1:].any():
            self._check_others(len(values))
        return values

    def _check_others(self, rows: int) -> None:
        """HDF5 tracks what was written by chunk, so only another array may show that it ends."""
        for key, (shape, _) in self._tree.datasets.items():
            if shape[:1] == (rows,) and self._group.is_chunked(key):
                self._group.check_stored(key)

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        return self._cameras.describe()

    def frame_count(self, camera: Camera) -> int:
        return self._tree.datasets[camera.key].shape[0]

    def frame(self, camera: Camera, row: int) -> Frame:
        return self._cameras.frame(camera.key, row)

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        return {**self._sidecar, **self._tree.attributes}

    @cached_property
    def instruction(self) -> str:
        keys, group = self._layout.instruction_keys, self._group
        for look_up in (group.read, group.attribute, lambda key: self._sidecar.get(key)):
            for key in keys:
                if text := _text(look_up(key)):
                    return text
        return self._layout.instruction(group)

    @cached_property
    def control_hz(self) -> float | None:
        return self._layout.control_hz(self._group)

    def linked_files(self) -> list[File]:
        return [File.or_missing(path) for path in sorted(self._group.linked)]

    @cached_property
    def _layout(self) -> Layout:
        """The dataset's layout, once this episode is seen to have it."""
        reader = self._reader
        layout = identify(self._group)
        if not self.entry.locator and (isinstance(layout, Other) or not reader.opened):
            episodes = look_inside(self.part.file, reader.pattern).episodes
            if "" not in episodes and not reader.opened:
                raise SourceChanged(
                    f"{self.origin}: the file did not open when it was listed.", fix="Run again."
                )
            if "" not in episodes:
                cause = f"it holds {len(episodes)} episode(s) as groups, unlike the files around it"
                raise self.fault(cause, _MIXED_FIX)
        if reader.layout not in (None, layout.name):
            usual = " or ".join(f"'{key}'" for key in LAYOUTS[reader.layout].step_keys)
            raise self.fault(
                f"its layout is '{layout.name}', but the dataset's is '{reader.layout}'"
                + (f", which has {usual}" if isinstance(layout, Other) else ""),
                _MIXED_FIX,
            )
        return layout

    @cached_property
    def _confirmed(self) -> Group:
        """The episode's group, after checking that it has the dataset's layout."""
        _ = self._layout
        return self._group

    @cached_property
    def _tree(self) -> Tree:
        return self._confirmed.tree()

    @cached_property
    def _cameras(self) -> Cameras:
        return Cameras(self._group, self._layout, self._tree)

    @cached_property
    def _sidecar(self) -> dict[str, Any]:
        if not self.part.companions or not self.part.companions[0].name.endswith(".json"):
            return {}
        content = read_sidecar(self.part.companions[0])
        picked = self._layout.sidecar_attributes(self._group, content)
        return {key: as_attribute(value) for key, value in picked.items() if value is not None}


def _text(value: Any) -> str:
    """Read text, passing over numbers: an embedding may go by the instruction's name."""
    numeric = hasattr(value, "dtype") and value.dtype.kind not in "OSU"
    return "" if value is None or numeric else as_text(value)
