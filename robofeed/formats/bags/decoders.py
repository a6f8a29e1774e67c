"""A decoder for each encoding of messages: ROS 1, CDR (ROS 2), Protobuf and JSON."""

import dataclasses
import json
import struct
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple

from mcap.records import Schema
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError
from rosbags.typesys.store import Typestore

from robofeed.errors import require
from robofeed.formats.bags.definitions import (
    MESSAGES_FIX,
    MessageFiles,
    NotRead,
    fields_of,
    full_name,
    typestores,
)
from robofeed.formats.bags.shapes import Number, Opaque, Record, Sequence, Shape, Text
from robofeed.formats.bags.storage import Channel, Payload

UNDECODABLE = (SerdeError, ValueError, RecursionError, struct.error)
"""What `Decoder.decode` raises."""

_DEEPEST = 12
_MOST_JSON_FIELDS = 256
_ROS_BYTES = {"byte": "uint8", "char": "uint8", "octet": "uint8"}
_PROTOBUF_NUMBERS = (
    "",
    "int32",
    "int64",
    "uint32",
    "uint64",
    "float64",
    "float32",
    "bool",
    "int32",
)
"""By a field's `cpp_type`; the last is an enum."""


class Decoder(NamedTuple):
    decode: Callable[[Payload], Any]
    shape: Callable[[list[Any]], Record]
    """Describes some decoded messages."""
    stamp: Callable[[Payload], int] | None = None
    """Reads the stamp of a type that starts with one, from a message's first bytes."""
    encoding: str = ""
    """`ros1` or `cdr`, for a ROS type."""


def find_decoder(
    channels: tuple[Channel, ...], files: MessageFiles, messages: Callable[[], Iterable[Payload]]
) -> Decoder:
    """Give the decoder that reads one of a few of a topic's messages. Raises `NotRead`."""
    channel = channels[0]
    if any(_differ(channel, other) for other in channels[1:]):
        types = ", ".join(dict.fromkeys(other.type for other in channels))
        raise NotRead(f"its publishers do not agree on the definition of its type ({types})")
    if channel.encoding == "json":
        return Decoder(_from_json, _json_record)
    if channel.encoding == "protobuf":
        return _protobuf_decoder(channel._replace(topic=""))
    if channel.encoding not in ("ros1", "cdr"):
        raise NotRead(f"its encoding, '{channel.encoding}', is not read")
    for attempt in range(3):
        if decoder := _ros_decoder(channel._replace(topic=""), files, attempt):
            for message in messages():
                try:
                    decoder.decode(message)
                except UNDECODABLE:
                    continue
                return decoder
    raise NotRead(f"its messages do not match the definition of {channel.type}", MESSAGES_FIX)


def _differ(one: Channel, other: Channel) -> bool:
    if (one.type, one.encoding) != (other.type, other.encoding):
        return True
    return one.definition_encoding.endswith("msg") and fields_of(one) != fields_of(other)


@lru_cache(maxsize=256)
def _ros_decoder(channel: Channel, files: MessageFiles, attempt: int) -> Decoder | None:
    stores = (store for n, store in enumerate(typestores(channel, files)) if n == attempt)
    if (store := next(stores, None)) is None:
        return None
    name, old = full_name(channel.type), channel.encoding == "ros1"
    shape = _ros_shape(store, (Nodetype.NAME, name), old, 0)
    assert isinstance(shape, Record)
    stamp = None
    match next(iter(store.fielddefs[name][1]), None):
        case ("header", (_, "std_msgs/msg/Header")):
            stamp = partial(_ros1_stamp, 4) if old else _cdr_stamp
        case ("timestamp", (_, "builtin_interfaces/msg/Time")):
            stamp = partial(_ros1_stamp, 0) if old else _cdr_stamp
    if old and name == "sensor_msgs/msg/Image":
        return Decoder(partial(_ros1_image, store, name), lambda _: shape, stamp, channel.encoding)
    decode = store.deserialize_ros1 if old else store.deserialize_cdr
    return Decoder(partial(decode, typename=name), lambda _: shape, stamp, channel.encoding)


def _ros1_image(store: Typestore, name: str, message: Payload) -> Any:
    """Ignore bytes past the last field, as ROS 1 does: RealSense's recorder adds its depth unit."""
    definition = store.get_msgdef(name)
    return definition.deserialize_ros1(message, 0, definition.cls, store)[0]


def _ros_shape(store: Typestore, described: Any, old: bool, depth: int) -> Shape:
    kind, detail = described
    if depth > _DEEPEST:
        raise NotRead("its type contains itself")
    if kind == Nodetype.BASE:
        dtype = "int8" if old and detail[0] == "byte" else _ROS_BYTES.get(detail[0], detail[0])
        return Text() if dtype == "string" else Number(dtype)
    if kind != Nodetype.NAME:
        return Sequence(
            _ros_shape(store, detail[0], old, depth), detail[1] if kind == Nodetype.ARRAY else None
        )
    fields = dict(store.fielddefs[detail][1])
    # A field such as `from` has another name in Python.
    attributes = [field.name for field in dataclasses.fields(store.types[detail])]  # type: ignore[arg-type]
    getters = dict(zip(fields, map(attrgetter, attributes), strict=False))
    fields.pop("structure_needs_at_least_one_member", None)
    shapes = {name: _ros_shape(store, field, old, depth + 1) for name, field in fields.items()}
    return Record(shapes, getters.__getitem__)


def _ros1_stamp(offset: int, message: Payload) -> int:
    seconds, nanoseconds = struct.unpack_from("<iI", message, offset)
    return int(seconds * 10**9 + nanoseconds)


def _cdr_stamp(message: Payload) -> int:
    seconds, nanoseconds = struct.unpack_from("<iI" if message[1:2] == b"\1" else ">iI", message, 4)
    return int(seconds * 10**9 + nanoseconds)


@lru_cache(maxsize=256)
def _protobuf_decoder(channel: Channel) -> Decoder:
    require("mcap_protobuf", extra="bags")
    from google.protobuf.message import DecodeError
    from mcap.exceptions import McapError
    from mcap_protobuf.decoder import DecoderFactory

    schema = Schema(1, channel.definition, channel.definition_encoding, channel.type)
    try:
        parse = DecoderFactory().decoder_for(channel.encoding, schema)
    except (McapError, DecodeError, TypeError) as error:
        raise NotRead(f"the definition of {channel.type} cannot be parsed ({error})") from None
    if parse is None:
        raise NotRead(f"the file does not define {channel.type}")

    def decode(message: Payload) -> Any:
        try:
            return parse(bytes(message))
        except DecodeError as error:
            raise ValueError(str(error)) from None

    shape = _protobuf_record(parse(b"").DESCRIPTOR, ())
    return Decoder(decode, lambda _: shape)


def _protobuf_record(descriptor: Any, above: tuple[str, ...]) -> Record:
    above, shapes, unset = (*above, descriptor.full_name), dict[str, Shape](), set()
    for field in descriptor.fields:
        shape: Shape
        if (inner := field.message_type) and (
            inner.full_name in above or inner.GetOptions().map_entry
        ):
            shapes[field.name] = Opaque("it is a map, or contains itself")
            continue
        if inner:
            shape = _protobuf_record(inner, above)
        elif field.cpp_type < len(_PROTOBUF_NUMBERS):
            shape = Number(_PROTOBUF_NUMBERS[field.cpp_type])
            if field.has_presence and shape.dtype.startswith("float"):
                unset.add(field.name)
        else:
            shape = Text() if field.type == field.TYPE_STRING else Opaque("it holds bytes")
        shapes[field.name] = Sequence(shape) if field.is_repeated else shape

    def getter(name: str) -> Callable[[Any], Any]:
        if name in unset:  # An optional number that was not sent is NaN, and not 0.
            return lambda value: getattr(value, name) if value.HasField(name) else None
        return attrgetter(name)

    return Record(shapes, getter)


def _from_json(message: Payload) -> Any:
    value = json.loads(bytes(message))
    return value if isinstance(value, dict) else {"data": value}


def _json_record(values: list[Any], depth: int = 0) -> Record:
    """Describe JSON by its values, as its schema is often absent or loose."""
    names = dict.fromkeys(name for value in values for name in value)
    if len(names) > _MOST_JSON_FIELDS:
        raise NotRead(f"its messages have over {_MOST_JSON_FIELDS} different fields")
    shapes = {name: _json_shape([value.get(name) for value in values], depth) for name in names}
    return Record(shapes, lambda name: lambda value: value.get(name) if value else None)


def _json_shape(values: list[Any], depth: int) -> Shape:
    kinds = set(map(type, values))
    given = [value for value in values if value is not None]
    if kinds == {bool}:
        return Number("bool")
    if kinds == {int} and 2**53 < max(map(abs, given)) < 2**63:
        return Number("int64")  # Such as nanoseconds, which a float would round.
    kinds.discard(type(None))
    if kinds <= {bool, int, float}:
        return Number("float64")
    if len(kinds) > 1 or depth > _DEEPEST:
        return Opaque("its values are of several kinds")
    if kinds == {list}:
        return Sequence(_json_shape([item for value in given for item in value], depth + 1))
    return _json_record(given, depth + 1) if kinds == {dict} else Text()
