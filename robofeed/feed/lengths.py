"""The lengths of a store's episodes, from its index, with no shard opened."""

from array import array
from collections.abc import Iterator

from robofeed.data.listing import Listing
from robofeed.formats.base import Entry, Part
from robofeed.formats.store.index import Index
from robofeed.formats.store.manifest import Manifest


def indexed_lengths(listing: Listing) -> Iterator[tuple[Part, Entry, int]] | None:
    """Give each episode's length, or None where only opening the episodes can tell."""
    recipe = listing.view.recipe
    trims = recipe.trim_still_start or any(p.shift and not p.pad for p in recipe.pieces)
    if listing.format != "store" or trims or listing.view.drops_episodes:
        return None
    index, lengths = Index.shown(listing.path, Manifest.read(listing.path)), array("q")
    for part, entry in listing.places():
        if (found := index.measure(entry.id)) is None:
            return None
        shard, steps = found
        if (shard.data_file, shard.size) != (f"shards/{part.file.name}", part.file.size):
            return None  # It is missing, cut short or newer than the listing.
        lengths.append(steps)
    return ((*place, length) for place, length in zip(listing.places(), lengths, strict=True))
