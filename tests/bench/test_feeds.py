"""`robofeed bench --loading`."""

import argparse

import pytest

from robofeed import load_profile
from robofeed.bench import feeds
from robofeed.bench.cost import Cost
from robofeed.bench.feed_results import FeedComparison, FeedRow, feed_tables
from robofeed.cli import bench, main
from robofeed.data.mixture import Mixture
from robofeed.data.runner import Runner
from robofeed.errors import DataError
from robofeed.feed.prepared import prepare_feed
from tests.support import aloha, lerobot
from tests.support.mixtures import convert_profile, write_profile

BRIEFLY = ["--loading", "--n_workers=1", "--repeats=1", "--max_seconds=0.01", "--batch_size=2"]
GB = 10**9


def tree(folder):
    return {path: path.is_file() and path.stat().st_mtime_ns for path in folder.rglob("*")}


def disk_bytes(folder):
    return sum(512 * path.stat().st_blocks for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_samples_sizes_project_to_the_whole_and_nothing_is_left(tmp_path):
    aloha.write_dataset(tmp_path / "data" / "arm", [60] * 6, jpeg=False, width=6)
    lerobot.write_dataset(tmp_path / "elsewhere", [40] * 4, "v3.0")
    (tmp_path / "decisions.yaml").write_text("episodes: {'arm/episode_[01].hdf5': {drop: true}}")
    settings = {"datasets": ["elsewhere"], "decisions": "decisions.yaml", "feed": "prepared"}
    file = write_profile(tmp_path, {"image_size": 96, "normalize": "quantile"}, **settings)
    bench.add_arguments(parser := argparse.ArgumentParser())
    given, before = (
        parser.parse_args([*BRIEFLY, f"--profile={file}", "--episodes=2"]),
        tree(tmp_path),
    )
    found = feeds.compare_feeds(vars(given), Runner())
    assert tree(tmp_path) == before
    assert (found.sampled, found.whole) == ((4, 200), (8, 400))
    rows = {row.label: row for row in found.rows}
    prepared = [f"prepared {frames}" for frames in ("raw", "lossless", "jpeg")]
    assert list(rows) == ["source", "store", *prepared, "buffer"]
    assert not any(row.reason for row in found.rows)

    prepare_feed(Mixture(profile := load_profile(file)), n_workers=1)
    convert_profile(file)
    assert rows["prepared raw"].size == pytest.approx(disk_bytes(profile.prepared_folder), rel=0.05)
    # The few pages that every shard has are scaled too.
    assert rows["store"].size == pytest.approx(disk_bytes(profile.stores_folder), rel=0.35)
    assert rows["prepared jpeg"].size < rows["prepared raw"].size / 3
    assert 4096 <= rows["buffer"].size / profile.buffer.slots <= 32768


@pytest.mark.slow
def test_a_feed_that_fails_has_its_reason_and_the_others_are_shown(tmp_path, monkeypatch, capsys):
    def fail(*_):
        raise DataError("The disk is full.")

    aloha.write_dataset(tmp_path / "data", (33, 34), cameras=())
    monkeypatch.setattr(feeds._Trials, "_buffer", fail)
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "data", *BRIEFLY, "--markdown"]) == 0
    shown = capsys.readouterr().out
    assert "buffer was not measured: The disk is full." in shown and "2 episodes, 67 steps" in shown
    assert "| prepared |" in shown and "jpeg" not in shown
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [(["--formats", "hdf5"], "--formats does not go with"), (["--out=data"], "inside the record")],
)
def test_wrong_flags_are_refused(tmp_path, monkeypatch, capsys, flags, said):
    aloha.write_dataset(tmp_path / "data", (2,), cameras=())
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "data", "--loading", *flags]) == 2
    assert said in capsys.readouterr().err


def row(label, rate, gigabytes, cold):
    return FeedRow(
        *label.split(),
        sample=Cost(1 / rate, 1 / rate),
        with_workers=1 / rate,
        cold=1 / cold,
        size=gigabytes * GB,
        preparing=Cost(90, 90),
    )


ROWS = [
    row("source", 50, 0, 40),
    row("store", 55, 1, 45),
    row("prepared raw", 5000, 100, 300),
    row("prepared lossless", 600, 60, 400),
    row("prepared jpeg", 1000, 10, 900),
]


@pytest.mark.parametrize(
    ("memory", "free", "advice"),
    [
        (200, 500, ["feed: prepared"]),
        (200, 80, [ROWS[3].setting, "feed: prepared, prepared: {frames: jpeg}"]),
        (70, 500, ["feed: prepared, prepared: {frames: lossless}", ROWS[4].setting]),
        (200, 5, ["feed: source"]),
    ],
)
def test_the_advice_follows_the_disk_and_the_memory(memory, free, advice):
    found = FeedComparison("p", ROWS, (1, 9), (2, 18), GB, 16, 1, memory * GB, free * GB)
    assert [setting for _, setting, _ in feed_tables(found)[2].rows] == advice
    assert found.pays_after(ROWS[2]) == pytest.approx(90 / (1 / 50 - 1 / 5000))
    assert found.pays_after(ROWS[1]) is None
