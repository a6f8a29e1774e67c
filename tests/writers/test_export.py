"""The pipeline: recipes, merging, what is said first, refusals and kills."""

import json
import os
import resource
import subprocess
import sys
from dataclasses import replace

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from robofeed import DataError, PassingFault, RobofeedError, UsageError, open_dataset
from robofeed.convert import pipeline
from robofeed.convert.export import export
from robofeed.convert.run import ConvertRequest, run_conversion
from robofeed.data.runner import Runner
from robofeed.formats.detect import find_dataset
from robofeed.formats.listing import Listing
from robofeed.formats.rlds import tfds
from robofeed.formats.writing import TARGETS
from robofeed.images.recoding import Frames
from robofeed.support import console
from tests.store.helpers import cli, contents
from tests.store.test_interruptions import INTERRUPTED
from tests.support import aloha, lerobot, step_lmdb
from tests.support.cards import read_card


def run(source, destination, to, **options):
    return export([open_dataset(source)._table], destination, to, **{"n_workers": 1, **options})


def test_a_recipe_gives_the_state_action_steps_and_cameras(tmp_path):
    arrays = aloha.write_dataset(tmp_path / "data", (6, 3), cameras=("a", "b"))[0]
    recipe = {
        "state": [{"key": "observations/qpos", "columns": [0, 1]}, "observations/qvel"],
        "action": {"key": "action", "shift": -2},
        "cameras": {"wrist": "b"},
        "instruction": {"text": "wave"},
        "min_steps": 4,
    }
    (file := tmp_path / "recipe.yaml").write_text(json.dumps(recipe))
    assert cli(tmp_path / "data", tmp_path / "out", "--to", "rlds", "--recipe", file) == 0
    (episode,) = open_dataset(tmp_path / "out")
    state = np.hstack([arrays["observations/qpos"][:, :2], arrays["observations/qvel"]])
    assert_array_equal(episode.state, state[2:], strict=True)
    assert_array_equal(episode.action, arrays["action"][:4], strict=True)
    assert_array_equal(episode.array("recorded/action"), arrays["action"][2:], strict=True)
    assert (episode.cameras, episode.instruction) == (["wrist"], "wave")
    assert read_card(episode.frame("wrist", 0)) == 2
    record = json.loads((tmp_path / "out/robofeed.json").read_text())
    assert record["sources"][0]["recipe"]["min_steps"] == 4
    assert "Left out, as the recipe gives them no role: a." in record["notes"]
    assert "Named by their roles: b as wrist." in record["notes"]


@pytest.mark.parametrize(
    ("action", "copied"),
    [
        ([{"key": "action", "columns": "0:6"}, {"key": "action", "columns": "6:14"}], False),
        ([{"key": "action", "columns": "6:14"}, {"key": "action", "columns": "0:6"}], True),
        ([{"key": "action", "columns": "0:13"}], True),
        ([{"key": "action", "scale": 2}], True),
    ],
)
def test_the_recorded_action_is_kept_unless_the_recipe_s_is_the_same(tmp_path, action, copied):
    (arrays,) = aloha.write_dataset(tmp_path / "data", [4], cameras=())
    (file := tmp_path / "recipe.yaml").write_text(json.dumps({"action": action}))
    assert cli(tmp_path / "data", tmp_path / "out", "--to", "hdf5", "--recipe", file) == 0
    (episode,) = open_dataset(tmp_path / "out")
    assert ("recorded/action" in episode.keys) == copied
    recorded = episode.array("recorded/action" if copied else "action")
    assert_array_equal(recorded, arrays["action"], strict=True)


def test_sources_of_different_formats_merge(tmp_path, capsys):
    first = aloha.write_dataset(tmp_path / "a", (4, 3), cameras=("top", "side"), width=6)
    second = lerobot.write_dataset(tmp_path / "b", (5,), frames="image")
    words = (tmp_path / "a", tmp_path / "b", tmp_path / "out", "--to", "lerobot")
    assert cli(*words) == 1
    assert "one size of 'top', but it has 48x64 and 64x96" in capsys.readouterr().err
    assert cli(*words, "--resize", "48x64") == 0
    assert (
        "not every episode has them: observations.qvel, sim, robot_type, side"
        in capsys.readouterr().err
    )
    for episode, arrays in zip(open_dataset(tmp_path / "out"), first + second, strict=True):
        assert_array_equal(episode.action, arrays["action"], strict=True)
        assert read_card(episode.frame("top", 2)) == 2
    assert cli(tmp_path / "a", tmp_path / "a", tmp_path / "twice", "--to", "vla") == 2


def test_widths_must_agree_only_where_the_format_has_one_schema(tmp_path):
    for number, width in enumerate((6, 7)):
        aloha.write_episode(tmp_path / f"data/episode_{number}.hdf5", steps=3, width=width)
    with pytest.raises(UsageError, match=r"it is float32 \[6\] and float32 \[7\]"):
        run(tmp_path / "data", tmp_path / "out", "rlds")
    with pytest.raises(UsageError, match="even height and width"):
        run(tmp_path / "data", tmp_path / "out", "vla", frames=Frames("h264", size=(31, 32)))
    assert os.listdir(tmp_path) == ["data"]
    run(tmp_path / "data", tmp_path / "out", "vla")
    assert [episode.state.shape for episode in open_dataset(tmp_path / "out")] == [(3, 6), (3, 7)]


@pytest.mark.parametrize("to", TARGETS)
def test_odd_values_are_written_or_named_before_the_work(tmp_path, to, capsys):
    blobs = np.array([b"\x80\0a", b"b", b"\xff"])
    odd = {"phase": np.ones(3, complex), "blob": blobs, "half": np.ones((3, 2), "f2")}
    odd["ragged"] = np.array([np.arange(n) for n in (1, 2, 3)], h5py.vlen_dtype(int))
    aloha.write_episode(tmp_path / "data/e.hdf5", steps=3, calibration=np.eye(4), **odd)
    started = []
    console.log_to_terminal()
    run(
        tmp_path / "data",
        tmp_path / "out",
        to,
        verify=True,
        progress=lambda *_: started.append(capsys.readouterr().err),
    )
    (episode,) = open_dataset(tmp_path / "out")
    left_out = next(line for line in started[0].splitlines() if "cannot hold" in line)
    held = {key.rpartition("/")[2] for key in (*episode.keys, *episode.attributes)}
    for key in (*odd, "calibration"):
        assert (key in held) != (key in left_out), key
    as_attribute = "Written as attributes, having no row for each step: calibration" in started[0]
    assert as_attribute == ("calibration" in held)
    if "blob" in held:
        assert episode.array("blob").tolist() == blobs.tolist()


@pytest.mark.parametrize("to", ["rlds", "lerobot"])
def test_a_value_that_starts_as_a_whole_number_keeps_its_fractions(tmp_path, to):
    step_lmdb.write_dataset(tmp_path / "data", (3,))
    step_lmdb.edit(tmp_path / "data", {"reward_0": 0, "reward_1": 0.1, "reward_2": 1})
    run(tmp_path / "data", tmp_path / "out", to)
    assert open_dataset(tmp_path / "out")[0].array("reward").tolist() == [0, 0.1, 1]


def test_held_out_episodes_are_said_to_be_written(tmp_path):
    aloha.write_dataset(tmp_path / "data", (2, 2), cameras=())
    for fraction in (0, 0.5):
        file = tmp_path / "profile.yaml"
        file.write_text(f"root: data\noutput: out{fraction}\nval_fraction: {fraction}\n")
        (done,) = run_conversion(ConvertRequest(file, to="hdf5", n_workers=1), Runner())
        assert done.converted == 2
        assert any("`val_fraction` is not applied" in note for note in done.notes) == bool(fraction)


def test_an_episode_in_no_split_is_said_to_join_the_training_ones(source, tmp_path):
    listing = open_dataset(source)._table
    first, *others = (ref.part for ref in listing)
    divided = [first._replace(entries=(first.entries[0]._replace(splits=("val",)),)), *others]
    done = export(
        [replace(listing, listing=Listing.of(divided))], tmp_path / "out", "rlds", n_workers=1
    )
    assert "though in no split: episode_1.hdf5, episode_2.hdf5." in " ".join(done.notes)
    assert len(open_dataset(tmp_path / "out", split="train")) == 2


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_lerobots_lists_and_statistics_span_the_batches(
    source, originals, tmp_path, to, monkeypatch
):
    monkeypatch.setattr(pipeline, "SMALLEST_SHARD_BYTES", 1)
    run(source, tmp_path / "out", to)
    assert not find_dataset(tmp_path / "out").scan()[1].notes
    info, stats = (
        json.loads((tmp_path / f"out/meta/{n}.json").read_text()) for n in ("info", "stats")
    )
    assert (info["total_frames"], info["splits"]) == (12, {"train": "0:3"})
    for key, name in (("observation.state", "observations/qpos"), ("grid", "grid")):
        rows = np.concatenate([arrays[name] for arrays in originals])
        np.testing.assert_allclose(stats[key]["std"], rows.std(axis=0))
        np.testing.assert_allclose(stats[key]["q10"], np.quantile(rows, 0.1, axis=0))


def test_a_destination_is_never_overwritten(source, tmp_path):
    (tmp_path / "out").mkdir()
    assert run(source, tmp_path / "out", "hdf5").converted == 3
    assert run(source, tmp_path / "out", "hdf5", verify=True).reused == 3
    with pytest.raises(UsageError, match="other settings"):
        run(source, tmp_path / "out", "rlds")
    with pytest.raises(UsageError, match="holds something else"):
        run(source, tmp_path, "hdf5")
    with pytest.raises(UsageError, match="inside the source"):
        run(source, source / "out", "hdf5")
    with h5py.File(tmp_path / "out/episode_1.hdf5", "a") as root:
        root["action"][1, 1] += 1
    with pytest.raises(DataError, match=r"differs in 'action' from its source, episode_1"):
        run(source, tmp_path / "out", "hdf5", verify=True)
    assert os.listdir(tmp_path) == ["out"]


def test_a_second_writer_is_kept_out_and_nothing_shows_meanwhile(source, tmp_path):
    def intrude(done, total):
        assert not (tmp_path / "out").exists()
        with pytest.raises(PassingFault, match="another conversion"):
            run(source, tmp_path / "out", "rlds")

    run(source, tmp_path / "out", "rlds", progress=intrude)
    assert len(open_dataset(tmp_path / "out")) == 3


def test_a_damaged_frame_names_its_file_and_nothing_appears(tmp_path):
    aloha.write_dataset(tmp_path / "data", (3, 3))
    with h5py.File(file := tmp_path / "data/episode_1.hdf5", "a") as root:
        root["observations/images/cam_high"][1, :9] = 7
    aloha.settle(file)
    with pytest.raises(DataError, match=r"episode_1\.hdf5: frame 1 of .* does not decode"):
        run(tmp_path / "data", tmp_path / "out", "hdf5")
    assert not (tmp_path / "out").exists()


def test_an_episode_too_large_for_rlds(source, tmp_path, monkeypatch):
    monkeypatch.setattr(tfds, "MAX_RECORD_BYTES", 1000)
    with pytest.raises(DataError, match="over 2 GB"):
        run(source, tmp_path / "out", "rlds")


@pytest.mark.parametrize("to", TARGETS)
def test_a_write_that_the_disk_refuses_is_a_plain_error(source, tmp_path, to):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200 if to == "zarr" else 20_000, limits[1]))
    try:
        with pytest.raises(RobofeedError, match=r"out: File too large"):
            run(source, tmp_path / "out", to)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "out").exists()
    run(source, tmp_path / "out", to, verify=True)


@pytest.mark.parametrize("to", ["lerobot", "step-lmdb"])
def test_killed_conversions_resume(source, tmp_path, to, monkeypatch):
    monkeypatch.setattr(pipeline, "SMALLEST_SHARD_BYTES", 1)
    subprocess.run([sys.executable, INTERRUPTED, source, tmp_path, to, "8"], check=True)
    wanted, reused = contents(tmp_path / "whole"), set()
    for number in map(str, range(8)):
        assert not (tmp_path / number).exists() or contents(tmp_path / number) == wanted
        reused.add(run(source, tmp_path / number, to).reused)
        assert contents(tmp_path / number) == wanted
    assert reused & {1, 2}
    assert not list(tmp_path.glob(".*"))


def test_workers_write_the_same_files(source, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SMALLEST_SHARD_BYTES", 1)
    files = []
    for n_workers in (1, 2):
        run(source, out := tmp_path / str(n_workers) / "out", "rlds", n_workers=n_workers)
        files.append({file.name: file.read_bytes() for file in out.glob("1.0.0/*")})
    assert files[0] == files[1] and len(files[0]) == 5


def test_an_empty_task_is_said_first(tmp_path, capsys):
    aloha.write_episode(tmp_path / "data/told.hdf5", steps=3, instruction="Fold it.")
    aloha.write_episode(tmp_path / "data/untold.hdf5", steps=3)
    assert cli(tmp_path / "data", tmp_path / "out", "--to", "lerobot-v2.1") == 0
    assert "so the task is empty: untold.hdf5." in " ".join(capsys.readouterr().err.split())
