"""One episode of a bag. Each array and camera has a row for each message of its topic."""

import json
import struct
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from robofeed.errors import DataError, marked, suggest
from robofeed.formats.bags import BagReader, topics
from robofeed.formats.bags.bag import open_bag
from robofeed.formats.bags.cameras import BAD_FRAME, CameraTopic
from robofeed.formats.bags.decoders import Decoder, find_decoder
from robofeed.formats.bags.definitions import NotRead
from robofeed.formats.bags.lazy import LazyMapping
from robofeed.formats.bags.messages import Messages
from robofeed.formats.bags.storage import Payload, Read
from robofeed.formats.bags.table import STAMP_FIELDS, Table, read_table
from robofeed.formats.base import (
    ArrayInfo,
    ColumnNames,
    Conventions,
    Entry,
    Part,
    Recording,
    Stream,
)
from robofeed.formats.faults import Malformed, undecodable
from robofeed.formats.video import PacketIndex
from robofeed.images.frames import Array, Camera, Frame

_CACHED_BYTES = 64 << 20
_FIRST_MESSAGES = 256
"""Of a bag's topic: they set the order of the joints for all its episodes."""


def span_locator(start: int | None, stop: int | None) -> str:
    """Spell an episode's first log time, and the one after its last."""
    return ":".join("" if time is None else str(time) for time in (start, stop))


class _Outline(NamedTuple):
    """What is kept of a topic once its values are no longer cached."""

    stream: Stream
    arrays: Mapping[str, ArrayInfo] = {}
    names: Mapping[str, tuple[str, ...]] = {}
    left_out: Mapping[str, NotRead] = {}
    """By the key of a field, or by the topic."""


class BagRecording(Recording):
    """Decodes a topic when one of its keys is first asked for."""

    def __init__(self, part: Part, entry: Entry, reader: BagReader) -> None:
        super().__init__(part, entry)
        self._reader = reader
        self._outlines: dict[str, _Outline] = {}
        self._tables: OrderedDict[str, Table] = OrderedDict()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return BagRecording, (self.part, self.entry, self._reader)

    @property
    def origin(self) -> str:
        path = self.part.file.path
        return f"{path}, {self.entry.id.rpartition('/')[2]}" if self.entry.locator else path

    @cached_property
    def conventions(self) -> Conventions:
        state = topics.state_topic(self._types)
        return Conventions(self._messages.bag.layout, state and f"{state}.position")

    @cached_property
    def default_clock(self) -> str | None:
        times = {topic: self._messages.located(topic)["time"] for topic in self._types}
        return topics.default_clock(self._types, times)

    @property
    def steps(self) -> int:
        return len(self.log_times(self.default_clock)) if self.default_clock else 0

    def log_times(self, topic: str) -> Array:
        own = self._camera_topic(topic)
        rows = own.rows if isinstance(own, CameraTopic) else self._messages.rows[topic]
        return self._messages.bag.topics[topic].rows["time"][rows.start : rows.stop].copy()

    @property
    def streams(self) -> Mapping[str, Stream]:
        types = self._types
        return LazyMapping(types.__iter__, types.__contains__, lambda t: self._outline(t).stream)

    @property
    def arrays(self) -> Mapping[str, ArrayInfo]:
        def keys() -> Iterator[str]:
            plain = (topic for topic, type in self._types.items() if not topics.is_image(type))
            return (key for topic in plain for key in self._outline(topic).arrays)

        return LazyMapping(keys, self.has_array, lambda key: self._outline_of(key).arrays[key])

    def has_array(self, key: str) -> bool:
        topic = self.topic_of(key)
        if topic is None or topics.is_image(self._types[topic]):
            return False
        return key in self._outline(topic).arrays

    def array(self, key: str) -> Array:
        if not self.has_array(key):
            raise self.missing(key)
        topic = str(self.topic_of(key))
        return self._table(topic).arrays[key[len(topic) + 1 :]].copy()

    def column_names(self, key: str) -> ColumnNames | None:
        names = self._outline_of(key).names.get(key) if self.has_array(key) else None
        return ColumnNames(names) if names else None

    def missing(self, key: str) -> DataError:
        if (topic := self.topic_of(key)) is None:
            cause = f"there is no message on the topic of '{key}'"
            cause += " among those that were recovered" if self._messages.bag.damage else ""
            fault = self.fault(cause, suggest(key.partition(".")[0], self._types))
        elif why := (own := self._outline(topic)).left_out.get(key) or own.left_out.get(topic):
            fault = self.fault(f"'{key}' is not read: {why}", why.fix or "Use another key.")
        else:
            fault = self.fault(f"there is no array '{key}'", suggest(key, own.arrays))
        return marked(fault, "missing_key", key)

    @cached_property
    def cameras(self) -> Mapping[str, Camera]:
        found = (own.camera for own in self._cameras.values() if isinstance(own, CameraTopic))
        return {camera.name: camera for camera in found}

    def frame_count(self, camera: Camera) -> int:
        return len(self._source(camera).rows)

    def frame(self, camera: Camera, row: int) -> Frame:
        try:
            return self._source(camera).frame(row)
        except (NotRead, *BAD_FRAME) as error:
            raise undecodable(self, camera.key, row, error) from None

    def packets(self, camera: Camera) -> tuple[Read, PacketIndex, Sequence[int]]:
        """For video: how to read its packets, their index, and the frame of each row."""
        footage = self._source(camera).footage
        assert footage is not None
        try:
            return footage.read, footage.index(), footage.shown
        except BAD_FRAME as error:
            raise self.fault(f"a message on '{camera.key}' does not decode: {error}") from None

    @property
    def attributes(self) -> Mapping[str, Any]:
        """JSON text: each topic's type, why a topic or a field is not read, and any damage."""
        made: dict[str, Callable[[], Mapping[str, str]]] = {
            "topics": lambda: self._types,
            "left_out": lambda: {
                key: f"{why}. {why.fix}" if why.fix else f"{why}."
                for topic in self._types
                for key, why in self._outline(topic).left_out.items()
            },
            "recovered": lambda: self._messages.bag.damage,
        }
        return LazyMapping(made.__iter__, made.__contains__, lambda name: json.dumps(made[name]()))

    def verify(self) -> None:
        if not self.entry.locator or self.entry.id.endswith("/episode_0"):  # Once for a bag.
            self._messages.bag.verify()

    @cached_property
    def _messages(self) -> Messages:
        files = self.part.file, *self.part.companions
        bag = open_bag(files, self._reader.recover, self._reader.unfinished)
        start, _, stop = self.entry.locator.partition(":")
        return Messages(bag, *(int(time) if time else None for time in (start, stop)))

    @cached_property
    def _types(self) -> dict[str, str]:
        return {topic: self._messages.bag.topics[topic].type for topic in self._messages.rows}

    def _decoder(self, topic: str) -> Decoder:
        def few() -> Iterator[Payload]:  # So that one damaged message does not hide its topic.
            return self._messages.bag.read(self._messages.located(topic)[[0, -1]])

        return find_decoder(
            self._messages.bag.topics[topic].channels, self._reader.definitions, few
        )

    @cached_property
    def _cameras(self) -> dict[str, CameraTopic | NotRead]:
        in_bag = self._messages.bag.topics.items()
        names = topics.camera_names(name for name, own in in_bag if topics.is_image(own.type))
        found: dict[str, CameraTopic | NotRead] = {}
        for topic in (topic for topic in names if topic in self._types):
            try:
                found[topic] = CameraTopic(
                    self._messages, topic, self._decoder(topic), names[topic]
                )
            except NotRead as why:
                found[topic] = NotRead(str(why), why.fix)
            except BAD_FRAME as error:
                raise undecodable(self, topic, 0, error) from None
        return found

    def _camera_topic(self, topic: str) -> CameraTopic | NotRead | None:
        return self._cameras[topic] if topics.is_image(self._types[topic]) else None

    def _source(self, camera: Camera) -> CameraTopic:
        own = self._cameras[camera.key]
        assert isinstance(own, CameraTopic)
        return own

    def _outline_of(self, key: str) -> _Outline:
        return self._outline(str(self.topic_of(key)))

    def _outline(self, topic: str) -> _Outline:
        with self._lock:
            if topic not in self._outlines:
                try:
                    self._outlines[topic] = self._describe(topic)
                except NotRead as why:
                    left_out = {topic: NotRead(str(why), why.fix)}
                    self._outlines[topic] = _Outline(
                        Stream(self.log_times(topic)), {}, {}, left_out
                    )
            return self._outlines[topic]

    def _describe(self, topic: str) -> _Outline:
        log, own = self.log_times(topic), self._camera_topic(topic)
        if isinstance(own, NotRead):
            raise NotRead(str(own), own.fix)
        if own:
            stamps = self._frame_stamps(topic, own.footage.first if own.footage else None)
            if stamps is not None and own.footage:  # Its rows are in the order of display.
                stamps = np.sort(stamps)[-len(log) :]
            return _Outline(Stream(log, stamps))
        table = self._table(topic)

        def key(path: str) -> str:
            return f"{topic}.{path}" if path else topic

        return _Outline(
            Stream(log, table.stamps, table.publishers),
            {key(p): ArrayInfo(v.shape, v.dtype.name) for p, v in table.arrays.items()},
            {key(path): names for path, names in table.names.items()},
            {key(path): NotRead(cause) for path, cause in table.left_out.items()},
        )

    def _frame_stamps(self, topic: str, first: int | None) -> Array | None:
        """Read the stamps from the message `first` on, which may lie before the episode."""
        decoder, start = self._decoder(topic), self._messages.rows[topic].start
        first = start if first is None else first
        bag, head = self._messages.bag, bool(decoder.stamp)
        messages = chain(
            bag.read(bag.topics[topic].rows[first:start], head=head),
            islice(self._messages.every(topic, head=head), max(first - start, 0), None),
        )
        try:
            if decoder.stamp:
                return np.fromiter(map(decoder.stamp, messages), np.int64)
            count = self._messages.rows[topic].stop - first
            return read_table(decoder, messages, count, only=STAMP_FIELDS).stamps
        except (Malformed, struct.error) as error:
            raise self._damaged(topic, error) from None

    def _table(self, topic: str) -> Table:
        with self._lock:
            if topic not in self._tables:
                self._evict(keep=0)  # First, so that two large topics are never held at once.
                self._tables[topic] = self._read_table(topic)
            self._tables.move_to_end(topic)
            self._evict(keep=1)
            return self._tables[topic]

    def _evict(self, keep: int) -> None:
        sizes = [sum(a.nbytes for a in own.arrays.values()) for own in self._tables.values()]
        while len(sizes) > keep and sum(sizes) > _CACHED_BYTES:
            self._tables.popitem(last=False)
            del sizes[0]

    def _read_table(self, topic: str) -> Table:
        decoder, bag = self._decoder(topic), self._messages.bag

        def usual_joints() -> tuple[str, ...]:
            if not self._messages.rows[topic].start:
                return ()
            rows = bag.topics[topic].rows[:_FIRST_MESSAGES]
            return read_table(decoder, bag.read(rows), len(rows)).joints

        try:
            messages, count = self._messages.every(topic), len(self._messages.rows[topic])
            return read_table(decoder, messages, count, usual_joints=usual_joints)
        except Malformed as error:
            raise self._damaged(topic, error) from None

    def _damaged(self, topic: str, error: Exception) -> DataError:
        return marked(self.fault(f"on '{topic}', {error}"), "unreadable", topic)
