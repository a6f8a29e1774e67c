"""What goes into a store comes out, as each format's own library reads the source."""

import av
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from robofeed import open_dataset
from robofeed.images import frames
from robofeed.images.recoding import Frames
from tests.store.helpers import cli, store_of, stored_bytes
from tests.support import aloha, hdf5_layouts, lerobot, vla
from tests.support.cards import card, read_card
from tests.support.round_trip import assert_survives_the_store


@pytest.mark.parametrize(
    "name", ["maniskill_pickcube", "robosuite_sawyer_lift", "robosuite_baxter_peg"]
)
def test_public_hdf5_is_as_h5py_reads_it(shared_data, tmp_path, name):
    store_of(shared_data / name, tmp_path / "store", verify=True)
    episodes = open_dataset(tmp_path / "store")
    assert len(episodes) == 2
    for episode in episodes:
        file, _, path = episode.id.partition("/")
        with h5py.File(shared_data / name / file) as root:
            group, keys = root[path], []
            group.visit(keys.append)
            arrays = {k: group[k][()] for k in keys if isinstance(group[k], h5py.Dataset)}
            assert set(episode.keys) == set(arrays)
            for key, values in arrays.items():
                np.testing.assert_array_equal(episode.array(key), values, strict=True)
            for key, value in group.attrs.items():
                assert episode.attributes[key] == value


def test_public_rlds_is_as_tfds_reads_it(shared_data, tmp_path, tfds):
    store_of(shared_data / "bridge_rlds", tmp_path / "store")
    stored = {episode.id: episode for episode in open_dataset(tmp_path / "store")}
    builder = tfds.builder_from_directory(shared_data / "bridge_rlds/1.0.0")
    read = builder.as_dataset(
        split="train+val",
        decoders={"steps": tfds.decode.SkipDecoding()},
        read_config=tfds.ReadConfig(add_tfds_id=True),
    )
    for theirs in tfds.as_numpy(read):
        ours, steps = stored.pop(theirs["tfds_id"].decode()), theirs["steps"]
        for key in ("action", "reward", "is_first", "language_instruction", "language_embedding"):
            np.testing.assert_array_equal(ours.array(key), steps[key], strict=True)
        np.testing.assert_array_equal(ours.state, steps["observation"]["state"])
        for name in ("image_0", "image_1", "image_2", "image_3"):
            encoded = [
                ours._reader.encoded(ours._reader.camera(name), step) for step in range(len(ours))
            ]
            assert encoded == steps["observation"][name].tolist()
        for key, value in theirs["episode_metadata"].items():
            assert ours.attributes[f"episode_metadata/{key}"] == value
    assert not stored
    assert len(open_dataset(tmp_path / "store", split="val")) == 25


def test_public_lerobot_is_as_pyarrow_and_pyav_read_it_and_no_larger(shared_data, tmp_path):
    source = shared_data / "franka_lerobot_v21"
    done = store_of(source, tmp_path / "store")
    assert done.size < stored_bytes(source)
    assert "kept as av1 video" in done.notes[0]
    for episode in open_dataset(tmp_path / "store"):
        table = pq.read_table(source / f"data/chunk-000/{episode.id}.parquet")
        assert episode.keys == table.column_names
        for key in episode.keys:
            assert episode.array(key).tolist() == table[key].to_pylist()
        with av.open(source / f"videos/chunk-000/video.ego_view/{episode.id}.mp4") as video:
            for step, frame in zip(range(24), video.decode(video=0), strict=False):
                if step % 11 == 1:
                    wanted = frame.to_ndarray(format="rgb24")
                    np.testing.assert_array_equal(episode.frame("ego_view", step), wanted)


VIDEOS = {
    "v2.1-av1": lambda folder: lerobot.write_dataset(folder, codec="libsvtav1"),
    "v3.0-h264": lambda folder: lerobot.write_dataset(folder, (13, 24, 9), "v3.0", card_stride=50),
    "v3.0-hevc": lambda folder: lerobot.write_dataset(
        folder, (19, 24), "v3.0", card_stride=50, codec="libx265"
    ),
    "robodm": vla.write_dataset,
    "fog_x": lambda folder: vla.write_dataset(folder, generation="fog_x"),
}


@pytest.mark.parametrize("kind", VIDEOS)
def test_video_stays_video_in_any_order_of_reading_and_through_another_store(tmp_path, kind):
    VIDEOS[kind](tmp_path / "data")
    assert_survives_the_store(tmp_path / "data", tmp_path / "store")
    store_of(tmp_path / "store", tmp_path / "again", verify=True)
    source, again = open_dataset(tmp_path / "data"), open_dataset(tmp_path / "again")
    for number, episode in enumerate(again):
        (name,) = episode.cameras
        assert frames.is_video(episode._reader.camera(name))
        first = read_card(source[number].frame(name, 0))
        for step in np.random.default_rng(0).permutation(len(episode)):
            assert read_card(episode.frame(name, step)) == first + step


def test_video_is_unpacked_when_asked(tmp_path):
    lerobot.write_dataset(tmp_path / "data")
    done = store_of(tmp_path / "data", tmp_path / "store", frames=Frames("lossless"), verify=True)
    assert "takes far more space" in done.notes[0]
    episode = open_dataset(tmp_path / "store")[1]
    assert episode._reader.camera("top").codec == frames.LOSSLESS
    wanted = open_dataset(tmp_path / "data")[1].frame("top", 4)
    np.testing.assert_array_equal(episode.frame("top", 4), wanted)


def test_attributes_and_arrays_of_every_type(tmp_path):
    text = h5py.string_dtype()
    padded = np.dtype([("a", "u1"), ("b", ">f8", (2,)), ("c", [("d", "S3")])], align=True)
    values = {
        **{np.dtype(code).name: np.arange(3).astype(code) for code in "?bHiQefdFD"},
        "scalar": np.float16(0.1),
        "largest": np.uint64(2**64 - 1),
        "nan": np.array([np.nan, -0.0, np.inf]),
        "text": "grüße <b>",
        "fixed": np.array([b"a\0b", b""]),
        "texts": np.array([["a", "é"], ["", "c"]], text),
        "opaque": np.void(b"\0\1\0"),
        "none": np.zeros((0, 3)),
        "enum": np.array([1, 0], h5py.enum_dtype({"A": 0, "B": 1}, "i1")),
        "record": np.array([(1, (2, 3), (b"x",))], padded),
        "record with text": np.array([(1, "one"), (2, "two")], [("n", "i4"), ("s", text)]),
        "ragged": np.array([np.arange(2), np.arange(3)], h5py.vlen_dtype(int)),
        "mask": np.zeros((40, 64, 64), np.int32),
    }
    file = tmp_path / "data/episode_0.hdf5"
    aloha.write_episode(file, cameras=(), **{f"x/{key}": value for key, value in values.items()})
    with h5py.File(file, "a") as root:
        root.attrs.update({key: value for key, value in values.items() if key != "mask"})
    aloha.settle(file)
    assert store_of(file.parent, tmp_path / "store", verify=True).size < values["mask"].nbytes
    (episode,) = open_dataset(tmp_path / "store")
    with h5py.File(file) as root:
        pairs = [(episode.attributes[key], value) for key, value in root.attrs.items()]
        pairs += [(episode.array(f"x/{key}"), root["x"][key][...]) for key in values]
    for ours, theirs in pairs:
        assert type(ours) is type(theirs)
        if not isinstance(theirs, str):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            ours, theirs = ours.tolist(), theirs.tolist()
        assert repr(ours) == repr(theirs)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 5, 1), (6, 9, 3)])
def test_the_lossless_codec_keeps_every_bit(dtype, shape):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    pixels = np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)[::-1]
    camera = frames.Camera("c", "c", frames.LOSSLESS, *shape[:2])
    unpacked = frames.decompress(packed := frames.encode(pixels), camera)
    assert (unpacked.dtype, unpacked.shape, unpacked.tobytes()) == (dtype, shape, pixels.tobytes())
    with pytest.raises(ValueError):
        frames.decompress(packed[:-2], camera)


@pytest.fixture
def with_depth(tmp_path):
    depth = np.random.default_rng(0).integers(2**16, size=(6, 48, 64)).astype(np.uint16)
    arrays = {
        **aloha.episode_arrays(0, 6),
        "observations/images/swapped": aloha.padded_jpegs([card(step) for step in range(6)]),
        "observations/images/raw": np.stack([card(step) for step in range(6)]),
        "observations/images_depth/top": depth,
    }
    hdf5_layouts.write_file(tmp_path / "data/episode_0.hdf5", arrays)
    return depth


@pytest.mark.parametrize(
    ("flags", "codec", "half"),
    [
        ("--frames jpeg", "jpeg", False),
        ("--frames jpeg --quality 60 --resize 24x32", "jpeg", True),
        ("--resize 24x32", frames.LOSSLESS, True),
        ("--frames raw", "raw", False),
        ("--frames raw --resize 24x32", "raw", True),
    ],
)
def test_jpeg_and_resize_keep_colour_and_leave_depth_exact(
    tmp_path, with_depth, flags, codec, half
):
    assert cli(tmp_path / "data", tmp_path / "store", "--verify", *flags.split()) == 0
    (episode,) = open_dataset(tmp_path / "store")
    for name in ("swapped", "raw"):
        assert episode._reader.camera(name).codec == codec
        assert episode.frame(name, 5).shape == ((24, 32, 3) if half else (48, 64, 3))
        assert [read_card(episode.frame(name, step)) for step in range(6)] == list(range(6))
    wanted = with_depth[3, 1::2, 1::2] if half else with_depth[3]
    np.testing.assert_array_equal(episode.frame("top_depth", 3)[..., 0], wanted, strict=True)
    # A recipe's word on the channels means the same after the conversion as before.
    (blue,) = open_dataset(tmp_path / "store", {"channel_order": "rgb"})
    assert read_card(blue.frame("swapped", 2)[..., ::-1]) == 2


def test_a_jpeg_is_encoded_again_only_for_a_given_quality(tmp_path, with_depth):
    def first(folder):
        episode = open_dataset(tmp_path / folder)[0]
        return episode._reader.encoded(episode._reader.camera("swapped"), 0)

    store_of(tmp_path / "data", tmp_path / "plain", frames=Frames("jpeg"))
    store_of(tmp_path / "data", tmp_path / "low", frames=Frames("jpeg", 20))
    assert first("plain") == first("data")
    (tmp_path / "low.jpg").write_bytes(first("low"))
    assert Image.open(tmp_path / "low.jpg").quantization[0][0] == 40  # libjpeg's 16, at 20.
