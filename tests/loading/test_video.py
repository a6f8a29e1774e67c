"""Video read at random: the frames of a plain decode, for few seeks and few keyframes."""

import av
import numpy as np
import pytest

from benchmarks.workloads import footage
from robofeed import Samples, convert_dataset
from robofeed.formats.video.decoder import ContainerSource, Decoder
from tests.support.aloha import write_dataset
from tests.support.cards import read_card
from tests.support.mixtures import write_profile

FRAMES = 24
_FIXED = "bframes=3:b-adapt=0:scenecut=0:keyint=6"


def write_video(file, codec, options):
    with av.open(file, "w") as container:
        stream = container.add_stream(codec, 30, options=options)
        stream.height, stream.width, stream.pix_fmt = 64, 64, "yuv420p"
        for pixels in footage(FRAMES, 64, 64, 8, seed=0):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
    with av.open(file) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"g": "2"}),
        ("libx264", {"x264-params": _FIXED}),
        ("libx264", {"x264-params": f"{_FIXED}:open-gop=1"}),
        ("libx265", {"x265-params": f"{_FIXED}:open-gop=1:log-level=none:pools=none"}),
    ],
)
def test_frames_in_any_order_are_those_of_one_plain_decode(tmp_path, codec, options):
    wanted = write_video(file := str(tmp_path / "a.mp4"), codec, options)
    decoder = Decoder(ContainerSource(file))
    for row in [*range(FRAMES), *np.random.default_rng(0).integers(FRAMES, size=60)]:
        pixels = decoder.pixels(row / 30, "rgb24")
        np.testing.assert_array_equal(pixels, wanted[row])
        pixels[:] = 0  # The caller owns it.


def test_the_keyframe_after_a_frame_is_not_decoded_for_it(tmp_path):
    write_video(file := str(tmp_path / "a.mp4"), "libx264", {"g": "2"})
    source, fed = ContainerSource(file), []

    class Counting:
        def __getattr__(self, name, stream=source.stream):
            return getattr(stream, name)

        def decode(self, packet, stream=source.stream):
            fed.append(packet and round(packet.pts * source.tick * 30))
            return stream.decode(packet)

    packets = source.container.demux(source.stream)
    source.container = type("Demuxed", (), {"demux": lambda *_: packets, "close": lambda _: None})()
    source.stream = Counting()
    frames = source._frames()
    assert [round(next(frames).pts * source.tick * 30) for _ in range(2)] == [0, 1]
    assert fed == [0, 1, None]


def test_a_history_of_frames_takes_one_seek_in_a_decoder_that_stays_open(tmp_path, monkeypatch):
    write_dataset(tmp_path / "hdf5", (12, 12))
    convert_dataset(tmp_path / "hdf5", tmp_path / "data", to="lerobot", frames="h264", n_workers=1)
    samples = Samples(write_profile(tmp_path, {"image_history": 3, "image_stride": 2}))
    list(samples)
    seeks, seek = [], ContainerSource.seek
    monkeypatch.setattr(ContainerSource, "seek", lambda *a: seeks.append(a[1]) or seek(*a))
    monkeypatch.setattr(av, "open", None)
    for item in samples:
        shown = [read_card(frame) for frame in item["images"]["cam_high"]]
        assert shown == [max(0, item["step"] - back) for back in (4, 2, 0)] and len(seeks) <= 1
        seeks.clear()
