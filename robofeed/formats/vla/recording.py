"""Read one `.vla` file. Tracks are paired by order, since their times may be wall-clock times."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from robofeed.errors import marked
from robofeed.formats.base import (
    STEP_INSTRUCTIONS,
    ArrayInfo,
    Conventions,
    Entry,
    Part,
    Recording,
    as_text,
    name_cameras,
)
from robofeed.formats.faults import Malformed, parsing, undecodable
from robofeed.formats.stacking import describe, is_depth, is_frame, stack
from robofeed.formats.video import BadVideo, Packet, PacketIndex
from robofeed.formats.vla import matroska
from robofeed.formats.vla.features import (
    PICKLED,
    Feature,
    batch_rows,
    batch_value,
    is_batch,
    read_feature,
)
from robofeed.images.frames import Array, Camera, Frame
from robofeed.support import pickles
from robofeed.support.handles import ByteFile, Handle
from robofeed.support.pickles.series import Series
from robofeed.support.sources import File, reading

if TYPE_CHECKING:
    from robofeed.formats.video.decoder import Decoder, PacketSource

ALWAYS_VERIFIED_BYTES = 1 << 20
"""Files up to this size are checksummed whenever they are opened."""

_STATE, _ACTION = "observation/state", "action"


class VlaFile:
    """An open file, with a decoder for each video track that has been read."""

    def __init__(self, path: str) -> None:
        self.bytes = ByteFile(path)
        self.decoders: dict[str, Decoder[PacketSource]] = {}

    def close(self) -> None:
        self.bytes.close()


@lru_cache(maxsize=64)
def _features(file: File) -> dict[str, Feature]:
    handle = Handle.shared(file, VlaFile)
    tracks = matroska.read_tracks(handle.get().bytes, file.size)
    if file.size <= ALWAYS_VERIFIED_BYTES:
        matroska.verify(handle.get().bytes, file.size)
    features = [read_feature(track) for track in tracks if "FEATURE_NAME" in track.tags]
    if not features:
        raise Malformed("no track has a FEATURE_NAME, so Robo-DM did not write this")
    return {feature.name: feature for feature in features}


class VlaRecording(Recording):
    """An episode whose arrays and cameras are Matroska tracks."""

    conventions = Conventions("vla", state=_STATE, action=_ACTION)

    def __init__(self, part: Part, entry: Entry) -> None:
        super().__init__(part, entry)
        self._handle = Handle.shared(part.file, VlaFile)
        self._first_rows: dict[str, list[int] | None] = {}
        self._last_batch: tuple[Packet, list[dict[str, Any]]] | None = None

    @cached_property
    def steps(self) -> int:
        return self._rows(self._pacing)

    @cached_property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        return {
            key: describe(self, key, self._value(feature, 0), rows)
            if (rows := self._rows(feature))
            else ArrayInfo((0,), "float64")
            for key, feature in self._features.items()
            if self.has_array(key)
        }

    def has_array(self, key: str) -> bool:
        feature = self._features.get(key)
        return feature is not None and not _is_camera(feature) and not self._is_attribute(feature)

    def array(self, key: str) -> Array:
        if not self.has_array(key):
            raise self.missing(key)
        feature = self._features[key]
        return stack(self, key, self._values(feature, range(self._rows(feature))))

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        keys = [key for key, feature in self._features.items() if _is_camera(feature)]
        return {name: _camera(name, self._features[k]) for k, name in name_cameras(keys).items()}

    def frame_count(self, camera: Camera) -> int:
        return self._rows(self._features[camera.key])

    def packet_index(self, camera: Camera) -> PacketIndex:
        return self._features[camera.key].video

    def frame(self, camera: Camera, row: int) -> Frame:
        feature = self._features[camera.key]
        if feature.codec != PICKLED:
            return self._video_frame(feature, row, "gray" if camera.depth else "rgb24")
        pixels = self._value(feature, row)
        if not isinstance(pixels, np.ndarray) or pixels.shape != feature.shape:
            cause = f"frame {row} of '{camera.key}' is not of the shape {feature.shape}"
            raise marked(self.fault(cause), "width", camera.key, row)
        return pixels

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        once = (feature for feature in self._features.values() if self._is_attribute(feature))
        values = {f.name: stack(self, f.name, [self._value(f, 0)])[0] for f in once}
        return values if self._times is None else {"packet_times_ms": self._times, **values}

    @cached_property
    def instruction(self) -> str:
        for feature in filter(None, map(self._features.get, (*STEP_INSTRUCTIONS, "instruction"))):
            if feature.codec == PICKLED and self._rows(feature):
                first = stack(self, feature.name, [self._value(feature, 0)])
                if first.dtype == object:
                    return as_text(first)
        return ""

    @cached_property
    def control_hz(self) -> float | None:
        """The rate, if packet times are evenly spaced at an integer rate, so not wall-clock."""
        times = self._times
        if times is None or len(times) < 3 or times[0]:
            return None
        rate = round(1000 * (len(times) - 1) / max(int(times[-1]), 1))
        if not 1 <= rate <= 250:
            return None
        early = np.arange(len(times)) * 1000 / rate - times
        return float(rate) if early.min() >= -0.5 and early.max() <= 1 else None

    def verify(self) -> None:
        with parsing(self):
            matroska.verify(self._handle.get().bytes, self.part.file.size)

    @cached_property
    def _features(self) -> dict[str, Feature]:
        with parsing(self):
            return _features(self.part.file)

    @cached_property
    def _pacing(self) -> Feature:
        """The feature that defines the steps: the action, or else the longest."""
        action = self._features.get(_ACTION)
        if action and self._rows(action):
            return action
        return max(self._features.values(), key=self._rows)

    @cached_property
    def _times(self) -> Array | None:
        candidates = (self._pacing, *self._features.values())
        packets = next((f.packets for f in candidates if len(f.packets) == self.steps), None)
        return np.sort([packet.milliseconds for packet in packets]) if packets else None

    def _is_attribute(self, feature: Feature) -> bool:
        if feature.name in (_STATE, _ACTION) or _is_camera(feature):
            return False
        return self._rows(feature) == 1 < self.steps

    def _rows(self, feature: Feature) -> int:
        starts = self._batch_starts(feature)
        return len(feature.packets) if starts is None else starts[-1]

    def _batch_starts(self, feature: Feature) -> list[int] | None:
        """For a batched track, return each packet's first row and then the total. Else None."""
        name, packets = feature.name, feature.packets
        if name not in self._first_rows:
            with reading(self.part.file):
                pickled = feature.codec == PICKLED and packets
                batched = pickled and is_batch(self._read(packets[0], 4))
                sizes = (len(batch_rows(self._read(packet))) for packet in packets)
                try:
                    self._first_rows[name] = [0, *accumulate(sizes)] if batched else None
                except ValueError as error:
                    fault = self.fault(f"'{name}' does not load: {error}")
                    raise marked(fault, "unreadable", name) from None
        return self._first_rows[name]

    def _value(self, feature: Feature, row: int) -> Any:
        return self._values(feature, [row])[0]

    def _values(self, feature: Feature, rows: Sequence[int]) -> list[Any]:
        packets, starts, values = feature.packets, self._batch_starts(feature), []
        loads = Series().loads if len(rows) > 1 else pickles.loads
        with reading(self.part.file):
            for row in rows:
                try:
                    if starts is None:
                        values.append(loads(self._read(packets[row])))
                    else:
                        number = bisect_right(starts, row) - 1
                        values.append(self._in_batch(packets[number], row - starts[number]))
                except ValueError as error:
                    fault = self.fault(f"'{feature.name}' does not load at step {row}: {error}")
                    raise marked(fault, "unreadable", feature.name, row) from None
        return values

    def _in_batch(self, packet: Packet, index: int) -> Any:
        batch = self._last_batch
        if batch is None or batch[0] != packet:
            batch = self._last_batch = packet, batch_rows(self._read(packet))
        return batch_value(batch[1][index])

    def _read(self, packet: Packet, most: int = pickles.MAX_BYTES + 1) -> bytes:
        return self._handle.get().bytes.read(packet.offset, min(packet.size, most))

    def _video_frame(self, feature: Feature, row: int, format: str) -> Array:
        from robofeed.formats.video.decoder import Decoder, PacketSource  # Imports PyAV.

        with reading(self.part.file):
            file = self._handle.get()
            if feature.name not in file.decoders:
                file.decoders[feature.name] = Decoder(PacketSource(file.bytes.read, feature.video))
            try:
                return file.decoders[feature.name].pixels(row, format)
            except BadVideo as error:
                raise undecodable(self, feature.name, row, error) from None


def _is_camera(feature: Feature) -> bool:
    return feature.codec != PICKLED or is_frame(feature.name, feature.shape, feature.dtype)


def _camera(name: str, feature: Feature) -> Camera:
    key, video = feature.name, feature.video
    if feature.codec == PICKLED:
        height, width = feature.shape[:2]
        return Camera(
            name, key, PICKLED, height, width, feature.dtype, is_depth(key, feature.shape)
        )
    # fog_x multiplies depth by 255 and keeps 8 bits of it, so those are all there is to give.
    depth = feature.shape[2:] in ((), (1,))
    return Camera(name, key, feature.codec, video.height, video.width, "uint8", depth)
