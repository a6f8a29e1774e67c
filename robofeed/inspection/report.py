"""An overview as plain text."""

import json
import statistics
from collections.abc import Iterator, Sequence
from textwrap import indent, shorten

import yaml

from robofeed.inspection.overview import BagInfo, CameraInfo, Example, Overview
from robofeed.inspection.topics import ClockInfo, TopicInfo, duration
from robofeed.support.console import printable
from robofeed.support.text import byte_size, counted

_MOST_FAULTS = 5
_MOST_NAMES = 12
_LONGEST_INSTRUCTION = 200
_LONGEST_NAMES = 60
_ANOTHER_CLOCK = 3600
_METHODS = {
    "previous": "the latest message at or before it",
    "nearest": "the nearest message, which may be a later one",
    "linear": "a value between the messages before and after it",
}


def describe(overview: Overview) -> str:
    """Lay out one dataset."""
    example = overview.example
    blocks = [[f"{overview.name}  {overview.path}", *_table(list(_facts(overview)))]]
    if example:
        blocks += _contents(example)
        if example.starter_recipe:
            starter = indent(example.starter_recipe, "  ").splitlines()
            blocks.append(["A recipe to edit, save and pass as --recipe FILE", *starter])
    if overview.recipe:
        text = yaml.safe_dump(
            overview.recipe, sort_keys=False, default_flow_style=None, allow_unicode=True, width=98
        )
        blocks.append(["The recipe in force", *indent(text, "  ").splitlines()])
    if faults := overview.faults:
        lines = [f"  {line}" for fault in faults[:_MOST_FAULTS] for line in str(fault).splitlines()]
        if len(faults) > _MOST_FAULTS:
            lines.append(f"  … and {len(faults) - _MOST_FAULTS:,} more: run `robofeed check`.")
        blocks.append(["Faults", *lines])
    return "\n\n".join("\n".join(map(one_line, block)) for block in blocks)


def one_line(text: str) -> str:
    """Escape control characters and newlines in a dataset's text."""
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def _facts(overview: Overview) -> Iterator[tuple[str, str]]:
    example, lengths = overview.example, overview.lengths
    layout = f", {example.layout} layout" if example and example.layout != overview.format else ""
    unfinished = "" if overview.complete else "; its first conversion has not ended"
    yield "format", overview.format + layout + unfinished
    episodes = f"{len(lengths):,}"
    if overview.splits:
        episodes += f" ({', '.join(f'{name} {n:,}' for name, n in overview.splits.items())})"
    if overview.dropped:
        episodes += f"; the recipe drops {overview.dropped:,} more"
    if overview.unreadable:
        episodes += f"; {overview.unreadable:,} more cannot be read"
    yield "episodes", episodes
    if example and example.episode_groups:
        groups = json.dumps(example.episode_groups, ensure_ascii=False)
        yield "", f"if groups are episodes, put `episodes: {groups}` in a recipe"
    if lengths:
        least, median, most = min(lengths), statistics.median(lengths), max(lengths)
        each = (
            f"{least:,} each" if least == most else f"{least:,} to {most:,}, median {median:,.10g}"
        )
        yield "steps", f"{sum(lengths):,} ({each})"
    if example:
        yield "rate", f"{example.control_hz:g} Hz" if example.control_hz else "not recorded"
    if example and example.bag:
        yield from _bag_facts(example.bag)
    yield "bytes", byte_size(overview.size)
    if not example:
        return
    for name, field in example.fields.items():
        yield name, f"{field['width']} wide, from {', '.join(field['keys'])}" if field else "none"
        if field and "names" in field:
            yield f"{name} names", ", ".join(filter(None, field["names"]))
    text = example.instruction
    cut = "…" if len(text) > _LONGEST_INSTRUCTION else ""
    yield "instruction", f'"{text[:_LONGEST_INSTRUCTION]}{cut}"' if text else "none"
    if example.environment:
        yield "environment", example.environment
    carried = "the dataset's own" if overview.recipe else "none: the layout's own keys"
    yield "recipe", overview.recipe_name or carried
    if example.fitting_recipes:
        yield "recipes that fit", ", ".join(example.fitting_recipes)


def _contents(example: Example) -> Iterator[list[str]]:
    rows: list[tuple[str, ...]] = [
        (key, f"[{', '.join('?' if size < 0 else str(size) for size in shape)}]", dtype)
        for key, (shape, dtype) in example.arrays.items()
    ]
    if bag := example.bag:
        yield from _topics(example.id, bag)
        rows = _bag_keys(rows, bag)
    yield [f"Keys of {example.id} ({counted(example.steps, 'step')})", *_table(rows)]
    if example.cameras:
        yield ["Cameras", *_table([_camera_row(view) for view in example.cameras])]
    if names := example.attributes:
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        yield ["Attributes", f"  {', '.join(names[:_MOST_NAMES])}{more}"]


def _bag_facts(bag: BagInfo) -> Iterator[tuple[str, str]]:
    for file, damage in bag.recovered.items():
        yield "recovered", f"the whole messages of {file}: {damage}"
    if not (clock := bag.clock):
        yield "clock", "none"
        return
    yield "clock", f"{clock.topic or 'a fixed rate'}; each step takes {_METHODS[clock.method]}"
    yield "time", f"{'header stamps' if clock.time == 'header' else 'log time'}, as {clock.reason}"


def _topics(id: str, bag: BagInfo) -> Iterator[list[str]]:
    once = _sent_once(bag)
    heading = ("topic", "type", "messages", "rate", "seconds", "gaps", "header stamps")
    rows = [_topic_row(topic) for topic in bag.topics if topic.name not in once]
    more = (
        [f"  and {len(once)} topics that were sent at one time; --json lists them"] if once else []
    )
    yield [f"Topics of {id}", *_table([heading, *rows]), *more]
    if bag.clock:
        yield _ages(bag.clock)
    if bag.left_out:
        yield ["Not read", *_table(list(bag.left_out.items()))]


def _sent_once(bag: BagInfo) -> set[str]:
    """Give the topics that only hold settings, where there are too many to list."""
    once = {topic.name for topic in bag.topics if topic.start == topic.end}
    return once if len(once) > _MOST_NAMES else set()


def _topic_row(topic: TopicInfo) -> tuple[str, ...]:
    rate = f"{topic.hz:,.4g} Hz" if topic.hz and topic.hz < 1e4 else ""
    rate += "" if topic.steady or not rate else ", uneven"
    rate += f", {topic.publishers} publishers" if topic.publishers > 1 else ""
    gaps = "none" if topic.steady else ""
    if topic.gaps:
        gaps = f"{topic.gaps:,}, up to {duration(topic.longest_interval or 0)}"
        gaps += f"; about {topic.dropped:,} dropped" if topic.dropped else "; only late"
    stamps = topic.stamps
    if stamps == "distinct" and abs(delay := topic.delay or 0) > _ANOTHER_CLOCK:
        stamps = "on another clock than the log"
    elif stamps == "distinct":
        stamps = f"{duration(abs(delay))} {'before' if delay >= 0 else 'after'} the log"
    seconds = f"{topic.start:,.1f}–{topic.end:,.1f}"
    type = topic.type.replace("/msg/", "/")
    return topic.name, type, f"{topic.messages:,}", rate, seconds, gaps, stamps


def _ages(clock: ClockInfo) -> list[str]:
    rows = [
        (a.topic, *map(duration, (a.median, a.largest)), duration(a.limit) if a.limit else "none")
        for a in clock.ages
    ]
    ticks, cuts = counted(clock.ticks, "tick"), counted(clock.cuts, "cut")
    kept = f"{clock.steps:,} of the clock's {ticks}, {cuts}"
    return [
        f"Age at the steps ({kept})",
        *_table([("topic", "median", "largest", "max_age"), *rows]),
    ]


def _bag_keys(rows: list[tuple[str, ...]], bag: BagInfo) -> list[tuple[str, ...]]:
    """Add the names of the columns, which then stand for the keys of a vector's single numbers."""
    names, once = bag.column_names, tuple(f"{topic}." for topic in _sent_once(bag))
    single = {f"{key}.{name}" for key, own in names.items() for name in own}
    return [
        (*row, shorten(", ".join(names.get(row[0], ())), _LONGEST_NAMES, placeholder=" …"))
        for row in rows
        if row[0] not in single and not row[0].startswith(once)
    ]


def _camera_row(view: CameraInfo) -> tuple[str, ...]:
    camera = view.camera

    def marked(setting: str, text: str) -> str:
        return f"{text} ({'assumed' if setting in view.assumed else 'by the recipe'})"

    order = marked("channel_order", camera.channel_order)
    return (
        camera.name + (f" as {', '.join(view.roles)}" if view.roles else ""),
        f"{camera.height}×{camera.width}",
        camera.codec,
        f"depth, {camera.dtype}" if camera.depth else order,
        marked("flip", "upright" if camera.flip == "none" else f"flip {camera.flip}"),
        camera.key,
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
