"""GPU readings, and explanations of the driver's error codes."""

import re
from dataclasses import dataclass, replace

import psutil

from robofeed.errors import PassingFault, RobofeedError


@dataclass(frozen=True)
class GpuProcess:
    """A process with a CUDA context on a GPU."""

    pid: int
    memory_mib: int | None
    draws: bool = False
    """Whether it has a graphics context too, as a browser or a remote desktop has."""


@dataclass(frozen=True)
class Gpu:
    """A GPU at one moment. A reading that is not available is None, and `fault` says why."""

    index: int | None
    """As `nvidia-smi` numbers it; None for one known only from CUDA_VISIBLE_DEVICES."""
    uuid: str | None = None
    name: str | None = None
    utilisation: int | None = None
    """Percent of the driver's last sample period in which a kernel ran."""
    memory_used_mib: int | None = None
    memory_free_mib: int | None = None
    memory_total_mib: int | None = None
    processes: tuple[GpuProcess, ...] | None = None
    fault: RobofeedError | None = None

    @property
    def label(self) -> str:
        label = str(self.uuid) if self.index is None else f"GPU {self.index}"
        return f"{label} ({self.name})" if self.name else label


def shares_memory(name: str | None) -> bool:
    """Tell a GPU that has no memory of its own, and for which the driver reports none."""
    return re.search(r"\bGB10\b", name or "") is not None


def with_shared_memory(gpu: Gpu) -> Gpu:
    """Give such a GPU the machine's memory, of which it uses what its processes hold."""
    machine = psutil.virtual_memory()
    held = None if gpu.processes is None else sum(p.memory_mib or 0 for p in gpu.processes)
    free, total = machine.available >> 20, machine.total >> 20
    return replace(gpu, memory_used_mib=held, memory_free_mib=free, memory_total_mib=total)


_INSTALL = "Install the NVIDIA driver (in a container, pass `--gpus all`), or set `count: 0`."
_ACCESS = "Give this user, or this container, access to /dev/nvidia*."
_REBOOT = "Reboot, and look in `dmesg` for Xid errors."
_UPGRADE = "Upgrade the NVIDIA driver."
# By nvmlReturn_t. The exit statuses of nvidia-smi use the same numbers.
_LASTING = {
    3: ("the driver does not report it for this GPU", "Use a GPU that reports it."),
    4: ("this user has no permission", _ACCESS),
    6: ("no GPU was found", _INSTALL),
    8: ("a power cable is not attached", "Attach the GPU's power cables."),
    9: ("the NVIDIA driver is not loaded", _INSTALL),
    11: ("the GPU's interrupts do not work", _REBOOT),
    12: ("the NVIDIA driver's library is not installed", _INSTALL),
    13: ("the NVIDIA driver is too old", _UPGRADE),
    14: ("the GPU's infoROM is corrupted", "Have the GPU serviced."),
    15: ("the GPU has fallen off the bus", _REBOOT),
    16: ("the GPU needs a reset", _REBOOT),
    17: ("the operating system blocks the GPU", _ACCESS),
    18: ("the loaded driver and its library differ in version", "Reboot, to load the new driver."),
    25: ("the NVIDIA driver is too old", _UPGRADE),
    28: ("no GPU was found", _INSTALL),
}


def driver_fault(what: str, code: int, said: str) -> RobofeedError:
    """Convert a driver error code to our error. Unknown codes are retried."""
    if code in _LASTING:
        cause, fix = _LASTING[code]
        return RobofeedError(f"{what}: {cause}.", fix=fix)
    return PassingFault(f"{what}: {said.rstrip('.')}.", fix=f"Try again. If it lasts: {_REBOOT}")


def mig_fault() -> RobofeedError:
    """Return the error for a GPU in MIG mode."""
    return RobofeedError(
        "MIG is on, under which the driver reports no utilisation.",
        fix="Use a GPU without MIG.",
    )
