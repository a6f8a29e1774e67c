"""One Zarr array, which the `zarr` library decodes from the files of a `Container`."""

import asyncio
import json
import math
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import StorePath

from robofeed.errors import DataError, RobofeedError, explain_os_error
from robofeed.formats.base import EXCLUDE_FIX
from robofeed.formats.zarr.codecs import prepare_codecs
from robofeed.formats.zarr.containers import Container
from robofeed.formats.zarr.images import with_image_decoders
from robofeed.images.frames import Array
from robofeed.support.sources import File

METADATA = (".zarray", "zarr.json")
"""Of Zarr's formats 2 and 3."""

_STILLS = {"imagecodecs_jpeg": "jpeg", "imagecodecs_png": "png"}
_NOT_PLAIN = ("tables", "header", "colorspace_data", "colorspace_jpeg")
_BLOSC_LENGTH = slice(12, 16)


class ZarrArray:
    """An array whose faults name its folder, and whose lost chunks are not read as zeros."""

    def __init__(self, container: Container, key: str, metadata: dict[str, Any]) -> None:
        self.key = key
        self._container = container
        self._metadata = metadata
        prepare_codecs()
        with self._decoding("its metadata does not load"), warnings.catch_warnings():
            codecs = [*(metadata.get("filters") or ()), metadata.get("compressor") or {}]
            if any(codec.get("id") == "pickle" for codec in codecs):
                raise ValueError("it holds pickles, which could run any code")
            last = metadata.get("codecs", codecs)[-1]
            self._blosc = last.get("id", last.get("name")) == "blosc"
            warnings.simplefilter("ignore")  # They are advice for the program that wrote it.
            self._array = zarr.Array.from_dict(
                StorePath(_Chunks(self)), with_image_decoders(metadata)
            )
        self.shape: tuple[int, ...] = self._array.shape
        self.chunks: tuple[int, ...] = self._array.chunks
        dtype = self._array.dtype
        self.dtype = np.dtype(object) if dtype.kind in "SUT" else dtype.newbyteorder("=")

    @property
    def has_every_chunk(self) -> bool:
        """Whether its writer stores the chunks that hold only the fill value too.

        zarr-python 2 does and 3 does not. Only the former sorts the keys of its metadata.
        """
        return "chunks" in self._metadata and list(self._metadata) == sorted(self._metadata)

    @property
    def chunk_files(self) -> int:
        """The number of files that it has when none is left out."""
        sizes = zip(self.shape, self._array.shards or self.chunks, strict=True)
        return math.prod(-(-size // chunk) for size, chunk in sizes)

    @property
    def still_codec(self) -> str | None:
        """`jpeg` or `png`, if each chunk is one row as a plain image file of that kind."""
        codec = self._metadata.get("compressor") or {}
        whole = self.chunks == (1, *self.shape[1:]) and self._metadata.get("order") == "C"
        plain = not (self._metadata.get("filters") or any(map(codec.get, _NOT_PLAIN)))
        return _STILLS.get(codec.get("id", "")) if whole and plain else None

    def read(self, start: int = 0, stop: int | None = None) -> Array:
        """Read a range of rows, or all of an array that has none."""
        rows = f"rows {start} to {stop}" if stop else "its values"
        with self._decoding(f"{rows} do not decode"):
            values = np.asarray(self._array[start:stop] if self.shape else self._array[...])
        return values.astype(self.dtype, order="C", copy=False)

    def still(self, row: int) -> bytes | None:
        """Read a row's image file, of the kind that `still_codec` names."""
        with self._decoding(f"row {row} does not load"):
            return self.chunk(self._array.metadata.encode_chunk_key((row, 0, 0, 0)), None)

    def chunk(self, name: str, span: slice | None) -> bytes | None:
        data = self._container.read(f"{self.key}/{name}", span)
        if data is None and self.has_every_chunk:
            raise ValueError(f"the chunk '{name}' is missing")
        if data is not None and span is None:
            File(f"{self._container.path}/{self.key}/{name}", len(data), 0).check_fetched(data)
            # Blosc trusts the length in its header, and would read past a shorter chunk's end.
            stated = int.from_bytes(data[_BLOSC_LENGTH], "little")
            if self._blosc and len(data) < max(stated, _BLOSC_LENGTH.stop):
                raise ValueError(f"the chunk '{name}' is truncated")
        return data

    @contextmanager
    def _decoding(self, what: str) -> Iterator[None]:
        place = f"{self._container.path}/{self.key}"
        try:
            yield
        except RobofeedError:
            raise
        except Exception as error:  # Each codec has errors of its own.
            if isinstance(error, OSError) and error.errno:
                raise explain_os_error(error, place) from error
            cause = f"{what}: {str(error).rstrip('.') or type(error).__name__}"
            raise DataError(f"{place}: {cause}.", fix=EXCLUDE_FIX) from error


def read_metadata(container: Container, name: str) -> dict[str, Any]:
    """Read one of Zarr's JSON files; an absent one is empty."""
    data = container.read(name)
    try:
        content = {} if data is None else json.loads(data)
    except ValueError:
        content = None
    if not isinstance(content, dict):
        File(f"{container.path}/{name}", len(data or b""), 0).check_fetched(data)
        raise DataError(f"{container.path}/{name}: it is not Zarr's JSON.", fix=EXCLUDE_FIX)
    return content


class _Chunks(Store):
    """The chunks of one array, as a read-only store."""

    supports_writes = supports_partial_writes = supports_deletes = supports_listing = False

    def __init__(self, array: ZarrArray) -> None:
        super().__init__(read_only=True)
        self._read = array.chunk

    def __eq__(self, other: object) -> bool:
        return self is other

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        data = await asyncio.to_thread(self._read, key, _span(byte_range))
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, span) for key, span in key_ranges]

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("this store only gets chunks")

    exists = set = set_partial_values = delete = list = list_prefix = list_dir = _refuse


def _span(request: ByteRequest | None) -> slice | None:
    if request is None:
        return None
    if isinstance(request, RangeByteRequest):
        return slice(request.start, request.end)
    return slice(
        request.offset if isinstance(request, OffsetByteRequest) else -request.suffix, None
    )
