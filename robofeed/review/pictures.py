"""JPEGs for the page, and the form in which many of them travel in one response."""

import json
import struct
from collections.abc import Sequence

import numpy as np
import simplejpeg
from PIL import Image, ImageDraw

from robofeed.images.frames import Array

Picture = bytes | str
"""A JPEG, or a text that says why there is none."""

_SKETCH_COLOURS = ("#7aa5ff", "#ff9f6b", "#5fd39a", "#d39bff", "#f2b75c", "#ff8480")


def pack(pictures: Sequence[Picture]) -> bytes:
    """Give the length of a JSON list, the list of each picture's size or text, then the JPEGs."""
    sizes = json.dumps([p if isinstance(p, str) else len(p) for p in pictures]).encode()
    jpegs = (picture for picture in pictures if isinstance(picture, bytes))
    return b"".join([struct.pack(">I", len(sizes)), sizes, *jpegs])


def jpeg(pixels: Array, quality: int) -> bytes:
    """Encode RGB, or show depth in grey: nearest is lightest, and no reading is black."""
    if pixels.dtype != np.uint8 or pixels.shape[2] != 3:
        depth = pixels[..., 0].astype(np.float32)
        known = np.isfinite(depth) & (depth > 0)
        near, far = np.percentile(depth[known], (2, 98)) if known.any() else (0, 1)
        grey = np.where(known, np.interp(depth, (near, far), (255, 40)), 0)
        pixels = np.repeat(grey.astype(np.uint8)[..., None], 3, axis=2)
    rows = np.ascontiguousarray(pixels)
    return bytes(simplejpeg.encode_jpeg(rows, quality, colorsubsampling="420"))


def sketch(columns: Array, height: int) -> Array:
    """Draw a few of some [T, D] curves, as the thumbnail of an episode with no camera."""
    width = height * 4 // 3
    image = Image.new("RGB", (width, height), "#1a1e26")
    sampled = np.nan_to_num(columns[np.linspace(0, len(columns) - 1, width).astype(int)].T)
    moving = (column for column in sampled.astype(float) if np.ptp(column))
    for column, colour in zip(moving, _SKETCH_COLOURS, strict=False):
        heights = np.interp(column, (column.min(), column.max()), (0.9 * height, 0.1 * height))
        ImageDraw.Draw(image).line(list(enumerate(heights.tolist())), colour, 2)
    return np.asarray(image)
