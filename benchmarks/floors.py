"""Plain loops that do only the unavoidable work, and share no code with robofeed."""

import mmap
import os
import struct
import subprocess
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import xxhash

Buffer = mmap.mmap | bytes


def fields(data: Buffer, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the span of each length-delimited protobuf field."""
    while start < end:
        length = shift = 0
        while True:
            start += 1
            length |= (data[start] & 0x7F) << shift
            shift += 7
            if data[start] < 0x80:
                break
        yield start + 1, start + 1 + length
        start += 1 + length


def rlds_records(folder: Path) -> Iterator[tuple[Buffer, dict[str, list[tuple[int, int]]]]]:
    """Yield each record's bytes, and where the list under each key lies in them."""
    for shard in sorted(folder.glob("*/*.tfrecord-*")):
        with shard.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            offset = 0
            while offset < len(data):
                (length,) = struct.unpack_from("<Q", data, offset)
                (features,) = fields(data, offset + 12, offset + 12 + length)
                lists = {}
                for entry in fields(data, *features):
                    key, value = fields(data, *entry)
                    lists[data[slice(*key)].decode()] = list(fields(data, *value))
                yield data, lists
                offset += length + 16


def strings(data: Buffer, spans: list[tuple[int, int]]) -> list[bytes]:
    return [data[start:end] for span in spans for start, end in fields(data, *span)]


def fill(samples: Iterable[list[bytes]], target: Path, count: int) -> None:
    """Checksum each sample, write it, and rename its file."""
    target.mkdir()
    for number, pieces in enumerate(islice(samples, count)):
        content = b"".join(pieces)
        with open(f"{target}/{number}.writing", "wb") as file:
            file.writelines([xxhash.xxh3_64_digest(content), content])
        os.rename(file.name, f"{target}/{number}.clean")


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "-r", "--reflink=never", source, target], check=True)
    subprocess.run(["sync", *target.iterdir(), target], check=True)
