"""Describe the tracks of a `.vla` file, and read the values of non-video tracks."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from robofeed.formats.faults import Malformed
from robofeed.formats.video import Packet, PacketIndex
from robofeed.formats.vla.matroska import Track
from robofeed.support import pickles

PICKLED = "raw"

_TYPE = re.compile(r"dtype=([^;]*); shape=(?:None|\(((?:[0-9]{1,9}(?:, ?)?){0,32}+)\))\)")
_CODECS = {
    "V_AV1": "av1",
    "V_FFV1": "ffv1",
    "V_MPEG4/ISO/AVC": "h264",
    "V_MPEGH/ISO/HEVC": "hevc",
    "V_UNCOMPRESSED": PICKLED,
}
_WRAPPED, _WRAPPER_BYTES = "V_MS/VFW/FOURCC", 40
_PARQUET = b"PAR1"


@dataclass(eq=False)
class Feature:
    """A track, as its tags describe it."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    codec: str
    packets: list[Packet]
    video: PacketIndex
    """Used only if the track is video."""


def read_feature(track: Track) -> Feature:
    """Read a track's tags. The shape is parsed, never evaluated."""
    name, described = track.tags["FEATURE_NAME"], track.tags.get("FEATURE_TYPE", "")
    if not (match := _TYPE.fullmatch(described)):
        cause = f"the type of '{name}' is not a dtype and a shape: {described[:80]!r}"
        raise Malformed(cause, key=name)
    shape = tuple(int(size) for size in re.findall("[0-9]+", match[2] or ""))
    codec, extradata = _CODECS.get(track.codec, track.codec), track.private
    if codec == _WRAPPED:  # How FFmpeg stored FFV1 before version 7.1.
        codec = extradata[16:20].decode("ascii", "replace").lower()
        extradata = extradata[_WRAPPER_BYTES : int.from_bytes(extradata[:4], "little")]
    video = PacketIndex(codec, track.height, track.width, extradata, track.packets)
    return Feature(name, match[1], shape, codec, track.packets, video)


def is_batch(data: bytes) -> bool:
    """Whether a packet is a Parquet batch, not a single pickle. The track's tag can be wrong."""
    return data.startswith(_PARQUET)


def batch_rows(data: bytes) -> list[dict[str, Any]]:
    """Read a table, leaving each value as its bytes. Raises `ValueError`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        rows = table.select(["data_type", "data_shape", "data_dtype", "data_bytes"])
        return list(rows.to_pylist())
    except (pa.ArrowException, OSError, KeyError) as error:
        raise ValueError(f"its Parquet table is damaged ({error})") from None


def batch_value(row: dict[str, Any]) -> Any:
    """Build the value of a table's row. Raises `ValueError`."""
    try:
        if row["data_type"] != "numpy":
            return pickles.loads(row["data_bytes"])
        values = np.frombuffer(row["data_bytes"], np.dtype(row["data_dtype"]))
        return values.reshape(row["data_shape"]).copy()
    except TypeError as error:
        raise ValueError(f"its Parquet table is damaged ({error})") from None
