"""Each rule of `check_format` catches a format that breaks it."""

import itertools
import os
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

from robofeed.formats.base import ArrayInfo, Contents, Conventions, Entry, Recording, file_part
from robofeed.frames import Camera
from robofeed.testing import check_format


class Bytes(Recording):
    """A file's first byte is its number of steps, and each later byte is a step's value."""

    conventions = Conventions("bytes")
    cameras = property(lambda self: {"top": Camera("top", "rgb", "raw", 2, 2)})
    arrays = property(lambda self: {"action": ArrayInfo((self.steps,), "uint8")})
    steps = property(lambda self: len(self.values))

    @cached_property
    def values(self):
        data = Path(self.part.file.path).read_bytes()
        return np.array([*data[1:]], "u1") if data[:1] == bytes([len(data)]) else self.cut(data)

    def cut(self, data):
        raise self.fault("it is truncated")

    def array(self, key):
        if key != "action":
            raise self.missing(key)
        return self.values.copy()

    def frame_count(self, camera):
        return self.steps

    def frame(self, camera, row):
        return np.full((2, 2, 3), self.values[row])


class BytesFormat:
    name, loose_files = "bytes", True

    def __init__(self, reader=Bytes, **members):
        vars(self).update(reader=reader, **members)

    def recognises(self, folder):
        return bool(folder.files)

    def id(self, file):
        return file.name

    def keeps(self, file):
        return True

    def scan(self, folder, options):
        files = filter(self.keeps, folder.files.values())
        return Contents(file_part(f.name, f, [Entry(self.id(f))], self.reader) for f in files)


class WrongShape(Bytes):
    arrays = property(lambda self: {"action": ArrayInfo((self.steps, 1), "uint8")})


class WrongType(Bytes):
    arrays = property(lambda self: {"action": ArrayInfo((self.steps,), "float32")})


class WrongSize(Bytes):
    cameras = property(lambda self: {"top": Camera("top", "rgb", "raw", 2, 3)})


class RaisesKeyError(Bytes):
    def missing(self, key):
        return KeyError(key)


class InventsKeys(Bytes):
    def array(self, key):
        return self.values.copy()


class SharesArrays(Bytes):
    def array(self, key):
        return self.values


class ReadOnly(Bytes):
    def array(self, key):
        return np.frombuffer(self.values.tobytes(), "u1")


class SharesFrames(Bytes):
    frames = cached_property(lambda self: np.tile(self.values[:, None, None, None], (2, 2, 3)))

    def frame(self, camera, row):
        return self.frames[row]


class IgnoresTheRow(Bytes):
    rows = cached_property(lambda self: itertools.cycle(range(self.steps)))

    def frame(self, camera, row):
        return super().frame(camera, next(self.rows))


class DependsOnTheProcess(Bytes):
    instruction = property(lambda self: str(os.getpid()))


class TouchesItsFile(Bytes):
    def verify(self):
        os.utime(self.part.file.path)


class CrashesWhenCut(Bytes):
    def cut(self, data):
        raise EOFError


class PadsWhenCut(Bytes):
    def cut(self, data):
        return np.array([*data[1:].ljust(9, b"\0")], "u1")


@pytest.fixture
def files(tmp_path):
    for name in "ab":
        (tmp_path / name).write_bytes(bytes([10, *range(1, 10)]))
    return tmp_path


def test_the_format_that_the_others_break_passes(files):
    check_format(files, BytesFormat())


BROKEN = {
    "recognises an empty folder": BytesFormat(recognises=lambda folder: True),
    "does not recognise": BytesFormat(recognises=lambda folder: False),
    "not unique": BytesFormat(id=lambda file: "episode"),
    "change in a copy": BytesFormat(id=lambda file: file.path),
    "another process fails.*pickle": BytesFormat(lambda part, entry: Bytes(part, entry)),
    "another process reads other values": BytesFormat(DependsOnTheProcess),
    r"`arrays` says uint8 \(9, 1\)": BytesFormat(WrongShape),
    "`arrays` says float32": BytesFormat(WrongType),
    "missing key fails: KeyError": BytesFormat(RaisesKeyError),
    "missing key does not raise": BytesFormat(InventsKeys),
    "'action' changes after a caller writes": BytesFormat(SharesArrays),
    "read-only": BytesFormat(ReadOnly),
    "'top' changes after a caller writes": BytesFormat(SharesFrames),
    r"declares \(2, 3": BytesFormat(WrongSize),
    "another order": BytesFormat(IgnoresTheRow),
    "modifies the dataset": BytesFormat(TouchesItsFile),
    "truncated.*EOFError": BytesFormat(CrashesWhenCut),
    "truncated.*is wrong": BytesFormat(PadsWhenCut),
    "truncated.*lost without an error": BytesFormat(keeps=lambda file: file.size == 10),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_format_fails(files, message):
    before = [file.stat().st_mtime_ns for file in sorted(files.iterdir())]
    with pytest.raises(AssertionError, match=f"(?i){message}"):
        check_format(files, BROKEN[message])
    assert [file.stat().st_mtime_ns for file in sorted(files.iterdir())] == before
