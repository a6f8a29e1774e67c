"""docs/stored-formats.md against real files, which are read here as that page says to."""

import json
import re
import runpy
import struct

import cv2
import lmdb
import numpy as np
import pytest
import xxhash

from robofeed import StoreWriter
from robofeed.cli import main
from tests.buffer.support import fill, make_profile
from tests.docs.pages import Page, coded
from tests.support import aloha
from tests.support.cards import card, read_card

PAGE = Page("docs/stored-formats.md")
LENGTHS = (5, 6)


def keys_under(header):
    (table,) = (table for table in PAGE.tables if table.header[0] == header)
    return set(table.keys)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds `store`, `buffer` and `stats.json`."""
    folder = tmp_path_factory.mktemp("stored")
    aloha.write_dataset(data := folder / "data", LENGTHS)
    assert main(["convert", str(data), str(folder / "store")]) == 0
    assert main(["stats", str(data), "--images", "--out", str(folder / "stats.json")]) == 0
    fill(make_profile(folder, output="."))
    return folder


def read_json(file):
    return json.loads(file.read_bytes())


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("store/manifest.json", "in `manifest.json`"),
        ("buffer/buffer.json", "in `buffer.json`"),
        ("stats.json", "in the document"),
    ],
)
def test_a_document_has_the_version_and_the_keys(folder, file, header):
    content = read_json(folder / file)
    (row,) = (row for row in PAGE.tables[0].rows if coded(row[1]) == [(folder / file).name])
    assert (coded(row[2]), int(row[3])) == ([content.pop("schema")], content.pop("version"))
    assert set(content) == keys_under(header)


def test_a_datasets_statistics_have_the_keys(folder):
    (dataset,) = read_json(folder / "stats.json")["datasets"].values()
    assert {*dataset, "rate", "sample"} == keys_under("in a dataset")
    assert {*dataset["action"], "positions"} == keys_under("in a summary")


@pytest.mark.parametrize("name", ["store", "buffer"])
def test_every_file_is_described(folder, name):
    (table,) = (t for t in PAGE.tables if (t.heading, t.header[0]) == (f"The {name}", "file"))
    described = "|".join(re.sub("[A-Z]+", r"\\w+", re.escape(key)) for key in table.keys)
    files = [f.relative_to(folder / name) for f in (folder / name).rglob("[!.]*") if f.is_file()]
    assert len(files) > 2
    assert [file for file in files if not re.fullmatch(described, str(file))] == []


def test_a_store_can_be_read_from_the_page(folder):
    store = folder / "store"
    (shard,) = read_json(store / "manifest.json")["shards"]
    shard_file = store / f"shards/{shard['name']}.lmdb"
    data, listed = shard_file.read_bytes(), (store / f"index/{shard['name']}.json").read_bytes()
    assert (len(data), xxhash.xxh3_128_hexdigest(data)) == (shard["size"], shard["checksum"])
    assert xxhash.xxh3_128_hexdigest(listed) == shard["index_checksum"]
    with lmdb.open(str(shard_file), subdir=False, readonly=True, lock=False) as database:
        values = {key.decode(): value for key, value in database.begin().cursor()}
    described = "|".join(re.sub("[A-Z]+", ".+", key) for key in keys_under("key"))
    assert [key for key in values if not re.fullmatch(described, key)] == []

    def located(table):
        for offset, size, checksum in struct.iter_unpack("<3Q", table):
            assert xxhash.xxh3_64_intdigest(data[offset : offset + size]) == checksum
            yield data[offset : offset + size]

    episodes = json.loads(listed)["episodes"]
    for number, (episode, steps) in enumerate(zip(episodes, LENGTHS, strict=True)):
        assert (episode["id"], episode["steps"]) == (f"episode_{number}.hdf5", steps)
        key, (start, end) = episode["key"], episode["description"]
        offsets = values[f"{key}/offsets"]
        assert offsets == data[start:end]
        assert offsets[:8] == xxhash.xxh3_64_digest(offsets[8:], start)
        items = list(located(offsets[8:]))
        assert items[-1] == values[f"{key}/description"]
        description = json.loads(items[-1])
        assert {*description, "streams"} == keys_under("in a description")
        stored = description["arrays"]["action"]
        assert items[stored["item"]] == values[f"{key}/arrays/action"]
        action = np.frombuffer(items[stored["item"]], stored["dtype"]).reshape(stored["shape"])
        np.testing.assert_array_equal(action, aloha.episode_arrays(number, steps)["action"])
        (camera,) = description["cameras"].values()
        frames = [values[f"{key}/frames/cam_high/{row:08d}"] for row in range(steps)]
        assert list(located(items[camera["item"]])) == frames


@pytest.mark.parametrize("codec", ["jpeg", "png"])
def test_the_manuals_ten_lines_read_an_episode(folder, tmp_path, monkeypatch, codec):
    (lines,) = (b.text for b in Page("docs/store.md").blocks if "import json, lmdb" in b.text)
    assert len(lines.splitlines()) <= 10 and "robofeed" not in lines
    wanted = aloha.episode_arrays(0, 5)["action"]
    monkeypatch.chdir(folder if codec == "jpeg" else tmp_path)
    if codec == "png":
        pngs = [cv2.imencode(".png", card(step)[..., ::-1])[1] for step in range(5)]
        with StoreWriter("store") as store:
            store.add_episode("first", {"action": wanted}, {"cam_high": pngs})
    (tmp_path / "read.py").write_text(lines)
    names = runpy.run_path(str(tmp_path / "read.py"))
    names["database"].close()
    np.testing.assert_array_equal(names["action"], wanted)
    assert [read_card(frame) for frame in names["frames"]] == list(range(5))


def test_a_slot_can_be_read_from_the_page(folder):
    slots = list((folder / "buffer").glob("chunk_*/*.clean"))
    assert len(slots) == 16
    for slot in slots:
        data = slot.read_bytes()
        draw, magic, checksum, length = struct.unpack_from("<Q8sQI", data)
        number, generation, _ = slot.name.split(".")
        assert (draw, magic) == (int(generation) * len(slots) + int(number), b"RFSMP002")
        head, frames = data[28 : 28 + length], data[28 + length :]
        assert xxhash.xxh3_64_intdigest(head) == checksum

        checksum, step, action_end, history, *texts = struct.unpack_from("<Q6I", head)
        kind = json.loads(head[32 : 32 + texts[0]])
        episode = int(re.search(rb"\d", head[32 + texts[0] :][: texts[1]])[0])
        at = 32 + -(-sum(texts) // 4) * 4
        sizes = struct.unpack_from(f"<{history * len(kind['cameras'])}I", head, at)
        assert xxhash.xxh3_64_intdigest(frames[: sum(sizes)]) == checksum

        recorded = aloha.episode_arrays(episode, LENGTHS[episode])
        rows = np.frombuffer(head, "<f4", offset=at + 4 * len(sizes)).reshape(-1, 14)
        state, action, moments = np.split(rows, [kind["state_history"], -3])
        assert (action_end, len(action)) == (LENGTHS[episode], kind["action_chunk"])
        np.testing.assert_array_equal(state[-1], recorded["observations/qpos"][step])
        np.testing.assert_array_equal(action[0], recorded["action"][step])
        np.testing.assert_allclose(moments[0], recorded["observations/qpos"].mean(0), atol=1e-6)
