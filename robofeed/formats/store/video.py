"""Video that a store keeps without re-encoding: the source's packets, and each row's frame."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from robofeed.formats.base import Recording
from robofeed.formats.lerobot.clips import Clip, demux, frames_at
from robofeed.formats.lerobot.pixels import DepthScale, video_format
from robofeed.formats.lerobot.recording import LeRobotRecording
from robofeed.formats.video import TOLERANCE_SECONDS, BadVideo, Packet, PacketIndex
from robofeed.formats.video.decoder import ContainerSource, Decoder, PacketSource, decoding
from robofeed.formats.vla.recording import VlaRecording
from robofeed.images.frames import Array, Camera
from robofeed.support.handles import ByteFile, Handle
from robofeed.support.sources import File, reading

Read = Callable[[int, int], bytes]


class EpisodeVideo:
    """One camera's packets for one episode. `shown[row]` is the frame that belongs to a row."""

    def __init__(
        self,
        read: Read,
        index: PacketIndex,
        shown: Sequence[int],
        camera: Camera,
        depth: Any = None,
    ) -> None:
        self.read, self.packets, self._index, self._shown = read, index.packets, index, shown
        self._depth = None if depth is None else DepthScale(*depth)
        self._format = video_format(camera, self._depth)
        self._decoder = Decoder(PacketSource(read, index))

    @classmethod
    def described(
        cls, read: Read, camera: Camera, sizes: Sequence[int], video: dict[str, Any]
    ) -> "EpisodeVideo":
        """Rebuild it from `describe()`. `read` gets a packet's number in place of an offset."""
        packets = [Packet(number, size) for number, size in enumerate(sizes)]
        index = PacketIndex(*_stream(camera), bytes.fromhex(video["extradata"]), packets)
        index.order, index.keyframes = video["order"], set(video["keyframes"])
        return cls(read, index, video["shown"], camera, video["depth"])

    def describe(self) -> dict[str, Any]:
        return {
            "extradata": self._index.extradata.hex(),
            "order": list(self._index.order or ()),
            "keyframes": sorted(self._index.keyframes),
            "shown": list(self._shown),
            "depth": self._depth,
        }

    def contents(self) -> Iterator[bytes]:
        return (self.read(packet.offset, packet.size) for packet in self.packets)

    @property
    def keyframe_gap(self) -> int:
        return round(len(self.packets) / max(len(self._index.keyframes), 1))

    def pixels(self, row: int) -> Array:
        """Raises `BadVideo`."""
        pixels = self._decoder.pixels(self._shown[row], self._format)
        return self._depth.millimetres(pixels) if self._depth else pixels


@runtime_checkable
class _HasPackets(Protocol):
    """A recording whose video has no container, such as a bag."""

    def packets(self, camera: Camera) -> tuple[Read, PacketIndex, Sequence[int]]: ...


def find_video(recording: Recording, camera: Camera) -> EpisodeVideo | None:
    """Return a camera's packets, or None unless they decode the same outside their container."""
    if not (count := recording.frame_count(camera)):
        return None
    if isinstance(recording, _HasPackets):
        return _without_container(recording, camera)
    first, last = recording.frame(camera, 0), recording.frame(camera, count - 1)
    try:
        if isinstance(recording, VlaRecording):
            # Forget what earlier reads learnt, so that the store does not depend on them.
            index = replace(recording.packet_index(camera), order=None, keyframes=set())
            video = EpisodeVideo(_reader(recording.part.file), index, range(count), camera, None)
        elif isinstance(recording, LeRobotRecording) and (clip := recording.clip(camera.key)):
            times, scale = recording.video_times(camera.key), recording.depth_scale(camera.key)
            video = _in_mp4(clip, camera, times[:count], scale)
        else:
            return None
        # Decoding to the last frame also finds any keyframes that the file does not flag.
        same = np.array_equal(video.pixels(0), first)
        return video if same and np.array_equal(video.pixels(count - 1), last) else None
    except BadVideo:
        return None  # The caller then decodes each frame, and the reader reports any damage.


def _without_container(recording: _HasPackets, camera: Camera) -> EpisodeVideo | None:
    read, index, shown = recording.packets(camera)
    video = EpisodeVideo(read, replace(index, order=None, keyframes=set()), shown, camera)
    try:
        video.pixels(0)  # Finds the order of the packets, and the keyframes.
    except BadVideo:
        return None
    return video


def _stream(camera: Camera) -> tuple[str, int, int]:
    return camera.codec, camera.height, camera.width


def _reader(file: File) -> Read:
    handle = Handle.shared(file, ByteFile)

    def read(offset: int, size: int) -> bytes:
        with reading(file):
            return handle.get().read(offset, size)

    return read


def _in_mp4(clip: Clip, camera: Camera, wanted: Array, depth: DepthScale | None) -> EpisodeVideo:
    if np.isnan(wanted).any():
        raise BadVideo("a step has no frame")
    early, late = wanted.min() + TOLERANCE_SECONDS, wanted.max() + TOLERANCE_SECONDS
    packets: list[Packet] = []
    seconds: list[float] = []
    with reading(clip.file), decoding(), closing(ContainerSource(clip.file.pinned)) as source:
        container, stream, tick = source.container, source.stream, source.tick
        if "mp4" not in container.format.name:
            raise BadVideo("only MP4 gives the exact offsets of its packets")
        if source.quarter_turns:
            raise BadVideo("its rotation is not in its packets")
        extradata = stream.codec_context.extradata or b""
        for packet in demux(source, early, late):
            if packet.pos is None:
                break
            time = (packet.pts or 0) * tick
            if packet.is_keyframe and time <= early:
                packets, seconds = [], []
            if not seconds or time > seconds[0]:  # Earlier frames need an earlier keyframe.
                packets.append(Packet(packet.pos, packet.size, 0, packet.is_keyframe))
                seconds.append(time)
    if (shown := frames_at(np.sort(seconds), wanted)).min() < 0:
        raise BadVideo("a step has no frame")
    index = PacketIndex(*_stream(camera), extradata, packets, np.argsort(seconds).tolist())
    index.keyframes = {number for number, packet in enumerate(packets) if packet.keyframe}
    return EpisodeVideo(_reader(clip.file), index, shown.tolist(), camera, depth)
