"""The public names for source files, which format plug-ins import."""

from robofeed.support.sources import File, Folder, reading

__all__ = ["File", "Folder", "reading"]
