import json
import multiprocessing
import pickle
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robofeed import DataError, open_dataset
from robofeed.formats.detect import find_dataset
from robofeed.formats.lerobot import parquet
from robofeed.formats.video.decoder import ContainerSource
from tests.support import lerobot
from tests.support.aloha import settle, truncate
from tests.support.cards import read_card
from tests.support.lerobot import CAMERA, edit_info, write_dataset, write_episodes, write_table
from tests.support.round_trip import assert_survives_the_store

V2_ROWS = "data/chunk-000/episode_00000{}.parquet"
V2_VIDEO = f"videos/chunk-000/{CAMERA}/episode_00000{{}}.mp4"
V3_ROWS = "data/chunk-000/file-00{}.parquet"
V3_VIDEO = f"videos/{CAMERA}/chunk-000/file-00{{}}.mp4"
V3_EPISODES = "meta/episodes/chunk-000/file-000.parquet"

both_layouts = pytest.mark.parametrize("version", ["v2.1", "v3.0"])


def notes(folder):
    return "\n".join(find_dataset(folder).scan()[1].notes)


def fingerprints(folder):
    return [part.fingerprint for part in find_dataset(folder).scan()[1].parts]


def cards(episode, steps=None):
    return [read_card(episode.frame("top", step)) for step in steps or range(len(episode))]


def rewrite(file, change):
    write_table(file, change(pq.ParquetFile(file).read()))


def with_column(name, values):
    return lambda table: table.set_column(table.column_names.index(name), name, pa.array(values))


@pytest.mark.parametrize("frames", ["video", "image"])
@pytest.mark.parametrize("version", lerobot.VERSIONS)
def test_each_version_reads_as_written(tmp_path, version, frames):
    written = write_dataset(tmp_path, version=version, frames=frames, card_stride=50)
    dataset = open_dataset(tmp_path, split="train")
    assert (dataset.format, notes(tmp_path)) == ("lerobot", "")
    assert [e.id for e in dataset] == ["episode_000000", "episode_000001", "episode_000002"]
    for number, (episode, recorded) in enumerate(zip(dataset, written, strict=True)):
        np.testing.assert_array_equal(episode.state, recorded["observation.state"], strict=True)
        np.testing.assert_array_equal(episode.action, recorded["action"], strict=True)
        assert (episode.instruction, episode.control_hz) == (f"task {number}", 30)
        assert episode.cameras == ["top"] and CAMERA not in episode.keys
        assert cards(episode) == [50 * number + step for step in range(len(episode))]
    if frames == "image":
        np.testing.assert_array_equal(dataset[2].array(CAMERA), written[2][CAMERA])


@pytest.mark.parametrize("codec", ["libsvtav1", "libx264", "libx265"])
def test_a_frame_belongs_to_its_step_in_any_order(tmp_path, codec):
    write_dataset(tmp_path, (37, 26, 31), "v3.0", codec=codec, per_file=3, card_stride=50)
    episodes = list(open_dataset(tmp_path))
    places = [(n, step) for n, episode in enumerate(episodes) for step in range(len(episode))]
    for order in (places[::-1], random.Random(0).sample(places, len(places))):
        shown = [read_card(episodes[n].frame("top", step)) for n, step in order]
        assert shown == [50 * n + step for n, step in order]


def test_reading_in_order_seeks_once_even_with_overlapping_windows(tmp_path, monkeypatch):
    write_dataset(tmp_path, (40,))
    seeks, seek = [], ContainerSource.seek
    monkeypatch.setattr(
        ContainerSource, "seek", lambda self, at: seeks.append(at) or seek(self, at)
    )
    windows = [step - back for step in range(2, 40) for back in (2, 1, 0)]
    assert cards(open_dataset(tmp_path)[0], windows) == windows
    assert seeks == [0]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("frames", ["video", "image"])
def test_threads_and_forked_children_share_an_open_episode(tmp_path, frames):
    write_dataset(tmp_path, (30,), frames=frames, codec="libsvtav1")
    episode = open_dataset(tmp_path)[0]
    orders = [random.Random(seed).sample(range(30), 30) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda order: cards(episode, order), orders)) == orders
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: sys.exit(cards(episode, orders[0]) != orders[0]))
    child.daemon = True
    child.start()
    assert cards(episode, orders[1]) == orders[1]
    child.join(60)
    assert child.exitcode == 0


def test_state_and_action_read_no_other_column_and_no_video(tmp_path):
    written = [lerobot.episode(0, 12) | {"reward": np.arange(12.0)}]
    write_episodes(tmp_path, written, frames="image")
    file = tmp_path / V2_ROWS.format(0)
    group, data = pq.read_metadata(file).row_group(0), bytearray(file.read_bytes())
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema.startswith((CAMERA, "reward")):
            start = column.dictionary_page_offset or column.data_page_offset
            data[start : start + column.total_compressed_size] = bytes(column.total_compressed_size)
    file.write_bytes(data)
    settle(file)
    episode = open_dataset(tmp_path)[0]
    np.testing.assert_array_equal(episode.state, written[0]["observation.state"])
    np.testing.assert_array_equal(episode.action, written[0]["action"])
    with pytest.raises(DataError, match=r"episode_000000\.parquet.*not sound Parquet"):
        episode.array("reward")

    write_dataset(tmp_path / "filmed")
    program = "import robofeed, sys; robofeed.open_dataset(sys.argv[1])[0].state; "
    program += "sys.exit('av' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "filmed"]).returncode == 0


def test_episodes_across_row_groups_and_a_cache_that_overflows(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CACHE_BYTES", 0)
    written = write_dataset(tmp_path, version="v3.0", frames="image", per_file=3)
    file = tmp_path / V3_ROWS.format(0)
    table = pq.ParquetFile(file).read()
    write_table(file, *(table.slice(start, 5) for start in range(0, len(table), 5)))
    for episode, recorded in zip(open_dataset(tmp_path), written, strict=True):
        np.testing.assert_array_equal(episode.action, recorded["action"])
        assert cards(episode) == list(range(len(episode)))
    assert len(parquet._cache._chunks) <= 8


def test_every_kind_of_column_is_read_and_bytes_stay_bytes(tmp_path):
    grid, pickled = np.arange(18.0).reshape(3, 2, 3), pickle.dumps([1, 2]) + b"\0"
    others = {"grid": grid, "done": np.array([False, False, True]), "blob": [pickled] * 3}
    others |= {"note": ["a", None, "é"], "boxes": [[1, 2], [], [3]], "gap": [1.0, None, 2.0]}
    others |= {"said": [{"by": "user"}] * 3, "nested": grid.tolist()}
    write_episodes(tmp_path / "source", [lerobot.episode(0, 3) | others])
    episode = open_dataset(tmp_path / "source")[0]
    for key, values in {"grid": grid, "nested": grid, "done": others["done"]}.items():
        np.testing.assert_array_equal(episode.array(key), values, strict=True)
    assert episode.array("blob").tolist() == [pickled] * 3
    assert episode.array("note").tolist() == ["a", "", "é"]
    assert [row.tolist() for row in episode.array("boxes")] == others["boxes"]
    assert episode._reader.recording.arrays["boxes"] == ((3, -1), "int64")
    np.testing.assert_array_equal(episode.array("gap"), [1, np.nan, 2])
    assert json.loads(episode.array("said")[0]) == {"by": "user"}
    assert_survives_the_store(tmp_path / "source", tmp_path / "store")


def test_uneven_widths_and_null_integers_are_named_by_step(tmp_path):
    faulty = {"action": [[1.0, 2.0], [1.0, 2.0], [1.0]], "count": [1, None, 3]}
    write_episodes(tmp_path, [lerobot.episode(0, 3) | faulty])
    episode = open_dataset(tmp_path)[0]
    assert "count" in episode.keys
    with pytest.raises(DataError, match="'action' has 1 values at step 2, but 2 at step 0"):
        _ = episode.action
    with pytest.raises(DataError, match=r"'count' has a null .* at step 1"):
        episode.array("count")


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_depth_images_keep_their_type(tmp_path, dtype):
    depth = (np.random.default_rng(0).random((3, 8, 10)) * 5000).astype(dtype)
    recorded = lerobot.episode(0, 3) | {"observation.images.far": depth}
    write_episodes(tmp_path, [recorded], "v3.0", frames="image")
    pixels = open_dataset(tmp_path)[0].frame("far", 2)
    np.testing.assert_array_equal(pixels, depth[2, ..., None], strict=True)


@pytest.mark.parametrize("logarithmic", [True, False])
def test_depth_video_comes_back_in_millimetres(tmp_path, logarithmic):
    metres = np.linspace(0.2, 4, 3 * 64 * 64).reshape(3, 64, 64)
    warp = (lambda depth: np.log(depth + 3.5)) if logarithmic else (lambda depth: depth)
    codes = np.rint(4095 * (warp(metres) - warp(0.1)) / (warp(5) - warp(0.1))).astype(np.uint16)
    write_episodes(tmp_path, [lerobot.episode(0, 3) | {CAMERA: codes}], "v3.0")
    scale = {"depth_min": 0.1, "depth_max": 5, "shift": 3.5, "use_log": logarithmic}
    info = {"is_depth_map": True} | {f"video.{name}": value for name, value in scale.items()}
    edit_info(tmp_path, features={CAMERA: {"dtype": "video", "shape": [64, 64, 1], "info": info}})
    pixels = open_dataset(tmp_path)[0].frame("top", 1)
    assert pixels.dtype == np.uint16
    np.testing.assert_allclose(pixels[..., 0], metres[1] * 1000, atol=1.5)


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), truncate], ids=["gone", "cut"])
@pytest.mark.parametrize(("version", "video"), [("v2.1", V2_VIDEO), ("v3.0", V3_VIDEO)])
def test_without_its_video_an_episode_gives_all_but_pixels(tmp_path, version, video, damage):
    written = write_dataset(tmp_path, version=version)
    file = tmp_path / video.format(0)
    damage(file)
    assert file.exists() or "lack a video" in notes(tmp_path)
    episode, _, sound = open_dataset(tmp_path)
    np.testing.assert_array_equal(episode.action, written[0]["action"])
    assert (episode.cameras, episode.instruction, len(episode)) == (["top"], "task 0", 12)
    assert episode._reader.recording.cameras["top"].width == 96
    for read in (lambda: episode.frame("top", 0), episode._reader.recording.verify):
        with pytest.raises(DataError, match=file.name):
            read()
    assert cards(sound) == list(range(15))


def test_cameras_are_those_that_have_videos(tmp_path):
    write_dataset(tmp_path)
    videos = tmp_path / "videos/chunk-000"
    (videos / CAMERA).rename(videos / "observation.images.side")
    episode = open_dataset(tmp_path)[1]
    assert episode.cameras == ["side"] and read_card(episode.frame("side", 4)) == 4
    assert f"Left out the camera '{CAMERA}'" in notes(tmp_path)
    assert "'observation.images.side' has videos, but is not in" in notes(tmp_path)


def test_a_video_whose_tags_are_not_utf8_is_read(tmp_path):
    write_dataset(tmp_path, (3,))
    file = tmp_path / V2_VIDEO.format(0)
    data = file.read_bytes()
    assert b"VideoHandler" in data
    file.write_bytes(data.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert cards(open_dataset(tmp_path)[0]) == [0, 1, 2]


def test_a_video_that_is_a_playlist_is_not_followed(tmp_path):
    write_dataset(tmp_path)
    file = tmp_path / V2_VIDEO.format(0)
    file.write_text("ffconcat version 1.0\nfile episode_000001.mp4\n")
    settle(file)
    with pytest.raises(DataError, match=r"episode_000000\.mp4"):
        open_dataset(tmp_path)[0].frame("top", 0)


@both_layouts
def test_a_short_video_never_lends_another_frame(tmp_path, version):
    episodes = [lerobot.episode(0, 12), lerobot.episode(1, 9, first_card=50)]
    episodes[0][CAMERA] = episodes[0][CAMERA][:10]
    write_episodes(tmp_path, episodes, version)
    short, following = open_dataset(tmp_path)
    with pytest.raises(DataError, match="has 10 rows, but the episode has 12 steps"):
        short.frame("top", 0)
    with pytest.raises(DataError, match=r"10 frames for 12 rows, and none at .* step 10"):
        short._reader.recording.frame(short._reader.recording.cameras["top"], 10)
    assert cards(following, [0]) == [50]


@pytest.mark.parametrize("time", [0.05, -0.1, float("nan")])
def test_where_timestamps_decide_one_that_is_no_frames_is_an_error(tmp_path, time):
    write_dataset(tmp_path, (4,))
    rewrite(tmp_path / V2_ROWS.format(0), lambda table: table.slice(0, 3))
    rewrite(tmp_path / V2_ROWS.format(0), with_column("timestamp", [0.0, time, 2 / 30]))
    with pytest.raises(DataError, match="4 frames for 3 rows, and none at the timestamp of step 1"):
        open_dataset(tmp_path)[0].frame("top", 2)


@pytest.mark.parametrize(("version", "rows"), [("v2.1", V2_ROWS), ("v3.0", V3_ROWS)])
def test_rows_cut_by_hand_keep_their_frames(tmp_path, version, rows):
    written = write_dataset(tmp_path, version=version, card_stride=50)
    rewrite(tmp_path / rows.format(0), lambda table: table.slice(4))
    cut, following, _ = open_dataset(tmp_path)
    np.testing.assert_array_equal(cut.action, written[0]["action"][4:])
    np.testing.assert_array_equal(following.action, written[1]["action"])
    assert cards(cut) == list(range(4, 12)) and cards(following, [0]) == [50]
    assert "episode_000000 (8 rows, not 12)" in notes(tmp_path)
    assert "counts 36 frames, but there are 32" in notes(tmp_path)


def test_episodes_removed_and_added_by_hand(tmp_path, caplog):
    written = write_dataset(tmp_path)
    for path in (V2_ROWS, V2_VIDEO):
        (tmp_path / path.format(1)).rename(tmp_path / path.format(7))
    shutil.copy(tmp_path / V2_ROWS.format(0), tmp_path / "data/chunk-000/backup.parquet")
    dataset = open_dataset(tmp_path, split="train")
    assert [episode.id[-1] for episode in dataset] == ["0", "2", "7"]
    np.testing.assert_array_equal(dataset[2].action, written[1]["action"])
    assert dataset[2].instruction == "task 1" and cards(dataset[2]) == list(range(9))
    assert "have no rows, and are left out, such as episode_000001" in caplog.text
    assert "not in the list of episodes, such as episode_000007" in caplog.text
    assert "other than that of their name" in caplog.text and "backup.parquet" in caplog.text


def test_the_files_win_over_a_wrong_info_json(tmp_path):
    written = write_dataset(tmp_path, version="v3.0")
    features = {CAMERA: {"dtype": "video"}, "gone": {"dtype": "int64", "shape": [1]}}
    features["action"] = {"dtype": "float64", "shape": [7]}
    wrong = {"codebase_version": "v2.1", "fps": 50, "total_episodes": 9}
    edit_info(tmp_path, features=features, data_path="rows/{episode_index}.parquet", **wrong)
    episode = open_dataset(tmp_path)[1]
    np.testing.assert_array_equal(episode.action, written[1]["action"], strict=True)
    assert episode.control_hz == 30 and cards(episode) == list(range(9))
    found = notes(tmp_path)
    assert "laid out as v3.0" in found and "No file fits the data_path" in found
    assert "50 fps, but the timestamps say 30" in found and "counts 9 episodes" in found
    assert "float64, but it is float32" in found and "shape [7], but it has [6]" in found
    assert "the rows lack, such as 'gone'" in found and "that the rows have" in found


def test_the_templates_of_info_json_are_followed(tmp_path):
    write_dataset(tmp_path, (3,))
    (tmp_path / V2_ROWS.format(0)).rename(tmp_path / "data/take0.parquet")
    (tmp_path / V2_VIDEO.format(0)).rename(tmp_path / f"videos/0-{CAMERA}.mp4")
    video_path = "videos/{episode_index}-{video_key}.mp4"
    edit_info(tmp_path, data_path="data/take{episode_index}.parquet", video_path=video_path)
    assert cards(open_dataset(tmp_path)[0]) == [0, 1, 2] and notes(tmp_path) == ""


def test_splits_are_ranges_of_episodes(tmp_path):
    write_dataset(tmp_path)
    edit_info(tmp_path, splits={"train": "0:1", "val": "1:2", "odd": "10%"})
    assert [episode.id for episode in open_dataset(tmp_path, split="val")] == ["episode_000001"]
    assert "in no split of meta/info.json, such as episode_000002" in notes(tmp_path)
    assert "Passed over the split 'odd'" in notes(tmp_path)


def test_the_instruction_is_the_first_steps_task(tmp_path):
    write_dataset(tmp_path, (3, 3))
    rewrite(tmp_path / V2_ROWS.format(0), with_column("task_index", [1, 0, 0]))
    episode = open_dataset(tmp_path)[0]
    assert episode.instruction == "task 1" and "have another task" in notes(tmp_path)
    assert json.loads(episode.attributes["tasks"]) == {"0": "task 0", "1": "task 1"}
    (tmp_path / "meta/tasks.jsonl").unlink()
    assert open_dataset(tmp_path)[0].instruction == "task 0"
    assert "There is no meta/tasks.jsonl" in notes(tmp_path)


def test_damaged_lists_of_episodes_are_warned_of(tmp_path):
    write_dataset(tmp_path / "old")
    truncate(tmp_path / "old/meta/episodes.jsonl")
    assert len(open_dataset(tmp_path / "old")) == 3
    assert "1 damaged record(s) of meta/episodes.jsonl" in notes(tmp_path / "old")

    written = write_dataset(tmp_path / "new", version="v3.0")
    truncate(tmp_path / "new" / V3_EPISODES)
    episode = open_dataset(tmp_path / "new")[1]
    np.testing.assert_array_equal(episode.action, written[1]["action"])
    with pytest.raises(DataError, match="does not say where its video"):
        episode.frame("top", 0)
    assert f"Passed over {V3_EPISODES}" in notes(tmp_path / "new")


@pytest.mark.parametrize(("version", "rows"), [("v2.1", V2_ROWS), ("v3.0", V3_ROWS)])
def test_a_truncated_data_file_is_listed_and_fails_when_read(tmp_path, version, rows):
    write_dataset(tmp_path, version=version)
    truncate(tmp_path / rows.format(0))
    dataset = open_dataset(tmp_path)
    assert len(dataset) == 3 and len(dataset[2]) == 15
    with pytest.raises(DataError, match=rows.format(0) + ".*truncated"):
        len(dataset[0])


def test_rows_that_are_mixed_or_in_two_files_are_refused(tmp_path):
    write_dataset(tmp_path, version="v3.0")
    shutil.copy2(tmp_path / V3_ROWS.format(1), tmp_path / V3_ROWS.format(2))
    rewrite(tmp_path / V3_ROWS.format(0), lambda table: table.sort_by("frame_index"))
    mixed, _, doubled = open_dataset(tmp_path)
    with pytest.raises(DataError, match="mixed together"):
        _ = mixed.action
    with pytest.raises(DataError, match=r"file-002\.parquet also has rows"):
        _ = doubled.action


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: truncate(folder / "meta/info.json"), "not as LeRobot writes it"),
        (lambda folder: (folder / "meta/info.json").unlink(), r"has no meta/info\.json"),
        (lambda folder: edit_info(folder, fps="fast"), "fps: Input should be a valid number"),
        (lambda folder: edit_info(folder, codebase_version="v9.0"), r"v9\.0 is not supported"),
        (lambda folder: shutil.rmtree(folder / "data"), "has no episodes"),
    ],
)
def test_a_dataset_that_cannot_be_listed_says_why(tmp_path, damage, message):
    write_dataset(tmp_path, (3,))
    damage(tmp_path)
    with pytest.raises(DataError, match=message):
        open_dataset(tmp_path)


@both_layouts
def test_new_episodes_leave_old_fingerprints_alone(tmp_path, version):
    write_dataset(tmp_path / "grown", (5, 6, 7), version)
    shutil.copytree(tmp_path / "grown", tmp_path / "young")
    write_dataset(tmp_path / "first", (5, 6), version)
    shutil.copytree(tmp_path / "first/meta", tmp_path / "young/meta", dirs_exist_ok=True)
    max((tmp_path / "young/data").rglob("*.parquet")).unlink()
    max((tmp_path / "young/videos").rglob("*.mp4")).unlink()
    assert fingerprints(tmp_path / "young") == fingerprints(tmp_path / "grown")[:-1]


def test_a_fingerprint_follows_the_video_and_what_meta_says_of_the_episode(tmp_path):
    write_dataset(tmp_path, version="v3.0")

    def changed_by(edit):
        before = fingerprints(tmp_path)
        edit()
        return [a != b for a, b in zip(before, fingerprints(tmp_path), strict=True)]

    reworded = with_column("__index_level_0__", ["task 0", "task 1", "another"])
    moved = with_column(f"videos/{CAMERA}/from_timestamp", [0.0, 0.5, 0.0])
    assert changed_by(lambda: settle(tmp_path / V3_VIDEO.format(1))) == [False, True]
    assert changed_by(lambda: rewrite(tmp_path / "meta/tasks.parquet", reworded)) == [False, True]
    assert changed_by(lambda: rewrite(tmp_path / V3_EPISODES, moved)) == [True, False]
    assert changed_by(lambda: edit_info(tmp_path, fps=15)) == [True, True]
    part = find_dataset(tmp_path).scan()[1].parts[0]
    travelled = pickle.loads(pickle.dumps(part._replace(entries=part.entries[1:])))  # noqa: S301
    assert travelled.fingerprint == part.fingerprint


@pytest.mark.parametrize(("version", "frames"), [("v2.0", "image"), ("v3.0", "video")])
def test_everything_survives_the_store(tmp_path, version, frames):
    write_dataset(tmp_path / "source", version=version, frames=frames)
    assert_survives_the_store(tmp_path / "source", tmp_path / "store")


def test_the_public_franka_dataset_matches_its_reference(shared_data, expected):
    reference = expected["franka_lerobot_v21"]
    dataset = open_dataset(shared_data / reference["path"])
    first = dataset[0]
    assert notes(shared_data / reference["path"]) == ""
    assert dataset.format == reference["format"]
    assert first._reader.recording.conventions.layout == reference["layout"]
    assert [len(episode) for episode in dataset] == reference["episode_lengths"]
    assert (first.instruction, first.control_hz) == (reference["first_instruction"], 30)
    for key, numbers in reference["arrays"].items():
        joined = np.concatenate([episode.array(key) for episode in dataset])
        assert (list(joined.shape), joined.dtype.name) == (numbers["shape"], numbers["dtype"])
        for name in ("mean", "std", "min", "max"):
            value = getattr(joined.astype(np.float64), name)(axis=0)
            np.testing.assert_allclose(value, numbers[name], rtol=1e-9, atol=1e-12)
    ((key, seen),) = reference["cameras"].items()
    camera = first._reader.recording.cameras["ego_view"]
    assert (camera.key, camera.codec) == (key, seen["codec"])
    pixels = first.frame("ego_view", 0)
    assert pixels.shape == (seen["height"], seen["width"], seen["channels"])
    np.testing.assert_allclose(pixels.mean(axis=(0, 1)), seen["first_frame_mean_rgb"], atol=1)
    assert dataset[3].frame("ego_view", -1).shape == pixels.shape
    assert first.array("annotation.pick_obj_uid")[0].startswith(b"\x80")
    assert "camera_data" in json.loads(first.attributes["task_data"])
    with pytest.raises(DataError, match=r"state\.joints"):
        _ = first.state
