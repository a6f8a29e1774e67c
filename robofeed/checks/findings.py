"""What a check finds, and where."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from robofeed.errors import FaultKind, RobofeedError, is_passing

Severity = Literal["error", "warning"]
Kind = Literal[
    FaultKind,
    "busy",
    "no_steps",
    "length",
    "not_finite",
    "black",
    "frozen",
    "timestamps",
    "still",
    "jump",
    "duplicate",
    "column_order",
    "empty_instruction",
    "incomplete",
    "not_checked",
    "stale",
    "dropped_messages",
    "clocks",
    "recovered",
    "idle_start",
    "idle_end",
    "pause",
    "unusual",
    "camera_swap",
    "camera_lag",
    "shift",
    "jerky",
    "near_duplicate",
]


@dataclass(frozen=True)
class Finding:
    """One fault. An error is sure to spoil training; a warning is for a person to judge."""

    severity: Severity
    kind: Kind
    message: str
    key: str | None = None
    step: int | None = None
    """The first step at fault, counted in the recording, before any recipe trims it."""
    fix: str = ""
    file: str = ""
    episode: str | None = None
    """None where the fault is the whole dataset's."""
    stop: int | None = None
    """One past the last step at fault, where the fault is a range of steps."""
    score: float = 0.3
    """From 0 to 1, for ranking: how much this deserves a look. An error has 1."""
    twin: str | None = None
    """For a duplicate, the id of the episode that it repeats."""
    twin_offset: int | None = None
    """Step t of this episode shows step t + `twin_offset` of its twin."""
    proposal: dict[str, Any] | None = field(default=None, hash=False)
    """The decision that would deal with it, with the keys of a file of decisions."""

    def __post_init__(self) -> None:
        if self.severity == "error":
            object.__setattr__(self, "score", 1.0)
            lasting = self.episode is not None and self.kind != "busy"
            object.__setattr__(self, "proposal", {"drop": True} if lasting else None)


class EpisodeFacts(NamedTuple):
    """What a list of episodes shows without opening them."""

    steps: int
    """Of the recording, before any trimming."""
    instruction: str
    control_hz: float | None


@dataclass
class CheckReport:
    """The outcome for one dataset."""

    name: str
    path: Path
    format: str
    quick: bool
    episodes: int = 0
    dropped: int = 0
    """Episodes that a filter or a decision leaves out, which are not checked."""
    findings: list[Finding] = field(default_factory=list)
    facts: dict[str, EpisodeFacts] = field(default_factory=dict, repr=False)
    """By id, for each episode that opened."""
    clocks: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    """By id, for each bag: its clock, and the age of each topic at the steps."""

    def scores(self) -> dict[str, float]:
        """Score each episode that has findings, from 0 to 1. Several findings add up."""
        sound: dict[str, float] = {}
        for finding in self.findings:
            if finding.episode is not None:
                sound[finding.episode] = sound.get(finding.episode, 1) * (1 - finding.score)
        return {id: round(1 - rest, 3) for id, rest in sound.items()}

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "warning"]

    def record(self) -> dict[str, Any]:
        """Give the form that `--json` prints."""
        return {
            "name": self.name,
            "path": str(self.path),
            "format": self.format,
            "quick": self.quick,
            "episodes": self.episodes,
            "dropped_episodes": self.dropped,
            "errors": [dict(vars(finding)) for finding in self.errors],
            "warnings": [dict(vars(finding)) for finding in self.warnings],
            **({"clocks": self.clocks} if self.clocks else {}),
        }


def from_fault(fault: RobofeedError, key: str | None = None, *, origin: str = "") -> Finding:
    """Turn a reader's error into a finding, without the episode's name at its start."""
    message = fault.message.removeprefix(f"{origin}: ").removesuffix(".")
    kind: Kind = "busy" if is_passing(fault) else fault.kind
    return Finding("error", kind, message, key or fault.key, fault.step, fault.fix)


def name_columns(columns: Sequence[int], names: Sequence[str] | None, *, most: int = 6) -> str:
    """Name some columns, by their numbers if they have no names."""
    if not names:
        return numbered("column", columns, most=most)
    more = f", … ({len(columns):,} in all)" if columns[most:] else ""
    return ", ".join(names[column] for column in columns[:most]) + more


def numbered(noun: str, numbers: Sequence[int], *, most: int = 6) -> str:
    """Name some steps or columns, with runs shortened: `steps 3–7, 12`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    text = ", ".join(
        str(first) if first == last else f"{first}–{last}" for first, last in runs[:most]
    )
    more = f", … ({len(numbers):,} in all)" if runs[most:] else ""
    return f"{noun}{'s' if len(numbers) > 1 else ''} {text}{more}"
