import contextlib
import datetime
import pickle
import random

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from robofeed import DataError, open_dataset
from robofeed.formats.video.decoder import PacketSource
from robofeed.formats.vla import matroska, recording
from robofeed.support.handles import ByteFile
from tests.support import vla
from tests.support.aloha import settle
from tests.support.cards import read_card
from tests.support.round_trip import assert_survives_the_store
from tests.support.vla import write_dataset, write_features

IMAGE = "observation/image"
WRITERS = [
    ("fog_x", "ffv1"),
    ("fog_x", "libsvtav1"),
    ("fog_x", "libx264"),  # The first robodm, which stamps packets as fog_x does.
    ("fog_x", "libx265"),
    ("robodm", "ffv1"),
    ("robodm", "libsvtav1"),
    ("robodm", "libx264"),
    ("robodm", "libx265"),
    ("robodm", "rawvideo"),
]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "output_0.vla"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    file = tmp_path_factory.mktemp("sound") / "output_0.vla"
    write_features(file, vla.episode(0, 6))
    return file.read_bytes()


def replace(file, data):
    file.write_bytes(data)
    settle(file)
    recording._features.cache_clear()  # Two writes can share a size and a tick of the clock.


def read_everything(file):
    episode = open_dataset(file)[0]
    arrays = {key: episode.array(key) for key in episode.keys}
    for camera in episode.cameras:
        for step in range(len(episode)):
            episode.frame(camera, step)
    return arrays, episode.attributes, episode.instruction, episode.control_hz


@pytest.mark.parametrize(("generation", "codec"), WRITERS)
def test_each_generation_and_codec_reads_as_written(file, generation, codec):
    written = vla.episode(0, 34)
    write_features(file, written, generation, codec=codec)
    episode = open_dataset(file)[0]
    assert (len(episode), episode.instruction, episode.cameras) == (34, "task 0", ["image"])
    np.testing.assert_array_equal(episode.state, written["observation/state"], strict=True)
    np.testing.assert_array_equal(episode.action, written["action"], strict=True)
    np.testing.assert_array_equal(episode.array("is_last"), written["is_last"], strict=True)
    for order in (random.Random(0).sample(range(34), 34), range(34), range(33, -1, -1)):
        assert [read_card(episode.frame("image", step)) for step in order] == list(order)
    if generation == "robodm" and codec in ("ffv1", "rawvideo"):
        np.testing.assert_array_equal(episode.array(IMAGE), written[IMAGE])


def test_packets_are_those_that_ffmpeg_finds(file):
    write_features(file, vla.episode(0, 70), times=[700 * step for step in range(70)])
    source = ByteFile(str(file))
    for number, track in enumerate(matroska.read_tracks(source, file.stat().st_size)):
        with av.open(str(file)) as container:
            stream = container.streams[number]
            wanted = [(bytes(p), p.pts) for p in container.demux(stream) if p.size]
            assert track.tags["FEATURE_NAME"] == stream.metadata["FEATURE_NAME"]
        assert [(source.read(p.offset, p.size), p.milliseconds) for p in track.packets] == wanted
    assert number == 4


def test_a_folder_of_files_is_in_natural_order(tmp_path):
    for name in ("b/output_10.vla", "b/output_2.VLA", "a/output_1.vla"):
        write_features(tmp_path / name, {"action": np.zeros((2, 3))})
    dataset = open_dataset(tmp_path)
    assert dataset.format == "vla"
    assert [e.id for e in dataset] == ["a/output_1.vla", "b/output_2.VLA", "b/output_10.vla"]


def test_steps_pair_by_order_and_the_wall_clock_gives_no_rate(file):
    written, times = vla.episode(0, 8), [3, 3, 3, 4, 90, 90, 91, 500]
    write_features(file, written, "fog_x", times=times)
    episode = open_dataset(file)[0]
    np.testing.assert_array_equal(episode.action, written["action"])
    assert [read_card(episode.frame("image", step)) for step in (5, 1, 2, 4)] == [5, 1, 2, 4]
    assert episode.control_hz is None and episode.attributes["packet_times_ms"].tolist() == times


@pytest.mark.parametrize(("late", "rate"), [(0, 30), (5, None)])
def test_only_even_times_give_a_rate(file, late, rate):
    times = [step * 1000 // 30 + late * (step == 4) for step in range(20)]
    write_features(file, {"action": np.zeros((20, 2))}, times=times)
    assert open_dataset(file)[0].control_hz == rate


def test_decoding_goes_on_in_order_and_learns_unflagged_keyframes(file, monkeypatch):
    write_features(file, vla.episode(0, 40), codec="libx264")
    starts, decode = [], PacketSource._decode
    monkeypatch.setattr(PacketSource, "_decode", lambda *a: starts.append(a[-1]) or decode(*a))
    episode = open_dataset(file)[0]
    for step in (*range(40), 23):
        assert read_card(episode.frame("image", step)) == step
    assert starts == [0, 20]


def test_parquet_batches_read_like_pickles(file):
    written = vla.episode(0, 12)
    write_features(file, written, codec="rawvideo", batch=5)
    episode = open_dataset(file)[0]
    np.testing.assert_array_equal(episode.action, written["action"], strict=True)
    np.testing.assert_array_equal(episode.array("is_last"), written["is_last"], strict=True)
    assert (len(episode), episode.instruction) == (12, "task 0")
    assert [read_card(episode.frame("image", step)) for step in (11, 4, 5)] == [11, 4, 5]


def test_depth_is_exact_when_pickled_and_8_bits_from_fog_x(file):
    depth = np.ones((3, 112, 128, 1), np.float32) * np.float32([0.2, 0.4, 0.8]).reshape(3, 1, 1, 1)
    write_features(file, {"action": np.zeros((3, 2)), "observation/depth": depth})
    np.testing.assert_array_equal(open_dataset(file)[0].frame("depth", 1), depth[1], strict=True)
    old = file.with_name("old.vla")
    write_features(old, {"action": np.zeros((3, 2)), "observation/depth": depth}, "fog_x")
    pixels = open_dataset(old)[0].frame("depth", 1)
    assert (pixels.shape, pixels.dtype) == ((112, 128, 1), np.uint8)
    np.testing.assert_allclose(pixels, 0.4 * 255, atol=1)


def test_values_keep_their_type_and_one_added_once_is_an_attribute(file):
    features = {"action": [[1, 2], [3.5, 4]], "reward": [0.1, 0.2], "blob": [b"a\0", b"\0"]}
    tags = {"reward": {"FEATURE_TYPE": "dtype=float32; shape=())"}}
    write_features(file, {"instruction": [b"stack"], **features}, tags=tags)
    episode = open_dataset(file)[0]
    assert {key: episode.array(key).tolist() for key in episode.keys} == features
    assert (episode.instruction, episode.attributes["instruction"]) == ("stack", b"stack")


def test_the_shape_is_not_evaluated_and_pickles_are_restricted(file, tmp_path):
    shape = f"__import__('os').mkdir({str(tmp_path / 'made')!r})"
    tags = {"action": {"FEATURE_TYPE": f"dtype=float32; shape={shape})"}}
    write_features(file, {"action": np.zeros((2, 2))}, tags=tags)
    with pytest.raises(DataError, match="the type of 'action' is not a dtype and a shape"):
        len(open_dataset(file)[0])
    assert not (tmp_path / "made").exists()
    write_features(file, {"action": [1.0, datetime.date(2024, 1, 1)]})
    with pytest.raises(DataError, match=r"'action' does not load at step 1: .*datetime\.date"):
        _ = open_dataset(file)[0].action


def test_tracks_that_disagree_are_named(file):
    written = vla.episode(0, 6)
    written |= {IMAGE: written[IMAGE][:5], "observation/state": [np.zeros(7)] * 5 + [np.zeros(6)]}
    write_features(file, written)
    episode = open_dataset(file)[0]
    with pytest.raises(DataError, match=f"'{IMAGE}' has 5 rows, but the episode has 6 steps"):
        episode.frame("image", 0)
    with pytest.raises(DataError, match=r"shape \(6,\) at step 5, but \(7,\) at step 0"):
        _ = episode.state


@pytest.mark.parametrize(("generation", "codec"), [WRITERS[1], WRITERS[2], WRITERS[6]])
def test_a_frame_that_does_not_decode_shifts_no_other(file, monkeypatch, generation, codec):
    monkeypatch.setattr(recording, "ALWAYS_VERIFIED_BYTES", 0)
    written = vla.episode(0, 20)
    write_features(file, written, generation, codec=codec)
    packet = matroska.read_tracks(ByteFile(str(file)), file.stat().st_size)[0].packets[3]
    data = bytearray(file.read_bytes())
    data[packet.offset : packet.offset + packet.size] = bytes(packet.size)
    replace(file, data)
    episode, shown = open_dataset(file)[0], {}
    for step in range(20):
        try:
            shown[step] = read_card(episode.frame("image", step))
        except DataError as error:
            assert f"frame {step} of '{IMAGE}' does not decode" in str(error)
    assert len(shown) < 20 and all(step == card for step, card in shown.items())
    np.testing.assert_array_equal(episode.action, written["action"])


def test_a_flipped_bit_in_a_value_fails_its_checksum(file, sound, monkeypatch):
    at = sound.index(pickle.dumps(vla.episode(0, 6)["action"][3])[-20:])
    replace(file, sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
    with pytest.raises(DataError, match="does not match its checksum"):
        _ = open_dataset(file)[0].action
    monkeypatch.setattr(recording, "ALWAYS_VERIFIED_BYTES", 0)
    large = open_dataset(file)[0]
    assert len(large) == 6
    with pytest.raises(DataError, match="does not match its checksum"):
        large._reader.recording.verify()


def test_a_cut_file_is_never_taken_for_a_short_episode(file, sound):
    for length in (*range(0, len(sound), 97), len(sound) - 1):
        replace(file, sound[:length])
        with pytest.raises(DataError, match=r"output_0\.vla: .*(truncated|empty)"):
            len(open_dataset(file)[0])


def test_other_files_are_refused(file):
    replace(file, b"not a video")
    with pytest.raises(DataError, match="not a Matroska file"):
        len(open_dataset(file)[0])
    with av.open(str(file), "w", format="matroska") as container:
        stream = container.add_stream("ffv1", width=16, height=16)
        container.mux(stream.encode(av.VideoFrame(16, 16)))
    settle(file)
    with pytest.raises(DataError, match="no track has a FEATURE_NAME"):
        len(open_dataset(file)[0])


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.randoms(use_true_random=True))
def test_altered_bytes_read_or_give_a_data_error(file, sound, monkeypatch, rng):
    monkeypatch.setattr(recording, "ALWAYS_VERIFIED_BYTES", 0)
    altered = bytearray(sound)
    for _ in range(rng.randint(1, 3)):
        altered[rng.randrange(len(sound))] = rng.randrange(256)
    replace(file, altered)
    with contextlib.suppress(DataError):
        read_everything(file)


@pytest.mark.parametrize("generation", vla.GENERATIONS)
def test_everything_survives_the_store(tmp_path, generation):
    write_dataset(tmp_path / "source", generation=generation)
    assert_survives_the_store(tmp_path / "source", tmp_path / "store")
