"""Long folders are listed in packed rows, which must give what plain lists would."""

import os
import pickle
import random
import re
import shutil
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from robofeed.data.listing import list_dataset
from robofeed.formats.base import Entry, Part
from robofeed.formats.detect import find_dataset
from robofeed.formats.parts import Parts
from robofeed.support import rows
from robofeed.support.sources import File, Folder
from tests.support.aloha import write_dataset


@given(st.integers(0, 3 * rows.BLOCK + 1), st.text(st.characters()))
def test_rows_come_back_by_index_and_in_order(count, text):
    plain = [[f"{text}\udcff{number}", -1, 2**70 + number] for number in range(count)]
    packed = rows.Rows(plain)
    assert (len(packed), list(packed)) == (count, plain)
    for index in random.Random(0).sample(range(-count, count), min(count, 20)):
        assert packed[index] == plain[index]
    with pytest.raises(IndexError):
        packed[count]


@pytest.mark.parametrize("count", [0, 127, 128, 400, 601])
def test_a_folder_gives_each_file_as_the_system_does(tmp_path, monkeypatch, count):
    monkeypatch.setattr("robofeed.support.rows._SORTED_AT_ONCE", 200)
    names = [f"{('take', 'take 日', 'x')[n % 3]}_{n}.bin" for n in range(count)]
    for number, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(number))
    (tmp_path / "inner").mkdir()
    files = Folder(tmp_path).files
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))
    expected = [File.at(tmp_path / name) for name in names]
    assert list(files) == names
    assert list(files.values()) == [files[name] for name in names] == expected
    assert not any(name in files for name in ("", "inner", "take_1.bin", "zz"))


def test_parts_of_every_shape_are_kept_equal():
    def part(name, folder="/a/", reader=print, companions=(), entries=None, size=7):
        entries = entries or (Entry(name),)
        return Part(name, File(folder + name, 7, 9, "tag"), entries, reader, size, companions)

    odd = [
        part("b/x"),
        part("x", folder="/b/"),
        part("x", reader=repr),
        part("x", companions=(File("/a/x.json", 1, 2),)),
        part("x", entries=(Entry("x", splits=("train",)),)),
        part("x", entries=(Entry("x/0", "0"), Entry("x/1", "1"))),
        part("x", size=3),
        part("x")._replace(digest="said"),
        part("x", entries=tuple(Entry(f"杯\udcff{n}", str(n), ("a", "b")) for n in range(200))),
        part("x")._replace(file=File("/a/shard", 7, 9)),
    ]
    plain = random.Random(0).choices([*odd, *(part(f"e{n}") for n in range(8))], k=500)
    packed = Parts(plain)
    assert list(packed) == list(pickle.loads(pickle.dumps(packed))) == plain  # noqa: S301
    assert (packed[-1], packed[300:100:-7]) == (plain[-1], plain[300:100:-7])
    assert packed.episodes == sum(len(each.entries) for each in plain)


def test_a_listing_takes_a_few_bytes_a_file(tmp_path):
    write_dataset(tmp_path / "data")
    (tmp_path / "many").mkdir()
    shutil.copy(tmp_path / "data" / "episode_0.hdf5", tmp_path / "one")
    for number in range(3000):
        os.link(tmp_path / "one", tmp_path / "many" / f"episode_{number}.hdf5")
    list_dataset(find_dataset(tmp_path / "data"))  # For the imports.
    tracemalloc.start()
    try:
        listing = list_dataset(find_dataset(tmp_path / "many")).matching([], ["episode_7.*"])
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 60 * 3000
    batches, _ = listing.batches(2)
    names = [part.name for batch in batches for part in batch]
    assert names == [f"episode_{number}.hdf5" for number in range(3000) if number != 7]
    assert listing.unmatched(["episode_7.*", "episode_8.*", "many/episode_9.hdf5"]) == {
        "episode_7.*"
    }
