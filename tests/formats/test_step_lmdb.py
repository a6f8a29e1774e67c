import datetime
import multiprocessing
import pickle
import sys

import lmdb
import numpy as np
import pytest

from robofeed import DataError, PassingFault, open_dataset
from robofeed.formats.detect import find_dataset, find_datasets
from tests.support import step_lmdb
from tests.support.aloha import settle
from tests.support.cards import card, read_card
from tests.support.round_trip import assert_survives_the_store
from tests.support.step_lmdb import Tensor, edit, write_dataset

both_spellings = pytest.mark.parametrize("spelling", step_lmdb.SPELLINGS)


def test_the_first_spelling_reads_as_written(tmp_path):
    written = write_dataset(tmp_path)
    dataset = open_dataset(tmp_path)
    assert dataset.format == "step-lmdb" and not find_dataset(tmp_path).scan()[1].notes
    assert [episode.id for episode in dataset] == ["episode_0", "episode_1", "episode_2"]
    for episode, recorded in zip(dataset, written, strict=True):
        np.testing.assert_array_equal(episode.action, recorded["cont_action"], strict=True)
        assert (episode.keys, episode.cameras) == (["cont_action"], ["rgb"])
        assert episode.instruction == recorded["inst"]
        steps = list(range(len(recorded["rgb"])))
        assert [read_card(episode.frame("rgb", step)) for step in steps] == steps
    with pytest.raises(DataError, match=r"there is no state(.|\n)*cont_action"):
        _ = dataset[0].state


def test_the_calvin_spelling_reads_as_written(tmp_path):
    written = write_dataset(tmp_path, spelling="calvin")
    for episode, recorded in zip(open_dataset(tmp_path), written, strict=True):
        np.testing.assert_array_equal(episode.state, recorded["robot_obs"], strict=True)
        np.testing.assert_array_equal(episode.action, recorded["rel_action"], strict=True)
        assert episode.keys == ["abs_action", "done", "rel_action", "robot_obs", "scene_obs"]
        for key in episode.keys:
            np.testing.assert_array_equal(episode.array(key), recorded[key], strict=True)
        for key in ("inst_token", "inst_emb"):
            np.testing.assert_array_equal(episode.attributes[key], recorded[key], strict=True)
        assert episode.cameras == ["rgb_gripper", "rgb_static"]
        assert [read_card(episode.frame(camera, 7)) for camera in episode.cameras] == [7, 7]


def test_values_pickled_by_torch_itself(tmp_path):
    torch = pytest.importorskip("torch", reason="needs the `torch` extra")
    write_dataset(tmp_path, (3,))
    actions = torch.arange(6.0).reshape(3, 2)
    edit(tmp_path, {f"cont_action_{step}": pickle.dumps(actions[step]) for step in range(3)})
    np.testing.assert_array_equal(open_dataset(tmp_path)[0].action, actions.numpy(), strict=True)


@both_spellings
@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("lengths", [(1,), (1, 1, 1), (16, 1, 17, 2, 33)])
def test_episodes_are_found_whatever_their_lengths(tmp_path, spelling, first, lengths):
    write_dataset(tmp_path, lengths, spelling, first_episode=first)
    dataset = open_dataset(tmp_path)
    assert [(len(e), len(e.action)) for e in dataset] == [(n, n) for n in lengths]
    assert [e.instruction for e in dataset] == [f"task {n}" for n in range(len(lengths))]
    assert "inst" in dataset[-1].attributes


def test_a_labs_own_keys_are_read_too(tmp_path):
    write_dataset(tmp_path, (2, 3))
    values = {"success_0": True, "success_1": False, "notes": "by hand"}
    for step in range(5):
        values |= {f"rgb_2_{step}": card(10 + step), f"force_{step}": [step, 0.5]}
    edit(tmp_path, values)
    episode = open_dataset(tmp_path)[1]
    assert episode.array("force").tolist() == [[2, 0.5], [3, 0.5], [4, 0.5]]
    assert read_card(episode.frame("rgb_2", 1)) == 13
    assert episode.attributes == {"inst": "task 1", "success": False}
    assert "such as 'notes'" in find_dataset(tmp_path).scan()[1].notes[0]


def test_nothing_is_written_in_the_source(tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "lock.mdb").unlink()
    before = (tmp_path / "data.mdb").stat().st_mtime_ns
    assert read_card(open_dataset(tmp_path)[1].frame("rgb", 3)) == 3
    assert [(f.name, f.stat().st_mtime_ns) for f in tmp_path.iterdir()] == [("data.mdb", before)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_it_opens_twice_through_a_link_and_in_a_forked_child(tmp_path):
    written = write_dataset(tmp_path / "real")
    (tmp_path / "link").symlink_to(tmp_path / "real")
    first = open_dataset(tmp_path / "real")[0]
    assert len(first) == 12
    second = open_dataset(tmp_path / "link")[1]
    np.testing.assert_array_equal(second.action, written[1]["cont_action"])
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: sys.exit(read_card(first.frame("rgb", 5))), daemon=True)
    child.start()
    child.join()
    assert child.exitcode == 5 and read_card(first.frame("rgb", 6)) == 6


def test_it_opens_beside_a_handle_of_the_users_own(tmp_path):
    write_dataset(tmp_path)
    with lmdb.open(str(tmp_path), readonly=True):
        assert len(open_dataset(tmp_path)[0]) == 12


def test_a_name_that_is_another_name_and_a_number_is_found(tmp_path):
    write_dataset(tmp_path, (2, 3))
    edit(tmp_path, {f"rgb_24680_{step}": card(10 + step) for step in range(5)})
    episode = open_dataset(tmp_path)[1]
    assert sorted(episode.cameras) == ["rgb", "rgb_24680"]
    assert read_card(episode.frame("rgb_24680", 1)) == 13


def test_a_database_that_changes_under_a_reader_is_a_passing_fault(tmp_path):
    write_dataset(tmp_path)
    episode = open_dataset(tmp_path)[0]
    assert len(episode) == 12
    settle(tmp_path / "data.mdb")
    with pytest.raises(PassingFault, match="changed while it was in use"):
        _ = episode.action


def test_other_databases_and_the_store_are_not_taken_for_one(tmp_path):
    write_dataset(tmp_path / "source")
    assert_survives_the_store(tmp_path / "source", tmp_path / "store")
    (tmp_path / "cache").mkdir()
    edit(tmp_path / "cache", {"embedding_0": [1.0]})
    (tmp_path / "buffer/chunk_0").mkdir(parents=True)
    (tmp_path / "buffer/chunk_0/dirty_bit").write_bytes(bytes(4))
    found = {found.name: found.format.name for found in find_datasets(tmp_path)}
    assert found == {"source": "step-lmdb", "store": "store"}
    with pytest.raises(DataError, match="no recordings"):
        open_dataset(tmp_path / "store", format="step-lmdb")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cont_action_14": None}, r"'cont_action' has no value at step 2 .*'cont_action_14'"),
        ({"cont_action_14": b"\x80\x04junk"}, r"'cont_action' at step 2 .* does not load"),
        ({"cont_action_14": datetime.date(2024, 1, 1)}, r"asks for 'datetime\.date'"),
        ({"cont_action_14": Tensor(np.zeros(3))}, r"shape \(3,\) at step 2, but \(2,\)"),
        ({"cont_action_14": {"x": 1}}, "neither numbers nor text at step 2"),
        ({"rgb_14": Tensor(np.ones(9, np.uint8))}, "frame 2 of 'rgb' does not decode"),
        ({"rgb_14": 7}, "frame 2 of 'rgb' is not a frame"),
        ({"episode_end_1": 21}, "steps 12 to 21, but 'cur_episode' gives it 12 to 20"),
        ({"cur_episode_15": 0}, "'cur_episode_15' puts one of its steps in episode 0"),
    ],
)
def test_a_fault_names_its_episode_and_spares_the_others(tmp_path, values, message):
    written = write_dataset(tmp_path)
    edit(tmp_path, values)
    _, faulty, sound = open_dataset(tmp_path)
    with pytest.raises(DataError, match=rf"data\.mdb, episode 1: .*{message}"):
        _ = faulty.action, faulty.frame("rgb", 2), faulty._reader.recording.verify()
    np.testing.assert_array_equal(sound.action, written[2]["cont_action"])


def test_a_damaged_first_frame_leaves_the_arrays_readable(tmp_path):
    written = write_dataset(tmp_path)
    edit(tmp_path, {"rgb_0": Tensor(np.ones(9, np.uint8))})
    episode = open_dataset(tmp_path)[0]
    assert episode.keys == ["cont_action"]
    np.testing.assert_array_equal(episode.action, written[0]["cont_action"])
    with pytest.raises(DataError, match="frame 0 of 'rgb' does not decode"):
        episode.frame("rgb", 0)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"cur_step": 99}, "there is no key 'cur_episode_"),
        ({"cur_step": "many"}, "'cur_step' is not the number of a step"),
    ],
)
def test_a_wrong_count_of_steps_is_an_error(tmp_path, values, message):
    write_dataset(tmp_path)
    edit(tmp_path, values)
    with pytest.raises(DataError, match=message):
        open_dataset(tmp_path)[0]


def test_steps_past_the_count_are_warned_of(tmp_path, caplog):
    write_dataset(tmp_path)
    edit(tmp_path, {"cur_step": 20})
    assert [len(episode) for episode in open_dataset(tmp_path)] == [12, 9]
    assert "Passed over the steps from 21 on" in caplog.text
    assert open_dataset(tmp_path)[1].keys == ["cont_action"]


@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.99])
def test_a_truncated_file_is_an_error_and_no_crash(tmp_path, share):
    write_dataset(tmp_path)
    file = tmp_path / "data.mdb"
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share)])
    settle(file)
    with pytest.raises(DataError, match=r"data\.mdb: .*(empty|truncated|does not read)"):
        open_dataset(tmp_path)[0]


def test_the_calvin_spelling_survives_the_store(tmp_path):
    write_dataset(tmp_path / "source", spelling="calvin")
    assert_survives_the_store(tmp_path / "source", tmp_path / "store")
