"""A bag to the store, beside `rosbags` reading the same messages; and memory by the bag's size."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from rosbags import rosbag1, rosbag2
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

from benchmarks import workloads
from benchmarks.harness import Bench, Row, in_fresh_process, in_turns
from robofeed import convert_dataset
from robofeed.formats.bags.bag import open_bag

_SECONDS = 40
_CAMERAS = ("cam_high", "cam_left_wrist", "cam_right_wrist")
_JOINT_TOPICS = {"/joint_states": 2, "/leader/joint_states": 10}
"""The milliseconds between their messages."""
_CONTAINERS = {
    "ROS 1": "ros1",
    "ROS 2, SQLite": "sqlite",
    "ROS 2, MCAP": "mcap",
    "ROS 2, MCAP with zstd": "zstd",
}
_LARGER = 8


def run(bench: Bench) -> Iterator[Row]:
    seconds = max(1, round(_SECONDS * bench.scale))
    frames = [simplejpeg.encode_jpeg(f, 90) for f in workloads.footage(30, 480, 640, 2.2, 0)]
    for label, container in _CONTAINERS.items():
        yield from _speed(bench, label, _write(bench.fresh("bags"), container, seconds, frames))
    bag = _write(bench.fresh("bags"), "mcap", 4 * seconds, [])
    yield from _speed(bench, "ROS 2, MCAP, no cameras", bag)
    size, peak = _memory(bench, seconds, frames)
    larger = {
        "frames": (seconds, [frame * _LARGER for frame in frames]),
        "length": (_LARGER * seconds, frames),
    }
    for what, bag_of in larger.items():
        own_size, own = _memory(bench, *bag_of)
        job = f"peak memory, {_LARGER}× the {what}: {own_size:.2g} GB"
        yield Row(job, "MB", own, f"a bag of {size:.2g} GB", peak, at_most=1.5)


def _memory(bench: Bench, seconds: int, frames: list[bytes]) -> tuple[float, float]:
    """Give a bag's size in GB, and the peak MB of its conversion."""
    store = bench.fresh("store")
    bag = _write(bench.fresh("bags"), "mcap", seconds, frames)
    return _megabytes(bag) / 1000, in_fresh_process(partial(_convert, bag, store))[1]


def _speed(bench: Bench, label: str, bag: Path) -> Iterator[Row]:
    def clear() -> None:
        bench.fresh("store")
        open_bag.cache_clear()
        os.sync()

    size, cpu = _megabytes(bag), (list[float](), list[float]())
    reading = partial(_timed, partial(_read, bag), cpu[0])
    converting = partial(_timed, partial(_convert, bag, bench.scratch / "store"), cpu[1])
    floor, ours = in_turns(reading, converting, before=clear)
    yield Row(label, "MB/s", size / ours, "rosbags", size / floor, at_least=0.7)
    yield Row("for each CPU-second", "MB", size / min(cpu[1]), "rosbags", size / min(cpu[0]))


def _timed(work: Callable[[], None], spent: list[float]) -> None:
    started = time.process_time()
    work()
    spent.append(time.process_time() - started)


def _read(bag: Path) -> None:
    with AnyReader([bag]) as reader:
        for connection, _, data in reader.messages():
            reader.deserialize(data, connection.msgtype)


def _convert(bag: Path, store: Path) -> None:
    convert_dataset(bag, store, n_workers=1)


def _write(folder: Path, container: str, seconds: int, frames: list[bytes]) -> Path:
    """Write two arms of 14 joints at 500 and 100 Hz, and three JPEG cameras at 30 Hz."""
    folder.mkdir()
    old = container == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if old else Stores.ROS2_HUMBLE)
    types: Any = store.types
    writer: Any
    if old:
        writer = rosbag1.Writer(path := folder / "run.bag")
    else:
        plugin = rosbag2.StoragePlugin["SQLITE3" if container == "sqlite" else "MCAP"]
        writer = rosbag2.Writer(path := folder / "run", version=9, storage_plugin=plugin)
    if container == "zstd":
        writer.set_compression(rosbag2.CompressionMode.STORAGE, rosbag2.CompressionFormat.ZSTD)
    names, connections = [f"joint_{number}" for number in range(14)], {}

    def write(topic: str, type: str, millisecond: int, *fields: Any) -> None:
        now = (1_700_000_000_000 + millisecond) * 10**6
        stamp = types["builtin_interfaces/msg/Time"](*divmod(now, 10**9))
        header = types["std_msgs/msg/Header"](*[0] * old, stamp, "base")
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, type, typestore=store)
        serialise = store.serialize_ros1 if old else store.serialize_cdr
        writer.write(connections[topic], now, serialise(types[type](header, *fields), type))

    with writer:
        for ms in range(1000 * seconds):
            for topic in (topic for topic, period in _JOINT_TOPICS.items() if ms % period == 0):
                angles = np.sin(ms / 1000 + np.arange(14))
                write(topic, "sensor_msgs/msg/JointState", ms, names, angles, -angles, angles / 2)
            for number, camera in enumerate(_CAMERAS if frames and ms % 100 in (0, 33, 67) else ()):
                jpeg = np.frombuffer(frames[(ms // 33 + 10 * number) % len(frames)], np.uint8)
                write(f"/{camera}/compressed", "sensor_msgs/msg/CompressedImage", ms, "jpeg", jpeg)
    return path


def _megabytes(bag: Path) -> float:
    return sum(file.stat().st_size for file in (bag.iterdir() if bag.is_dir() else [bag])) / 1e6
