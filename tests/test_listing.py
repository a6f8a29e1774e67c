"""Episodes are listed in Arrow columns, which must give what plain Python would."""

import pickle
import random
import re
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
from hypothesis import example, given, settings
from hypothesis import strategies as st

from robofeed.formats.base import Entry, Part
from robofeed.formats.listing import Listing, in_source_order
from robofeed.support.columns import glob_matches, text_column, texts
from robofeed.support.sources import File, Folder, natural_key

NAMES = st.text("ab019_/.-[]*!^\\ \n杯\udcff", max_size=6)


def test_a_folder_gives_each_file_as_the_system_does(tmp_path):
    names = [f"{('take', 'take 日', 'x')[n % 3]}_{n}.bin" for n in range(130)]
    for number, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(number))
    (tmp_path / "inner").mkdir()
    files = Folder(tmp_path).files
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(9), name))
    assert list(files) == names
    assert list(files.values()) == [File.at(tmp_path / name) for name in names]


@settings(max_examples=300)
@given(st.lists(st.tuples(NAMES, NAMES)))
@example([(name, "") for name in ("a010", "a9", "a", "a!", "a10", "a0", "a00", "1" * 40, "2")])
def test_columns_sort_in_natural_order(pairs):
    files, ids = (text_column([pair[at] for pair in pairs]) for at in (0, 1))
    ordered = in_source_order(pa.table({"file": files, "id": ids}))
    wanted = sorted(pairs, key=lambda pair: tuple(map(natural_key, pair)))
    assert list(zip(texts(ordered["file"]), texts(ordered["id"]), strict=True)) == wanted


@settings(max_examples=500)
@given(st.lists(NAMES, max_size=8), st.lists(st.text("ab1*?[]!^-\\.杯\udcff", max_size=6)))
@example(
    ["a[1].h5", "a1.h5", "]", "-", "杯"], ["a[1].h5", "a[[]1].h5", "[]]", "[!]]", "[b-a]", "?"]
)
def test_patterns_match_as_fnmatch_does(names, patterns):
    found = glob_matches(text_column(names), list(dict.fromkeys(patterns)))
    assert {(pattern, row) for pattern, rows in found for row in rows} == {
        (pattern, row)
        for pattern in patterns
        for row, name in enumerate(names)
        if name == pattern or fnmatchcase(name, pattern)
    }


def test_parts_of_every_shape_come_back_equal():
    def part(name, folder="/a/", reader=print, companions=(), entries=None, size=7):
        entries = entries or (Entry(name),)
        return Part(name, File(folder + name, 7, 9, "tag", 5), entries, reader, size, companions)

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
    wanted = [(each._replace(entries=(entry,)), entry) for each in plain for entry in each.entries]
    listing = pickle.loads(pickle.dumps(Listing.of(plain)))  # noqa: S301
    assert list(listing.episodes(np.arange(len(wanted)))) == wanted
    assert list(listing.episodes(np.array([300]))) == [wanted[300]]
