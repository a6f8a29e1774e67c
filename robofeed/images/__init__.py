"""Cameras, image codecs and resizing."""
