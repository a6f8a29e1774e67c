"""Image codecs in Zarr's format 3. `imagecodecs` has its own only from Python 3.12 on."""

import asyncio
from dataclasses import dataclass
from typing import Any

import imagecodecs
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

_IMAGES = ("avif", "jpeg", "jpeg2k", "jpegls", "jpegxl", "png", "qoi", "webp")
_NAMES = {f"imagecodecs_{name}": name for name in _IMAGES}
_FOR_DECODING = ("tables", "header", "colorspace_data", "colorspace_jpeg", "planar", "index")


@dataclass(frozen=True)
class _ImageDecoder(ArrayBytesCodec):
    """A chunk is one image file."""

    name: str
    is_fixed_size = False

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        decode = getattr(imagecodecs, f"{self.name}_decode")
        pixels = await asyncio.to_thread(decode, chunk_data.to_bytes())
        return chunk_spec.prototype.nd_buffer.from_numpy_array(pixels.reshape(chunk_spec.shape))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("an image's size depends on its content")


def with_image_decoders(settings: dict[str, Any]) -> dict[str, Any]:
    """Put decoders in place of the image codecs that an array's metadata, or a shard's, names."""
    if "codecs" not in settings:
        return settings
    return {**settings, "codecs": [_codec(codec) for codec in settings["codecs"]]}


def _codec(codec: dict[str, Any]) -> Any:
    settings = codec.get("configuration", {})
    if codec["name"] in _NAMES and not any(map(settings.get, _FOR_DECODING)):
        return _ImageDecoder(_NAMES[codec["name"]])
    return {**codec, "configuration": with_image_decoders(settings)} if settings else codec
