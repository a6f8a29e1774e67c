"""An overview as plain text."""

import json
import statistics
from collections.abc import Iterator, Sequence
from textwrap import indent

import yaml

from robofeed.inspection.overview import CameraInfo, Example, Overview
from robofeed.support.console import printable
from robofeed.support.text import byte_size, counted

_MOST_FAULTS = 5
_MOST_NAMES = 12
_LONGEST_INSTRUCTION = 200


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
    rows = [
        (key, f"[{', '.join('?' if size < 0 else str(size) for size in shape)}]", dtype)
        for key, (shape, dtype) in example.arrays.items()
    ]
    yield [f"Keys of {example.id} ({counted(example.steps, 'step')})", *_table(rows)]
    if example.cameras:
        yield ["Cameras", *_table([_camera_row(view) for view in example.cameras])]
    if names := example.attributes:
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        yield ["Attributes", f"  {', '.join(names[:_MOST_NAMES])}{more}"]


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
