"""Replay buffers that the `zarr` library wrote, and those that it reads from `--to zarr`."""

import json
import os
import shutil
import sys
from functools import partial

import imagecodecs
import numcodecs
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from robofeed import convert_dataset, open_dataset, open_mixture
from robofeed.cli import main
from robofeed.errors import DataError, UsageError
from robofeed.formats.detect import find_dataset, find_datasets
from tests.support import aloha, npz
from tests.support.cards import card, read_card
from tests.support.zarr import LENGTHS, make_arrays, write_buffer

ARRAYS = make_arrays()
STEPS = sum(LENGTHS)
UMI_JPEG_XL = {
    **dict.fromkeys(("decodingspeed", "distance", "effort", "index", "keeporientation")),
    **dict.fromkeys(("photometric", "planar", "usecontainer")),
    "id": "imagecodecs_jpegxl",
    "level": 99,
    "lossless": False,
    "numthreads": 1,
}


def joined(path, key):
    return np.concatenate([episode.array(key) for episode in open_dataset(path)])


def settled(path):
    for file in path.rglob("*"):
        os.utime(file, (1e9, 1e9))
    return path


def edit_metadata(file, **changes):
    """Rewrite metadata with sorted keys, as zarr-python 2 writes it."""
    file.write_text(json.dumps(json.loads(file.read_text()) | changes, sort_keys=True))


def notes(path):
    return "\n".join(find_dataset(path).scan()[1].notes)


@pytest.mark.parametrize("name", ["push.zarr", "push.zarr.zip"])
@pytest.mark.parametrize(
    ("version", "settings"),
    [
        (2, {}),
        (2, {"img": {"chunks": (5, 4, 4, 1), "order": "F"}}),
        (2, {"state": {"chunk_key_encoding": {"name": "v2", "separator": "/"}}}),
        (3, {}),
        (3, {"img": {"chunks": (1, 8, 10, 3), "shards": (7, 8, 10, 3)}}),
    ],
)
def test_each_episode_has_its_own_rows(tmp_path, name, version, settings):
    path = write_buffer(tmp_path / name, version=version, settings=settings)
    episodes = list(open_dataset(path))
    assert tuple(map(len, episodes)) == LENGTHS and not notes(path)
    assert_array_equal(np.concatenate([e.state for e in episodes]), ARRAYS["state"], strict=True)
    assert_array_equal(np.concatenate([e.action for e in episodes]), ARRAYS["action"], strict=True)
    assert_array_equal(joined(path, "img"), ARRAYS["img"].astype("u1"), strict=True)


@pytest.mark.parametrize(
    ("compressor", "codec"),
    [
        (UMI_JPEG_XL, "raw"),
        ({"id": "imagecodecs_jpeg2k", "level": 50, "numthreads": None, "verbose": 0}, "raw"),
        ({"id": "imagecodecs_jpeg", "level": 90}, "jpeg"),
    ],
)
def test_umi_with_its_image_codecs(tmp_path, compressor, codec):
    rng, widths = np.random.default_rng(0), {"eef_pos": 3, "eef_rot_axis_angle": 3}
    widths["gripper_width"] = 1
    pose = {f"robot{n}_{k}": rng.random((4, w), "f4") for n in (0, 1) for k, w in widths.items()}
    frames = np.stack([card(step) for step in range(4)])
    path = write_buffer(tmp_path / ".cup", {**pose, "camera0_rgb": frames}, (1, 3), rows=1)
    name = compressor["id"].removeprefix("imagecodecs_")
    encode = getattr(imagecodecs, f"{name}_encode")
    for step, frame in enumerate(frames):
        (path / f"data/camera0_rgb/{step}.0.0.0").write_bytes(encode(frame, compressor["level"]))
    edit_metadata(path / "data/camera0_rgb/.zarray", compressor=compressor)
    shutil.make_archive(str(tmp_path / "cup.zarr"), "zip", tmp_path, ".cup")

    episode = open_dataset(tmp_path)["cup.zarr.zip/episode_1"]
    assert_array_equal(episode.state, np.hstack(list(pose.values()))[1:], strict=True)
    assert_array_equal(episode.action, episode.state)
    wanted = getattr(imagecodecs, f"{name}_decode")(encode(frames[3], compressor["level"]))
    assert_allclose(episode.frame("camera0_rgb", 2), wanted, atol=3 * (codec == "jpeg"))
    assert episode._reader.recording.cameras["camera0_rgb"].codec == codec


def test_an_image_codec_in_format_3(tmp_path):
    frames = ARRAYS["img"].astype("u1")
    path = write_buffer(tmp_path / "a.zarr", {**ARRAYS, "img": frames}, version=3, rows=1)
    for step, frame in enumerate(frames):
        (path / f"data/img/c/{step}/0/0/0").write_bytes(imagecodecs.jpegxl_encode(frame))
    codec = {"name": "imagecodecs_jpegxl", "configuration": {"lossless": True}}
    edit_metadata(path / "data/img/zarr.json", codecs=[codec])
    assert_array_equal(joined(path, "img"), frames, strict=True)


def test_what_is_a_camera_and_what_is_an_attribute(tmp_path):
    pixels = ARRAYS["img"].astype("u1")
    arrays = {
        "agent_pos": ARRAYS["state"].astype(">f4"),
        "action": ARRAYS["action"],
        "head_camera": np.moveaxis(pixels, -1, 1),
        "depth": ARRAYS["img"][..., 0] / 7,
        "scaled": ARRAYS["img"] / 255,
        "point_cloud": np.ones((STEPS, 16, 3), "f4"),
    }
    meta = {"success": [True, False, True], "fps": 15, "task": ["push", "pull", "lift"]}
    episode = open_dataset(path := write_buffer(tmp_path / "a.zarr", arrays, meta=meta))[1]
    assert sorted(episode.cameras) == ["depth", "head_camera"]
    assert "'scaled' is an array and no camera" in notes(path)
    assert_array_equal(episode.state, ARRAYS["state"][5:8], strict=True)
    assert_array_equal(episode.frame("head_camera", 1), pixels[6], strict=True)
    assert_array_equal(episode.frame("depth", 1)[..., 0], arrays["depth"][6], strict=True)
    assert (episode.instruction, episode.control_hz) == ("pull", 15)
    assert not episode.attributes["success"]


def test_a_later_frame_that_is_not_whole_numbers_is_never_rounded(tmp_path):
    arrays = make_arrays((20,))
    arrays["img"][18, 0, 0, 0] = 0.5
    episode = open_dataset(settled(write_buffer(tmp_path / "a.zarr", arrays, (20,))))[0]
    assert_array_equal(episode.frame("img", 17), arrays["img"][17])
    with pytest.raises(DataError, match="img: row 18 is not whole numbers"):
        episode.frame("img", 18)


def test_a_lost_chunk_is_not_read_as_zeros_in_silence(tmp_path):
    path = write_buffer(tmp_path / "a.zarr")
    (path / "data/action/2.0").unlink()
    assert "'data/action' lacks 1 of its 3 chunks, which read as its fill value" in notes(path)
    edit_metadata(path / "data/action/.zarray")
    dataset = open_dataset(settled(path))
    assert_array_equal(dataset[0].action, ARRAYS["action"][:5])
    with pytest.raises(DataError, match=r"data/action: .*the chunk '2\.0' is missing"):
        _ = dataset[2].action


def test_a_finding_names_its_episode_and_no_metadata_file(tmp_path, capsys):
    path = write_buffer(tmp_path / "a.zarr")
    zarr.open_array(path / "data/action")[0, 0] = np.nan
    assert main(["check", str(settled(path))]) == 1
    assert "\n    episode_0: " in (report := capsys.readouterr().out) and ".zarray" not in report


def cut(file):
    file.write_bytes(file.read_bytes()[:-3])


def pickled(path):
    edit_metadata(path / "data/action/.zarray", dtype="|O", filters=[{"id": "pickle"}])


def ends(*values):
    return lambda path: zarr.open_array(path / "meta/episode_ends").__setitem__(..., values)


POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 99\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: cut(path / "data/action/0.0"), "the chunk '0.0' is truncated"),
        (lambda path: cut(path / "data/action/.zarray"), "is not Zarr's JSON"),
        (lambda path: (path / "data/action/.zarray").unlink(), "with its hidden files"),
        (lambda path: (path / "data/action/0.0").write_text(POINTER), "git lfs pull"),
        (lambda path: shutil.rmtree(path / "meta"), "this Zarr is no replay buffer"),
        (pickled, "it holds pickles"),
        (ends(5, 3, 4), "falls from 5 to 3"),
        (ends(5, 8, 13), "has 12 rows, but the episode ends at 13"),
    ],
)
def test_damage_is_named(tmp_path, damage, message):
    blosc = {"action": {"compressors": numcodecs.Blosc()}}
    damage(path := write_buffer(tmp_path / "a.zarr", settings=blosc))
    with pytest.raises(DataError, match=message):
        joined(settled(path), "action")


def test_a_damaged_archive_can_be_excluded(tmp_path):
    write_buffer(tmp_path / "a.zarr.zip")
    aloha.truncate(write_buffer(tmp_path / "b.zarr.zip"))
    with pytest.raises(DataError, match=r"b\.zarr\.zip: it does not unzip: it is truncated"):
        joined(tmp_path, "action")
    (dataset,) = open_mixture({"root": str(tmp_path), "exclude": ["b.zarr.zip"]}).values()
    assert len(dataset) == 3


def test_a_chunk_that_is_rewritten_in_place_reaches_the_store(tmp_path):
    path = settled(write_buffer(tmp_path / "a.zarr"))
    convert_dataset(path, tmp_path / "store", n_workers=1)
    zarr.open_array(path / "data/action")[6] = 9
    assert main(["convert", str(path), str(tmp_path / "store"), "--replace"]) == 0
    assert open_dataset(tmp_path / "store")["episode_1"].action[1].tolist() == [9, 9]


def test_without_the_extra_it_is_detected_and_the_error_names_the_extra(tmp_path, monkeypatch):
    path = write_buffer(tmp_path / "a.zarr")
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert find_dataset(path).format.name == "zarr"
    with pytest.raises(UsageError, match=r"(?s)a\.zarr: .*\[zarr\]"):
        open_dataset(path)


@pytest.mark.parametrize(
    "older", [aloha.write_dataset, partial(npz.write_dataset, arrangement="archive")]
)
@pytest.mark.parametrize("place", ["old", "new.zarr/old"])
def test_beside_an_older_format_it_counts_only_when_named(tmp_path, older, place):
    write_buffer(tmp_path / "new.zarr")
    older(tmp_path / place)
    (found,) = find_datasets(tmp_path)
    assert found.path == tmp_path / place and "new.zarr (zarr)" in found.notes[0]
    assert len(find_datasets(tmp_path, named=["new.zarr"])) == 2


@pytest.mark.slow
def test_push_t(shared_data):
    reference = json.loads((shared_data / "expected-streams.json").read_text())
    ((name, wanted),) = reference["pusht_zarr"].items()
    dataset = open_dataset(path := shared_data / "pusht_zarr")
    assert [len(episode) for episode in dataset] == wanted["episode_lengths"]
    for key in ("state", "action", "keypoint", "n_contacts"):
        means = np.concatenate([episode.array(key) for episode in dataset]).mean(0, dtype="f8")
        assert_allclose(means.ravel(), wanted["arrays"][f"data/{key}"]["column_means"])
    last = zarr.open_array(path / name / "data/img", mode="r")[-49:]
    assert_array_equal(dataset[-1].array("img"), last.astype("u1"), strict=True)


@pytest.mark.parametrize("frames", ["keep", "jpeg"])
def test_the_library_reads_what_is_written(tmp_path, frames, monkeypatch):
    monkeypatch.setattr("robofeed.formats.zarr.writer._CHUNK_BYTES", 4 * 14 * 4)
    arrays = aloha.write_dataset(tmp_path / "in", (5, 6, 2), instruction="Fold it.")
    out = tmp_path / "out.zarr"
    flags = ["--to", "zarr", "--frames", frames, "--verify", "--n-workers", "1"]
    assert main(["convert", str(tmp_path / "in"), str(out), *flags]) == 0
    root = zarr.open_group(out, mode="r", zarr_format=2)
    assert root["meta/episode_ends"][:].tolist() == [5, 11, 13]
    assert root["meta/instruction"][:].tolist() == ["Fold it."] * 3
    keys = {"state": "observations/qpos", "observations_qvel": "observations/qvel"}
    for key, recorded in {**keys, "action": "action"}.items():
        wanted = np.concatenate([episode[recorded] for episode in arrays])
        assert_array_equal(root["data"][key][:], wanted, strict=True)
    assert not list(root["data"].groups()) and not list(root["meta"].groups())
    assert {array.shape[0] for _, array in root["data"].arrays()} == {13}
    source = open_dataset(tmp_path / "in")[1].frame("cam_high", 2)
    written = root["data/cam_high"][7]
    assert read_card(written) == read_card(source)
    assert np.abs(written - source.astype(int)).mean() <= (3 if frames == "jpeg" else 0)


def test_instructions_that_change_are_kept(tmp_path):
    texts = np.array([b"Reach.", b"Reach.", b"Lift."])
    aloha.write_episode(tmp_path / "in/0.hdf5", steps=3, language_instruction=texts)
    convert_dataset(tmp_path / "in", tmp_path / "out.zarr", to="zarr", n_workers=1)
    assert open_dataset(tmp_path / "out.zarr")[0].instructions == ("Reach.", "Reach.", "Lift.")
