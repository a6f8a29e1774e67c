"""What the check of one episode keeps for the comparison with the others."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from robofeed.checks.curation.footage import Footage
from robofeed.checks.curation.movement import Movement
from robofeed.checks.findings import Finding


class Shape(NamedTuple):
    """The shape of an array or a camera, which should be the same in every episode."""

    surplus: int | None
    """Its rows less the episode's steps; None for a single value."""
    row: tuple[int, ...]
    vital: bool
    """Training reads it."""


class Motion(NamedTuple):
    """How each column of state or action behaved."""

    still: tuple[bool, ...]
    smooth: tuple[bool, ...]
    """It took more than two values, unlike a switch."""


@dataclass(slots=True)
class EpisodeOutline:
    """One episode's own findings, and its outline."""

    steps: int
    trailing_row: bool
    findings: list[Finding] = field(default_factory=list)
    shapes: dict[str, Shape] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    """The conventional key, or nothing, for each of state and action that it lacks."""
    motions: dict[str, Motion] = field(default_factory=dict)
    names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Of the columns of those motions that have names."""
    digest: str = ""
    instruction: str | None = None
    """None where it could not be read."""
    control_hz: float | None = None
    movement: Movement | None = None
    cameras: dict[str, Footage] = field(default_factory=dict)
    """By name, after a decision's swap."""
    clock: dict[str, Any] | None = None
    """For a bag: how its topics line up."""
    linked: bool = False
    """It reads other files, whose changes its hint would miss."""


class SharedOutlines:
    """Deduplicates equal outlines, as every episode's is kept in memory until the end."""

    def __init__(self) -> None:
        self._known: dict[object, Any] = {}

    def share(self, examined: EpisodeOutline) -> EpisodeOutline:
        for name in ("shapes", "absent", "motions", "names"):
            own = getattr(examined, name)
            setattr(examined, name, self._known.setdefault((name, *own.items()), own))
        return examined
