"""`check` finds one planted fault of each kind in each format, and nothing in sound data."""

import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from robofeed import DataError, UsageError, open_dataset
from robofeed.checks import check_datasets, describe, write_exclude_list
from robofeed.checks.findings import from_fault
from robofeed.data.discovery import find_recordings
from robofeed.profile import load_profile
from tests.support import aloha, hdf5_layouts
from tests.support.any_format import KEYS, STEPS, WRITERS, episode
from tests.support.cards import card

HOLD_OPEN = "import sys, h5py; f = h5py.File(sys.argv[1], 'r+'); print(flush=True); input()"


def written(tmp_path, format="aloha", plant=None):
    """Write three episodes, with a fault planted in the second."""
    episodes = [episode(number) for number in range(3)]
    if plant:
        plant(episodes[1])
    WRITERS[format](tmp_path / "data", episodes)
    return tmp_path / "data"


def check(path, **options):
    (checked,) = check_datasets(path, **{"n_workers": 1, **options})
    return checked


def outline(checked):
    return [(f.severity, f.kind, f.key, f.step) for f in checked.findings]


def put(name, where, value):
    def plant(recorded):
        recorded[name][where] = value

    return plant


def change(name, alter):
    return lambda recorded: recorded.update({name: alter(recorded[name])})


def delay(recorded):
    recorded["timestamp"][10:] += 0.1


def copy_of_first(recorded):
    recorded.update(episode(0))


def garbled(frames):
    return [*frames[:5], b"\xff\xd8\xff" + b"junk" * 30, *frames[6:]]


# What is planted, and then the severity, kind, key and step of what should be found.
FAULTS = {
    "nan": (put("action", (7, 2), np.nan), "error", "not_finite", "action", 7),
    "infinity": (put("state", (3, 0), np.inf), "error", "not_finite", "state", 3),
    "missing": (lambda recorded: recorded.pop("state"), "error", "missing_key", "state", None),
    "short state": (change("state", lambda a: a[:-2]), "error", "length", "state", STEPS - 2),
    "short action": (change("action", lambda a: a[:-2]), "error", "length", "action", STEPS - 2),
    "short camera": (change("frames", lambda a: a[:-1]), "error", "length", "frames", STEPS - 1),
    "narrow": (change("state", lambda a: a[:, :3].copy()), "error", "width", "state", None),
    "garbled": (change("frames", garbled), "error", "undecodable", "frames", 5),
    "black": (put("frames", 9, card(0) * 0), "warning", "black", "frames", 9),
    "frozen": (put("frames", slice(6, 18), [card(6)] * 12), "warning", "frozen", "frames", 7),
    "gap": (delay, "warning", "timestamps", "timestamp", 10),
    "still": (put("state", (..., 2), 0.5), "warning", "still", "state", None),
    "jump": (put("state", (12, 0), 4.0), "warning", "jump", "state", 12),
    "duplicate": (copy_of_first, "warning", "duplicate", None, None),
    "no instruction": (
        change("instruction", lambda _: ""),
        "warning",
        "empty_instruction",
        None,
        None,
    ),
}
# A Parquet table's columns have one length, a video's frames are found by time, and only
# JPEG and PNG frames can be garbled one at a time. Damaged videos are tested below.
CANNOT_HOLD = {
    "robomimic": {"garbled"},
    "lerobot": {"short state", "short action", "garbled"},
    "lerobot-images": {"short state", "short action", "short camera"},
    "vla": {"garbled"},
}
# Where a format notices the fault in its own way: the kind and the step.
OTHERWISE = {
    ("rlds", "narrow"): ("length", STEPS * 3 // 4),  # Its values are one flat list.
    ("lmdb", "missing"): ("missing_key", 0),
    ("lmdb", "short state"): ("missing_key", STEPS - 2),
    ("lmdb", "short action"): ("missing_key", STEPS - 2),
    ("lmdb", "short camera"): ("missing_key", STEPS - 1),
}


@pytest.mark.parametrize("format", WRITERS)
def test_sound_episodes_give_no_finding(tmp_path, format):
    checked = check(written(tmp_path, format))
    assert (checked.episodes, checked.findings) == (3, [])


@pytest.mark.parametrize(
    ("format", "fault"),
    [(fmt, fault) for fmt in WRITERS for fault in FAULTS if fault not in CANNOT_HOLD.get(fmt, ())],
)
def test_a_planted_fault_is_found_and_nothing_else(tmp_path, format, fault):
    plant, severity, kind, name, step = FAULTS[fault]
    kind, step = OTHERWISE.get((format, fault), (kind, step))
    folder = written(tmp_path, format, plant)
    checked = check(folder)
    assert outline(checked) == [(severity, kind, name and getattr(KEYS[format], name), step)]
    (finding,), second = checked.findings, open_dataset(folder)[1]
    assert (finding.episode, finding.file) == (second.id, second._reader.recording.part.file.path)
    assert finding.message in describe(checked)


@pytest.mark.parametrize(
    ("format", "pattern", "lost"),
    [
        ("aloha", "episode_1.hdf5", 1),
        ("robomimic", "demo.hdf5", 1),
        ("rlds", "*.tfrecord-*", 2),
        ("lerobot", "data/*/episode_000001.parquet", 1),
        ("lerobot", "videos/*/*/episode_000001.mp4", 1),
        ("lerobot-images", "data/*/file-001.parquet", 1),
        ("vla", "output_1.vla", 1),
        ("lmdb", "data.mdb", 1),
        ("store", "shards/*", 3),
    ],
)
@pytest.mark.parametrize("quick", [False, True])
def test_a_truncated_file(tmp_path, format, pattern, lost, quick):
    (file,) = written(tmp_path, format).glob(pattern)
    aloha.truncate(file)
    errors = check(tmp_path / "data", quick=quick).errors
    assert len({error.episode for error in errors} - {None}) == lost
    assert "unreadable" in {error.kind for error in errors}
    assert all(str(file) in error.file + error.message for error in errors)


def flip_a_byte(file, after):
    data = bytearray(file.read_bytes())
    data[data.index(after) + len(after)] ^= 1
    file.write_bytes(data)
    aloha.settle(file)


@pytest.mark.parametrize(("format", "pattern"), [("rlds", "*.tfrecord-*"), ("vla", "*_1.vla")])
def test_a_bad_checksum(tmp_path, format, pattern):
    (file,) = written(tmp_path, format).glob(pattern)
    flip_a_byte(file, episode(1)["state"][5].tobytes()[:12])
    checked = check(tmp_path / "data")
    assert outline(checked) == [("error", "checksum", None, None)]
    assert checked.findings[0].episode == open_dataset(tmp_path / "data")[1].id


def test_a_flipped_byte_in_a_store_is_traced_to_its_episode(tmp_path):
    (shard,) = written(tmp_path, "store").glob("shards/*")
    flip_a_byte(shard, episode(1)["state"][5].tobytes()[:12])
    found = [(f.kind, f.file, f.episode, f.key) for f in check(tmp_path / "data").findings]
    assert found == [
        ("checksum", str(shard), None, None),
        ("checksum", str(shard), "episode_1.hdf5", "observations/qpos"),
    ]


def test_a_store_whose_pages_are_scrambled(tmp_path):
    (shard,) = written(tmp_path, "store").glob("shards/*")
    data = shard.read_bytes()
    shard.write_bytes(data[:8192] + np.random.default_rng(0).bytes(len(data) - 8192))
    aloha.settle(shard)
    assert len({error.episode for error in check(tmp_path / "data").errors} - {None}) == 3


def test_an_incomplete_store_is_checked_down_to_a_missing_shard(tmp_path):
    manifest = written(tmp_path, "store") / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "published": None}))
    checked = check(manifest.parent)
    assert (checked.episodes, outline(checked)) == (3, [("warning", "incomplete", None, None)])
    next(manifest.parent.glob("shards/*")).unlink()
    assert check(manifest.parent).errors[0].message == "this shard is missing"


@pytest.mark.parametrize("fault", FAULTS)
def test_quick_skips_pixels_and_nothing_else(tmp_path, fault):
    folder = written(tmp_path, plant=FAULTS[fault][0])
    expected = [] if fault in ("garbled", "black", "frozen") else check(folder).findings
    assert check(folder, quick=True).findings == expected


def test_a_camera_may_stand_still_while_the_arm_does(tmp_path):
    def rest(recorded):
        for name in ("state", "action", "frames"):
            recorded[name][:12] = [recorded[name][11]] * 12

    assert "frozen" not in {f.kind for f in check(written(tmp_path, plant=rest)).findings}


@pytest.mark.parametrize(
    "column",
    [
        np.arange(STEPS) > 9,
        (np.arange(STEPS) / 40 + 3 + np.pi) % (2 * np.pi) - np.pi,
        (0.5 + np.arange(STEPS) / 400) * np.where(np.arange(STEPS) > 9, -1, 1),
        np.clip(np.arange(STEPS) / 2 - 4, 0, 1) + np.arange(STEPS) / 900,
    ],
    ids=["switch", "angle that wraps", "quaternion's sign", "quick movement"],
)
def test_what_only_looks_like_a_jump(tmp_path, column):
    assert check(written(tmp_path, plant=put("state", (..., 1), column))).findings == []


def test_time_that_runs_backwards(tmp_path):
    checked = check(written(tmp_path, plant=put("timestamp", -1, 0)))
    assert outline(checked) == [("warning", "timestamps", "timestamp", STEPS - 1)]


def test_one_file_is_checked_by_itself(tmp_path):
    arrays = aloha.episode_arrays(0, 40)
    arrays["observations/qpos"][:, 3] = 0
    arrays["observations/qvel"] = arrays["observations/qvel"][:-1]
    arrays["observations/qvel"][4] = np.nan
    hdf5_layouts.write_file(tmp_path / "a.hdf5", {**arrays, "compress_len": np.ones((2, 40))})
    assert outline(check(tmp_path / "a.hdf5")) == [
        ("warning", "still", "observations/qpos", None),
        ("warning", "empty_instruction", None, None),
        ("warning", "not_finite", "observations/qvel", 4),
        ("warning", "length", "observations/qvel", 39),
    ]


def test_an_episode_without_steps(tmp_path):
    aloha.write_dataset(tmp_path, [9, 0], cameras=())
    assert [(f.kind, f.episode) for f in check(tmp_path).errors] == [("no_steps", "episode_1.hdf5")]


def test_every_hdf5_layout_is_sound(tmp_path):
    for name in ("mobile_aloha", "agilex", "robomimic", "libero", "robosuite", "maniskill"):
        getattr(hdf5_layouts, f"write_{name}")(tmp_path / name / "a.h5")
    hdf5_layouts.write_rmbench(tmp_path / "rmbench" / "a.h5")
    hdf5_layouts.write_robodm(tmp_path / "robodm" / "a.h5")
    hdf5_layouts.write_robotwin(tmp_path / "robotwin")
    datasets = list(check_datasets(tmp_path, n_workers=1))
    assert len(datasets) == 9
    assert {f.kind for d in datasets for f in d.findings} <= {"empty_instruction", "missing_key"}
    assert not [error for dataset in datasets for error in dataset.errors]


def test_a_recipe_says_what_matters(tmp_path):
    folder = written(tmp_path, plant=put("timestamp", 4, np.nan))
    assert outline(check(folder)) == [("warning", "not_finite", "timestamp", 4)]
    assert outline(check(folder, recipe={"state": "timestamp"}))[0][:2] == ("error", "not_finite")
    dropping = check(folder, recipe={"exclude": "episode_1*"})
    assert (dropping.episodes, dropping.dropped, dropping.findings) == (2, 1, [])
    wrong = check(folder, recipe={"action": "command", "cameras": {"wrist": "hand"}})
    assert {(f.kind, f.key) for f in wrong.errors} == {
        ("missing_key", "command"),
        ("missing_key", "hand"),
    }


def test_the_words_of_a_fault_do_not_decide_its_kind():
    found = from_fault(
        DataError("'rgb' has the shape of frame 3, and does not match its checksum.")
    )
    assert (found.kind, found.key, found.step) == ("unreadable", None, None)


def test_a_dataset_that_does_not_open_leaves_the_others_to_be_checked(tmp_path):
    (written(tmp_path / "a", "rlds") / "features.json").unlink()
    written(tmp_path / "b")
    first, second = check_datasets(tmp_path, n_workers=1)
    assert "no features.json" in first.errors[0].message
    assert (second.episodes, second.findings) == (3, [])


def test_a_file_that_is_being_written_is_reported_but_not_excluded(tmp_path):
    folder = written(tmp_path)
    command = [sys.executable, "-c", HOLD_OPEN, folder / "episode_1.hdf5"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        checked = check(folder)
        writer.communicate(b"\n")
    assert (checked.episodes, outline(checked)) == (3, [("error", "busy", None, None)])
    assert write_exclude_list([checked], tmp_path / "bad.yaml") == (0, 0)


def test_findings_do_not_depend_on_the_workers(tmp_path):
    folder = written(tmp_path, plant=copy_of_first)
    aloha.truncate(folder / "episode_2.hdf5")
    alone = check(folder)
    assert len(alone.findings) == 2
    assert check(folder, n_workers=2) == alone


def test_a_profile_takes_the_exclude_list(tmp_path):
    folder = written(tmp_path / "root", plant=FAULTS["nan"][0])
    (folder / "episode_1.hdf5").rename(folder / "episode_[0]: #é.hdf5")
    (folder / "episode_0: #é.hdf5").write_bytes((folder / "episode_0.hdf5").read_bytes())
    profile, listed = tmp_path / "profile.yaml", tmp_path / "bad.yaml"
    profile.write_text("root: root\nexclude: bad.yaml\n")

    def kept():
        (spec,) = find_recordings(load_profile(profile))
        return sorted(spec.everything().ids())

    assert write_exclude_list([check(tmp_path / "root")], listed) == (1, 1)
    assert kept() == ["episode_0.hdf5", "episode_0: #é.hdf5", "episode_2.hdf5"]
    listed.write_text(listed.read_text().replace('# - "', '- "'))  # The duplicate.
    assert kept() == ["episode_0.hdf5", "episode_2.hdf5"]
    assert write_exclude_list([], listed) == (2, 0)
    assert kept() == ["episode_0.hdf5", "episode_2.hdf5"]  # A person's edits outlast a check.
    listed.unlink()
    assert write_exclude_list([], listed) == (0, 0)
    assert len(kept()) == 4
    for refused in (profile, tmp_path / "bad.txt"):
        with pytest.raises(UsageError, match=refused.name):
            write_exclude_list([], refused)


def test_memory_does_not_grow_with_the_pixels(tmp_path):
    frames = np.broadcast_to(card(1, 240, 320), (200, 240, 320, 3))
    arrays = {**aloha.episode_arrays(0, 200), "observations/images/top": frames}
    hdf5_layouts.write_file(tmp_path / "a.hdf5", arrays)
    tracemalloc.start()
    try:
        kinds = {finding.kind for finding in check(tmp_path).findings}
        assert tracemalloc.get_traced_memory()[1] < frames.nbytes / 10
    finally:
        tracemalloc.stop()
    assert "frozen" in kinds


def test_the_public_datasets_give_no_error(shared_data, expected):
    datasets = {checked.name: checked for checked in check_datasets(shared_data, n_workers=1)}
    assert {name: datasets[name].episodes for name in expected} == {
        name: entry["episodes"] for name, entry in expected.items()
    }
    assert not [error for name in expected for error in datasets[name].errors]
    # The oddities that the data is known to have.
    bridge = datasets["bridge_rlds"].warnings
    assert [f.key for f in bridge if f.kind == "black"] == ["observation/image_3"] * 50
    assert ["-val." in Path(f.file).name for f in bridge if f.kind == "duplicate"] == [True] * 25
    assert "no movement in columns 1, 16 in any" in describe(datasets["robosuite_baxter_peg"])
