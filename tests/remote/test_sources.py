"""Recordings in a bucket."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest

from robofeed import open_dataset
from robofeed.cli import main
from robofeed.errors import DataError, PassingFault, SourceChanged, UsageError
from robofeed.support.remote.paths import Url
from robofeed.support.remote.reading import RemoteFile
from tests.support import aloha, any_format, droid, lerobot, npz, s3


@pytest.fixture
def recorded(bucket, tmp_path):
    episodes = aloha.write_dataset(tmp_path / "data")
    return bucket.upload(tmp_path / "data", "data"), episodes


@pytest.mark.parametrize("layout", any_format.WRITERS)
def test_every_format_reads_as_it_was_recorded(layout, bucket, tmp_path, capsys):
    episodes = [any_format.episode(number) for number in range(2)]
    (folder := tmp_path / "data").mkdir()
    any_format.WRITERS[layout](folder, episodes)
    url = bucket.upload(folder, "my data/set 1")
    for episode, local, wanted in zip(
        open_dataset(url), open_dataset(folder), episodes, strict=True
    ):
        np.testing.assert_array_equal(episode.action, wanted["action"])
        assert (episode.id, episode.instruction) == (local.id, wanted["instruction"])
        (camera,) = episode.cameras
        for step in (17, 3):
            np.testing.assert_array_equal(episode.frame(camera, step), local.frame(camera, step))
    assert main(["check", url, "--n_workers", "1"]) == 0
    assert main(["inspect", url, "--n_workers", "1"]) == 0
    assert url in capsys.readouterr().out
    assert main(["convert", url, "copy", "--verify", "--n_workers", "1"]) == 0
    np.testing.assert_array_equal(open_dataset("copy")[1].action, episodes[1]["action"])


@pytest.mark.parametrize("layout", ["hdf5", "lerobot"])
def test_statistics_move_under_a_twentieth_of_the_bytes(layout, server, bucket, tmp_path, capsys):
    folder, rng = tmp_path / "data", np.random.default_rng(0)
    if layout == "hdf5":
        episodes = aloha.write_dataset(folder, (150, 160, 170), jpeg=False)
    else:
        episodes = [lerobot.episode(number, 120) for number in range(3)]
        for episode in episodes:
            episode[lerobot.CAMERA] = rng.integers(0, 256, (120, 64, 96, 3), np.uint8)
        lerobot.write_episodes(folder, episodes, frames="image")
    assert main(["stats", bucket.upload(folder, "data"), "--json", "--n_workers", "1"]) == 0
    action = json.loads(capsys.readouterr().out)["datasets"]["data"]["action"]
    exact = np.concatenate([episode["action"] for episode in episodes]).astype(float)
    np.testing.assert_allclose(action["mean"], exact.mean(0), atol=1e-9)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    assert sum(seen.sent for seen in server.seen) < 0.05 * size
    assert len(server.matching("list-type")) == 1


def test_a_long_listing_is_paged_and_made_once(server, bucket, tmp_path):
    aloha.write_episode(file := tmp_path / "one.hdf5", steps=3, cameras=())
    for number in range(1100):
        bucket.put(f"data/day_{number // 100}/episode_{number}.hdf5", file.read_bytes())
    for other in ("data/", "data/.hidden/episode_0.hdf5", "data-2/episode_0.hdf5"):
        bucket.put(other, b"")
    server.inject("SlowDown", "continuation-token", times=1)
    ids = [episode.id for episode in open_dataset(f"{bucket.url}/data/")]
    assert ids == [f"day_{n // 100}/episode_{n}.hdf5" for n in range(1100)]
    assert len(server.matching("list-type")) == 3  # Two pages, one of them asked for twice.
    assert len(server.seen) < 30


def test_one_key_opens_by_itself(recorded):
    url, episodes = recorded
    (episode,) = open_dataset(f"{url}/episode_1.hdf5")
    np.testing.assert_array_equal(episode.action, episodes[1]["action"])


def test_ranges_are_those_of_the_object(bucket):
    rng = np.random.default_rng(0)
    bucket.put("blob", content := rng.bytes(600_000))
    file, at = RemoteFile(f"{bucket.url}/blob"), 0
    for size in [*rng.integers(0, 20_000, 80).tolist(), 300_000, 700_000]:
        at = at if rng.random() < 0.7 else int(rng.integers(0, 610_000))
        assert file.read(at, size) == content[at : at + size]
        at += size


@pytest.mark.parametrize("kind", ["SlowDown", "InternalError", "drop", "cut"])
def test_a_passing_fault_is_tried_again(kind, server, recorded):
    url, episodes = recorded
    faults = [server.inject(kind, pattern, times=3) for pattern in ("list-type", "GET.*episode_1")]
    np.testing.assert_array_equal(open_dataset(url)[1].action, episodes[1]["action"])
    assert [fault.times for fault in faults] == [0, 0]


@pytest.mark.parametrize("layout", ["aloha", "lerobot", "store"])
@pytest.mark.parametrize(
    ("kind", "error", "words"),
    [("SlowDown", PassingFault, "throttling"), ("AccessDenied", DataError, "access is denied")],
)
def test_a_refusal_is_never_taken_for_damage(layout, kind, error, words, server, bucket, tmp_path):
    (folder := tmp_path / "data").mkdir()
    any_format.WRITERS[layout](folder, [any_format.episode(0)])
    dataset = open_dataset(bucket.upload(folder, "data"))
    server.inject(kind, r"GET.*\.(hdf5|mp4|vla|lmdb|tfrecord)")
    with pytest.raises(error, match=words):
        episode = dataset[0]
        episode.frame(next(iter(episode.cameras)), 20)


def test_denied_and_missing_are_told_apart_and_not_tried_again(server, bucket, recorded):
    server.inject("AccessDenied", "episode_1")
    with pytest.raises(DataError, match=r"episode_1\.hdf5: access is denied \(AccessDenied\)"):
        Url.parse(f"{recorded[0]}/episode_1.hdf5").read_bytes()
    with pytest.raises(FileNotFoundError, match="no such key"):
        Url.parse(f"{recorded[0]}/episode_9.hdf5").read_bytes()
    assert len(server.seen) == 2
    with pytest.raises(DataError, match="nothing: there is no such key"):
        open_dataset(f"{bucket.url}/nothing")
    with pytest.raises(DataError, match="no such bucket"):
        open_dataset(f"{bucket.url}-absent/data")


def test_the_fingerprint_follows_the_content(bucket, recorded, tmp_path):
    dataset = open_dataset(recorded[0])
    before = dataset._table.hint
    content = bucket.get("data/episode_1.hdf5")
    bucket.put("data/episode_1.hdf5", content)
    assert open_dataset(recorded[0])._table.hint == before
    bucket.put("data/episode_1.hdf5", content[:-1] + bytes([content[-1] ^ 1]))
    assert open_dataset(recorded[0])._table.hint != before
    with pytest.raises(SourceChanged, match="replaced"):
        dataset[1].action  # noqa: B018


@pytest.mark.parametrize("link", ["external", "virtual"])
def test_data_in_another_hdf5_file_is_refused(link, bucket, tmp_path):
    aloha.write_episode(file := tmp_path / "data" / "episode_0.hdf5")
    with h5py.File(file, "r+") as root:
        del root["action"]
        if link == "external":
            root["action"] = h5py.ExternalLink("other.h5", "/observations/qpos")
        else:
            layout = h5py.VirtualLayout((40, 14), "f4")
            layout[:] = h5py.VirtualSource("other.h5", "/observations/qpos", (40, 14))
            root.create_virtual_dataset("action", layout)
    with pytest.raises(DataError, match="linked from another file"):
        open_dataset(bucket.upload(file.parent, "data"))[0].action  # noqa: B018


def test_another_scheme_of_fsspec(tmp_path):
    episodes = lerobot.write_dataset(tmp_path / "data")
    episode = open_dataset(f"file://{tmp_path}/data")[2]
    np.testing.assert_array_equal(episode.action, episodes[2]["action"])
    with pytest.raises(UsageError, match="no scheme 'nosuch'"):
        open_dataset("nosuch://lab/data")


def test_a_password_in_a_url_is_refused_unseen(bucket, capsys):
    assert main(["inspect", f"s3://{s3.KEY}:{s3.SECRET}@{bucket.name}/data"]) == 2
    assert s3.SECRET not in "".join(capsys.readouterr())


def test_local_data_needs_no_fsspec_and_a_script_ends_cleanly(recorded):
    script = (
        "import robofeed, sys; robofeed.open_dataset('data')[0].action\n"
        "assert 'fsspec' not in sys.modules\n"
        "sys.kept = robofeed.open_dataset(sys.argv[1])[0]; sys.kept.action"
    )
    done = subprocess.run([sys.executable, "-c", script, recorded[0]], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("PermanentRedirect", "is in the region eu-west-3"),
        ("AuthorizationHeaderMalformed", "is in the region eu-west-3"),
        ("ExpiredToken", "credentials have expired"),
        ("InvalidAccessKeyId", "does not know the access key"),
        ("SignatureDoesNotMatch", "secret key is not"),
        ("RequestTimeTooSkewed", "clock is wrong"),
        ("InvalidObjectState", "archived"),
        ("KMS.DisabledException", "encryption key"),
    ],
)
def test_a_refusal_names_its_cause(code, cause, server, bucket):
    server.inject(code, ".")
    with pytest.raises(DataError, match=cause):
        open_dataset(f"{bucket.url}/data")
    with pytest.raises(DataError, match=cause):  # The answer to HEAD has no body, and so no code.
        Url.parse(f"{bucket.url}/data/episode_0.hdf5").describe()


def test_a_denied_listing_is_named(server, recorded):
    server.inject("AccessDenied", "list-type")
    with pytest.raises(DataError, match=r"(?s)denied for listing.*s3:ListBucket"):
        open_dataset(recorded[0])


def test_numpy_files_and_droid_s_videos_are_read_from_a_bucket(bucket, tmp_path):
    npz.write_dataset(tmp_path / "npz", "archive")
    droid.write_episode(tmp_path / "droid")
    for name, camera in (("npz", "image"), ("droid", "wrist_image_left")):
        here = open_dataset(tmp_path / name)[0]
        there = open_dataset(bucket.upload(tmp_path / name, name))[0]
        np.testing.assert_array_equal(there.state, here.state)
        np.testing.assert_array_equal(there.frame(camera, 2), here.frame(camera, 2))
