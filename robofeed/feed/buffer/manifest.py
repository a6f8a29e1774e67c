"""A buffer's manifest: its settings, so that no trainer draws another profile's samples."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from robofeed.errors import DataError, UsageError
from robofeed.feed.buffer import rdt_record
from robofeed.feed.buffer.layout import Layout
from robofeed.feed.buffer.native import NativeLayout
from robofeed.feed.buffer.purpose import (
    SELECTIONS,
    decisions_digest,
    differences,
    purpose_of,
    selected_by,
    without_selections,
)
from robofeed.feed.buffer.rdt import BITS, RdtLayout
from robofeed.feed.plan import Plan
from robofeed.feed.sample import Shape
from robofeed.images.frames import is_video
from robofeed.profile import Profile
from robofeed.support.files import read_document, write_json

MANIFEST = "buffer.json"
SCHEMA = "robofeed-buffer"
VERSION = 2
RESET_FIX = (
    "To rebuild it, add `--reset` to this profile's `train` or `refill`. Or set another "
    "`buffer.path`."
)

_REFILL_FIX = (
    "Run `robofeed refill` or `train` with this profile, which rebuilds it once it is idle."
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
    video: Mapping[str, Any] | None = None
    """The `image_size` and `image_fit` at which it holds video; None for the recorded size."""

    @property
    def foreign(self) -> bool:
        """Whether RDT's producer made this buffer, in which case its settings are unknown."""
        return not self.made_for

    @property
    def slots(self) -> int:
        return self.num_chunks * self.chunk_size

    @classmethod
    def of(cls, profile: Profile, plan: Plan) -> "Manifest":
        buffer = profile.buffer
        has_video = any(is_video(c) for source in plan.sources for c in source.cameras.values())
        resizes = has_video and profile.sample.image_size and buffer.layout == "native"
        return cls(
            buffer.num_chunks,
            buffer.chunk_size,
            buffer.layout,
            plan.shape,
            made_for=purpose_of(profile),
            demo=profile.demo_data is not None,
            video=_video_of(profile) if resizes else None,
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
        content = read_document(file, schema=SCHEMA, version=VERSION, fix=RESET_FIX, oldest=1)
        if content["version"] == 1:
            content["video"] = None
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

    def continues(self, earlier: "Manifest", profile: Profile) -> bool:
        """Tell whether this gives the same samples, though a refill may now resize its video."""
        suits = self.video in (None, _video_of(profile))
        return suits and replace(self, video=earlier.video) == earlier

    def why_replaceable(self, profile: Profile) -> str | None:
        """Say why a profile that this buffer does not match may rebuild it unasked."""
        if self.demo:
            return "it holds the demo's samples"
        old, new = self.made_for, purpose_of(profile)
        if self.foreign or without_selections(old) != without_selections(new):
            return None
        for key, reason in SELECTIONS.items():
            if selected_by(old, key) != selected_by(new, key):
                return reason
        if self.video and self.video != _video_of(profile):
            return "it holds video at another `image_size` or `image_fit`"
        return None

    def mismatch(self, profile: Profile, shape: Shape | None = None) -> UsageError | None:
        """Say how this buffer differs from the one that a profile would make."""
        if self.foreign:  # Its producer may still be adding chunks.
            found = {"buffer": {"layout": self.layout, "chunk_size": self.chunk_size}}
            wanted = {"buffer": profile.buffer.model_dump(include=set(found["buffer"]))}
            changes = [*differences(found, wanted), *_beyond_rdts_producer(profile)]
        else:
            changes = list(differences(self.made_for, purpose_of(profile)))
        if self.video:
            changes += differences(self.video, _video_of(profile), "sample")
        if shape is not None and not changes:
            changes = list(differences(self.shape.record(), shape.record()))
        if not changes:
            return None
        listed = "; ".join(changes[:5]) + ("; …" if changes[5:] else "")
        return UsageError(
            f"{profile.buffer_folder}: this buffer was made for another profile: {listed}.",
            fix=_REFILL_FIX if self.why_replaceable(profile) else RESET_FIX,
        )


def _video_of(profile: Profile) -> dict[str, Any]:
    size = profile.sample.image_size
    return {"image_size": size and list(size), "image_fit": profile.sample.image_fit}


def _beyond_rdts_producer(profile: Profile) -> Iterator[str]:
    keys = [f"sample.{key}" for key in rdt_record.unsupported(profile.sample)]
    keys += ["sample.rate"] * bool(profile.sample.rate)
    keys += ["decisions"] * bool(decisions_digest(profile))
    return (f"RDT's producer, which filled it, does not apply `{key}`" for key in keys)
