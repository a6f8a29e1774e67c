"""Plain loops that do only the unavoidable work, and share no code with robofeed."""

import mmap
import struct
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import av
from PIL import Image

from benchmarks.rates import SIZE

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


def decode_and_resize(dataset: Path, steps: int) -> None:
    """Decode each camera's first frames, and resize them with the filter of `image_size`."""
    for camera in (dataset / "videos").iterdir():
        with av.open(min(camera.rglob("*.mp4"))) as video:
            converter = av.video.reformatter.VideoReformatter()
            for frame in islice(video.decode(video=0), steps):
                pixels = converter.reformat(frame, format="rgb24").to_ndarray()
                Image.fromarray(pixels).resize(SIZE[::-1], Image.Resampling.BILINEAR)


def copy(source: Path, target: Path) -> None:
    subprocess.run(["cp", "-r", "--reflink=never", source, target], check=True)
    subprocess.run(["sync", *target.iterdir(), target], check=True)
