"""A store's manifest, as docs/stored-formats.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from robofeed.errors import DataError, marked
from robofeed.support.files import digest, read_document, write_json

MANIFEST = "manifest.json"
SCHEMA = "robofeed-store"
VERSION = 2
RECEIPTS = "index/*.added"
RESTORE_FIX = "Restore it from a copy, or convert the source again into a new folder."


class Shard(NamedTuple):
    """One LMDB file and its index, neither of which changes once named."""

    name: str
    size: int
    checksum: str
    index_checksum: str
    version: int = VERSION

    @classmethod
    def recorded(cls, record: Mapping[str, Any]) -> "Shard":
        return cls(**{"version": 1, **record})

    def record(self) -> dict[str, Any]:
        """A shard of version 1 is listed as that version lists it."""
        return {k: v for k, v in self._asdict().items() if (k, v) != ("version", 1)}

    @property
    def data_file(self) -> str:
        return f"shards/{self.name}.lmdb"

    @property
    def index_file(self) -> str:
        return f"index/{self.name}.json"


@dataclass
class Manifest:
    """What a store holds."""

    source: str
    recipe: dict[str, Any]
    format: str
    """The source's."""
    frames: dict[str, Any]
    """How frames are stored, which is the same throughout a store."""
    shards: list[Shard] = field(default_factory=list)
    published: int | None = None
    """How many shards readers see. It moves when a conversion ends, and is None until one has."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Episodes that were moved, or removed from their file, each with its last shard."""
    excluded: list[str] = field(default_factory=list)
    """Episodes that the last conversion was told to leave out. They are kept, and not shown."""
    renamed: dict[str, dict[str, str]] = field(default_factory=dict)
    """By shard, the new id of each episode whose own a later recording has taken."""

    @classmethod
    def read(cls, store: Path, *, unpublished: bool = False) -> "Manifest":
        """Read a manifest, with the unpublished shards if asked or if it has never published."""
        file = store / MANIFEST
        content = read_document(file, schema=SCHEMA, version=VERSION, oldest=1, fix=RESTORE_FIX)
        checksum = content.pop("checksum", None)
        # One that says it is incomplete feeds no training, so it may be inspected as it is.
        if content.get("published") is not None and checksum != digest(content):
            fault = DataError(f"{file}: it does not match its checksum.", fix=RESTORE_FIX)
            raise marked(fault, "checksum")
        del content["schema"], content["version"]
        growing = content.pop("growing", False)
        try:
            shards = [Shard.recorded(shard) for shard in content["shards"]]
            manifest = cls(**{**content, "shards": shards})
        except (KeyError, TypeError) as error:
            raise DataError(f"{file}: it is damaged ({error}).", fix=RESTORE_FIX) from None
        if unpublished or growing or manifest.published is None:
            while shard := _read_receipt(store, len(shards)):
                shards.append(shard)
        if growing:
            manifest.published = len(shards)
        return manifest

    def write(self, store: Path, *, growing: bool = False) -> None:
        """With `growing`, readers see each shard that is added as soon as it has its receipt."""
        shards = [shard.record() for shard in self.shards]
        versions = (shard.version for shard in self.shards)
        version = VERSION if growing else max(versions, default=VERSION)
        content = {"schema": SCHEMA, "version": version, **asdict(self), "shards": shards}
        if growing:
            content["growing"] = True
        if not self.renamed:  # So that the first release can still read the store.
            del content["renamed"]
        write_json(store / MANIFEST, {**content, "checksum": digest(content)})

    @property
    def linked(self) -> bool:
        return bool(self.frames["codec"] == "link")


def write_receipt(store: Path, position: int, shard: Shard) -> None:
    """Append a shard to the manifest's list, without rewriting the manifest."""
    write_json(_receipt(store, position), shard.record())


def _read_receipt(store: Path, position: int) -> Shard | None:
    file = _receipt(store, position)
    try:
        return Shard.recorded(json.loads(file.read_bytes()))
    except FileNotFoundError:
        return None
    except (TypeError, ValueError):
        fix = "Delete it, and run the conversion again."
        raise DataError(f"{file}: this record of a new shard is damaged.", fix=fix) from None


def _receipt(store: Path, position: int) -> Path:
    return store / RECEIPTS.replace("*", f"{position:08d}")
