"""Frames from each kind of image message, against OpenCV and FFmpeg."""

import json
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robofeed import DataError, convert_dataset, inspect_dataset, open_dataset
from robofeed.formats.bags.topics import camera_names
from robofeed.images.frames import decode
from tests.support import bags
from tests.support.bags import MS, START, recording

cv2 = pytest.importorskip("cv2")

_Y, _X = np.mgrid[:24, :32]
RGB = np.stack([200 - 2 * _X, 60 + 3 * _Y, 30 + _X + _Y], axis=2).astype(np.uint8)
DEPTH = (500 + 100 * _X + _Y).astype(np.uint16) * (_X % 7 > 1)


def raw(encoding, pixels, *, height=24, padding=0, big=False):
    rows = pixels.astype(pixels.dtype.newbyteorder(">" if big else "<"))
    rows = np.pad(rows.reshape(len(rows), -1).view(np.uint8), ((0, 0), (0, padding)))
    fields = {"height": height, "width": 32, "encoding": encoding, "is_bigendian": int(big)}
    fields |= {"step": rows.shape[1], "data": rows.tobytes()}
    return "/cam/image_raw", "sensor_msgs/msg/Image", START, fields


def pixels_of(tmp_path, message):
    found = recording(bags.write(tmp_path / "run", [message], "plain"))
    (camera,) = found.cameras.values()
    pixels = decode(found.frame(camera, 0), camera)
    assert (pixels.shape[:2], pixels.dtype) == ((camera.height, camera.width), camera.dtype)
    return pixels


def with_alpha(pixels):
    return np.dstack([pixels, np.full((24, 32), 9, np.uint8)])


@pytest.mark.parametrize(
    ("encoding", "stored", "expected"),
    [
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("8UC3", RGB[..., ::-1], RGB),
        ("rgba8", with_alpha(RGB), RGB),
        ("bgra8", with_alpha(RGB[..., ::-1]), RGB),
        ("bgr16", RGB[..., ::-1].astype(np.uint16) * 257, RGB),
        ("mono8", RGB[..., 0], RGB[..., [0, 0, 0]]),
        ("16UC1", DEPTH, DEPTH[..., None]),
        ("32FC1", DEPTH / np.float32(1000), DEPTH[..., None] / np.float32(1000)),
    ],
)
@pytest.mark.parametrize("layout", [{}, {"padding": 8, "big": True}])
def test_raw_images(tmp_path, encoding, stored, expected, layout):
    assert_array_equal(pixels_of(tmp_path, raw(encoding, stored, **layout)), expected, strict=True)


def mosaic(pattern):
    channel = np.array(["rgb".index(colour) for colour in pattern]).reshape(2, 2)
    return RGB[_Y, _X, channel[_Y % 2, _X % 2]]


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
@pytest.mark.parametrize("form", ["8", "16", "png"])
def test_bayer(tmp_path, pattern, form):
    message = {
        "8": raw(f"bayer_{pattern}8", mosaic(pattern)),
        "16": raw(f"bayer_{pattern}16", mosaic(pattern).astype(np.uint16) * 257),
        "png": bags.picture(
            START, bags.encoded(mosaic(pattern), "PNG"), f"bayer_{pattern}8; png compressed "
        ),
    }[form]
    pixels = pixels_of(tmp_path, message).astype(int)
    assert_allclose(pixels[2:-2, 2:-2], RGB[2:-2, 2:-2], atol=1)
    assert_allclose(pixels, RGB, atol=4)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("yuv422", "UYVY"), ("yuv422_yuy2", "YUY2"), ("nv12", "NV12"), ("nv21", "NV21")],
)
def test_yuv(tmp_path, encoding, name):
    if name.startswith("NV"):
        planes = cv2.cvtColor(RGB, cv2.COLOR_RGB2YUV_I420)
        colours = planes[24:].reshape(2, -1).T[:, :: 1 if name == "NV12" else -1]
        stored = np.vstack([planes[:24], colours.reshape(12, 32)])
    else:
        stored = cv2.cvtColor(RGB, getattr(cv2, f"COLOR_RGB2YUV_{name}"))
    expected = cv2.cvtColor(stored, getattr(cv2, f"COLOR_YUV2RGB_{name}"))
    assert_allclose(pixels_of(tmp_path, raw(encoding, stored)).astype(int), expected, atol=4)


@pytest.mark.parametrize(
    ("format", "given"),
    [("rgb8; png compressed bgr8", RGB[..., ::-1]), ("rgb8; png compressed rgb8", RGB)],
)
def test_a_compressed_image_has_the_colours_that_its_format_states(tmp_path, format, given):
    message = bags.picture(START, cv2.imencode(".png", given)[1].tobytes(), format)
    assert_array_equal(pixels_of(tmp_path, message), RGB)


def rvl(depth):
    numbers, previous, values = [], 0, depth.ravel().tolist()
    while values:
        zeros = next((n for n, value in enumerate(values) if value), len(values))
        count = [*values[zeros:], 0].index(0)
        numbers += [zeros, count]
        for value in values[zeros : zeros + count]:
            change, previous = value - previous, value
            numbers.append(2 * change if change >= 0 else -2 * change - 1)
        del values[: zeros + count]
    digits = ""
    for number in numbers:
        *low, high = reversed(f"{number:o}")
        digits += "".join(f"{int(digit) + 8:x}" for digit in low) + high
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return struct.pack("<II", 32, 24) + words.astype("<u4").tobytes()


@pytest.mark.parametrize("codec", ["", " png", " rvl"])
def test_compressed_depth(tmp_path, codec):
    image = rvl(DEPTH) if "rvl" in codec else cv2.imencode(".png", DEPTH)[1].tobytes()
    data = struct.pack("<iff", 0, 10100, -1009) + image
    whole = pixels_of(tmp_path / "a", bags.picture(START, data, f"16UC1; compressedDepth{codec}"))
    assert_array_equal(whole[..., 0], DEPTH, strict=True)
    metres = pixels_of(tmp_path / "b", bags.picture(START, data, f"32FC1; compressedDepth{codec}"))
    assert_allclose(metres[..., 0], np.where(DEPTH, 10100 / (DEPTH + 1009.0), np.nan), rtol=1e-6)


def test_frames_that_cannot_be_read_say_why(tmp_path):
    good = bags.encoded(RGB)
    messages = [bags.picture(START + n, data) for n, data in enumerate([b"", good])]
    messages += [("/odd", *raw("p010", DEPTH)[1:]), raw("rgb8", RGB), raw("bgr8", RGB)]
    messages.append(raw("rgb8", RGB[:20]))
    found = recording(bags.write(tmp_path / "run", messages))
    assert "'p010', is not read" in json.loads(found.attributes["left_out"])["/odd"]
    assert found.frame(found.cameras["cam_high"], 1) == good
    for name, row, cause in [
        ("cam_high", 0, "empty"),
        ("cam", 1, "bgr8"),
        ("cam", 2, "do not fit"),
    ]:
        with pytest.raises(DataError, match=f"frame {row} of .* does not decode: .*{cause}"):
            found.frame(found.cameras[name], row)


def test_cameras_have_short_names_unless_they_clash():
    assert list(camera_names([
        "/camera/camera/color/image_raw", "/camera/camera/depth/image_rect_raw",
        "/wrist/image_raw/compressedDepth", "/top/image_raw", "/top/image_raw/compressed",
    ]).values()) == [
        "camera", "camera_depth", "wrist_depth", "top_image_raw", "top_image_raw_compressed",
    ]  # fmt: skip


def video(encoder, options, count=20):
    """Give the number and the packet of frames whose brightness is their number."""
    codec = av.CodecContext.create(encoder, "w")
    codec.width, codec.height, codec.pix_fmt = 64, 64, "yuv420p"
    codec.time_base, codec.gop_size, codec.thread_count, codec.options = (
        Fraction(1, 10),
        6,
        1,
        options,
    )
    packets = []
    for number in range(count):
        frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), 12 * number, np.uint8), "rgb24")
        frame.pts = number
        packets += codec.encode(frame.reformat(format="yuv420p"))
    return [(packet.pts, bytes(packet)) for packet in [*packets, *codec.encode(None)]]


def video_messages(packets, format="h264"):
    kind = "/cam/video", "foxglove_msgs/msg/CompressedVideo"
    fields = (
        {"timestamp": bags.stamp(START + number * 100 * MS), "data": packet, "format": format}
        for number, packet in packets
    )
    return [(*kind, START + order * 100 * MS, own) for order, own in enumerate(fields)]


def numbers(episode, steps=None):
    steps = range(len(episode)) if steps is None else steps
    return [round(episode.frame("cam_video", step).mean() / 12) for step in steps]


@pytest.mark.parametrize(
    ("encoder", "format", "options"),
    [
        ("libx264", "h264", {"x264-params": "bframes=0:scenecut=0"}),
        ("libx264", "h264", {"x264-params": "bframes=2:b-adapt=0:scenecut=0"}),
        ("libx265", "h265", {"x265-params": "bframes=0:scenecut=0:open-gop=0:log-level=none"}),
    ],
)
def test_video_that_was_joined_between_keyframes_starts_at_the_next(
    tmp_path, encoder, format, options
):
    bag = bags.write(tmp_path / "run", video_messages(video(encoder, options), format)[2:])
    episode = open_dataset(bag)[0]
    assert_allclose(episode.times("/cam/video") - START / 1e9, np.arange(6, 20) / 10, atol=1e-5)
    assert numbers(episode, [13, 0, 7, 6, 5, 1, 2]) == [19, 6, 13, 12, 11, 7, 8]


@pytest.mark.slow
def test_an_episode_of_video_decodes_from_the_keyframe_before_it_and_is_stored_so(tmp_path):
    packets = video("libx264", {"x264-params": "bframes=0:scenecut=0"})
    for number in (6, 12, 18):  # Only the first keyframe keeps its parameters.
        data = packets[number][1]
        packets[number] = number, data[data.index(b"\0\0\1\x65") :]
    markers = [bags.scalar(START + n * 100 * MS, "/mark", "Int32", n) for n in (2, 9)]
    bag = bags.write(tmp_path / "run", video_messages(packets) + markers)
    recipe = {"episodes": {"split_on": "/mark"}}
    expected = [[*range(2, 9)], [*range(9, 20)]]
    assert [numbers(episode) for episode in open_dataset(bag, recipe=recipe)] == expected
    convert_dataset(bag, tmp_path / "store", recipe=recipe, n_workers=1)
    stored = open_dataset(tmp_path / "store")
    assert [numbers(episode) for episode in stored] == expected
    assert inspect_dataset(tmp_path / "store")["datasets"][0]["cameras"][0]["codec"] == "h264"


def test_a_split_among_b_frames_leaves_each_frame_its_own_stamp(tmp_path):
    packets = video("libx264", {"x264-params": "bframes=2:b-adapt=0:scenecut=0"})
    assert [number for number, _ in packets[:3]] == [0, 3, 1]
    markers = [bags.scalar(START + n * 100 * MS, "/mark", "Int32", n) for n in (0, 2)]
    bag = bags.write(tmp_path / "run", video_messages(packets) + markers)
    episode = open_dataset(bag, recipe={"episodes": {"split_on": "/mark"}})[1]
    stamps = np.rint(10 * (episode.times("/cam/video") - START / 1e9))
    assert numbers(episode) == stamps[episode.recorded_steps].tolist() == [*range(2, 20)]
