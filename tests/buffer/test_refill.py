"""A buffer's folder, its status, and a refill with real worker processes."""

import json
import logging
import os
import shutil
from contextlib import suppress
from itertools import islice

import psutil
import pytest

from robofeed import open_dataset
from robofeed.cli import main
from robofeed.data.discovery import find_recordings
from robofeed.errors import DataError, PassingFault, UsageError
from robofeed.feed.buffer import folder, recordings
from robofeed.feed.buffer.activity import Activity
from robofeed.feed.buffer.refill import Refill
from robofeed.feed.buffer.status import buffer_status
from robofeed.training.readiness import check_feed
from tests.buffer.support import (
    SAMPLE,
    counts,
    draw,
    drawing,
    eventually,
    files,
    fill,
    make_profile,
    place,
    refilling,
    write_counting,
)
from tests.support import aloha


@pytest.fixture
def warnings(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("robofeed"), "propagate", True)
    return caplog


def workers(profile):
    """Find this test's own worker processes, by the counters that they hold open."""
    prefix = f"{profile.buffer_folder}/activity/producer-"
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):  # One that was killed may go at any moment.
            if any(file.path.startswith(prefix) for file in child.open_files()):
                found.append(child)
    return found


def test_another_profile_is_refused_with_what_differs(full, tmp_path):
    other = make_profile(tmp_path, 3, sample=SAMPLE | {"action_chunk": 6})
    with pytest.raises(UsageError) as caught:
        fill(other)
    assert "buffer.num_chunks was 2 and is 3" in caught.value.message
    assert "sample.action_chunk was 4 and is 6" in caught.value.message
    fill(other, reset=True)
    assert {len(sample.action) for _, sample in draw(other, 24)} == {6}


@pytest.mark.parametrize("of_one_dataset", [False, True])
def test_a_new_exclude_rebuilds_an_idle_buffer_and_no_other(tmp_path, of_one_dataset):
    """The episodes share a file, so the buffer's record of its files cannot tell."""

    def excluding(*ids):
        own = {"exclude": ids}
        settings = {"datasets": [{"name": "data", **own}]} if of_one_dataset else own
        return make_profile(tmp_path, feed="buffer", **settings)

    write_counting(tmp_path / "data", [8, 8])
    fill(before := excluding())
    after = excluding(open_dataset(tmp_path / "data")[0].id)
    assert "`exclude` has changed" in check_feed(after, prepared=False).seen
    with drawing(before), pytest.raises(UsageError, match="while 1 process"):
        fill(after)
    fill(after)
    assert {place(sample)[0] for _, sample in draw(after, 16)} == {1}


def test_reset_deletes_only_the_buffers_own_files(full, tmp_path):
    names = ("notes.txt", ".notes.partial", "chunk_1/x.npz", "activity/mine", "chunk_7/0.0.txt")
    kept = [full.buffer_folder / name for name in names]
    for file in kept:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    fill(make_profile(tmp_path, 1), reset=True)
    assert all(file.read_text() == "mine" for file in kept) and len(files(full, "*.clean")) == 8


def test_reset_is_refused_while_the_buffer_is_in_use(full):
    with drawing(full), pytest.raises(UsageError, match="1 process"):
        fill(full, reset=True)


@pytest.mark.parametrize("name", ["thesis.tex", "chunk_0/thesis.tex", "sources/thesis.tex"])
def test_a_folder_of_other_things_is_never_taken(profile, name):
    file = profile.buffer_folder / name
    file.parent.mkdir(parents=True)
    file.touch()
    with pytest.raises(UsageError, match="not a buffer"):
        fill(profile, reset=True)
    assert os.listdir(profile.buffer_folder) == [name.partition("/")[0]] and file.exists()


def test_a_start_that_was_killed_is_begun_again(full):
    (full.buffer_folder / "buffer.json").unlink()
    fill(full)
    assert len(files(full)) == 16


def test_the_size_is_estimated_and_a_small_disk_refused(tmp_path, monkeypatch):
    aloha.write_dataset(tmp_path / "data", jpeg=False)
    profile, usage = make_profile(tmp_path), shutil.disk_usage(tmp_path)
    fill(profile)
    used = sum(file.stat().st_size for file in files(profile))
    monkeypatch.setattr(folder.shutil, "disk_usage", lambda _: usage._replace(free=used))
    with pytest.raises(UsageError, match="filling 16 slots takes about"):
        fill(profile, reset=True)
    room = 2 * used + 16 * 4096
    monkeypatch.setattr(folder.shutil, "disk_usage", lambda _: usage._replace(free=room))
    fill(profile)


def test_the_status_names_the_bottleneck(full, capsys):
    buffer = full.buffer_folder
    draw(full, 4)
    assert "No trainer" in buffer_status(buffer).verdict
    with Activity(buffer, "consumer") as trainer:
        assert "No producer is running" in buffer_status(buffer).verdict
        with Activity(buffer, "producer", "job") as producer:
            assert "The trainer is the bottleneck" in buffer_status(buffer).verdict
            trainer.counts["waited_ms"] = 60_000
            trainer.save()
            assert "The producers are the bottleneck" in buffer_status(buffer).verdict
            producer.counts["disk_full"] = 1
            producer.save()
            assert "The disk is full" in buffer_status(buffer).verdict
    assert main(["inspect", str(buffer), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert [shown[key] for key in ("clean", "produced", "drawn")] == [12, 16, 4]
    assert shown["waited_seconds"] == 60 and shown["drawn_shares"] == {"a": 1}


def test_the_status_shows_a_dataset_that_gave_no_sample(profile, tmp_path, capsys):
    write_counting(tmp_path / "data" / "rare", [8])
    fill(profile := make_profile(tmp_path, datasets=[{"name": "a", "weight": 1000}]))
    status = buffer_status(profile.buffer_folder)
    assert status.produced_shares == {"a": 1, "rare": 0}
    assert status.drawn_shares == {"a": 0, "rare": 0}
    assert main(["inspect", str(profile.buffer_folder)]) == 0
    assert "share of rare" in capsys.readouterr().out


def test_clean_dirty_returns_drawn_samples_under_new_draws(full):
    first = draw(full, 16)
    with Refill(full) as refill:
        refill.add(*find_recordings(full))
        refill.open(clean_dirty=True)
    second = draw(full, 16)
    assert sorted(place(s) for _, s in first) == sorted(place(s) for _, s in second)
    assert len({number for number, _ in first + second}) == 32 and counts(full)["reused"] == 16


def test_a_killed_worker_is_replaced_and_the_other_goes_on(profile, tmp_path):
    profile = make_profile(tmp_path, buffer={"timeout": 100})
    with refilling(profile, n_workers=2) as (_, outcome), drawing(profile) as samples:
        spared, victim = eventually(lambda: len(found := workers(profile)) == 2 and found)
        victim.kill()
        eventually(lambda: not victim.is_running() and len(workers(profile)) == 2)
        assert spared in workers(profile)
        assert len({number for number, _ in islice(samples, 100)}) == 100
    assert outcome[0].killed == 1 and not spared.is_running()


def test_new_recordings_and_their_faults_show_during_a_round(tmp_path, monkeypatch, warnings):
    monkeypatch.setattr(recordings, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(recordings, "_REST_A_LOOK", 1)
    monkeypatch.setattr("robofeed.feed.buffer.refill._READ_SECONDS", 0.05)
    write_counting(tmp_path / "data" / "a", [8] * 2)
    write_counting(tmp_path / "b", [8] * 3, bad={1})
    profile = make_profile(tmp_path, buffer={"timeout": 100})
    with refilling(profile) as (refill, _), drawing(profile) as samples:
        (tmp_path / "b").rename(tmp_path / "data" / "b")
        eventually(lambda: next(samples)[1].dataset == "b")
        eventually(lambda: next(samples) and refill.faults)
    assert warnings.text.count("Skipped: ") == 1


def test_new_recordings_that_do_not_fit_are_left_out_aloud(full, tmp_path, monkeypatch, warnings):
    monkeypatch.setattr(recordings, "LOOK_SECONDS", 0)
    known = recordings.Recordings(full, list)
    known.add(*find_recordings(full), 1, None)
    aloha.write_dataset(tmp_path / "data" / "wider")
    eventually(lambda: known.poll() or "Going on without" in warnings.text)
    assert "differ in width" in warnings.text and len(known.plan.sources) == 1


def test_a_dataset_that_disappears_fails_the_run(profile, tmp_path):
    write_counting(tmp_path / "data" / "b", [8])
    known = recordings.Recordings(profile, list)
    for spec in find_recordings(profile):
        known.add(spec, 1, None)
    shutil.rmtree(tmp_path / "data" / "b")
    with pytest.raises(DataError, match="'b' is gone"):
        known.renew(1)


def test_a_passing_fault_that_never_passes_becomes_a_lasting_one(profile, monkeypatch):
    def fail(*_):
        raise PassingFault("a keeps failing")

    monkeypatch.setattr(Refill, "_job", fail)
    with Refill(profile) as refill:
        refill.add(*find_recordings(profile))
        for _ in range(8):
            with pytest.raises(PassingFault):
                refill.round(one_pass=False)
        with pytest.raises(DataError, match="a keeps failing"):
            refill.round(one_pass=False)
