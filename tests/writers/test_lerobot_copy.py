"""LeRobot to LeRobot: packets, metadata, merging and appending. lerobot_copies.py asks LeRobot."""

import json
import logging
import re
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robofeed import DataError, UsageError, convert_dataset, open_dataset
from robofeed.convert import export
from robofeed.formats.lerobot.writer import LeRobot3
from tests.store.helpers import cli, contents, stored_bytes
from tests.support import lerobot
from tests.support.lerobot import CAMERA, edit_features, edit_info, write_dataset, write_episodes

STATE, DEPTH = "observation.state", "observation.images.depth"


def copy(sources, out, to="lerobot", **options):
    return convert_dataset(sources, out, to, n_workers=1, verify=True, **options)["datasets"][0]


def meta(folder, name="info"):
    return json.loads((folder / f"meta/{name}.json").read_text())


def packets(folder):
    found = set()
    for file in folder.rglob("*.mp4"):
        with av.open(file) as video:
            found |= {bytes(packet) for packet in video.demux()}
    return found


def frames_by_time(folder):
    """Decode a v3.0 export with PyAV alone, and find each row's frame as LeRobot does."""
    for row in pq.read_table(folder / "meta/episodes").to_pylist():
        name, start = (row[f"videos/{CAMERA}/{n}"] for n in ("file_index", "from_timestamp"))
        with av.open(folder / f"videos/{CAMERA}/chunk-000/file-{name:03d}.mp4") as video:
            shown = {round(f.time, 4): f.to_ndarray(format="rgb24") for f in video.decode()}
        yield np.array([shown[round(start + step / 30, 4)] for step in range(row["length"])])


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
@pytest.mark.parametrize("codec", ["libsvtav1", "libx264", "libx265"])
def test_packets_are_copied_wherever_an_episode_is_cut(tmp_path, codec, version):
    write_dataset(source := tmp_path / "a", (13, 9, 15), version, codec=codec, card_stride=20)
    cut = {"state": {"key": STATE, "shift": -3}, "action": {"key": "action", "shift": 2}}
    for name, recipe in {"whole": None, "cut": cut}.items():
        copy(source, out := tmp_path / name, recipe=recipe)
        assert meta(out)["features"][CAMERA]["dtype"] == "video"
        assert packets(out) <= packets(source)
        for episode, found in zip(open_dataset(source, recipe), frames_by_time(out), strict=True):
            assert_array_equal(found, episode.array(CAMERA)[episode.recorded_steps])


def test_frames_are_decoded_where_a_copy_would_not_be_exact(tmp_path):
    write_dataset(source := tmp_path / "a", (14,))
    for name, (options, reason) in {
        "keyframe": ({"recipe": {"state": {"key": STATE, "shift": -10}}}, None),
        "between": ({"recipe": {"state": {"key": STATE, "shift": -3}}}, "start at a keyframe"),
        "flipped": ({"recipe": {"flip": "both"}}, "flips it"),
        "resized": ({"resize": "32x32"}, "it is resized"),
        "lossless": ({"frames": "lossless"}, "Decoded from h264"),
    }.items():
        said = " ".join(copy(source, tmp_path / name, "lerobot-v2.1", **options)["notes"])
        assert meta(tmp_path / name)["features"][CAMERA]["dtype"] == (
            "image" if reason else "video"
        )
        assert (reason or "") in said


def test_a_copy_keeps_each_videos_colour_space(tmp_path):
    written = write_dataset(source := tmp_path / "a", (4, 4))
    with av.open(source / f"videos/chunk-000/{CAMERA}/episode_000001.mp4", "w") as video:
        stream = video.add_stream("libx264", 30, {"colorspace": "bt709", "bf": "0"})
        stream.height, stream.width = 64, 96
        for pixels in written[1][CAMERA]:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())
    copy(source, tmp_path / "out")
    spaces = []
    for file in sorted((tmp_path / "out").rglob("*.mp4")):
        with av.open(file) as video:
            spaces.append(next(video.decode()).colorspace)
    assert spaces == [2, 1]  # Untagged, and BT.709.


@pytest.mark.parametrize("frames", ["keep", "lossless", "h264"])
def test_the_size_is_said_first(tmp_path, caplog, frames):
    episode = lerobot.episode(0, 60)
    episode[CAMERA] ^= np.random.default_rng(0).integers(64, size=(60, 64, 96, 3), dtype=np.uint8)
    write_episodes(tmp_path / "a", [episode])
    with caplog.at_level(logging.INFO, "robofeed"):
        copy(tmp_path / "a", tmp_path / "out", frames=frames)
    number, unit, advice = re.search(r"size: about ([\d.]+) (.)B.*", caplog.text).group(1, 2, 0)
    assert 0.5 < float(number) * {"k": 1e3, "M": 1e6}[unit] / stored_bytes(tmp_path / "out") < 2
    assert ("--frames av1" if frames == "lossless" else "--resize") in advice


def write_annotated(folder, tasks):
    said = {"role": "user", "content": "é", "style": "plan", "timestamp": 0.5}
    said |= {"camera": None, "tool_calls": ['{"a":1}']}
    more = {"annotation.human.validity": np.ones(4, int), "language_persistent": [[said]] * 4}
    more["language_events"] = [[]] * 4  # Arrow infers a list of nulls.
    more[DEPTH] = np.full((4, 64, 64), 4095, np.uint16)
    write_episodes(folder, [lerobot.episode(0, 4) | more])
    lines = [{"task_index": number, "task": task} for number, task in enumerate(tasks)]
    lerobot.write_lines(folder / "meta/tasks.jsonl", lines)
    scale = {"video.depth_min": 0.1, "video.depth_max": 5, "video.shift": 3.5}
    edit_features(folder, {DEPTH: {"info": {"is_depth_map": True, "depth_unit": "m", **scale}}})
    edit_info(folder, tools=[{"type": "function"}])
    (folder / "meta/modality.json").write_text('{"state": {"arm": {"start": 0, "end": 6}}}')
    (folder / "meta/stats_gr00t.json").write_text("{}")
    return said


def test_metadata_is_kept(tmp_path):
    said = write_annotated(source := tmp_path / "a", ["task 0", "valid"])
    copy(source, out := tmp_path / "out")
    assert meta(out)["tools"] == [{"type": "function"}]
    assert meta(out, "modality") == meta(source, "modality") and meta(out, "stats_gr00t") == {}
    features = meta(out)["features"]
    assert features[DEPTH]["info"].items() >= meta(source)["features"][DEPTH]["info"].items()
    assert features["language_persistent"]["dtype"] == "language"
    assert pq.read_table(out / "data")["language_persistent"].to_pylist() == [[said]] * 4
    assert pq.read_table(out / "data")["language_events"].to_pylist() == [[]] * 4
    assert_allclose(meta(out, "stats")[DEPTH]["mean"], [[[5]]])

    copy(source, out := tmp_path / "old", "lerobot-v2.1")
    dtypes = [meta(out)["features"][key]["dtype"] for key in (CAMERA, DEPTH, "language_events")]
    assert dtypes == ["video", "image", "string"]

    later = {"state": {"key": STATE, "shift": -3}}
    copy(source, out := tmp_path / "cut", frames="lossless", recipe=later)
    assert meta(out)["features"][DEPTH]["info"] == {"is_depth_map": True, "depth_unit": "mm"}
    assert_allclose(meta(out, "stats")[DEPTH]["mean"], [[[5000]]])
    ((message,),) = pq.read_table(out / "data")["language_persistent"].to_pylist()
    assert message["timestamp"] == pytest.approx(0.4)
    aside = {file.name for file in (out / "meta/sources/a").iterdir()}
    assert aside == {"modality.json", "stats_gr00t.json"}
    assert not (out / "meta/modality.json").exists()


def test_annotations_keep_their_meaning_in_a_merge(tmp_path):
    write_annotated(tmp_path / "a", ["task 0", "valid"])
    write_annotated(tmp_path / "b", ["valid", "invalid"])
    copy([tmp_path / "a", tmp_path / "b"], out := tmp_path / "out")
    tasks = pq.read_table(out / "meta/tasks.parquet")["__index_level_0__"].to_pylist()
    numbers = pq.read_table(out / "data")["annotation.human.validity"].to_pylist()
    assert [tasks[number] for number in numbers] == ["valid"] * 4 + ["invalid"] * 4


def test_a_merge_takes_a_recipe_for_each_source_and_promotes_floats(tmp_path, capsys):
    first, second = (lerobot.episode(n, 3) | {"effort": np.eye(3)[:, :2]} for n in range(2))
    second["joints"] = second.pop(STATE).astype(np.float64) / 3
    for name, episode, order in (("a", first, ["x", "y"]), ("b", second, ["y", "x"])):
        write_episodes(tmp_path / name, [episode])
        edit_features(tmp_path / name, {"effort": {"names": order}})
    (recipe := tmp_path / "b.yaml").write_text("state: joints")
    flags = tmp_path / "out", "--to", "lerobot", "--verify", "--recipe", "none", "--recipe", recipe
    assert cli(tmp_path / "a", *flags) == 2
    assert "`--recipe` is given 2 times, for 1 source" in capsys.readouterr().err
    assert cli(tmp_path / "a", tmp_path / "b", *flags) == 0
    merged = open_dataset(tmp_path / "out")
    assert_array_equal(merged[0].state, first[STATE].astype(np.float64), strict=True)
    assert_array_equal(merged[1].state, second["joints"], strict=True)
    assert_array_equal(merged[1].array("effort"), second["effort"][:, ::-1])


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_appending_adds_each_episode_once(tmp_path, to):
    write_dataset(source := tmp_path / "a", (5, 4, 3), card_stride=20)
    copy(source, tmp_path / "whole", to)
    copy(source, out := tmp_path / "out", to, exclude="episode_000002")
    (out / "README.md").write_text("mine")
    counts = [copy(source, out, to, append=True) for _ in range(2)]
    assert [(done["converted"], done["reused"]) for done in counts] == [(1, 2), (0, 3)]
    assert contents(out) == contents(tmp_path / "whole")
    assert (out / "README.md").read_text() == "mine"

    write_episodes(tmp_path / "b", [lerobot.episode(7, 3)], frames="image")
    before = packets(out)
    with pytest.raises(UsageError, match="--frames av1"):
        copy(tmp_path / "b", out, to, append=True)
    assert copy(tmp_path / "b", out, to, append=True, frames="h264")["converted"] == 1
    assert packets(out) > before and len(open_dataset(out)) == 4


def test_an_append_that_fails_or_is_killed_loses_nothing(tmp_path, monkeypatch):
    write_episodes(tmp_path / "a", [lerobot.episode(0, 3) | {"reward": np.ones(3)}])
    write_episodes(tmp_path / "b", [lerobot.episode(1, 3)])
    write_episodes(tmp_path / "c", [lerobot.episode(2, 3) | {"reward": np.ones(3)}])
    copy(tmp_path / "a", out := tmp_path / "out")
    before, rename = contents(out), Path.rename
    with pytest.raises(UsageError, match="it has 'reward', which the new episodes lack"):
        copy(tmp_path / "b", out, append=True)

    def killed(path, target):
        if target == out:
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", killed)
        copy(tmp_path / "c", out, append=True)
    assert copy(tmp_path / "c", out, append=True)["reused"] == 1
    assert len(after := contents(out)) == 2 and after.items() >= before.items()
    (out / "data/mine.txt").touch()
    with pytest.raises(DataError, match="appending would lose it"):
        copy(tmp_path / "c", out, append=True)


def test_an_export_of_the_first_revision_is_finished_and_can_be_appended_to(tmp_path, monkeypatch):
    write_dataset(source := tmp_path / "a", (3, 3))
    with monkeypatch.context() as patch:
        patch.setattr(LeRobot3, "keeps_lerobot", False)
        patch.setattr(LeRobot3, "first_revision", property(lambda _: True, lambda *_: None))
        copy(source, out := tmp_path / "out", exclude="episode_000001")
    assert "revision" not in json.loads((out / export.RECORD).read_text())
    assert copy(source, out, exclude="episode_000001")["converted"] == 0
    assert copy(source, out, append=True)["converted"] == 1
    assert meta(out)["features"][CAMERA]["dtype"] == "image"
