"""The recipes that ship with robofeed, and which of them fit a recording."""

import re
from functools import cache

import yaml

from robofeed.formats.base import Recording
from robofeed.recipes.columns import count_columns
from robofeed.recipes.model import CATALOGUE, Recipe, catalogue_names, load_recipe


def fitting(recording: Recording) -> list[str]:
    """List the recipes that match a recording's keys, widths and cameras, likeliest first.

    Many RLDS datasets use the same keys with different meanings, so for RLDS the dataset's name,
    which TFDS puts in every file name, must match too.
    """
    words = set(re.findall(r"\w+", f"{recording.part.file.path} {recording.entry.id}"))
    named = [name for name in catalogue_names() if name.rpartition("/")[2] in words]
    if recording.conventions.layout != "rlds":
        named += sorted(set(catalogue_names()) - set(named))
    return [name for name in named if _fits(recording, name)]


def advice(recording: Recording) -> str:
    """Return a sentence that names the matching recipes, for an error's fix; or an empty string."""
    found = fitting(recording)
    if not found:
        return ""
    more = f" (so do {', '.join(found[1:])})" if found[1:] else ""
    return f"The catalogue recipe '{found[0]}' fits these keys{more}: name it as the `recipe`. "


def _fits(recording: Recording, name: str) -> bool:
    if any(count_columns(recording, key) != width for key, width in _widths(name).items()):
        return False
    recipe = _recipe(name)
    cameras = {word for camera in recording.cameras.values() for word in (camera.name, camera.key)}
    return all(choice.name in cameras for choice in (recipe.cameras or {}).values())


@cache
def _widths(name: str) -> dict[str, int]:
    """Read only a recipe's `widths`, which rule out most of the catalogue at little cost."""
    text = (CATALOGUE / f"{name}.yaml").read_text(encoding="utf-8")
    [block] = re.findall(r"^widths:.*(?:\n .*)*", text, re.MULTILINE)
    return dict(yaml.safe_load(block)["widths"])


@cache
def _recipe(name: str) -> Recipe:
    return load_recipe(CATALOGUE / f"{name}.yaml")
