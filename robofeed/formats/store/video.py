"""Video that stays video in a store: the source's packets, and which frame each row shows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

import av
import numpy as np

from robofeed.formats.base import Recording
from robofeed.formats.lerobot.pixels import DepthScale
from robofeed.formats.lerobot.recording import Clip, FileReader
from robofeed.formats.lerobot.video import TOLERANCE_SECONDS
from robofeed.formats.video import BadVideo, decoding, video_source
from robofeed.formats.vla import matroska
from robofeed.formats.vla.decoder import Decoder
from robofeed.formats.vla.features import Feature, read_feature
from robofeed.formats.vla.matroska import Packet, Track
from robofeed.formats.vla.recording import VlaRecording
from robofeed.images.frames import Array, Camera
from robofeed.support.handles import ByteFile, Handle
from robofeed.support.sources import File, reading

Read = Callable[[int, int], bytes]
"""Gives the bytes at an offset and of a size."""


@dataclass(frozen=True)
class _Packets:
    """All that a decoder asks of a file."""

    read: Read


class Footage:
    """One camera's packets over one episode."""

    def __init__(
        self, read: Read, feature: Feature, shown: Sequence[int], camera: Camera, depth: Any = None
    ) -> None:
        self.read = read
        self._feature = feature
        self._shown = shown
        self._depth = None if depth is None else DepthScale(*depth)
        self._format = "gray12le" if depth else "gray" if camera.depth else "rgb24"
        self._decoder = Decoder(cast(ByteFile, _Packets(read)), feature)

    @classmethod
    def described(
        cls, read: Read, camera: Camera, edges: Sequence[int], video: dict[str, Any]
    ) -> "Footage":
        """Undo `describe`, given where each packet now starts and the last ends."""
        spans = pairwise(edges)
        packets = [Packet(start, end - start, 0, False) for start, end in spans]
        feature = _feature(camera, bytes.fromhex(video["extradata"]), packets, video["order"])
        feature.keyframes = set(video["keyframes"])
        return cls(read, feature, video["shown"], camera, video["depth"])

    def describe(self) -> dict[str, Any]:
        return {
            "extradata": self._feature.extradata.hex(),
            "order": list(self._feature.order or ()),
            "keyframes": sorted(self._feature.keyframes),
            "shown": list(self._shown),
            "depth": self._depth,
        }

    @property
    def packets(self) -> Sequence[Packet]:
        return self._feature.track.packets

    @property
    def keyframe_gap(self) -> int:
        return round(len(self.packets) / max(len(self._feature.keyframes), 1))

    def pixels(self, row: int) -> Array:
        """Raises `BadVideo`."""
        pixels = self._decoder.pixels(self._shown[row], self._format)
        return self._depth.millimetres(pixels) if self._depth else pixels


def find_footage(recording: Recording, camera: Camera) -> Footage | None:
    """Find a camera's packets, if they give the same pixels away from their container."""
    count, reader = recording.frame_count(camera), recording.part.reader
    if not count:
        return None
    first, last = recording.frame(camera, 0), recording.frame(camera, count - 1)
    try:
        if isinstance(recording, VlaRecording):
            footage = _in_vla(recording.part.file, camera, count)
        elif isinstance(reader, FileReader):
            clip = reader.episodes[recording.entry.id].clips[camera.key]
            times = recording.array("timestamp").ravel()[:count].astype(float)
            footage = _in_mp4(clip, camera, times, reader.videos[camera.key].depth)
        else:
            return None
        # Decoding through to the end also finds the keyframes that a file did not flag.
        same = np.array_equal(footage.pixels(0), first)
        return footage if same and np.array_equal(footage.pixels(count - 1), last) else None
    except BadVideo:
        return None  # The caller decodes each frame, and so meets any fault in the reader's words.


def _feature(
    camera: Camera, extradata: bytes, packets: list[Packet], order: Sequence[int]
) -> Feature:
    track = Track(camera.codec, extradata, camera.height, camera.width, {}, packets)
    keyframes = {number for number, packet in enumerate(packets) if packet.keyframe}
    return Feature(camera.key, camera.dtype, (), camera.codec, extradata, track, order, keyframes)


def _reader(file: File) -> Read:
    handle = Handle.shared(file, ByteFile)

    def read(offset: int, size: int) -> bytes:
        with reading(file):
            return handle.get().read(offset, size)

    return read


def _in_vla(file: File, camera: Camera, count: int) -> Footage:
    handle = Handle.shared(file, ByteFile)
    with reading(file):
        tracks = matroska.read_tracks(handle.get(), file.size)
    track = next(track for track in tracks if track.tags.get("FEATURE_NAME") == camera.key)
    return Footage(_reader(file), read_feature(track), range(count), camera)


def _in_mp4(clip: Clip, camera: Camera, times: Array, depth: DepthScale | None) -> Footage:
    if not ((times >= 0) & (times < clip.end - clip.start - 2 * TOLERANCE_SECONDS)).all():
        raise BadVideo("a step lies outside its video")
    wanted = clip.start + times
    early, late = wanted.min() + TOLERANCE_SECONDS, wanted.max() + TOLERANCE_SECONDS
    packets: list[Packet] = []
    seconds: list[float] = []
    with (
        reading(clip.file),
        decoding(),
        av.open(video_source(clip.file.pinned), format="mp4") as container,
    ):
        stream = container.streams.video[0]
        tick, extradata = float(stream.time_base or 1), stream.codec_context.extradata or b""
        # With B-frames, a seek can land after its time.
        container.seek(int(max(early - 2, 0) / tick), stream=stream)
        for packet in container.demux(stream):
            if packet.pts is None or packet.pos is None or (packet.dts or 0) * tick > late:
                break
            time = packet.pts * tick
            if packet.is_keyframe and time <= early:
                packets, seconds = [], []
            if not seconds or time > seconds[0]:  # Those shown before need an earlier keyframe.
                packets.append(Packet(packet.pos, packet.size, 0, packet.is_keyframe))
                seconds.append(time)
    order = np.argsort(seconds)
    shown_at = np.append(np.sort(seconds), np.inf)
    shown = np.searchsorted(shown_at, wanted - TOLERANCE_SECONDS)
    if (shown_at[shown] > wanted + TOLERANCE_SECONDS).any():
        raise BadVideo("a step has no frame")
    feature = _feature(camera, extradata, packets, order.tolist())
    return Footage(_reader(clip.file), feature, shown.tolist(), camera, depth)
