"""Each step of the native protocol, against every way in which a process or a file can fail."""

import errno
import os
import shutil
import subprocess
import sys
from itertools import islice

import pytest

from benchmarks.suites.soak import Trial, can_mount, soak
from robofeed.errors import DataError, PassingFault
from robofeed.feed.buffer import activity, native
from robofeed.feed.buffer.activity import Activity, is_alive
from robofeed.feed.buffer.slots import Slot
from tests.buffer.support import (
    counts,
    draw,
    drawing,
    files,
    fill,
    layout_of,
    make_profile,
    place,
    plan_of,
)
from tests.support import aloha

DEAD = "writing-producer-000000000000"


def assert_whole(profile):
    assert sorted(int(f.name.split(".")[0]) for f in files(profile)) == list(range(16))
    assert len(files(profile, "*.clean")) == 16


def pieces_of(profile, episode, step):
    windows = plan_of(profile).sources[0].windows(episode, profile.sample)
    return layout_of(profile).packer(windows)(step)


def test_every_step_is_delivered_once_a_pass_though_the_producer_restarts(profile):
    drawn = []
    for _ in range(5):
        fill(profile)
        drawn += draw(profile, 16)
    assert len({number for number, _ in drawn}) == 80
    assert sorted(place(s) for _, s in drawn) == [(e, t) for e in range(10) for t in range(8)]


def test_only_drawn_samples_are_replaced(full):
    draw(full, 5)
    kept = {file: file.read_bytes() for file in files(full, "*.clean")}
    fill(full)
    assert len(kept) == 11 and all(file.read_bytes() == was for file, was in kept.items())
    assert_whole(full)


@pytest.mark.parametrize("where", [0, 8, 16, 30, 60, -1, "cut", "empty"])
def test_a_damaged_sample_is_counted_and_replaced_and_never_delivered(full, where):
    file = files(full)[3]
    content = bytearray(file.read_bytes())
    if isinstance(where, int):
        content[where] ^= 1
    file.write_bytes({"cut": content[:-4], "empty": b""}.get(where, content))
    with drawing(full) as samples:
        assert len({place(sample) for _, sample in islice(samples, 15)}) == 15
        with pytest.raises(DataError):
            next(samples)
    assert counts(full)["damaged"] == 1
    fill(full)
    assert_whole(full)


@pytest.mark.parametrize("where", ["frame", "cut"])
def test_damage_among_the_frames_is_found_too(tmp_path, where):
    aloha.write_dataset(tmp_path / "data", [4])
    fill(profile := make_profile(tmp_path, 1, 2, sample={"min_steps": 1, "action_chunk": 400}))
    content = bytearray((file := files(profile)[0]).read_bytes())
    content[-20] ^= where == "frame"
    file.write_bytes(content[:-1] if where == "cut" else content)
    assert [layout_of(profile).take(n).sample is None for n in (0, 1)] == [True, False]


def test_an_earlier_sample_cannot_pass_for_a_new_one(full):
    """As after a power cut that kept the renames and lost the write between them."""
    draw(full, 16)
    old = files(full)[0]
    old.rename(old.with_name("0.2.clean"))
    with pytest.raises(DataError):
        draw(full, 1)
    assert counts(full)["damaged"] == 1


def test_a_reader_that_is_overtaken_drops_what_it_read(full, monkeypatch):
    read, overtaken = native._read, []

    def slowly(file, draw):
        content = read(file, draw)
        monkeypatch.undo()
        assert place(layout_of(full).take(0).sample) == place(content)
        overtaken.append(place(content))
        fill(full)
        return content

    monkeypatch.setattr(native, "_read", slowly)
    taken = layout_of(full).take(0)
    assert taken.draw == 2 * 16 and [place(taken.sample)] != overtaken != []


def test_a_live_claim_is_left_alone_and_a_dead_one_is_taken_over(full):
    script = (
        "import sys, pathlib; from robofeed.feed.buffer.activity import Activity\n"
        "print(Activity(pathlib.Path(sys.argv[1]), 'producer').name, flush=True); input()"
    )
    command = [sys.executable, "-c", script, full.buffer_folder]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as owner:
        file = files(full)[0]
        claim = file.rename(file.with_name(f"0.1.writing-{owner.stdout.readline().strip()}"))
        fill(full)
        assert claim.exists()
        owner.kill()
    fill(full)
    assert_whole(full)


def test_a_producer_taken_for_dead_cannot_reach_the_new_sample(full):
    file = files(full)[0]
    claim = Slot.parse(str(file.parent), file.name).move(DEAD)
    with open(claim.path, "r+b", buffering=0) as still_open:
        fill(full)
        still_open.write(b"late" * 100)
    assert claim.move("clean", claim.generation + 1) is None
    assert len(draw(full, 16)) == 16 and not counts(full)["damaged"]


def test_a_claim_that_dies_behind_the_pass_is_filled_before_it_ends(full, monkeypatch):
    vacancies, seen = native.NativeLayout.vacancies, []

    def then_a_death(layout, chunk, *arguments, **options):
        found = vacancies(layout, chunk, *arguments, **options)
        if not seen:
            seen.append(next(full.buffer_folder.glob(f"chunk_{chunk}/*")))
            seen[0].rename(seen[0].with_suffix(f".{DEAD}"))
        return found

    monkeypatch.setattr(native.NativeLayout, "vacancies", then_a_death)
    fill(full)
    assert_whole(full)


def test_two_takeovers_at_once_leave_one_slot_and_no_draw_twice(full, monkeypatch):
    file, detach = files(full)[0], native._detach
    file.rename(file.with_suffix(f".{DEAD}"))

    def overtaken(claim):
        monkeypatch.undo()
        with Activity(full.buffer_folder, "producer") as other:
            assert layout_of(full).fill(claim, other, pieces_of(full, 9, 0))
        detach(claim)

    monkeypatch.setattr(native, "_detach", overtaken)
    fill(full)
    assert len(files(full)) == 17
    numbers = [number for number, _ in draw(full, 17)]
    fill(full)
    assert_whole(full)
    assert len({*numbers, *(number for number, _ in draw(full, 16))}) == 33


@pytest.mark.parametrize("loss", ["file", "chunk", "file and a twin", "file and a note"])
def test_lost_slots_are_made_again_under_new_draws(full, loss):
    before = {number for number, _ in draw(full, 16)}
    first, second = files(full)[:2]
    first.unlink()
    if loss == "chunk":
        shutil.rmtree(first.parent)
    elif loss == "file and a twin":
        shutil.copy(second, second.with_name("1.7.dirty"))
    elif loss == "file and a note":
        first.with_name("0.txt").touch()
    fill(full)
    first.with_name("0.txt").unlink(missing_ok=True)
    assert_whole(full)
    assert counts(full)["repaired"] == {"chunk": 8, "file and a twin": 2}.get(loss, 1)
    assert not before & {number for number, _ in draw(full, 16)}


def test_a_consumer_goes_on_without_a_chunk(full):
    shutil.rmtree(full.buffer_folder / "chunk_0")
    assert len(draw(full, 8)) == 8
    with pytest.raises(DataError, match="0 of 16 slots are clean"):
        draw(full, 1)


def test_a_failed_write_publishes_nothing(profile, monkeypatch):
    def no_room(descriptor, pieces):
        os.write(descriptor, pieces[0])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(PassingFault, match="the disk is full"):
        patch.setattr(os, "writev", no_room)
        fill(profile)
    assert len(files(profile, "*.empty")) == 16
    fill(profile)
    assert_whole(profile)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_keep_its_parent_alive(full):
    (started, start), (wait, release) = os.pipe(), os.pipe()
    with Activity(full.buffer_folder, "consumer") as own:
        own.counts["drawn"] = 3
        if not (child := os.fork()):
            try:
                own.counts["drawn"] += 1
                own.save()
                os.write(start, b".")
                os.read(wait, 1)
            finally:
                os._exit(0)
        os.read(started, 1)
    try:
        assert not is_alive(full.buffer_folder, own.name)
        assert sum(p.alive for p in activity.participants(full.buffer_folder)) == 1
        assert counts(full)["drawn"] == 4
    finally:
        os.write(release, b".")
        os.waitpid(child, 0)


def test_the_dead_are_folded_into_one_file_with_their_counts(full):
    folder = full.buffer_folder / "activity"
    with drawing(full):
        for _ in range(2):
            draw(full, 4)
            for file in folder.iterdir():
                os.utime(file, (0, 0))
            activity.retire_the_dead(full.buffer_folder)
        assert len(list(folder.glob("[!.]*"))) == 2
    assert (counts(full)["drawn"], counts(full)["produced"]) == (8, 16)


@pytest.mark.parametrize("own_disk", [False, True], ids=["kills", "kills and a full disk"])
def test_a_short_soak(tmp_path, own_disk):
    if own_disk and not can_mount(tmp_path):
        pytest.skip("this system allows no mount namespace, in which to make a disk to fill")
    trial = Trial(4000, kills=3 if own_disk else 6, consumers=3, chunks=4, kill_seconds=0.3)
    seen = soak(tmp_path, trial, own_disk=own_disk)
    assert seen.samples >= 4000 and bool(seen.disk_full) == own_disk
    assert (seen.duplicates, seen.torn, seen.extra_files, seen.unfilled, seen.crashes) == (0,) * 5
