"""The settings that decide what a buffer's samples are, and how two sets of them differ."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from robofeed.data.deciding import Decisions
from robofeed.profile import Profile
from robofeed.recipes.model import Recipe, load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.files import digest

SELECTIONS = {
    "exclude": "`exclude` has changed",
    "tags": "`tags` has changed",
    "decisions": "the decisions have changed",
}
"""The keys that change in the course of curating data, with the words for each."""

_APPLIED_BY_THE_TRAINER = {"image_size", "image_fit", "normalize"}


def purpose_of(profile: Profile) -> dict[str, Any]:
    """Give the settings that decide what the samples are. It looks at no recording."""
    sample = profile.sample
    kinds_count = sample.rate or sample.action_stride > 1 or sample.action_mode != "absolute"

    def recipe(choice: str | Recipe | None) -> dict[str, Any] | None:
        if choice is None:
            return None
        content = load_recipe(choice).content() if kinds_count else load_recipe(choice).record()
        return {key: value for key, value in content.items() if key != "description"}

    space = load_space(profile.space)
    purpose = {
        **profile.model_dump(
            include={"root", "only_named", "exclude", "tags", "weight_by", "val_fraction"}
        ),
        "decisions": decisions_digest(profile),
        "recipe": recipe(profile.recipe),
        "space": space.model_dump(exclude={"description"}) if space else profile.space,
        "datasets": {
            dataset.name or dataset.path: {
                **dataset.model_dump(
                    exclude={"name", "recipe", "decisions"}, exclude_defaults=True
                ),
                "recipe": recipe(dataset.recipe),
            }
            for dataset in profile.datasets
        },
        "sample": sample.model_dump(exclude=_APPLIED_BY_THE_TRAINER),
        "buffer": profile.buffer.model_dump(include={"num_chunks", "chunk_size", "layout"}),
    }
    return dict(json.loads(json.dumps(purpose)))


def decisions_digest(profile: Profile) -> str | None:
    """Hash what the profile's decisions do to samples, wherever their files lie. None if nothing.

    Notes do not count, nor do tags that select nothing, nor `drop: false` with no drop to overrule.
    """
    files = {"": profile.decisions} | {d.name or d.path: d.decisions for d in profile.datasets}
    loaded = {owner: Decisions.load(file).entries for owner, file in files.items() if file}
    choices = filter(None, (profile.tags, *(dataset.tags for dataset in profile.datasets)))
    selecting = {tag for choice in choices for tag in (*choice.include, *choice.exclude)}
    any_drop = any(own.drop for entries in loaded.values() for own in entries.values())
    found = []
    for owner, entries in loaded.items():
        for name, own in entries.items():
            effects = own.effects()
            drop = own.drop if any_drop else None
            tags = sorted(selecting.intersection(own.tags))
            if effects or tags or drop is not None:
                found.append([owner, name, effects, drop, tags])
    return digest(found) if found else None


def selected_by(purpose: Mapping[str, Any], key: str) -> list[Any]:
    """Give the values of one of `SELECTIONS`: the profile's, and those of its datasets."""
    return [purpose.get(key), {n: own[key] for n, own in purpose["datasets"].items() if key in own}]


def without_selections(purpose: Mapping[str, Any]) -> dict[str, Any]:
    cleared = dict.fromkeys(SELECTIONS)
    datasets = {name: {**own, **cleared} for name, own in purpose["datasets"].items()}
    return {**purpose, **cleared, "datasets": datasets}


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted({*old, *new}):
            yield from differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new and key == "decisions":
        yield SELECTIONS[key]
    elif old != new:
        yield f"{key} was {_brief(old)} and is {_brief(new)}"


def _brief(value: Any) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:50]}…{text[-60:]}"
