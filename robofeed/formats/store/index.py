"""A store's index: a file of episodes for each shard, and all of those as one compact table."""

import json
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from robofeed.errors import DataError
from robofeed.formats.store.manifest import RESTORE_FIX, Manifest, Shard
from robofeed.formats.store.shard import Blocks, Place
from robofeed.images.frames import Array
from robofeed.support import rows
from robofeed.support.files import hash_text
from robofeed.support.lookup import Lookup, keys_of
from robofeed.support.sources import natural_key


class Row(NamedTuple):
    """The index's line for one episode."""

    id: str
    steps: int
    splits: Sequence[str]
    part: str
    fingerprint: str
    """Of the source file, when this episode was converted from it."""
    description: Place


class Indexed(NamedTuple):
    """A shard, with what its index says of it as a whole."""

    shard: Shard
    blocks: Blocks
    steps: int


class Stored(NamedTuple):
    """Where an episode is stored."""

    home: Indexed
    row: Row


class Index:
    """The newest conversion of each episode in some shards, in about 100 bytes an episode."""

    def __init__(self, store: Path, shards: Iterable[Shard] = ()) -> None:
        self._store = store
        self._shards: list[Indexed] = []
        self._rows = rows.Rows(())
        """The number of its shard, then an episode's `Row`; in the order that they were stored."""
        self._keys = bytearray()
        self._homes, self._steps, self._versions = array("i"), array("q"), array("Q")
        """What is asked of every episode, in any order, and so is kept unpacked too."""
        self._hidden: list[int] = []
        for shard in shards:
            self.add(shard)

    @classmethod
    def held(cls, store: Path, manifest: Manifest, shards: int | None = None) -> "Index":
        """Index the first `shards` shards, or else all, less what the source's files dropped."""
        index = cls(store, manifest.shards[:shards])
        newest = {id: found[0].name for id in manifest.dropped if (found := index.measure(id))}
        index.hide(id for id, shard in newest.items() if manifest.dropped[id] == shard)
        return index

    @classmethod
    def shown(cls, store: Path, manifest: Manifest) -> "Index":
        """Index what a reader sees; of an incomplete store, all that there is so far."""
        index = cls.held(store, manifest, manifest.published)
        index.hide(manifest.excluded)
        return index

    def add(self, shard: Shard) -> None:
        blocks, episodes = read_index(self._store, shard)
        self._rows.extend([len(self._shards), *row] for row in episodes)
        self._keys += keys_of(row.id for row in episodes)
        self._homes.extend([len(self._shards)] * len(episodes))
        self._steps.extend(row.steps for row in episodes)
        self._versions.extend(_version(row.fingerprint, row.splits) for row in episodes)
        self._shards.append(Indexed(shard, blocks, sum(row.steps for row in episodes)))
        vars(self).pop("_lookup", None)
        vars(self).pop("_live", None)

    def hide(self, ids: Iterable[str]) -> None:
        """Pass over these episodes, until a later shard has them again."""
        self._hidden += [at for id in ids if (at := self._lookup.find(id)) is not None]
        vars(self).pop("_live", None)

    def __len__(self) -> int:
        return int(self._live.sum())

    def __contains__(self, id: str) -> bool:
        return self._find(id) is not None

    def is_current(self, id: str, fingerprint: str, splits: Sequence[str]) -> bool:
        """Tell whether an episode was converted from this version of its file, in these splits."""
        at = self._find(id)
        return at is not None and self._versions[at] == _version(fingerprint, splits)

    def measure(self, id: str) -> tuple[Shard, int] | None:
        """Give an episode's shard and its steps."""
        at = self._find(id)
        return None if at is None else (self._shards[self._homes[at]].shard, self._steps[at])

    def get(self, id: str) -> Stored | None:
        """Unpack an episode's row. Out of the stored order, that unpacks a whole block."""
        at = self._find(id)
        return None if at is None else self._stored(self._rows[at])

    def __iter__(self) -> Iterator[Stored]:
        return map(self._stored, compress(self._rows, self._live))

    def in_source_order(self) -> Iterator[Stored]:
        live = compress(self._rows, self._live)
        return map(self._stored, rows.in_order(live, lambda row: _rank(Row(*row[1:]))))

    def _find(self, id: str) -> int | None:
        at = self._lookup.find(id)
        return at if at is not None and self._live[at] else None

    def _stored(self, row: rows.Row) -> Stored:
        return Stored(self._shards[row[0]], Row(*row[1:]))

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self._keys)

    @cached_property
    def _live(self) -> Array:
        live = np.zeros(len(self._rows), bool)
        live[self._lookup.positions] = True
        live[self._hidden] = False
        return live


def _version(fingerprint: str, splits: Sequence[str]) -> int:
    return hash_text("\0".join([fingerprint, *splits]))


def _rank(row: Row) -> tuple[list[str | int], ...]:
    part = natural_key(row.part)
    return part, part if row.id == row.part else natural_key(row.id)


def write_index(file: Path, blocks: Blocks, episodes: Sequence[Row]) -> str:
    """Write a shard's index, and give its checksum."""
    pairs, lines = list(zip(*blocks, strict=True)), [row._asdict() for row in episodes]
    file.write_bytes(content := json.dumps({"blocks": pairs, "episodes": lines}).encode())
    return xxhash.xxh3_128_hexdigest(content)


def read_index(store: Path, shard: Shard) -> tuple[Blocks, list[Row]]:
    file = store / shard.index_file
    text = file.read_bytes() if file.exists() else b""
    if xxhash.xxh3_128_hexdigest(text) != shard.index_checksum:
        raise DataError(f"{file}: this index of the store is missing or damaged.", fix=RESTORE_FIX)
    content = json.loads(text)
    return Blocks.of(content["blocks"]), [Row(**row) for row in content["episodes"]]
