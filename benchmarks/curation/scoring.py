"""Compare what `check` finds in a lab with what was planted there."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from benchmarks.curation.labs import KINDS, Planted
from robofeed.checks import CheckReport, Finding


def number(id: str | None) -> int:
    return int(str(id).removeprefix("episode_").removesuffix(".hdf5")) if id else -1


def is_found(fault: Planted, findings: Sequence[Finding]) -> bool:
    """The kind and the episode must be right, and so must the steps, the cameras or the lag."""
    alike = [finding for finding in findings if finding.kind == fault.kind]
    if fault.kind == "shift":
        return any(f.score > 0.5 and abs(number(f.episode) - fault.episodes[0]) <= 1 for f in alike)
    if fault.kind == "near_duplicate":
        pair = {fault.episodes[0], fault.detail["twin"]}
        return any({number(f.episode), number(f.twin)} == pair for f in alike)
    return any(number(f.episode) == fault.episodes[0] and _fits(fault, f) for f in alike)


def _fits(fault: Planted, finding: Finding) -> bool:
    proposal = finding.proposal or {}
    if fault.steps:
        (start, stop), found = fault.steps, (finding.step or 0, finding.stop or 0)
        return min(stop, found[1]) - max(start, found[0]) >= 0.7 * (stop - start)
    if fault.kind == "camera_lag":
        ((camera, lag),) = fault.detail.items()
        return camera in proposal["lag"] and bool(abs(proposal["lag"][camera] - lag) <= 1)
    return fault.kind != "camera_swap" or bool(proposal["cameras"].keys() == fault.detail.keys())


@dataclass
class Tally:
    """Counts over many labs. An episode is sound if nothing was planted in it, nor in a copy."""

    planted: Counter[str] = field(default_factory=Counter)
    found: Counter[str] = field(default_factory=Counter)
    sound: int = 0
    alarms: Counter[str] = field(default_factory=Counter)
    """Sound episodes with a finding of each kind, and under "any" with one of the nine."""

    def add(self, faults: Sequence[Planted], report: CheckReport) -> list[Planted | Finding]:
        """Count a lab, and give its misses and false alarms."""
        missed = [fault for fault in faults if not is_found(fault, report.findings)]
        self.planted.update(fault.kind for fault in faults)
        self.found.update(fault.kind for fault in faults if fault not in missed)
        spoilt = {n for fault in faults for n in (*fault.episodes, fault.detail.get("twin"))}
        sound = set(range(report.episodes)) - spoilt
        false = [f for f in report.findings if f.kind in KINDS and number(f.episode) in sound]
        self.sound += len(sound)
        self.alarms.update(kind for kind, _ in {(f.kind, f.episode) for f in false})
        self.alarms["any"] += len({f.episode for f in false})
        return [*missed, *false]

    def rows(self) -> Iterator[tuple[str, ...]]:
        for kind in (*KINDS, "any"):
            found, planted = (
                c[kind] if kind in KINDS else c.total() for c in (self.found, self.planted)
            )
            recall = f"{found / planted:.0%}" if planted else ""
            yield kind, f"{found} of {planted}", recall, f"{self.alarms[kind] / self.sound:.1%}"
