"""Robo-DM's `.vla`: Matroska, with a video or a track of pickles for each feature."""

import pickle
from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Stream

from robofeed.formats.writing import video
from robofeed.formats.writing.base import BatchPosition, OutputEpisode, Plan, Schema, Target
from robofeed.images.frames import Array, Camera
from robofeed.images.recoding import Frames

_INSTRUCTION = "language_instruction"
_TICK = Fraction(1, 1000)
_RATE = 10.0


class Vla(Target):
    """Writes an attribute as a one-row feature, and depth as lossless pickles."""

    name = reader = "vla"
    state_key, action_key = "observation/state", "action"
    codecs = ("keep", "lossless", *video.CODECS)
    instruction_key = _INSTRUCTION
    own_attributes = (_INSTRUCTION,)
    attributes_apart = False
    uniform = False
    holds_rate = True
    default_rate = _RATE

    def treatment(self, camera: Camera, frames: Frames, schema: Schema) -> str:
        return "raw" if camera.depth else frames.codec if frames.codec in video.CODECS else "ffv1"

    def write(
        self, takes: Iterable[OutputEpisode], out: Path, slot: BatchPosition, plan: Plan
    ) -> None:
        for take in takes:
            with av.open(str(out / f"output_{take.number}.vla"), "w", format="matroska") as file:
                _write_episode(file, take)


def _write_episode(file: OutputContainer, take: OutputEpisode) -> None:
    rate = Fraction(take.control_hz or _RATE).limit_denominator(1001)
    arrays = {
        **take.arrays,
        _INSTRUCTION: take.arrays.get(_INSTRUCTION, np.array(take.tasks, object)),
    }
    arrays |= {key: value[None] for key, value in take.attributes.items()}
    pickled = {key: _add_pickled(file, key, rows[:1]) for key, rows in arrays.items()}
    videos = {}
    for key, feed in take.feeds.items():
        first = feed.pixels(0)
        if feed.camera.depth:
            pickled[key] = _add_pickled(file, key, first[None])
            continue
        size = first.shape[0], first.shape[1]
        videos[key] = video.VideoTrack(file, feed.treatment, feed.settings, size, rate, _TICK)
        _tag(videos[key].stream, key, first[None], videos[key].stream.codec_context.name)
    for step in range(take.steps):
        time = max(step, round(1000 * step / rate))
        for key, stream in pickled.items():
            if key not in arrays:
                _mux(file, stream, take.feeds[key].pixels(step), time)
            elif step < len(arrays[key]):
                _mux(file, stream, arrays[key][step], time)
        for key, track in videos.items():
            track.add(take.feeds[key].pixels(step), time)
    for track in videos.values():
        track.flush()


def _add_pickled(file: OutputContainer, key: str, rows: Array) -> Stream:
    stream = file.add_stream("rawvideo")
    stream.time_base = _TICK
    _tag(stream, key, rows, "rawvideo")
    stream.metadata["INTERNAL_CODEC"] = "pickle_raw"
    return stream


def _tag(stream: Stream, key: str, rows: Array, codec: str) -> None:
    dtype = "string" if rows.dtype == object else rows.dtype.name
    stream.metadata["FEATURE_NAME"] = key
    stream.metadata["FEATURE_TYPE"] = f"dtype={dtype}; shape={rows.shape[1:]})"
    stream.metadata["SELECTED_CODEC"] = codec


def _mux(file: OutputContainer, stream: Stream, value: Any, time: int) -> None:
    strings = isinstance(value, np.ndarray) and value.dtype == object
    packet = av.Packet(pickle.dumps(value.tolist() if strings else value, protocol=4))
    packet.stream, packet.time_base = stream, _TICK
    packet.pts = packet.dts = time
    packet.is_keyframe = True
    file.mux(packet)
