"""Find the definition of a ROS type: in the bag, in the user's `.msg` files, or among ROS's own."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import (
    Stores,
    TypesysError,
    get_types_from_idl,
    get_types_from_msg,
    get_typestore,
)
from rosbags.typesys.store import Typestore

from robofeed.formats.bags.storage import Channel

MessageFiles = tuple[tuple[str, str], ...]
"""The path and the text of each `.msg` file."""

MESSAGES_FIX = "Put `messages: FOLDER` in the recipe, with a folder that has its .msg files."

_ROS2_RELEASES = (Stores.ROS2_HUMBLE, Stores.LATEST, Stores.ROS2_FOXY)
"""A few standard types differ between releases. Humble is the last whose bags define nothing."""
_SECTIONS = re.compile(r"^={10,}\s*\n(?:MSG|IDL): *(\S+)[^\n]*$", re.M)
_TYPE_NAME = re.compile(r"[A-Za-z]\w*(/\w+)+", re.A)
_FIELD = re.compile(r"^\s*([\w/]+(?:<=\d+)?(?:\[[^\]]*\])?)[ \t]+(\w+)\b(?![ \t]*=)", re.M)


class NotRead(Exception):
    """A topic is of a kind that cannot be read, though its file is sound."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause)
        self.fix = fix


def full_name(type: str) -> str:
    """Spell a type as ROS 2 does. The first releases of ROS 1 kept `Header` in `roslib`."""
    if type == "roslib/Header":
        return "std_msgs/msg/Header"
    return type.replace("/", "/msg/") if type.count("/") == 1 else type


def fields_of(channel: Channel) -> dict[str, str]:
    """Give the text of each type that a channel defines, as `_fields` leaves it."""
    first, *others = _SECTIONS.split(channel.definition.decode(errors="replace"))
    sections = zip([channel.type, *others[::2]], [first, *others[1::2]], strict=True)
    return {full_name(name): _fields(text) for name, text in sections}


def typestores(channel: Channel, files: MessageFiles) -> Iterator[Typestore]:
    """Yield the ways to read a channel's type, the likeliest first. Raises `NotRead`."""
    try:
        for release in (Stores.ROS1_NOETIC,) if channel.encoding == "ros1" else _ROS2_RELEASES:
            store = get_typestore(Stores.EMPTY)
            store.register(_gather(channel, files, release))
            yield store
    except (TypesysError, SyntaxError, RecursionError):
        raise NotRead(f"the definition of {channel.type} cannot be parsed") from None


def _gather(channel: Channel, files: MessageFiles, release: Stores) -> dict[str, Any]:
    texts, known = dict[str, str](), dict[str, Any]()
    if channel.definition_encoding == "ros2idl":
        for text in _SECTIONS.split(channel.definition.decode(errors="replace"))[::2]:
            known |= get_types_from_idl(text) if text.strip() else {}
    elif channel.definition.strip():
        texts = fields_of(channel)
    found: dict[str, Any] = {}
    wanted = [full_name(channel.type)]
    while wanted:
        if (name := wanted.pop()) in found:
            continue
        if not _TYPE_NAME.fullmatch(name):  # `rosbags` makes Python code of it.
            raise NotRead(f"{name!r} is not the name of a ROS type")
        text = texts[name] if name in texts else None if name in known else _in_files(name, files)
        if text is not None:  # Any name will do for the parser, but for the package.
            stand_in = f"{name.partition('/')[0]}/msg/Type"
            found[name] = get_types_from_msg(text, stand_in)[stand_in]
        elif definition := known.get(name) or get_typestore(release).fielddefs.get(name):
            found[name] = definition
        else:
            raise NotRead(f"the bag does not define {name}", MESSAGES_FIX)
        for _, (kind, detail) in found[name][1]:
            kind, detail = (
                detail[0] if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE) else (kind, detail)
            )
            wanted += [detail] if kind == Nodetype.NAME else []
    return found


def _fields(text: str) -> str:
    """Keep a definition's fields. Its constants and defaults are often beyond the strict parser."""
    lines = (f"{type} {name}\n" for type, name in _FIELD.findall(text))
    return "".join(lines).replace("roslib/Header ", "Header ")


def _in_files(name: str, files: MessageFiles) -> str | None:
    """Find a type's file: below a folder named for its package, or else the only one so named."""
    package, short = name.partition("/")[0], name.rpartition("/")[2]
    named = {PurePosixPath(p): text for p, text in files if PurePosixPath(p).stem == short}
    own = {text for path, text in named.items() if package in path.parts}
    if named and not own and not _is_standard(name):
        own = set(named.values())
    if len(fields := set(map(_fields, own))) > 1:
        raise NotRead(
            f"several files define {name}: {', '.join(map(str, named))}",
            f"Keep the right one in a folder named {package}, or remove the others.",
        )
    return fields.pop() if fields else None


def _is_standard(name: str) -> bool:
    return name in get_typestore(_ROS2_RELEASES[0]).fielddefs
