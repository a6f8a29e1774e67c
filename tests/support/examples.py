"""Small RLDS folders put together byte by byte, for tests that need no TensorFlow or go wrong."""

import json
import struct

import google_crc32c
import numpy as np

from tests.support import aloha


def varint(number):
    number &= 2**64 - 1
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + varint(rest) if rest else bytes([low])


def field(number, data):
    return varint(number << 3 | 2) + varint(len(data)) + data


def example(lists):
    """Serialise {key: list of bytes, or array of floats or integers} as a tf.train.Example."""
    entries = b""
    for key, values in lists.items():
        if isinstance(values, list):
            feature = field(1, b"".join(field(1, item) for item in values))
        elif values.dtype.kind == "f":
            feature = field(2, field(1, values.astype("<f4").tobytes()))
        else:
            feature = field(3, field(1, b"".join(map(varint, np.ravel(values).tolist()))))
        entries += field(1, field(1, key.encode()) + field(2, feature))
    return field(1, entries)


def tensor(dtype, *shape, encoding="none"):
    return {"tensor": {"shape": {"dimensions": shape}, "dtype": dtype, "encoding": encoding}}


def frame_record(payload):
    def checked(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    return checked(struct.pack("<Q", len(payload))) + checked(payload)


def write_records(folder, steps, payloads):
    """Write one shard, given the features.json node of each step key. Give the shard's path."""
    folder.mkdir(parents=True, exist_ok=True)
    sequence = {"sequence": {"feature": {"featuresDict": {"features": steps}}}}
    info = {"name": "made", "splits": [{"name": "train", "shardLengths": [str(len(payloads))]}]}
    shard = folder / "made-train.tfrecord-00000-of-00001"
    shard.write_bytes(b"".join(map(frame_record, payloads)))
    features = {"featuresDict": {"features": {"steps": sequence}}}
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "dataset_info.json").write_text(json.dumps(info))
    for file in folder.iterdir():
        aloha.settle(file)
    return shard
