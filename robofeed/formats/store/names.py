"""The names of columns for shards that were written without them. Shards never change."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from robofeed.formats.base import ColumnNames
from robofeed.support.files import read_document, write_json

FILE = "index/names.json"
_SCHEMA, _VERSION = "robofeed-store-names", 1


class ShardNames(NamedTuple):
    """The names that a shard's episodes have in their source."""

    names: Mapping[str, Any] = {}
    """As an episode's description has them."""
    unknown: tuple[str, ...] = ()
    """The episodes that they do not hold for, as their source had changed or gone."""


def describe(names: Mapping[str, ColumnNames | None]) -> dict[str, Any]:
    """Give the JSON form of some arrays' names."""
    return {
        key: {"names": list(own.names), "groups": {n: list(ends) for n, ends in own.groups.items()}}
        for key, own in names.items()
        if own
    }


def parse(described: Mapping[str, Any]) -> ColumnNames:
    groups = {name: (start, end) for name, (start, end) in described["groups"].items()}
    return ColumnNames(tuple(described["names"]), groups)


def read_names(store: Path) -> dict[str, ShardNames]:
    if not (file := store / FILE).exists():
        return {}
    fix = "Delete it, and convert again."
    shards = read_document(file, schema=_SCHEMA, version=_VERSION, fix=fix)["shards"]
    return {name: ShardNames(own["names"], tuple(own["unknown"])) for name, own in shards.items()}


def write_names(store: Path, shards: Mapping[str, ShardNames]) -> None:
    content = {name: own._asdict() for name, own in shards.items()}
    write_json(store / FILE, {"schema": _SCHEMA, "version": _VERSION, "shards": content})
