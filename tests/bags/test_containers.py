"""Every container gives the messages that were written, and names a file that was cut off."""

import json
import os
import shutil
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from robofeed import DataError, open_dataset
from tests.support import bags
from tests.support.aloha import settle
from tests.support.bags import CAMERA, MS, START, recording

MESSAGES = bags.episode(4)


def written(topic, messages=MESSAGES):
    return [message for message in messages if message[0] == topic]


def check(found, messages=MESSAGES):
    """Assert that a recording holds the first of these messages, and give how many."""
    for topic, stream in found.streams.items():
        own = written(topic, messages)[: len(stream.log)]
        assert stream.log.tolist() == [time for _, _, time, _ in own]
        if topic == CAMERA:
            camera = found.cameras["cam_high"]
            frames = [found.frame(camera, row) for row in range(found.frame_count(camera))]
            assert frames == [fields["data"] for *_, fields in own]
            assert_array_equal(stream.header, stream.log)
        else:
            field, dtype = ("cmd", "f4") if "command" in topic else ("position", "f8")
            expected = np.array([fields[field] for *_, fields in own], dtype)
            assert_array_equal(found.array(f"{topic}.{field}"), expected, strict=True)
    return sum(len(stream.log) for stream in found.streams.values())


def cut(file, size):
    os.truncate(file, size)
    settle(file)


@pytest.mark.parametrize("container", bags.CONTAINERS)
def test_a_container_gives_what_was_written(tmp_path, container):
    found = recording(bags.write(tmp_path / "run", MESSAGES, container, chunk=1024))
    assert check(found) == len(MESSAGES)
    assert found.conventions.state == "/joint_states.position"
    assert found.column_names("/joint_states.position").names == bags.JOINTS
    assert found.array("/arm/command.from").tolist() == [7] * 20
    found.verify()


@pytest.mark.parametrize("container", ["sqlite", "mcap"])
def test_the_files_of_a_split_bag_are_one_episode_and_none_may_be_missing(tmp_path, container):
    bag, suffix, names = tmp_path / "run", {"sqlite": "db3"}.get(container, container), []
    bag.mkdir()
    for number in range(11):  # So that run_10 must come after run_9.
        part = bags.write(tmp_path / f".part{number}", MESSAGES[6 * number :][:6], container)
        names.append(f"run_{number}.{suffix}")
        next(part.glob(f"*.{suffix}")).rename(bag / names[-1])
    metadata = {"rosbag2_bagfile_information": {"relative_file_paths": [f"run/{n}" for n in names]}}
    (bag / "metadata.yaml").write_text(json.dumps(metadata))
    assert check(recording(tmp_path)) == len(MESSAGES)
    (bag / names[4]).unlink()
    with pytest.raises(DataError, match=rf"run_4\.{suffix}: the file is missing"):
        recording(tmp_path).steps  # noqa: B018


def test_a_folder_of_bags_is_a_dataset(tmp_path):
    for name, container in [("b_10", "ros1"), ("b_9", "sqlite"), ("a", "plain"), ("c/d", "mcap")]:
        bags.write(tmp_path / name, MESSAGES, container)
    shutil.copy(tmp_path / "b_10.bag", tmp_path / "b_10.orig.bag")
    for number in (0, 1):  # Named as a recorder names the files of one bag, but each is whole.
        shutil.copy(tmp_path / "a.mcap", tmp_path / "c" / f"c_{number}.mcap")
    ids = [episode.id for episode in open_dataset(tmp_path)]
    assert ids == ["a.mcap", "b_9", "b_10.bag", "c/c_0.mcap", "c/c_1.mcap", "c/d"]
    assert [episode.id for episode in open_dataset(tmp_path / "b_9")] == ["b_9"]


def ros1_record(data=b"", **fields):
    def sized(content):
        return struct.pack("<I", len(content)) + content

    header = b"".join(sized(name.encode() + b"=" + value) for name, value in fields.items())
    return sized(header) + sized(data)


def test_a_bag_of_format_1_2_with_the_first_definitions(tmp_path):
    definition = (
        b"# Arm\r\nbyte lower_case=-1\r\nstring Odd = a # b\r\nHeader header\r\nstring[] name\r\n"
        b"float64[] position\r\nfloat64[] velocity\r\nfloat64[] effort\r\n" + b"=" * 80 + b"\r\n"
        b"MSG: roslib/Header\r\nuint32 seq\r\ntime stamp\r\nstring frame_id"
    )
    about = {"topic": b"/joint_states", "md5": b"*", "type": b"sensor_msgs/JointState"}
    content = b"#ROSRECORD V1.2\n" + ros1_record(op=b"\1", **about, **{"def": definition})
    for _, type, time, fields in written("/joint_states"):
        sec, nsec = (struct.pack("<I", part) for part in divmod(time, 10**9))
        data = bags.serialise(type, fields, True)
        content += ros1_record(data, op=b"\2", **about, sec=sec, nsec=nsec)
    (tmp_path / "old.bag").write_bytes(content)
    assert check(recording(tmp_path)) == 40


@pytest.mark.parametrize(
    "container", ["ros1", "ros1-lz4", "ros1-bz2", "plain", "plain-zstd", "plain-unchunked"]
)
def test_a_file_that_is_cut_anywhere_is_named_and_its_whole_messages_recovered(tmp_path, container):
    whole = bags.write(tmp_path / "whole" / "run", MESSAGES, container, chunk=2048)
    size, counts = whole.stat().st_size, []
    for number, kept in enumerate([0, 3, *np.linspace(20, size - 1, 12).astype(int)]):
        cut(file := shutil.copy(whole, tmp_path / f"{number}{whole.suffix}"), kept)
        with pytest.raises(DataError, match=r"(?s)cut off.*`recover: true`"):
            recording(file).steps  # noqa: B018
        counts.append(check(found := recording(file, recover=True)))
        assert "cut off" in found.attributes["recovered"]
    assert counts == sorted(counts)
    assert counts[0] == 0 and len(set(counts)) > 3 and counts[-1] == len(MESSAGES)


@pytest.mark.parametrize("container", ["ros1", "plain"])
def test_recovery_keeps_exactly_the_messages_before_the_cut(tmp_path, container):
    file = bags.write(tmp_path / "run", MESSAGES, container, chunk=1 << 20)
    ordered = sorted(MESSAGES, key=lambda message: message[2])
    _, type, _, fields = ordered[40]
    data = bags.serialise(type, fields, container == "ros1")
    end = file.read_bytes().index(data) + len(data)
    for size, count in ((end, 41), (end - 1, 40)):
        cut(file, size)
        assert check(recording(file, recover=True)) == count


def test_a_ros1_bag_whose_recorder_was_killed(tmp_path):
    """Its header has no index, and the chunk that was being written has no size."""
    file = bags.write(tmp_path / "run", MESSAGES, "ros1", chunk=1 << 20)
    content = bytearray(file.read_bytes())
    index, size = content.index(b"index_pos=") + 10, content.index(b"size=", 4096) + 5
    (length,) = struct.unpack_from("<I", content, size)
    content[index : index + 8] = content[size : size + 8] = bytes(8)
    file.unlink()
    (active := tmp_path / "run.bag.active").write_bytes(content[: size + 8 + length])
    settle(active)
    with pytest.raises(DataError, match="cut off"):
        recording(tmp_path).steps  # noqa: B018
    assert check(recording(tmp_path, recover=True)) == len(MESSAGES)


def test_a_database_that_is_cut_short(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)  # Overflows a page.
    messages = [m for m in bags.episode(12) if m[0] != CAMERA]
    messages += [bags.picture(START + n * 100 * MS, bags.encoded(noise + n)) for n in range(12)]
    (whole,) = bags.write(tmp_path / "run", messages, "sqlite").glob("*.db3")
    size, counts = whole.stat().st_size, []
    for number, kept in enumerate(np.linspace(50, size - 1, 7).astype(int)):
        cut(file := shutil.copy(whole, tmp_path / f"{number}.db3"), kept)
        with pytest.raises(DataError, match="cut off"):
            recording(file).steps  # noqa: B018
        counts.append(check(recording(file, recover=True), messages))
    assert counts == sorted(counts) and len(set(counts)) > 4 and counts[-1] > 0.8 * len(messages)


def test_a_ros2_recorder_that_was_killed_leaves_a_log_and_no_metadata(tmp_path):
    (file,) = bags.write(tmp_path / ".whole", MESSAGES, "sqlite").glob("*.db3")
    (bag := tmp_path / "run").mkdir()
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        last = database.execute("SELECT * FROM messages WHERE id > 30").fetchall()
        database.executescript("DELETE FROM messages WHERE id > 30; PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", last)
        for end in ("", "-wal"):
            settle(shutil.copy(f"{file}{end}", bag / f"run_0.db3{end}"))
    before = {file: file.read_bytes() for file in bag.iterdir()}
    with pytest.raises(DataError, match="cut off"):
        recording(tmp_path).steps  # noqa: B018
    assert check(recording(tmp_path, recover=True)) == len(MESSAGES)
    assert before == {file: file.read_bytes() for file in bag.iterdir()}
    (bag / "run_0.db3-wal").unlink()
    os.utime(bag / "run_0.db3", (1e9, 1e9))
    with pytest.raises(DataError, match=r"no whole metadata\.yaml"):
        recording(tmp_path).steps  # noqa: B018


def test_damage_inside_a_file_is_an_error(tmp_path):
    file = bags.write(tmp_path / "run", MESSAGES, "plain")
    content, value = file.read_bytes(), struct.pack("<d", -0.17)
    file.write_bytes(content.replace(value, bytes(8)))
    settle(file)
    with pytest.raises(DataError, match="does not match its checksum") as caught:
        recording(file).verify()
    assert caught.value.kind == "checksum"
    at = content.index(value) - 20  # The length of `position`.
    (file := tmp_path / "length.mcap").write_bytes(content[:at] + b"\xff" * 4 + content[at + 4 :])
    with pytest.raises(DataError, match="on '/joint_states', message 17 does not decode"):
        recording(file).array("/joint_states.position")
    messages = [(*MESSAGES[0][:3], b"\0\1"), *MESSAGES[1:]]
    with pytest.raises(DataError, match="on '/joint_states', message 0 does not decode"):
        list(recording(bags.write(tmp_path / "first", messages)).arrays)
    (file := tmp_path / "text.bag").write_text("This is no bag at all.")
    settle(file)
    with pytest.raises(DataError, match="not a ROS bag or an MCAP file"):
        recording(file).steps  # noqa: B018


@pytest.mark.slow
def test_without_the_extra_bags_are_found_and_the_error_names_it(tmp_path):
    bags.write(tmp_path / "run", MESSAGES)
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['rosbags', 'mcap', 'lz4', 'zstandard']))\n"
        "from robofeed.formats.detect import find_dataset\n"
        "found = find_dataset(sys.argv[1]); print(found.format.name); found.scan()"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.stdout == "bag\n" and '".[bags]"' in done.stderr
