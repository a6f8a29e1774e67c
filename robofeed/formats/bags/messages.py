"""The messages of one episode of a bag, by topic."""

from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from robofeed.formats.bags.bag import Bag
from robofeed.formats.bags.storage import Payload
from robofeed.images.frames import Array

_SWEPT_BYTES = 64 << 20
_SMALL_BYTES = 16 << 10
_HEAD_BYTES = 16
"""Enough for the stamp that starts a message."""
_TEXT = ("std_msgs/String", "std_msgs/msg/String")


class Messages:
    """Those that were logged from `start` until just before `stop`."""

    def __init__(self, bag: Bag, start: int | None = None, stop: int | None = None) -> None:
        self.bag = bag
        self.rows: dict[str, range] = {}
        """The numbers of each topic's messages in the bag. A topic with none is left out."""
        for name, topic in bag.topics.items():
            times = topic.rows["time"]
            first = 0 if start is None else int(times.searchsorted(start))
            end = len(times) if stop is None else int(times.searchsorted(stop))
            if first and topic.type in _TEXT and start not in times[first : first + 1]:
                first -= 1  # A text, such as the task, holds until the next one.
            if end > first:
                self.rows[name] = range(first, end)

    def located(self, topic: str) -> Array:
        rows = self.rows[topic]
        return self.bag.topics[topic].rows[rows.start : rows.stop]

    def one(self, topic: str, number: int) -> Payload:
        """Read a message by its number in the bag."""
        return next(self.bag.read(self.bag.topics[topic].rows[number : number + 1]))

    def every(self, topic: str, *, head: bool = False) -> Iterator[Payload]:
        """Read a topic in order. With `head`, each message may be only its first bytes."""
        if self.bag.chunks_are_compressed:
            data, edges, whole = _sweep(self)[topic]
            if whole or head:
                return (bytes(data[start:end]) for start, end in pairwise(edges))
        return self.bag.read(self.located(topic), head=head)


class _Swept(NamedTuple):
    data: bytearray
    edges: "array[int]"
    whole: bool


@lru_cache(maxsize=1)
def _sweep(messages: Messages) -> dict[str, _Swept]:
    """Keep the smallest topics, and the start of every other message, from one pass over the file.

    Topics share chunks, so reading one after another would decompress the file once for each.
    """
    located = {topic: messages.located(topic) for topic in messages.rows}
    sizes = {topic: int(rows["size"].sum(dtype=np.int64)) for topic, rows in located.items()}
    swept, total = {}, 0
    for topic in sorted(sizes, key=sizes.__getitem__):
        total += sizes[topic]
        small = sizes[topic] < _SMALL_BYTES * len(located[topic])
        swept[topic] = _Swept(bytearray(), array("q", [0]), small and total <= _SWEPT_BYTES)
    targets = [swept[topic] for topic in located]
    rows = np.concatenate(list(located.values()))
    owners = np.repeat(np.arange(len(located)), [len(own) for own in located.values()])
    order = np.argsort(rows["time"], kind="stable")
    for owner, message in zip(owners[order], messages.bag.read(rows[order]), strict=True):
        data, edges, whole = targets[owner]
        data += message if whole else message[:_HEAD_BYTES]
        edges.append(len(data))
    return swept
