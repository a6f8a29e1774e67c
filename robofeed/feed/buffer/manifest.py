"""A buffer's manifest: its settings, so that no trainer draws another profile's samples."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robofeed.errors import DataError, UsageError
from robofeed.feed.buffer import rdt_record
from robofeed.feed.buffer.layout import Layout
from robofeed.feed.buffer.native import NativeLayout
from robofeed.feed.buffer.rdt import BITS, RdtLayout
from robofeed.feed.sample import Shape
from robofeed.profile import Profile
from robofeed.recipes.model import Recipe, load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.support.files import read_document, write_json

MANIFEST = "buffer.json"
SCHEMA = "robofeed-buffer"
VERSION = 1
RESET_FIX = (
    "To rebuild it, add `--reset` to this profile's `train` or `refill`. Or set another "
    "`buffer.path`."
)

_PROBES = 32


@dataclass(frozen=True)
class Manifest:
    """A buffer's size and the shape of its samples, and the settings that chose them."""

    num_chunks: int
    chunk_size: int
    layout: str
    shape: Shape
    made_for: Mapping[str, Any]
    demo: bool
    """Its samples are generated ones, so another profile may replace it unasked."""

    @property
    def foreign(self) -> bool:
        """Whether RDT's producer made this buffer, in which case its settings are unknown."""
        return not self.made_for

    @property
    def slots(self) -> int:
        return self.num_chunks * self.chunk_size

    @classmethod
    def of(cls, profile: Profile, shape: Shape) -> "Manifest":
        buffer, demo = profile.buffer, profile.demo_data is not None
        return cls(
            buffer.num_chunks, buffer.chunk_size, buffer.layout, shape, _essence(profile), demo
        )

    @classmethod
    def read(cls, buffer: Path) -> "Manifest":
        file = buffer / MANIFEST
        if not file.exists() and (buffer / "chunk_0" / BITS).exists():
            return cls._of_foreign(buffer)
        if not file.exists():
            raise DataError(
                f"{buffer}: there is no buffer here.",
                fix="Start `robofeed refill` with this profile, and wait until it is filling.",
            )
        content = read_document(file, schema=SCHEMA, version=VERSION, fix=RESET_FIX)
        try:
            fields = {name: content[name] for name in cls.__dataclass_fields__}
            return cls(**{**fields, "shape": Shape(**content["shape"])})
        except (KeyError, TypeError) as error:
            raise DataError(f"{file}: it is damaged ({error}).", fix=RESET_FIX) from None

    @classmethod
    def _of_foreign(cls, buffer: Path) -> "Manifest":
        """Tell the size of a buffer of RDT's from its folders, and its shape from a few samples."""
        bits = [f for f in buffer.glob(f"*/{BITS}") if re.fullmatch(r"chunk_\d+", f.parent.name)]
        chunks = 1 + max(int(file.parent.name.removeprefix("chunk_")) for file in bits)
        layout = RdtLayout(buffer, chunks, max(1, *(file.stat().st_size for file in bits)))
        firsts = (layout.numbers(chunk)[0] for chunk in layout.chunks[:: max(1, chunks // _PROBES)])
        samples = [sample for number in firsts if (sample := layout.peek(number))]
        sizes = {role: (c.height, c.width) for s in samples for role, c in s.cameras.items()}
        usual = next(iter(sizes.values()), (0, 0))
        blanks = {role: (*sizes.get(role, usual), 3, "uint8") for role in sorted(rdt_record.ROLES)}
        shape = Shape(rdt_record.WIDTH, rdt_record.WIDTH, 0, blanks)
        return cls(chunks, layout.chunk_size, "rdt", shape, {}, demo=False)

    def open(self, buffer: Path) -> Layout[Any]:
        kind = RdtLayout if self.layout == "rdt" else NativeLayout
        return kind(buffer, self.num_chunks, self.chunk_size)

    def write(self, buffer: Path) -> None:
        content = {**vars(self), "shape": self.shape.record()}
        write_json(buffer / MANIFEST, {"schema": SCHEMA, "version": VERSION, **content})

    def why_replaceable(self, profile: Profile) -> str | None:
        """Say why a profile that this buffer does not match may rebuild it unasked."""
        if self.demo:
            return "it holds the demo's samples"
        if not self.foreign and _but_exclude(self.made_for) == _but_exclude(_essence(profile)):
            return "`exclude` has changed" if self.mismatch(profile) else None
        return None

    def mismatch(self, profile: Profile, shape: Shape | None = None) -> UsageError | None:
        """Say how this buffer differs from the one that a profile would make."""
        if self.foreign:  # Its producer may still be adding chunks.
            found = {"buffer": {"layout": self.layout, "chunk_size": self.chunk_size}}
            wanted = {"buffer": profile.buffer.model_dump(include=set(found["buffer"]))}
            changes = list(_differences(found, wanted))
        else:
            changes = list(_differences(self.made_for, _essence(profile)))
        if shape is not None and not changes:
            changes = list(_differences(self.shape.record(), shape.record()))
        if not changes:
            return None
        listed = "; ".join(changes[:5]) + ("; …" if changes[5:] else "")
        return UsageError(
            f"{profile.buffer_folder}: this buffer was made for another profile: {listed}.",
            fix=RESET_FIX,
        )


def _essence(profile: Profile) -> dict[str, Any]:
    """Give the settings that decide what the samples are. It looks at no recording."""

    def recipe(choice: str | Recipe | None) -> dict[str, Any] | None:
        if choice is None:
            return None
        return {k: v for k, v in load_recipe(choice).record().items() if k != "description"}

    space = load_space(profile.space)
    essence = {
        **profile.model_dump(
            include={"root", "only_named", "exclude", "weight_by", "val_fraction"}
        ),
        "recipe": recipe(profile.recipe),
        "space": space.model_dump(exclude={"description"}) if space else profile.space,
        "datasets": {
            dataset.name or dataset.path: {
                **dataset.model_dump(exclude={"name", "recipe"}, exclude_defaults=True),
                "recipe": recipe(dataset.recipe),
            }
            for dataset in profile.datasets
        },
        "sample": profile.sample.model_dump(exclude={"image_size"}),
        "buffer": profile.buffer.model_dump(include={"num_chunks", "chunk_size", "layout"}),
    }
    return dict(json.loads(json.dumps(essence)))


def _but_exclude(essence: Mapping[str, Any]) -> dict[str, Any]:
    datasets = {name: {**own, "exclude": None} for name, own in essence["datasets"].items()}
    return {**essence, "exclude": None, "datasets": datasets}


def _differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in sorted({*old, *new}):
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield f"{key} was {_brief(old)} and is {_brief(new)}"


def _brief(value: Any) -> str:
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:50]}…{text[-60:]}"
