"""Change some values of a YAML text, and leave every other character and comment as it is."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

Edit = tuple[int, int, str]


@dataclass
class _Item:
    """Where a key and its value lie in the text."""

    start: int
    column: int
    stop: int = 0
    items: dict[str, "_Item"] = field(default_factory=dict)
    """Those of its value, if that is a mapping with a key a line."""
    scalars: list[tuple[int, int]] = field(default_factory=list)


def rewrite(text: str, old: Mapping[str, Any], new: Mapping[str, Any], depth: int) -> str:
    """Turn a text that holds the mapping `old` into one that holds `new`.

    New mappings get a key a line down to `depth`, and all that is deeper goes on its key's line.
    """
    events = yaml.parse(text, yaml.CSafeLoader)
    first = next((event for event in events if isinstance(event, yaml.NodeEvent)), None)
    if not isinstance(first, yaml.MappingStartEvent):
        return "\n".join([*filter(None, [text.rstrip("\n")]), *_lines(new, "", depth), ""])
    root = _Item(_place(first)[0], 0)
    _read_value(first, events, root)
    edits = list(_edits(text, root, old, new, depth)) if root.items else []
    if not root.items:
        edits = [_replacement(text, root, _lines(new, "", depth))]
    pieces, at = [], 0
    for start, stop, replacement in sorted(edits, key=lambda edit: edit[0]):
        pieces += [text[at:start], replacement]
        at = max(at, stop)
    return "".join([*pieces, text[at:]]).rstrip("\n") + "\n"


def _place(event: yaml.Event) -> tuple[int, int]:
    assert event.start_mark and event.end_mark
    return event.start_mark.index, event.end_mark.index


def _read_value(first: yaml.Event, events: Iterator[yaml.Event], item: _Item) -> None:
    if not isinstance(first, yaml.CollectionStartEvent):
        item.scalars.append(_place(first))
        item.stop = _place(first)[1]
        return
    for event in events:
        if isinstance(event, yaml.CollectionEndEvent):
            item.stop = _place(event)[1] if first.flow_style else item.stop
            return
        if isinstance(first, yaml.MappingStartEvent) and not first.flow_style:
            assert event.start_mark
            inner = _Item(event.start_mark.index, event.start_mark.column)
            _read_value(event, events, inner)
            _read_value(next(events), events, inner)
            item.items[getattr(event, "value", "")] = inner
            item.scalars += inner.scalars
            item.stop = inner.stop
        else:
            _read_value(event, events, item)


def _edits(
    text: str, parent: _Item, old: Mapping[str, Any], new: Mapping[str, Any], depth: int
) -> Iterator[Edit]:
    last = [*parent.items.values()][-1]
    indent = " " * last.column
    for key, item in parent.items.items():
        if key not in new:
            yield from [_replacement(text, item, [])] if key in old else ()
        elif new[key] == old.get(key):
            continue
        elif item.items and isinstance(new[key], Mapping) and new[key] and key in old:
            yield from _edits(text, item, old[key], new[key], depth - 1)
        else:
            yield _replacement(text, item, _lines({key: new[key]}, indent, depth))
    if added := {k: v for k, v in new.items() if k not in parent.items and v != old.get(k)}:
        end = _line_end(text, _trimmed(text, last))
        yield end, end, "".join(f"\n{line}" for line in _lines(added, indent, depth))


def _replacement(text: str, item: _Item, lines: list[str]) -> Edit:
    """Put lines in an item's place, with the comments that were inside it above them."""
    stop, indent = _trimmed(text, item), " " * item.column
    edges = [item.start, *(edge for scalar in item.scalars for edge in scalar), stop]
    between = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    comments = [comment for gap in between for comment in re.findall("#.*", gap)]
    lines = [*(indent + comment for comment in comments), *lines]
    if not lines and not text[stop : (end := _line_end(text, stop))].strip():
        return max(item.start - item.column - 1, 0), end, ""
    return item.start, stop, "\n".join(lines).lstrip(" ")


def _trimmed(text: str, item: _Item) -> int:
    return item.start + len(text[item.start : item.stop].rstrip())


def _line_end(text: str, at: int) -> int:
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _lines(mapping: Mapping[str, Any], indent: str, depth: int) -> list[str]:
    lines = []
    for key, value in mapping.items():
        if depth > 1 and isinstance(value, Mapping):
            lines += [f"{indent}{_flow(key)}:", *_lines(value, f"{indent}  ", depth - 1)]
        else:
            lines.append(f"{indent}{_flow(key)}: {_flow(value)}")
    return lines


class _OneLine(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_OneLine.add_representer(str, _OneLine.represent_text)


def _flow(value: Any) -> str:
    plain = json.loads(json.dumps([value]))  # With no object twice, YAML writes no alias.
    options: dict[str, Any] = {"allow_unicode": True, "sort_keys": False, "width": 1 << 30}
    return str(yaml.dump(plain, Dumper=_OneLine, default_flow_style=True, **options)).strip()[1:-1]
