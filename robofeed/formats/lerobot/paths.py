"""The path templates of `info.json`, matched against the files that are there."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from robofeed.support.sources import File, Folder

_FIELD = re.compile(r"\{(\w+)(?::(0?[0-9]?d))?\}")


class Template:
    """A path with fields such as `{episode_index:06d}`. It is never given to `str.format`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.fields = [match[1] for match in _FIELD.finditer(text)]
        pieces = _FIELD.split(text)
        pattern = re.escape(pieces[0])
        for field, literal in zip(pieces[1::3], pieces[3::3], strict=True):
            pattern += ("(.+)" if field == "video_key" else "([0-9]+)") + re.escape(literal)
        self._pattern = re.compile(pattern)

    def fill(self, values: Mapping[str, Any]) -> str:
        return _FIELD.sub(lambda match: format(values.get(match[1], 0), match[2] or ""), self.text)

    def match(self, name: str) -> dict[str, Any] | None:
        """Parse a path's fields, or return None if it does not match."""
        if not (match := self._pattern.fullmatch(name)):
            return None
        found = zip(self.fields, match.groups(), strict=True)
        return {field: text if field == "video_key" else int(text) for field, text in found}

    def candidates(self, folder: Folder) -> Iterator[tuple[str, File]]:
        """Yield the files with the template's extension, below the template's top folder."""
        top, slash, _ = self.text.partition("/")
        below = folder.folders.get(top) if slash and "{" not in top else folder
        suffix = self.text.rpartition(".")[2]
        for inner in below.walk() if below else ():
            prefix = "".join(f"{name}/" for name in inner.path.relative_to(folder.path).parts)
            if prefix.startswith("meta/"):
                continue
            yield from ((prefix + n, f) for n, f in inner.files.items() if n.endswith(f".{suffix}"))

    def fits(self, folder: Folder) -> bool:
        return any(self.match(name) is not None for name, _ in self.candidates(folder))


V2_DATA = Template("data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet")
V2_VIDEO = Template("videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4")
V3_DATA = Template("data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet")
V3_VIDEO = Template("videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4")
