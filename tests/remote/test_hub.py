"""`hf://datasets/…`, through the real client and a server on loopback."""

import json
import shutil

import numpy as np
import pytest
from huggingface_hub import constants, utils
from numpy.testing import assert_allclose, assert_array_equal

from robofeed import open_dataset, open_mixture
from robofeed.cli import main
from robofeed.data.discovery import find_recordings
from robofeed.errors import DataError, PassingFault, UsageError
from robofeed.profile import load_profile
from robofeed.support.remote import service
from robofeed.support.remote.paths import Url
from robofeed.training.freezing import copy_run, freeze_run
from robofeed.training.record import RunFolder
from tests.support import aloha, lerobot, zarr
from tests.support.cards import read_card
from tests.support.hub import new_process, running
from tests.support.mixtures import compute_profile_stats

URL = "hf://datasets/lab/cups"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "DELAYS", (0, 0))
    with running(tmp_path / "hf") as server:
        yield server


def publish(hub, folder, lengths=(4, 5), *revisions, **extra):
    shutil.rmtree(folder := folder / "cups", ignore_errors=True)
    arrays = aloha.write_dataset(folder, lengths, **extra)
    (folder / "README.md").write_text("Cups.")
    return hub.commit("lab/cups", folder, *revisions), arrays


def lengths(url):
    return [len(episode) for episode in open_dataset(url)]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_statistics_download_no_video_and_frames_do(hub, tmp_path, version):
    episodes = lerobot.write_dataset(tmp_path / "cups", (6, 5), version)
    hub.commit("lab/cups", tmp_path / "cups")
    assert main(["stats", URL, "--out", str(tmp_path / "stats.json"), "--n-workers", "1"]) == 0
    found = json.loads((tmp_path / "stats.json").read_text())["datasets"]["cups"]
    actions = np.concatenate([episode["action"] for episode in episodes])
    assert_allclose(found["action"]["mean"], actions.mean(0, dtype="f8"))
    assert not [path for path, _ in hub.requests if path.endswith(".mp4")]

    episode = open_dataset(URL)[0]
    assert read_card(episode.frame(episode.cameras[0], 3)) == 3
    assert list((tmp_path / "hf/hub/datasets--lab--cups/snapshots").rglob("*.mp4"))
    new_process()
    hub.sent.clear()
    assert read_card(open_dataset(URL)[0].frame(episode.cameras[0], 4)) == 4
    assert not hub.sent


def test_a_large_file_is_read_by_ranges_until_much_of_it_is_wanted(hub, tmp_path):
    ballast = np.random.default_rng(0).normal(size=(4, 600_000))
    _, (arrays,) = publish(hub, tmp_path, (4,), ballast=ballast)
    hub.private["lab/cups"] = "hf_secret"
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("hf_secret")
    episode = open_dataset(URL)[0]
    assert_array_equal(episode.action, arrays["action"])
    assert sum(size for _, size in hub.sent) < ballast.nbytes / 50
    assert_array_equal(episode.array("ballast"), ballast)
    assert list((tmp_path / "hf/hub").rglob("episode_0.hdf5"))
    stored = [headers for path, headers in hub.requests if path.startswith("/lfs/")]
    assert stored and not any(headers["Authorization"] for headers in stored)


def test_revisions_and_folders_within(hub, tmp_path):
    first, _ = publish(hub, tmp_path, (3,), "v1.0", "refs/pr/2", "team/night")
    publish(hub, tmp_path, (4, 5))
    assert lengths(URL) == [4, 5]
    for revision in ("v1.0", first, "refs/pr/2", "team%2Fnight"):
        assert lengths(f"{URL}@{revision}") == [3]
        assert open_dataset(f"{URL}@{revision}/").name == "cups"
    assert lengths(f"{URL}@main/episode_1.hdf5") == [5]


@pytest.mark.parametrize("name", ["push.zarr", "push.zarr.zip"])
def test_zarr(hub, tmp_path, name):
    zarr.write_buffer(tmp_path / "cups" / name)
    hub.commit("lab/cups", tmp_path / "cups")
    episode, wanted = open_dataset(f"{URL}/{name}")[1], zarr.make_arrays()
    assert_array_equal(episode.state, wanted["state"][5:8])
    assert_array_equal(episode.frame("img", 2), wanted["img"][7])


def test_a_process_keeps_to_one_commit(hub, tmp_path):
    publish(hub, tmp_path, (3, 4))
    dataset = open_dataset(URL)
    publish(hub, tmp_path, (6,))
    assert [len(episode) for episode in dataset] == lengths(URL) == [3, 4]
    new_process()
    assert lengths(URL) == [6]


@pytest.mark.slow
def test_a_run_records_its_commit_and_repeats_keep_to_it(hub, tmp_path):
    commit, _ = publish(hub, tmp_path, (33, 34))
    profile = load_profile({"name": "lab", "root": URL, "output": str(tmp_path / "runs")})
    compute_profile_stats(profile)
    run, repeat = (RunFolder.create(profile.output, "lab") for _ in range(2))
    freeze_run(run, profile, find_recordings(profile), 1)
    copy_run(run, repeat)
    publish(hub, tmp_path, (40,))
    for folder in (run, repeat):
        assert folder.read()["revisions"] == {URL: commit}
        new_process()
        assert lengths(URL) == [40]
        assert [len(episode) for episode in open_mixture(folder.profile_file)["cups"]] == [33, 34]


def test_what_was_read_once_opens_offline(hub, tmp_path, monkeypatch, request):
    _, arrays = publish(hub, tmp_path)
    assert_array_equal(open_dataset(URL)[0].action, arrays[0]["action"])
    new_process()
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    if reset := getattr(utils, "reset_sessions", None):  # Before 1.0, a session reads it once.
        reset()
        request.addfinalizer(reset)
    assert_array_equal(open_dataset(URL)[0].action, arrays[0]["action"])
    with pytest.raises(DataError, match=r"README\.md.*not in the cache.*HF_HUB_OFFLINE"):
        Url.parse(f"{URL}/README.md").read_bytes()
    assert not hub.requests


def test_no_telemetry_is_sent(hub, tmp_path, monkeypatch):
    publish(hub, tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    assert lengths(URL) == [4, 5]
    assert all(path.startswith(("/api/datasets", "/datasets", "/lfs")) for path, _ in hub.requests)
    assert not any("torch" in headers["User-Agent"] for _, headers in hub.requests)


def test_a_busy_hub_is_asked_again(hub, tmp_path):
    publish(hub, tmp_path)
    hub.failures += [503] * 3
    with pytest.raises(PassingFault, match="busy or failing"):
        open_dataset(URL)
    hub.failures += [429, 503]
    assert lengths(URL) == [4, 5]


@pytest.mark.parametrize(
    ("url", "kind", "message"),
    [
        ("hf://datasets/lab/mugs", DataError, "no such dataset, or it is private"),
        ("hf://datasets/lab/secret", DataError, "HF_TOKEN"),
        ("hf://datasets/lab/gated", DataError, "Accept its terms"),
        (f"{URL}@v9", DataError, "no such revision"),
        (f"{URL}@{'0' * 40}", DataError, "no such revision"),
        (f"{URL}/night", DataError, "none below it"),
        ("hf://datasets/cups", UsageError, "OWNER/NAME"),
        ("hf://datasets/lab/cu ps", UsageError, "not a dataset's name"),
        ("hf://lab/cups", DataError, "hf://datasets/lab/cups"),
    ],
)
def test_each_refusal_names_its_cause(hub, tmp_path, url, kind, message):
    publish(hub, tmp_path)
    for name in ("lab/secret", "lab/gated"):
        hub.commit(name, tmp_path / "cups")
    hub.private["lab/secret"], hub.gated = "hf_secret", {"lab/gated"}
    with pytest.raises(kind, match=message):
        lengths(url)


def test_a_token_in_the_profile(hub, tmp_path, monkeypatch):
    publish(hub, tmp_path)
    hub.private["lab/cups"] = "hf_secret"
    monkeypatch.setenv("ROBOFEED_STORAGE_OPTIONS", "")
    profile = {"root": URL, "storage_options": {"hf": {"token": "hf_secret"}}}
    assert len(open_mixture(profile)["cups"]) == 2


def test_the_hub_is_only_read(hub, tmp_path):
    publish(hub, tmp_path)
    with pytest.raises(UsageError, match="only reads from the Hub"):
        Url.parse(f"{URL}/stats.json").upload(tmp_path / "cups/episode_0.hdf5")
