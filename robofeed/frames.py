"""The public names for cameras, which format plug-ins import."""

from robofeed.images.frames import Array, Camera, Frame

__all__ = ["Array", "Camera", "Frame"]
