"""What the review server reads, saves and refuses."""

import base64
import json
import re
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import robofeed
from robofeed.cli import main
from robofeed.review.session import listen
from tests.review.serving import Client, serving
from tests.support import aloha, any_format, bags, zarr
from tests.support.cards import card, read_card


def curves(field):
    values = np.frombuffer(base64.b64decode(field["values"]), "<f4")
    return values.reshape(len(field["names"]), -1).T


@pytest.fixture
def towel(tmp_path):
    aloha.write_dataset(tmp_path / "towel", (12, 10, 14), width=2)
    return tmp_path / "towel"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "decisions.yaml"


def write_zarr(folder, episodes):
    keys = {"state": "state", "action": "action", "img": "frames"}
    arrays = {key: np.concatenate([e[own] for e in episodes]) for key, own in keys.items()}
    zarr.write_buffer(folder, arrays, [any_format.STEPS] * len(episodes))


@pytest.mark.slow
@pytest.mark.parametrize("format", [*any_format.WRITERS, "zarr"])
def test_every_format_gives_its_own_frames_and_numbers(tmp_path, file, format):
    episodes = [any_format.episode(number) for number in range(2)]
    any_format.WRITERS.get(format, write_zarr)(tmp_path / "data", episodes)
    recipe = {"channel_order": "rgb"} if format in ("aloha", "store") else None
    with serving(tmp_path / "data", file, recipe=recipe, check=False) as client:
        detail = client.get("episodes/1")
        assert (detail["steps"], detail["problems"]) == (any_format.STEPS, [])
        for field, name in zip(detail["fields"], ("state", "action"), strict=True):
            np.testing.assert_array_equal(curves(field), episodes[1][name])
        name = detail["cameras"][0]["name"]
        *frames, beyond = client.frames(1, [[name, 0], [name, 4]], start=6, stride=7, count=3)
        assert list(map(read_card, frames)) == [6, 10, 13, 17, 20]
        assert beyond == "There is no frame for step 24."
        assert read_card(*client.pictures("thumbnails", episodes="[0]")) == 12


def test_a_bags_steps_are_those_of_its_clock_which_a_trim_records(tmp_path, file):
    bags.write(tmp_path / "data/take", bags.episode(10))
    recipe = {"state": "/joint_states.position", "action": "/arm/command.data"}
    with serving(tmp_path / "data", file, recipe=recipe) as client:
        detail = client.get("episodes/0")
        assert detail["steps"] == client.get("episodes")["episodes"][0]["steps"] == 10
        np.testing.assert_allclose(curves(detail["fields"][0])[:, 0], np.arange(10) / 10, atol=1e-6)
        [frame] = client.frames(0, [[detail["cameras"][0]["name"], 0]], start=7)
        np.testing.assert_allclose(frame.mean(axis=(0, 1)), bags.frame(7)[0, 0], atol=3)
        assert client.edit((0, None, {"keep": [[3, 8]]})).is_success
        assert [entry["clock"] for entry in client.saved().values()] == [{"topic": bags.CAMERA}]
    [episode] = robofeed.open_dataset(tmp_path / "data", recipe, decisions=file)
    np.testing.assert_allclose(episode.state[:, 0], np.arange(3, 8) / 10, atol=1e-6)


def test_the_whole_recording_is_shown_whatever_the_profile_delivers(tmp_path, file):
    qpos = np.arange(20.0).clip(5)[:, None].repeat(2, axis=1)
    aloha.write_episode(tmp_path / "data/a.hdf5", 0, 20, width=2, **{"observations/qpos": qpos})
    file.write_text("episodes: {a.hdf5: {drop: true, keep: [[8, 12]], lag: {cam_high: 2}}}")
    (profile := tmp_path / "lab.yaml").write_text(
        "root: data\ndecisions: decisions.yaml\ntags: [night]\nsample: {rate: 10}\n"
        "recipe: {control_hz: 30, trim_still_start: {key: observations/qpos, tolerance: 0.1}}"
    )
    with serving(profile, tmp_path / "unused.yaml") as client:
        detail = client.get("episodes/0")
        assert (detail["steps"], detail["hz"], detail["unused"]) == (20, 30, [[0, 5]])
        np.testing.assert_array_equal(curves(detail["fields"][0]), qpos)
        assert read_card(*client.frames(0, [["cam_high", 0]], start=3)) == 3
        assert client.decisions() == {0: {"drop": True, "keep": [[8, 12]], "lag": {"cam_high": 2}}}


def test_damage_spoils_only_itself_and_the_episode_can_be_dropped(tmp_path, file):
    episodes = [any_format.episode(number) for number in range(3)]
    episodes[0]["frames"][5] = b"not a picture"
    any_format.write_aloha(tmp_path / "data", episodes)
    aloha.truncate(tmp_path / "data/episode_1.hdf5")
    with serving(tmp_path / "data", file, recipe={"channel_order": "rgb"}) as client:
        before, broken = client.frames(0, [["top", 0]], start=4, count=2)
        assert read_card(before) == 4 and "does not decode" in broken
        assert "episode_1.hdf5" in client.pictures("thumbnails", episodes="[1]")[0]
        listed = client.get("episodes")["episodes"]
        assert [episode["score"] == 1 for episode in listed] == [True, True, False]
        assert client.edit((1, None, {"drop": True})).is_success
    assert len(robofeed.open_dataset(tmp_path / "data", decisions=file)) == 2


def test_frames_are_made_small_to_play_and_depth_is_shown_in_grey(tmp_path, file):
    depth = np.broadcast_to(np.linspace(0, 900, 64).astype("u2"), (3, 48, 64))
    large = np.stack([card(step, 96, 128) for step in range(3)])
    cameras = {"observations/images/top": large, "observations/images_depth/top": depth}
    aloha.write_episode(tmp_path / "data/a.hdf5", 0, 3, cameras=(), **cameras)
    with serving(tmp_path / "data", file, check=False) as client:
        small, grey = client.frames(0, [["top", 0], ["top_depth", 0]], start=2, height=48)
        assert small.shape == (48, 64, 3) and read_card(small) == 2
        unknown, near, far = grey[20, [0, 4, 62], 0]
        assert unknown < 20 < far < 60 and near > 220


def test_an_edit_keeps_comments_and_never_overwrites_another(towel, file):
    file.write_text("# Checked by eye.\nepisodes:\n  episode_0.hdf5: {note: wobbly}  # Ask.\n")
    with serving(towel, file, check=False) as client:
        edit = (0, {"note": "wobbly"}, {"note": "wobbly", "drop": True})
        assert client.edit(edit).is_success and client.edit(edit).is_success  # It may come twice.
        assert client.saved() == {"episode_0.hdf5": edit[2]}
        assert "digest" not in file.read_text()
        assert "# Checked by eye." in file.read_text() and "# Ask." in file.read_text()

        file.write_text(text := file.read_text() + "  episode_1.hdf5: {tags: [night]}\n")
        refused = client.edit((2, None, {"drop": True}), (1, None, {"drop": True}))
        assert refused.status_code == 409 and "episode_1.hdf5" in refused.text
        assert client.edit((2, None, {"keep": [[5, 2]]})).status_code == 422
        assert file.read_text() == text

        file.write_text(text := "episodes: {episode_0.hdf5: {dorp: true}}")
        assert "Did you mean 'drop'" in client.get("status")["problem"]
        assert client.edit((2, None, {"drop": True})).status_code == 422
        assert file.read_text() == text


def test_an_entry_that_episodes_share_is_left_alone(tmp_path, file):
    for name in ("monday", "tuesday"):
        aloha.write_dataset(tmp_path / "data" / name, (5, 6), cameras=())
    shared = {"episode_0.hdf5": {"drop": True}, "monday/*": {"tags": ["night"]}}
    file.write_text(json.dumps({"episodes": shared}))
    with serving(tmp_path / "data", file, check=False) as client:
        before = client.decisions()
        kept = {"drop": False, "tags": ["night", "good"]}
        assert client.edit((0, before[0], kept)).is_success
        assert client.decisions() == {**before, 0: kept}
        assert client.saved().items() >= shared.items()
        refused = client.edit((1, before[1], None))
        assert refused.status_code == 422 and "`tags`" in refused.text
        assert client.edit((0, kept, before[0])).is_success
        assert client.saved() == shared


def test_a_decision_on_a_changed_recording_stays_an_error_until_it_is_confirmed(towel, file):
    with serving(towel, file, check=False) as client:
        client.edit((0, None, {"keep": [[2, 8]]}), (1, None, {"drop": True}))
    aloha.write_episode(towel / "episode_0.hdf5", 7, 12, width=2)
    with serving(towel, file) as client:
        stale, sound = client.decisions().values()
        assert "stale" in stale and sound == {"drop": True}
        assert client.edit((0, stale, tagged := {**stale, "tags": ["night"]})).is_success
        with pytest.raises(robofeed.errors.DataError, match="has changed since"):
            robofeed.open_dataset(towel, decisions=file)
        assert client.edit((0, tagged, {"keep": [[2, 8]]})).is_success
    assert len(robofeed.open_dataset(towel, decisions=file)[0]) == 6


def test_only_its_own_page_is_answered_and_only_with_the_dataset(towel, file):
    with serving(towel, file, check=False) as client:
        http, listing, drop = client.http, f"{client.api}/episodes", (0, None, {"drop": True})
        for host in ("example.test", "localhost.example.test:4300"):
            assert http.get("/", headers={"Host": host}).status_code == 400
        for origin in ("http://example.test", "http://127.0.0.1:1", "null"):
            assert client.edit(drop, Origin=origin).status_code == 403
        for site in ("cross-site", "same-site"):
            assert http.get(listing, headers={"Sec-Fetch-Site": site}).status_code == 403
        script = re.search(r'src="(page/\w+)/main.js"', http.get("/").text)[1]
        for path in (f"/{script}/%2e%2e/app.py", "/decisions.yaml", f"{listing}/3"):
            assert http.get(path).status_code == 404
        assert http.get("/api/earlier/episodes").status_code == 410
        assert http.get(f"{listing}/0/frames?cameras=[]&start=0&count=9999").status_code == 400
        assert not file.exists()
        tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
        assert client.edit(drop, **tunnel).is_success

        code = http.get(f"/{script}/main.js").headers
        assert code["content-encoding"] == "gzip" and "immutable" in code["cache-control"]


def test_mistakes_are_told_before_anything_is_served(towel, monkeypatch, capsys):
    with listen(0) as taken:
        assert main(["review", str(towel), "--port", str(taken.getsockname()[1])]) == 2
    assert "choose another with --port" in capsys.readouterr().err
    monkeypatch.chdir(towel)
    assert main(["review", ".", "--port", "0"]) == 2
    assert "among the recordings" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_listens_on_loopback_until_it_is_interrupted(towel, tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/arm.yaml").write_text("root: ../towel")
    words = [sys.executable, "-m", "robofeed", "review", "--profile", "lab/arm.yaml", "--port", "0"]
    with subprocess.Popen(words, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.fullmatch(r"Review 3 episodes at (\S+)\n", process.stdout.readline())[1]
            client = Client(address)
            while client.get("status")["checking"]:
                time.sleep(0.2)
            assert [each["steps"] for each in client.get("episodes")["episodes"]] == [12, 10, 14]
            own = psutil.Process(process.pid).net_connections()
            assert {each.laddr.ip for each in own} == {"127.0.0.1"}
        finally:
            process.send_signal(signal.SIGINT)
        assert str(tmp_path / "lab/decisions.yaml") in process.stdout.read()
    assert process.returncode == 0
