"""The on-disk shuffle buffer. docs/buffer.md describes its protocol."""
