"""`CAN_Tools` and `GPUer` of the ACT utilities, over `robofeed.hardware`.

Every list has one entry for each GPU of the machine, in the order of `nvidia-smi`.
"""

import logging
import math
import threading
import time
from pathlib import Path
from typing import Any

from robofeed.errors import PassingFault, RobofeedError, UsageError
from robofeed.hardware import Gpu, activate_can, can_status, idle_gpus, list_gpus
from robofeed.support.files import staged

_log = logging.getLogger(__name__)


class CAN_Tools:
    """Read and activate a CAN interface."""

    @staticmethod
    def check_can_status(interface: str) -> bool:
        """Tell whether frames can pass. An interface that is absent or BUS-OFF is not active."""
        try:
            return can_status(interface).active
        except (UsageError, PassingFault):
            raise
        except RobofeedError as fault:
            _log.warning("%s", fault)
            return False

    @staticmethod
    def activate_can_interface(interface: str, bitrate: int) -> tuple[bool, str]:
        """Give whether it now works at this bitrate, and its condition or the reason."""
        try:
            return True, str(activate_can(interface, bitrate))
        except RobofeedError as fault:
            return False, str(fault)


class GPUer:
    """Read GPUs, and keep the maximum and the true average of the readings that `update` takes."""

    def __init__(self, interval: float = 1) -> None:
        self.interval = interval
        self.gpu_info = self.get_gpu_info()
        count = len(self.gpu_info["name"])
        self.utilization: dict[str, list[float | None]] = {
            "current": [None] * count,
            "max": [0] * count,
            "average": [None] * count,
        }
        self._totals, self._counts = [0] * count, [0] * count
        self._last = -math.inf
        self._reader: threading.Thread | None = None

    def update(self) -> None:
        """Take a reading in the background, unless one was begun in the last `interval` seconds."""
        busy = self._reader is not None and self._reader.is_alive()
        if not busy and time.monotonic() - self._last >= self.interval:
            self._last = time.monotonic()
            self._reader = threading.Thread(target=self._read, daemon=True)
            self._reader.start()

    def save_info(self, path: Path | str) -> None:
        """Write the maximum and the average as text, once a reading under way is in."""
        if self._reader:
            self._reader.join()
        maxima = zip(self.utilization["max"], self._counts, strict=True)
        with staged(Path(path)) as draft:
            draft.write_text(
                f"Max GPU utilization(%): {[most if n else None for most, n in maxima]}\n"
                f"Average GPU utilization(%): {self.utilization['average']}\n"
            )

    @staticmethod
    def get_gpu_info() -> dict[str, list[Any]]:
        """Give each GPU's name, its memory in MiB, and the percentage of that which is used."""
        gpus = list_gpus(visible_only=False)
        used, total = _column(gpus, "memory_used_mib"), _column(gpus, "memory_total_mib")
        return {
            "name": _column(gpus, "name"),
            "memory.total": total,
            "memory.free": _column(gpus, "memory_free_mib"),
            "memory.used": used,
            "memory.utilization": [100 * u / t for u, t in zip(used, total, strict=True)],
        }

    @staticmethod
    def get_gpu_memory_map() -> list[int]:
        """Give the MiB in use on each GPU."""
        return _column(list_gpus(visible_only=False), "memory_used_mib")

    @staticmethod
    def get_gpu_utilization() -> list[int]:
        """Give each GPU's utilisation in percent."""
        return _column(list_gpus(visible_only=False), "utilisation")

    @staticmethod
    def check_all_gpus_idle(utilization_threshold: float = 10) -> tuple[list[int], int]:
        """Give the indices of the idle GPUs that this process may use, and the number of all."""
        try:
            idle = idle_gpus(idle_below=utilization_threshold)
            return _column(idle, "index"), len(list_gpus(visible_only=False))
        except (UsageError, PassingFault):
            raise
        except RobofeedError as fault:
            _log.warning("%s", fault)
            return [], 0

    def _read(self) -> None:
        try:
            readings = {gpu.index: gpu.utilisation for gpu in list_gpus(visible_only=False)}
        except RobofeedError as fault:
            _log.warning("%s", fault)
            readings = {}
        for index in range(len(self._counts)):
            value = readings.get(index)
            if value is not None:
                self._totals[index] += value
                self._counts[index] += 1
                self.utilization["max"][index] = max(self.utilization["max"][index] or 0, value)
                self.utilization["average"][index] = self._totals[index] / self._counts[index]
            self.utilization["current"][index] = value


def _column(gpus: list[Gpu], reading: str) -> list[Any]:
    """Give one reading of each GPU. These lists have no way to say unknown, so that is an error."""
    for gpu in gpus:
        if getattr(gpu, reading) is None and gpu.fault:
            raise type(gpu.fault)(f"{gpu.label}: {gpu.fault.message}", fix=gpu.fault.fix)
    return [getattr(gpu, reading) for gpu in gpus]
