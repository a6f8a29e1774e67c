"""Every stage and feed obeys a file of decisions, and no source or store is changed by it."""

import json

import h5py
import numpy as np
import pytest

import robofeed
from robofeed import DataError, UsageError
from robofeed.cli import main
from robofeed.data.deciding import stamped
from robofeed.data.decision_editing import edit_decisions
from robofeed.data.decisions import Decision
from robofeed.data.episode import reader_of
from tests.data.lab import Lab
from tests.support import aloha
from tests.support.cards import card, read_card


def decide(folder, text):
    (file := folder / "decisions.yaml").write_text(text)
    return file


@pytest.mark.parametrize("feed", ["source", "store"])
def test_the_loader_the_statistics_and_the_list_agree(tmp_path, feed):
    lab = Lab(tmp_path, feed=feed, decisions="decisions.yaml")
    lab.record_many("pour", 3), lab.record("wipe/episode_0.hdf5", steps=20)
    decide(tmp_path, "episodes:\n  pour/episode_1.hdf5: {drop: yes, note: dropped the cup}\n")
    if feed == "store":
        lab.convert()
    assert lab.counted() == [1, 3, 4]
    reason = lab.episodes()["pour/episode_1.hdf5"]["reason"]
    assert reason == "dropped by a decision: dropped the cup"

    decide(
        tmp_path,
        "episodes:\n  wipe/*: {keep: [[1, 4], [9, 15]], tags: night}\n"
        "  episode_2.hdf5: {tags: [night, blurred]}\n",
    )
    assert lab.counted() == [1, 2, 3, 4]  # The store had kept the dropped one.
    assert lab.episodes()["wipe/episode_0.hdf5"]["steps"] == 9
    assert lab.counted(tags=["night"]) == [3, 4]
    assert lab.counted(tags={"exclude": "blurred"}) == [1, 2, 4]


@pytest.fixture
def swapped(tmp_path):
    """One episode, whose camera `left` shows the step and whose `right` shows 100 more."""
    file = tmp_path / "data" / "a.hdf5"
    right = {"observations/images/right": np.stack([card(100 + step) for step in range(20)])}
    arrays = aloha.write_episode(file, steps=20, cameras=("left",), jpeg=False, width=2, **right)
    entry = (
        "{keep: [1:5, 10:], lag: {left: 2}, cameras: {left: right, right: left}, instruction: 42}"
    )
    return arrays, decide(
        tmp_path, f"episodes:\n  a.hdf5: {entry}\n".replace("1:5, 10:", "'1:5', '10:'")
    )


def test_an_episode_is_cut_relabelled_swapped_and_shifted(tmp_path, swapped):
    arrays, file = swapped
    episode, rows = (
        robofeed.open_dataset(tmp_path / "data", decisions=file)[0],
        [1, 2, 3, 4, *range(10, 18)],
    )
    assert episode.recorded_steps.tolist() == rows and episode.instructions == ("42",) * 12
    assert np.array_equal(episode.action, arrays["action"][rows])
    assert [read_card(episode.frame("left", t)) for t in range(12)] == [r + 102 for r in rows]
    assert [read_card(episode.frame("right", t)) for t in range(12)] == rows
    assert read_card(episode.array("observations/images/left")[3]) == 3


def test_no_window_crosses_a_cut(tmp_path, swapped):
    arrays, file = swapped
    sample = {"action_chunk": 3, "state_history": 3, "min_steps": 1}
    samples = robofeed.Samples(
        {
            "root": str(tmp_path / "data"),
            "output": str(tmp_path / "out"),
            "decisions": str(file),
            "sample": sample,
        }
    )
    by_step = {item["step"]: item for item in map(samples.__getitem__, range(12))}
    last, first = by_step[3], by_step[4]
    assert np.array_equal(last["action"], arrays["action"][[4, 4, 4]])
    assert np.array_equal(first["state"], arrays["observations/qpos"][[10, 10, 10]])
    assert last["action_time_mask"].tolist() == first["state_time_mask"].tolist()[::-1] == [1, 0, 0]
    assert [read_card(frame) for frame in first["images"]["right"]] == [10, 10]


def test_an_export_writes_each_kept_range_as_an_episode(tmp_path, swapped):
    arrays, file = swapped
    command = ["convert", str(tmp_path / "data"), str(tmp_path / "out"), "--to", "hdf5", "--verify"]
    assert main([*command, "--decisions", str(file)]) == 0
    files = sorted((tmp_path / "out").glob("*.hdf5"))
    for written, rows in zip(files, (range(1, 5), range(10, 18)), strict=True):
        with h5py.File(written) as copy:
            assert np.array_equal(copy["action"], arrays["action"][rows])
    copies = robofeed.open_dataset(tmp_path / "out")
    assert [(read_card(e.frame("left", 0)), e.instruction) for e in copies] == [
        (103, "42"),
        (112, "42"),
    ]
    file.write_text(file.read_text().replace("left: 2", "left: 1").replace("10:", "10:18"))
    assert main([*command, "--decisions", str(file)]) != 0  # It is not what the folder holds.


@pytest.mark.parametrize(
    ("entry", "error", "said"),
    [
        ("{keep: [[5, 5]]}", UsageError, r"line 2.*holds no step"),
        ("{keep: [[0, 9], [5, 12]]}", UsageError, "overlap"),
        ("{keep: []}", UsageError, "drop: true"),
        ("{dorp: true}", UsageError, r"(?s)unknown key.*'drop'"),
        ("{keep: [3, 99]}", DataError, "keeps steps up to 99, but it has only 20"),
        ("{lag: {lefty: 1}}", DataError, "names the camera 'lefty'"),
        ("{lag: {left: 30}}", DataError, "leave no step"),
    ],
)
def test_a_wrong_decision_is_named(tmp_path, swapped, entry, error, said):
    file = decide(tmp_path, f"episodes:\n  a.hdf5: {entry}\n")
    with pytest.raises(error, match=said):
        len(robofeed.open_dataset(tmp_path / "data", decisions=file)[0])


def test_a_name_that_matches_nothing_is_warned_of_and_an_id_overrules_a_pattern(tmp_path, caplog):
    aloha.write_dataset(tmp_path / "data", cameras=())
    text = "episodes:\n  episode_1.hdf5: {drop: no}\n  '*': {drop: true}\n  episode_9.hdf5:\n"
    dataset = robofeed.open_dataset(tmp_path / "data", decisions=decide(tmp_path, text))
    assert [episode.id for episode in dataset] == ["episode_1.hdf5"]
    assert "no episode has the name 'episode_9.hdf5'" in caplog.text


@pytest.mark.parametrize("drop", [True, False])
def test_a_recording_that_changed_since_its_decision_is_an_error(tmp_path, drop):
    aloha.write_dataset(data := tmp_path / "data", cameras=())
    decision = stamped(Decision(drop=drop), reader_of(robofeed.open_dataset(data)[1]))
    edit_decisions(file := tmp_path / "decisions.yaml", {"data/episode_1.hdf5": (None, decision)})
    robofeed.convert_dataset(data, tmp_path / "copy", n_workers=1)
    for path in (data, tmp_path / "copy"):
        assert len(robofeed.open_dataset(path, decisions=file)) == 3 - drop
    aloha.write_episode(data / "episode_1.hdf5", 77, cameras=())
    with pytest.raises(DataError, match=r"'episode_1\.hdf5' has changed since it was decided on"):
        robofeed.open_dataset(data, decisions=file)


def test_the_kept_ranges_are_written_as_openpi_reads_them(tmp_path, capsys):
    aloha.write_dataset(data := tmp_path / "data", cameras=())
    text = "episodes:\n  episode_0.hdf5: {keep: [[3, 9], [20, null]]}\n  episode_1.hdf5: {drop: on}"
    command = ["episodes", str(data), "--decisions", str(decide(tmp_path, text))]
    command += ["--openpi-ranges", str(out := tmp_path / "ranges.json")]
    assert main(command) == 1 and "recording_folderpath" in capsys.readouterr().err
    for number in range(3):
        with h5py.File(data / f"episode_{number}.hdf5", "a") as file:
            file.attrs["episode_metadata/recording_folderpath"] = f"gs://lab/{number}/MP4"
            file.attrs["episode_metadata/file_path"] = f"gs://lab/{number}/trajectory.h5"
    assert main(command) == 0
    assert json.loads(out.read_text()) == {
        "gs://lab/0/MP4--gs://lab/0/trajectory.h5": [[3, 9], [20, 40]],
        "gs://lab/2/MP4--gs://lab/2/trajectory.h5": [[0, 50]],
    }
