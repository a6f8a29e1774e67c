"""A dataset's parts, in memory that hardly grows with its episodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, overload

from robofeed.formats.base import Entry, Part
from robofeed.support.rows import Row, Rows
from robofeed.support.sources import File

_USUAL_FIELDS = 5


class Parts(Sequence[Part]):
    """Each part is kept as a row, and made anew when it is asked for."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self.episodes = 0
        self.splits: set[str] = set()
        self._shared: list[tuple[str, Any, tuple[File, ...]]] = []
        """The folder, the reader and the companions, once for each run of parts that agree."""
        self._rows = Rows(map(self._row, parts), _count_entries)
        self._last: tuple[int, Part] | None = None

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Parts":
        return parts if isinstance(parts, Parts) else cls(parts)

    def counts(self) -> Iterator[int]:
        """Yield how many episodes each part has, without making the parts."""
        return map(_count_entries, self._rows)

    def where(self, keep: Callable[[Part, Entry], bool]) -> "Parts":
        def kept() -> Iterator[Part]:
            for part in self:
                if entries := tuple(entry for entry in part.entries if keep(part, entry)):
                    yield part if entries == part.entries else part._replace(entries=entries)

        return Parts(kept())

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Part]:
        return map(self._part, self._rows)

    @overload
    def __getitem__(self, index: int) -> Part: ...

    @overload
    def __getitem__(self, index: slice) -> list[Part]: ...

    def __getitem__(self, index: int | slice) -> Part | list[Part]:
        if isinstance(index, slice):
            return [self._part(self._rows[i]) for i in range(len(self))[index]]
        last = self._last  # A part is asked for again for each of its episodes.
        if last is None or last[0] != index:
            last = self._last = index, self._part(self._rows[index])
        return last[1]

    def _row(self, part: Part) -> Row:
        """A part that is one whole file with one episode, the usual kind, has a short row."""
        name, (path, size, modified_ns, tag), entries, reader, share, companions, digest = part
        self.episodes += len(entries)
        usual = (
            entries == ((name, "", ()),) and share == size and path.endswith(name) and not digest
        )
        shared = path.removesuffix(name) if usual else "", reader, companions
        if not self._shared or reader is not self._shared[-1][1] or shared != self._shared[-1]:
            self._shared.append(shared)
        row = [len(self._shared) - 1, name, size, modified_ns, tag]
        if usual:
            return row
        self.splits.update(split for entry in entries for split in entry.splits)
        return [*row, path, share, digest, entries]

    def _part(self, row: Row) -> Part:
        number, name, size, modified_ns, tag, *unusual = row
        folder, reader, companions = self._shared[number]
        if not unusual:
            file = File(folder + name, size, modified_ns, tag)
            return Part(name, file, (Entry(name),), reader, size, companions)
        path, share, digest, entries = unusual
        if isinstance(entries, list):  # It has been through JSON.
            entries = tuple(Entry(id, locator, tuple(splits)) for id, locator, splits in entries)
        file = File(path, size, modified_ns, tag)
        return Part(name, file, entries, reader, share, companions, digest)


def _count_entries(row: Row) -> int:
    return len(row[-1]) if len(row) > _USUAL_FIELDS else 1
