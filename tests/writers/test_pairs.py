"""From every format to every other."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from robofeed import open_dataset
from robofeed.convert.export import export
from robofeed.convert.store import convert_table
from robofeed.formats.base import as_text
from robofeed.formats.writing import TARGETS
from robofeed.images.recoding import Frames
from tests.support import aloha, hdf5_layouts, lerobot
from tests.support.cards import card, read_card

FORMATS = ("store", *TARGETS)


def write(source, destination, to, **options):
    listing = open_dataset(source)._table
    if to == "store":
        return convert_table(listing, destination, verify=True, n_workers=1, **options)
    return export([listing], destination, to, verify=True, n_workers=1, **options)


@pytest.fixture(scope="module")
def written(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for to in FORMATS:
        write(source, folder / to, to)
    return folder


@pytest.mark.parametrize("second", FORMATS)
@pytest.mark.parametrize("first", FORMATS)
def test_every_pair(written, originals, tmp_path, first, second):
    write(written / first, tmp_path / "out", second)
    for number, (episode, arrays) in enumerate(
        zip(open_dataset(tmp_path / "out"), originals, strict=True)
    ):
        assert_array_equal(episode.state, arrays["observations/qpos"], strict=True)
        assert_array_equal(episode.action, arrays["action"], strict=True)
        for key in ("count", "grid", "done"):
            assert_array_equal(episode.array(key), arrays[key], strict=True)
        assert list(map(as_text, episode.array("note"))) == list(map(as_text, arrays["note"]))
        assert episode.instruction == arrays["instruction"]
        (score,) = (value for key, value in episode.attributes.items() if key.endswith("score"))
        assert score == number / 3
        if not {"rlds", "step-lmdb"} & {first, second}:
            assert episode.control_hz == 25
        colour, depth = sorted(episode.cameras, key=lambda name: "depth" in name)
        for step in range(len(episode)):
            wanted = arrays["observations/images_depth/top"][step, ..., None]
            assert_array_equal(episode.frame(depth, step), wanted, strict=True)
            pixels = episode.frame(colour, step)
            assert read_card(pixels) == 10 * number + step
            if "step-lmdb" not in (first, second):
                assert_array_equal(pixels, arrays["observations/images/top"][step])


@pytest.mark.parametrize("to", TARGETS)
def test_swapped_and_upside_down_frames_arrive_upright(tmp_path, to):
    frames = aloha.padded_jpegs([card(step)[::-1] for step in range(4)])
    depth = np.random.default_rng(0).random((4, 48, 64), np.float32)
    cameras = {"observations/images/top": frames, "observations/images_depth/top": depth}
    hdf5_layouts.write_file(tmp_path / "data/e.hdf5", {**aloha.episode_arrays(0, 4), **cameras})
    (before,) = dataset = open_dataset(tmp_path / "data", {"flip": "vertical"})
    notes = export([dataset._table], tmp_path / "out", to).notes
    (after,) = open_dataset(tmp_path / "out")
    colour, depth_name = sorted(after.cameras, key=lambda name: "depth" in name)
    assert [read_card(after.frame(colour, step)) for step in range(4)] == [0, 1, 2, 3]
    assert_array_equal(after.frame(depth_name, 2)[..., 0], depth[2, ::-1], strict=True)
    exact = np.array_equal(after.frame(colour, 3), before.frame("top", 3))
    assert exact == (to != "step-lmdb") != any("Lossy" in note for note in notes)


@pytest.mark.parametrize(
    ("to", "codec"),
    [("vla", "av1"), ("vla", "h264"), ("lerobot", "av1"), ("rlds", "jpeg"), ("lerobot", "jpeg")],
)
def test_lossy_frames_are_announced_and_keep_their_step(source, tmp_path, to, codec):
    done = write(source, tmp_path / "out", to, frames=Frames(codec, 80, (64, 96)))
    assert f"Lossy, as {codec} at quality 80: top." in done.notes
    for number, episode in enumerate(open_dataset(tmp_path / "out")):
        assert episode._reader.camera("top").codec == codec
        assert episode.frame("top", 0).shape == (64, 96, 3)
        steps = range(len(episode))[::-1]
        assert [read_card(episode.frame("top", t)) - 10 * number for t in steps] == list(steps)


@pytest.mark.parametrize("to", ["rlds", "lerobot"])
def test_public_jpegs_and_splits_are_kept(shared_data, tmp_path, to):
    listing = open_dataset(shared_data / "bridge_rlds")._table
    export([listing], tmp_path / "out", to, n_workers=1)
    before = open_dataset(shared_data / "bridge_rlds", split="val")
    for old, new in zip(before, open_dataset(tmp_path / "out", split="val"), strict=True):
        assert new._reader.encoded(new._reader.camera("image_1"), 9) == old._reader.encoded(
            old._reader.camera("image_1"), 9
        )
        assert_array_equal(new.action, old.action, strict=True)


def test_a_task_that_changes_within_an_episode_is_kept(tmp_path):
    episodes = [
        lerobot.episode(0, 4) | {"task_index": np.array([0, 0, 1, 1])},
        lerobot.episode(1, 3),
    ]
    lerobot.write_episodes(tmp_path / "data", episodes, frames="image")
    write(tmp_path / "data", tmp_path / "v3", "lerobot")
    write(tmp_path / "v3", tmp_path / "rlds", "rlds")
    assert open_dataset(tmp_path / "v3")[0].keys == [
        "observation.state",
        "action",
        "timestamp",
        "frame_index",
        "episode_index",
        "index",
        "task_index",
    ]
    texts = open_dataset(tmp_path / "rlds")[0].array("language_instruction").tolist()
    assert texts == [b"task 0", b"task 0", b"task 1", b"task 1"]


@pytest.mark.parametrize("keys", [("joints",), ("action",), ("state/arm", "vision/top/matrix")])
def test_hdf5_without_alohas_keys_reads_back_in_its_true_colours(tmp_path, keys):
    arrays = {key: np.ones((3, 2)) for key in keys}
    frames = np.stack([card(step) for step in range(3)])
    hdf5_layouts.write_file(tmp_path / "data/e.hdf5", {**arrays, "pictures/top": frames})
    write(tmp_path / "data", tmp_path / "out", "hdf5", frames=Frames("jpeg"))
    assert read_card(open_dataset(tmp_path / "out")[0].frame("top", 2)) == 2
