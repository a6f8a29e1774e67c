"""Profiles, statistics and credentials with a bucket."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest

import robofeed
from robofeed.cli import main
from robofeed.data.discovery import find_recordings
from robofeed.data.loop import visit
from robofeed.errors import UsageError
from robofeed.profile import load_profile
from robofeed.training.freezing import write_profile as write_profile_of_run
from robofeed.training.record import RunFolder
from tests.support import aloha, s3
from tests.support.mixtures import compute_profile_stats, convert_profile, write_profile


@pytest.fixture
def actions(bucket, tmp_path):
    episodes = aloha.write_dataset(tmp_path / "local" / "arm")
    bucket.upload(tmp_path / "local", "lab/data")
    return np.concatenate([episode["action"] for episode in episodes]).astype(float)


def test_a_profile_in_a_bucket_reads_and_writes_beside_itself(bucket, actions, tmp_path):
    bucket.put("lab/bad.yaml", b"exclude: [episode_2.hdf5]")
    bucket.put("lab/my.yaml", b"root: .\nexclude: bad.yaml\ndatasets: [data/arm]")
    file = f"{bucket.url}/lab/my.yaml"
    compute_profile_stats(file)
    convert_profile(file)
    saved = json.loads(bucket.get("lab/runs/my/stats/stats.json"))
    np.testing.assert_allclose(saved["datasets"]["arm"]["action"]["mean"], actions[:75].mean(0))
    assert "lab/runs/my/store/arm/manifest.json" in bucket.keys()  # noqa: SIM118
    profile = load_profile(file)
    assert [spec.name for spec in find_recordings(profile)] == ["arm"]  # Not its own store too.
    assert profile.buffer_folder == tmp_path / "runs" / "my" / "buffer"
    assert not list(tmp_path.glob("s3*"))


def test_a_mixture_may_be_partly_local(bucket, actions, tmp_path):
    named = [{"path": str(tmp_path / "local" / "arm"), "name": "here"}]
    file = write_profile(tmp_path, root=f"{bucket.url}/lab/data", datasets=named)
    paths = [str(spec.path) for spec in find_recordings(load_profile(file))]
    assert paths == [f"{bucket.url}/lab/data/arm", named[0]["path"]]


def test_statistics_reports_and_exports_go_to_a_bucket(bucket, actions, capsys):
    command = ["stats", "local", "--n_workers", "1", "--out"]
    out = f"{bucket.url}/out"
    assert main([*command, f"{out}/", "--report", f"{out}/page.html"]) == 0
    assert main([*command, f"{out}/", "--compare", f"{out}/stats.json"]) == 0
    assert main([*command, f"{out}/norm.json", "--export", "openpi"]) == 0
    assert b"Statistics of" in bucket.get("out/page.html")
    exported = json.loads(bucket.get("out/norm.json"))["norm_stats"]["actions"]
    np.testing.assert_allclose(exported["mean"], actions.mean(0), atol=1e-6)
    scaled = robofeed.Normalizer.load(f"{out}/stats.json", "action").normalize(actions)
    np.testing.assert_allclose(scaled.mean(0), 0, atol=1e-5)
    bucket.put("out/notes.json", b"{}")
    assert main([*command, f"{out}/notes.json"]) == 1
    assert bucket.get("out/notes.json") == b"{}"


def test_what_needs_a_disk_is_refused(bucket, actions, tmp_path, capsys):
    with pytest.raises(UsageError, match=r"buffer cannot be in a bucket.*locks"):
        load_profile(write_profile(tmp_path, buffer={"path": f"{bucket.url}/buffer"}))
    assert main(["convert", "local", f"{bucket.url}/copy", "--to", "lerobot"]) == 2
    assert main(["inspect", "local", "--preview", f"{bucket.url}/look.png"]) == 2
    assert not list(tmp_path.glob("s3*"))


def test_storage_options_reach_workers_and_nothing_else(
    server, bucket, actions, tmp_path, monkeypatch, caplog
):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("LAB_KEY", "profile-key-id")
    caplog.set_level(logging.DEBUG)
    own = {"key": "${LAB_KEY}", "secret": s3.SECRET, "token": "made-up-token"}
    file = write_profile(
        tmp_path,
        root=f"{bucket.url}/lab/data",
        output=f"{bucket.url}/out",
        storage_options={"s3": {**own, "endpoint_url": server.endpoint}},
    )
    profile = load_profile(file)
    (spec,) = find_recordings(profile)
    assert [outcome.value for outcome in visit(spec.training(), len, 2)] == [40, 35, 50]
    compute_profile_stats(file)
    convert_profile(file)
    write_profile_of_run(run := RunFolder.create(profile.output, profile.name), profile)
    assert load_profile(run.profile_file).stats_file == profile.stats_file
    assert {seen.key_id for seen in server.seen} == {"profile-key-id"}
    written = [file for file in Path("runs").rglob("*") if file.is_file()]
    texts = [repr(profile).encode(), caplog.text.encode(), *map(Path.read_bytes, written)]
    for text in (*texts, *map(bucket.get, bucket.keys())):
        assert s3.SECRET.encode() not in text
        assert b"made-up-token" not in text


@pytest.mark.parametrize(
    "options", [s3.SECRET, {"secret": s3.SECRET}, {"s3": {"secret": s3.SECRET + "${NOT_SET}"}}]
)
def test_a_mistake_in_storage_options_does_not_quote_them(options, server, tmp_path):
    with pytest.raises(UsageError, match="storage_options") as caught:
        load_profile(write_profile(tmp_path, storage_options=options))
    assert s3.SECRET not in str(caught.value)
