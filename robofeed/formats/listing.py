"""What a scan finds, as an Arrow table with a row for each episode."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from robofeed.formats.base import Entry, Part, Recording
from robofeed.support.columns import Mask, Numbers, from_arrow, natural_keys, to_arrow, with_column
from robofeed.support.sources import File

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "file": pa.string(),  # The path within the dataset.
        "locator": pa.string(),
        "splits": pa.string(),  # Joined by `SPLIT_SEPARATOR`.
        "bytes": pa.int64(),
        "origin": pa.int32(),  # The position in `Listing.origins`.
        "modified_ns": pa.int64(),  # These three describe the file, unless the origin does.
        "changed_ns": pa.int64(),
        "tag": pa.string(),
        "steps": pa.int64(),  # Null where only opening the episode can tell.
        "reason": pa.string(),  # Why the episode is left out; null if it is kept.
        "on_request": pa.bool_(),  # It counts only if `include` asks for it.
    }
)
SPLIT_SEPARATOR = "\n"
_CHUNK = 4096


class Origin(NamedTuple):
    """What some rows share: their reader, and their file or else the folder of their files."""

    place: File | str
    reader: Callable[[Part, Entry], Recording]
    companions: tuple[File, ...] = ()
    digest: str = ""
    names_digest: str = ""


@dataclass(frozen=True)
class Listing:
    """The episodes of a dataset, without a Python object for each."""

    rows: pa.Table
    origins: Sequence[Origin]

    @classmethod
    def of(cls, parts: "Iterable[Part] | Listing") -> "Listing":
        if isinstance(parts, Listing):
            return parts
        origins: list[Origin] = []
        rows, tables = _rows(parts, origins), [SCHEMA.empty_table()]
        while chunk := list(islice(rows, _CHUNK)):
            tables.append(pa.table(list(zip(*chunk, strict=True)), schema=SCHEMA))
        return cls(pa.concat_tables(tables).combine_chunks(), origins)

    def joined(self, other: "Listing") -> "Listing":
        """Merge two listings, in natural order."""
        origin = pc.add(other.rows["origin"], pa.scalar(len(self.origins), pa.int32()))
        rows = pa.concat_tables([self.rows, with_column(other.rows, "origin", origin)])
        return Listing(in_source_order(rows), [*self.origins, *other.origins])

    def where(self, chosen: Mask) -> "Listing":
        return Listing(self.rows.filter(chosen), self.origins)

    def episodes(self, rows: Numbers) -> Iterator[tuple[Part, Entry]]:
        """Make the part and the entry of each of these rows."""
        for start in range(0, len(rows), _CHUNK):
            chosen = rows[start : start + _CHUNK]
            table = self.rows.take(chosen) if len(chosen) > 1 else self.rows.slice(chosen[0], 1)
            columns = (table[name].to_pylist() for name in SCHEMA.names[:-3])
            for id, name, locator, splits, size, origin, modified, changed, tag in zip(
                *columns, strict=True
            ):
                file, reader, companions, *digests = self.origins[origin]
                name = from_arrow(name)
                if isinstance(file, str):
                    file = File(file + name, size, modified, tag, changed)
                in_splits = tuple(from_arrow(splits).split(SPLIT_SEPARATOR)) if splits else ()
                entry = Entry(from_arrow(id), from_arrow(locator), in_splits)
                yield Part(name, file, (entry,), reader, size, companions, *digests), entry


def in_source_order(rows: pa.Table) -> pa.Table:
    """Sort rows by `file` and then `id`, in natural order."""
    keys: dict[str, pa.Array] = {}
    for name in ("file",) if rows["id"].equals(rows["file"]) else ("file", "id"):
        keys |= {f"{name} key": natural_keys(rows[name]).combine_chunks(), name: rows[name]}
    order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])
    del keys
    return rows.take(order)


def _rows(parts: Iterable[Part], origins: list[Origin]) -> Iterator[tuple[Any, ...]]:
    for name, file, entries, reader, size, companions, *digests in parts:
        whole_file = size == file.size and file.path.endswith(name)
        place = file.path.removesuffix(name) if whole_file else file
        origin = Origin(place, reader, companions, *digests)
        if not origins or reader is not origins[-1].reader or origin != origins[-1]:
            origins.append(origin)
        shared = size, len(origins) - 1, file.modified_ns, file.changed_ns, file.tag, *[None] * 3
        for id, locator, splits in entries:
            yield *map(to_arrow, (id, name, locator, SPLIT_SEPARATOR.join(splits))), *shared
