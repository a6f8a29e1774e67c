"""Poll GPUs briefly, and classify each as idle, busy or unknown."""

import math
import os
import threading
from dataclasses import dataclass
from typing import Literal

from robofeed.errors import RobofeedError, is_passing
from robofeed.hardware.driver import Reader, open_driver, visible
from robofeed.hardware.locks import locked_gpus
from robofeed.hardware.readings import Gpu
from robofeed.hardware.settings import Gpus
from robofeed.support.config import check_settings

# The driver renews its utilisation figure between once and six times a second.
_STEP = 0.2


@dataclass(frozen=True)
class GpuState:
    """One GPU's state over a window of readings."""

    gpu: Gpu
    state: Literal["idle", "busy", "unknown"]
    reason: str

    @property
    def unusable(self) -> bool:
        """Whether it has a permanent fault."""
        return self.gpu.fault is not None and not is_passing(self.gpu.fault)

    def __str__(self) -> str:
        return f"{self.gpu.label} is {self.state}: {self.reason}."


def idle_gpus(
    *, idle_below: float = 10, idle_below_mib: int = 1024, window: float = 2
) -> list[Gpu]:
    """Watch the visible GPUs for `window` seconds, and give those that no other job uses."""
    given = {"idle_below": idle_below, "idle_below_mib": idle_below_mib, "window": window}
    settings = check_settings(Gpus, given, "idle_gpus")
    with open_driver() as read:
        verdicts = watch(read, settings, ours_are_idle=True)
    return [verdict.gpu for verdict in verdicts if verdict.state == "idle"]


def watch(
    read: Reader,
    settings: Gpus,
    *,
    stop: threading.Event | None = None,
    ours_are_idle: bool = False,
) -> list[GpuState]:
    """Judge each visible GPU by its worst reading in the window."""
    steps = math.ceil(settings.window / _STEP)
    stop = stop or threading.Event()
    worst: dict[object, GpuState] = {}
    for step in range(steps + 1):
        if stop.wait(settings.window / steps if step else 0):
            raise RobofeedError("The wait for GPUs was cancelled.", fix="Start the job again.")
        leased = locked_gpus(but_ours=ours_are_idle)
        now = {_key(gpu): _judge(gpu, settings, leased) for gpu in visible(read())}
        for key, verdict in now.items():
            if step and key not in worst:
                now[key] = max(GpuState(verdict.gpu, "unknown", "it came late"), verdict, key=_rank)
            elif step:
                now[key] = max(verdict, worst[key], key=_rank)
        worst = now
        if all(verdict.state != "idle" for verdict in worst.values()):
            break
    return list(worst.values())


def shortage(verdicts: list[GpuState], count: int) -> RobofeedError | None:
    """Return an error if fewer than `count` GPUs can ever become idle."""
    usable = sum(not verdict.unusable for verdict in verdicts)
    if usable >= count:
        return None
    lines = [f"The profile asks for {count} GPU{'s' * (count > 1)}, and {usable} can be used."]
    fixes = [verdict.gpu.fault.fix for verdict in verdicts if verdict.gpu.fault]
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is not None:
        lines.append(f"CUDA_VISIBLE_DEVICES is {allowed!r}, which allows {len(verdicts)}.")
        fixes.append("Check CUDA_VISIBLE_DEVICES against `nvidia-smi -L`.")
    fixes.append(f"{'Or lower' if fixes else 'Lower'} `preflight.gpus.count`; 0 is the CPU.")
    return RobofeedError(
        "\n".join([*lines, *map(str, verdicts)]), fix=" ".join(dict.fromkeys(fixes))
    )


def _key(gpu: Gpu) -> object:
    return gpu.uuid if gpu.index is None else gpu.index


def _rank(verdict: GpuState) -> tuple[int, bool]:
    return ("idle", "busy", "unknown").index(verdict.state), verdict.unusable


def _judge(gpu: Gpu, settings: Gpus, leased: set[str]) -> GpuState:
    if gpu.fault or gpu.utilisation is None or gpu.memory_used_mib is None or gpu.processes is None:
        why = gpu.fault.message.partition("\n")[0].rstrip(".") if gpu.fault else "No reading"
        return GpuState(gpu, "unknown", why if why.startswith("MIG") else why[0].lower() + why[1:])
    own = sum(process.memory_mib or 0 for process in gpu.processes if process.pid == os.getpid())
    jobs = [
        process for process in gpu.processes if process.pid != os.getpid() and not process.draws
    ]
    facts = [
        f"{gpu.utilisation}% utilisation",
        f"{gpu.memory_used_mib:,} of {gpu.memory_total_mib:,} MiB in use",
    ]
    if jobs:
        facts.append(f"used by process {' and '.join(str(job.pid) for job in jobs)}")
    if gpu.uuid in leased:
        facts.append("leased to another job")
    busy = (
        gpu.utilisation >= settings.idle_below
        or gpu.memory_used_mib - own >= settings.idle_below_mib
        or bool(jobs)
        or gpu.uuid in leased
    )
    return GpuState(gpu, "busy" if busy else "idle", ", ".join(facts))
