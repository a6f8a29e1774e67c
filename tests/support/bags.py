"""Bags that `rosbags` and `mcap` write. A message is (topic, type, log time, its fields)."""

import dataclasses
import io
from functools import cache

import numpy as np
from PIL import Image

from robofeed.formats.base import ScanOptions
from robofeed.formats.detect import find_dataset
from tests.support.aloha import settle

START = 1_700_000_000 * 10**9
MS = 10**6
JOINTS = ("waist", "shoulder", "elbow")
JOINT_STATE = "sensor_msgs/msg/JointState"
COMPRESSED = "sensor_msgs/msg/CompressedImage"
COMMAND = "lab_msgs/msg/Command"
CAMERA = "/cam_high/image_raw/compressed"
CUSTOM = {
    COMMAND: "string label\nfloat32[] cmd\nuint8 from\n",
    "lab_msgs/msg/Everything": (
        "bool on\nfloat64 wide\nstring text\nint16 short\nfloat64[] list\nbyte small\n"
        "std_msgs/Empty nothing\nstring[] words\nuint8[3] few\nint64[] counts\nchar letter\n"
        "geometry_msgs/Point32 point\nbool[] flags\nuint32[2] pair\nint8 last\n"
    ),
    "foxglove_msgs/msg/CompressedVideo": (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format\n"
    ),
}
CONTAINERS = (
    *("ros1", "ros1-bz2", "ros1-lz4", "sqlite", "sqlite-file", "sqlite-message"),
    *("mcap", "mcap-file", "mcap-storage", "plain", "plain-lz4", "plain-unchunked"),
    "plain-unindexed",
    "plain-zstd",
)
"""`mcap` is a ROS 2 bag's folder, and `plain` one file from the `mcap` package."""


@cache
def typestore(ros1):
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store = get_typestore(Stores.EMPTY)
    store.register(get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE).fielddefs)
    for name, text in CUSTOM.items():
        store.register(get_types_from_msg(text, name))
    if ros1:
        name = "tf2_msgs/msg/TFMessage"
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def build(store, described, value):
    """Make a message's value from plain ones. A field that is not given is zero or empty."""
    kind, detail = described
    if kind.name == "BASE":
        return value if value is not None else "" if detail[0] == "string" else 0
    if kind.name == "NAME":
        return _message(store, detail, value or {})
    (inner, length) = detail
    if inner[0].name == "NAME" or inner[1][0] == "string":
        return [build(store, inner, item) for item in value or ()]
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    return np.array([0] * length if value is None else value, inner[1][0])


def _message(store, type, value):
    made = store.types[type]
    fields = store.fielddefs[type][1][: len(dataclasses.fields(made))]
    return made(*(build(store, described, value.get(name)) for name, described in fields))


def serialise(type, fields, ros1, **options):
    store = typestore(ros1)
    write = store.serialize_ros1 if ros1 else store.serialize_cdr
    return bytes(write(_message(store, type, fields), type, **options))


def stamp(time):
    return {"sec": time // 10**9, "nanosec": time % 10**9}


def joints(time, position, names=JOINTS, *, topic="/joint_states", header=None, **others):
    fields = {"header": {"stamp": stamp(time if header is None else header)}, "name": list(names)}
    return topic, JOINT_STATE, time, {**fields, "position": position, **others}


def picture(time, data, format="jpeg", *, topic=CAMERA, header=None):
    fields = {"header": {"stamp": stamp(time if header is None else header)}, "format": format}
    return topic, COMPRESSED, time, {**fields, "data": data}


def command(time, values, topic="/arm/command"):
    return topic, COMMAND, time, {"cmd": values, "label": "arm", "from": 7}


def scalar(time, topic, type, value):
    return topic, f"std_msgs/msg/{type}", time, {"data": value}


def encoded(pixels, format="JPEG"):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, quality=95)
    return file.getvalue()


def frame(step):
    return np.full((32, 48, 3), (200, 8 * step % 256, 30), np.uint8)


def episode(steps=10, start=START, seed=0):
    """Joints at 100 Hz, commands at 50 Hz and a camera at 10 Hz. Values hold their own time."""
    messages = []
    for tick in range(10 * steps):
        time, seconds = start + tick * 10 * MS, tick / 100
        messages.append(joints(time, [seconds, seed + seconds / 2, -seconds]))
        if tick % 2 == 0:
            messages.append(command(time + MS, [seconds, seed + seconds, 2 * seconds]))
        if tick % 10 == 0:
            messages.append(picture(time + 5 * MS, encoded(frame(tick // 10))))
    return messages


def write(path, messages, container="mcap", *, chunk=4096):
    """Write a bag named for `path`, with its container's suffix, and give its path."""
    family, _, variant = container.partition("-")
    path.parent.mkdir(parents=True, exist_ok=True)
    path = path.with_name(path.name + {"ros1": ".bag", "plain": ".mcap"}.get(family, ""))
    messages = sorted(messages, key=lambda message: message[2])
    if family == "plain":
        _write_plain(path, messages, variant, chunk)
    else:
        _write_ros(path, messages, family, variant, chunk)
    for file in path.iterdir() if path.is_dir() else [path]:
        settle(file)
    return path


def _write_ros(path, messages, family, variant, chunk):
    from rosbags import rosbag1, rosbag2

    if ros1 := family == "ros1":
        writer = rosbag1.Writer(path)
        writer.chunk_threshold = chunk
        if variant:
            writer.set_compression(writer.CompressionFormat[variant.upper()])
    else:
        plugin = rosbag2.StoragePlugin["MCAP" if family == "mcap" else "SQLITE3"]
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if variant:
            mode = rosbag2.CompressionMode[variant.upper()]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for topic, type, time, fields in messages:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, type, typestore=typestore(ros1))
            data = fields if isinstance(fields, bytes) else serialise(type, fields, ros1)
            writer.write(connections[topic], time, data)


def _write_plain(path, messages, variant, chunk):
    from mcap.writer import CompressionType, IndexType, Writer

    options = {
        "": {"compression": CompressionType.NONE},
        "zstd": {},
        "lz4": {"compression": CompressionType.LZ4},
        "unchunked": {"use_chunking": False},
        "unindexed": {"index_types": IndexType.NONE, "repeat_channels": False},
    }[variant]
    with path.open("wb") as file:
        writer, channels = Writer(file, chunk_size=chunk, **options), {}
        writer.start("ros2")
        for topic, type, time, fields in messages:
            if topic not in channels:
                text = typestore(False).generate_msgdef(type, ros_version=2)[0]
                schema = writer.register_schema(type, "ros2msg", text.encode())
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            data = fields if isinstance(fields, bytes) else serialise(type, fields, False)
            writer.add_message(channels[topic], time, data, time)
        writer.finish()


def recording(path, **options):
    """Open the one bag at a path, as the format gives it."""
    listing, _ = find_dataset(path).scan(ScanOptions(**options))
    ((part, entry),) = listing.episodes(np.arange(len(listing.rows)))
    return part.read(entry)


def write_dataset(folder, containers=("mcap",) * 3, steps=10):
    """Write a bag for each container, named `episode_N`."""
    for number, container in enumerate(containers):
        messages = episode(steps + number, START + number * 60 * 10**9, number)
        write(folder / f"episode_{number}", messages, container)
    return folder
