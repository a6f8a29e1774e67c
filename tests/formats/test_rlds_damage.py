"""Cut and altered bytes give a clear error: never a wrong value, a crash or a huge allocation."""

import json
import tracemalloc
import zlib
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import simplejpeg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from robofeed import DataError, open_dataset
from robofeed.formats.rlds import recording, tensors
from robofeed.formats.rlds.example import Cursor
from robofeed.formats.rlds.tfrecord import Span
from tests.support import aloha
from tests.support.cards import card, read_card
from tests.support.examples import example, field, frame_record, tensor, varint, write_records

ACTION = np.arange(6, dtype=np.float32).reshape(3, 2)
FEATURES = {
    "action": tensor("float32", 2),
    "count": tensor("int64"),
    "language_instruction": {"text": {}},
    "zipped": tensor("int16", 2, encoding="zlib"),
    "grid": tensor("uint8", -1, -1, encoding="bytes"),
    "ragged": {"sequence": {"feature": tensor("int32")}},
}
LISTS = {
    "steps/action": ACTION,
    "steps/count": np.array([-1, 300, 2]),
    "steps/language_instruction": [b"go"] * 3,
    "steps/zipped": [zlib.compress(bytes(4))] * 3,
    "steps/grid/value": [bytes(4)] * 3,
    "steps/grid/shape": np.full((3, 2), 2),
    "steps/ragged/ragged_flat_values": np.array([1, 2, 3]),
    "steps/ragged/ragged_row_lengths_0": np.array([2, 0, 1]),
}
PAYLOAD = example(LISTS)


def read_all(episode):
    return len(episode), episode.instruction, [episode.array(key) for key in episode.keys]


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@st.composite
def damaged(draw, data):
    at = draw(st.integers(0, len(data) - 1))
    change = draw(st.sampled_from(["cut", "flip", "insert", "drop"]))
    if change == "flip":
        return data[:at] + bytes([data[at] ^ draw(st.integers(1, 255))]) + data[at + 1 :]
    if change == "insert":
        extra = st.binary(min_size=1, max_size=12) | st.integers(2**20, 2**64 - 1).map(varint)
        return data[:at] + draw(extra) + data[at:]
    return data[:at] + (b"" if change == "cut" else data[at + draw(st.integers(1, 9)) :])


def test_the_undamaged_record_reads(tmp_path):
    write_records(tmp_path, FEATURES, [PAYLOAD])
    (episode,) = open_dataset(tmp_path)
    assert read_all(episode)[:2] == (3, "go")
    assert episode.array("count").tolist() == [-1, 300, 2]
    assert [row.tolist() for row in episode.array("ragged")] == [[1, 2], [], [3]]


@settings(max_examples=150)
@given(data=damaged(frame_record(PAYLOAD) * 2))
def test_a_damaged_shard_fails_and_gives_no_wrong_value(tmp_path_factory, data):
    shard = write_records(tmp_path_factory.mktemp("shard"), FEATURES, [PAYLOAD] * 2)
    shard.write_bytes(data)
    aloha.settle(shard)
    failures = []
    for episode in open_dataset(shard.parent):
        try:
            assert_array_equal(episode.action, ACTION)
        except DataError as fault:
            failures.append(fault)
    assert failures or data.startswith(frame_record(PAYLOAD) * 2)
    assert all(shard.name in fault.message and fault.fix for fault in failures)


@settings(max_examples=400)
@given(payload=damaged(PAYLOAD) | st.binary(max_size=40))
def test_a_damaged_protobuf_behind_a_good_checksum_reads_or_fails(tmp_path_factory, payload):
    shard = write_records(tmp_path_factory.mktemp("record"), FEATURES, [payload])
    (episode,) = open_dataset(shard.parent)
    with little_memory():
        for key in FEATURES:
            with suppress(DataError):
                episode.array(key)
        with suppress(DataError):
            read_all(episode)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"steps/zipped": [zlib.compress(bytes(20 << 20))] * 3}, "does not decompress to its"),
        ({"steps/zipped": [b"plain"] * 3}, "does not decompress"),
        ({"steps/grid/shape": np.full((3, 2), 2**40)}, "do not fit the shape"),
        ({"steps/grid/shape": np.array([[-1, 2]] * 3)}, "a stored shape"),
        ({"steps/ragged/ragged_row_lengths_0": np.array([2**62] * 4 + [3])}, "row lengths"),
        ({"steps/action": np.ones(7)}, "do not fit the shape"),
        ({"steps/count": ACTION}, "not of the type"),
    ],
)
def test_values_that_contradict_their_feature(tmp_path, changed, cause):
    write_records(tmp_path, FEATURES, [example(LISTS | changed)])
    (episode,) = open_dataset(tmp_path)
    with little_memory(), pytest.raises(DataError, match=cause):
        read_all(episode)


def test_a_tensor_of_open_shape_inflates_only_so_far(tmp_path, monkeypatch):
    monkeypatch.setattr(tensors, "MAX_INFLATED_BYTES", 1 << 20)
    lists = {"steps/action": ACTION, "steps/bomb": [zlib.compress(bytes(20 << 20))] * 3}
    write_records(tmp_path, {"bomb": tensor("uint8", -1, encoding="zlib")}, [example(lists)])
    with little_memory(), pytest.raises(DataError, match="does not decompress"):
        open_dataset(tmp_path)[0].array("bomb")


def test_numbers_need_not_be_packed(tmp_path):
    floats = b"".join(b"\x0d" + value.tobytes() for value in ACTION.flat)
    entry = field(2, field(2, floats)) + field(1, b"steps/action")
    write_records(tmp_path, {"action": FEATURES["action"]}, [field(1, field(1, entry))])
    assert_array_equal(open_dataset(tmp_path)[0].action, ACTION)


def test_verify_checks_a_record_that_is_too_large_to_check_always(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "ALWAYS_VERIFIED_BYTES", 0)
    shard = write_records(tmp_path, FEATURES, [PAYLOAD])
    shard.write_bytes(shard.read_bytes().replace(b"go", b"no"))
    aloha.settle(shard)
    with pytest.raises(DataError, match="does not match its checksum"):
        open_dataset(tmp_path)[0]._reader.recording.verify()


def test_a_damaged_first_frame_spoils_only_itself(tmp_path):
    image = {"image": {"shape": {"dimensions": [-1, -1, 3]}}}
    frames = [b"", simplejpeg.encode_jpeg(card(1))]
    write_records(tmp_path, {"image": image}, [example({"steps/image": frames})])
    (episode,) = open_dataset(tmp_path)
    assert read_card(episode.frame("image", 1)) == 1
    with pytest.raises(DataError, match="frame 0 of 'image' does not decode"):
        episode.frame("image", 0)


def nested(depth):
    return {"sequence": {"feature": nested(depth - 1)}} if depth else tensor("int32")


@pytest.mark.parametrize(
    ("node", "cause"),
    [(nested(40), "nest more than 32"), (tensor("int8", 2**40), "not a shape"), (7, "not as TFDS")],
)
def test_features_beyond_the_limits(tmp_path, node, cause):
    write_records(tmp_path, {"odd": node}, [PAYLOAD])
    with pytest.raises(DataError, match=rf"features\.json.*{cause}"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("lengths", "cause"),
    [(["1"], "holds 2 episodes"), ([str(10**15)], "episodes in one file"), (["2", "2"], "missing")],
)
def test_shards_that_are_not_as_listed(tmp_path, lengths, cause):
    write_records(tmp_path, FEATURES, [PAYLOAD] * 2)
    info = {"name": "made", "splits": [{"name": "train", "shardLengths": lengths}]}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    aloha.settle(tmp_path / "dataset_info.json")
    with pytest.raises(DataError, match=cause):
        len(open_dataset(tmp_path)[0])


@pytest.mark.parametrize(
    ("sizes", "whole"), [((16, 16, 16), True), ((16, 8, 24), False), ((16, 34), False)]
)
def test_strings_are_rows_only_if_each_has_the_size(sizes, whole):
    data = b"".join(bytes([0x0A, size, *range(size)]) for size in sizes)
    cursor = Cursor(SimpleNamespace(read=lambda offset, size: data[offset : offset + size]))
    rows = cursor.even_items(Span(0, len(data)), 16)
    assert (rows.tolist() == [list(range(16))] * 3) if whole else rows is None
