"""Record the utilisation and memory of GPUs while a job runs."""

import math
import threading
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from robofeed.errors import RobofeedError, UsageError
from robofeed.hardware.driver import list_gpus, open_driver
from robofeed.hardware.programs import PATIENCE
from robofeed.hardware.readings import Gpu
from robofeed.hardware.series import Series
from robofeed.support.files import write_json

SCHEMA = "robofeed-gpu-record"
VERSION = 1


@dataclass(frozen=True)
class GpuUsage:
    """One GPU over a whole recording. A figure for which there was no reading is None."""

    uuid: str
    name: str | None
    utilisation_mean: float | None
    utilisation_max: int | None
    memory_mean_mib: float | None
    memory_max_mib: int | None
    memory_total_mib: int | None
    readings: int
    missed: int
    """Readings that lacked a value. Missing values are left out of the means."""
    fault: str | None
    """Why the last missed reading failed."""

    def __str__(self) -> str:
        utilisation = memory = "unknown"
        if self.utilisation_mean is not None:
            utilisation = f"mean {self.utilisation_mean:.1f}%, max {self.utilisation_max}%"
        if self.memory_mean_mib is not None:
            memory = f"mean {self.memory_mean_mib:,.0f} MiB, max {self.memory_max_mib:,} MiB"
        text = f"{self.name or 'GPU'} {self.uuid[:12]}: utilisation {utilisation}; memory {memory}."
        if self.missed:
            text += f" {self.missed:,} of {self.readings:,} readings failed. {self.fault}"
        return text


class _GpuHistory:
    """The readings of one GPU."""

    def __init__(self, uuid: str, interval: float) -> None:
        self.uuid = uuid
        self.utilisation, self.memory = Series(interval), Series(interval)
        self.name: str | None = None
        self.total: int | None = None
        self.fault: str | None = None
        self.readings = self.missed = 0

    def add(self, seconds: float, gpu: Gpu) -> None:
        self.readings += 1
        self.name = gpu.name or self.name
        self.total = gpu.memory_total_mib or self.total
        if gpu.utilisation is not None:
            self.utilisation.add(seconds, gpu.utilisation)
        if gpu.memory_used_mib is not None:
            self.memory.add(seconds, gpu.memory_used_mib)
        if gpu.utilisation is None or gpu.memory_used_mib is None:
            self.missed += 1
            self.fault = gpu.fault.message if gpu.fault else "The driver does not list this GPU."

    def usage(self) -> GpuUsage:
        return GpuUsage(
            uuid=self.uuid,
            name=self.name,
            utilisation_mean=self.utilisation.mean,
            utilisation_max=self.utilisation.most,
            memory_mean_mib=self.memory.mean,
            memory_max_mib=self.memory.most,
            memory_total_mib=self.total,
            readings=self.readings,
            missed=self.missed,
            fault=self.fault,
        )


class GpuMonitor:
    """Polls GPUs (by default the visible ones) every `interval` seconds inside a `with` block.

    A failed reading is counted and explained in the summary, and never disturbs the job.
    """

    def __init__(self, uuids: Sequence[str] | None = None, interval: float = 1.0) -> None:
        if not 0 < interval < math.inf:
            raise UsageError(
                f"GpuMonitor: the interval is {interval!r}.", fix="Give seconds, more than 0."
            )
        if uuids is None:
            uuids = [gpu.uuid for gpu in list_gpus() if gpu.uuid]
        elif not all(isinstance(uuid, str) and uuid[:4] in ("GPU-", "MIG-") for uuid in uuids):
            raise UsageError(
                f"GpuMonitor: {uuids!r} is not a list of UUIDs.",
                fix="Give the `uuid` of each GPU from `list_gpus()`, or nothing for all of them.",
            )
        self.interval = interval
        self._tracks = {uuid: _GpuHistory(uuid, interval) for uuid in uuids}
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="GPU monitor", daemon=True)
        self._started: datetime | None = None
        self._origin = 0.0
        self._ended: float | None = None

    def __enter__(self) -> Self:
        if self._started:
            raise UsageError("This GpuMonitor has been used.", fix="Make one for each recording.")
        self._started, self._origin = datetime.now(UTC), time.monotonic()
        if self._tracks:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._tracks:
            self._thread.join(PATIENCE)
            if self._thread.is_alive():
                self._record_fault(RobofeedError("The driver stopped answering."))
        self._ended = time.monotonic()

    def summary(self) -> list[GpuUsage]:
        """Give each GPU's means and maxima, over every reading so far."""
        with self._lock:
            return [track.usage() for track in self._tracks.values()]

    def save(self, folder: Path | str) -> list[Path]:
        """Write gpus.json and, if there is a GPU, the plot gpus.png; give the files written."""
        record, picture = Path(folder) / "gpus.json", Path(folder) / "gpus.png"
        document = self._document()
        write_json(record, document, indent=None)
        if not self._tracks:
            return [record]
        from robofeed.hardware.plot import plot_record  # Matplotlib is slow to load.

        plot_record(document, picture)
        return [record, picture]

    def _document(self) -> dict[str, Any]:
        with self._lock:
            gpus = [
                {
                    **asdict(gpu.usage()),
                    "utilisation": {"span": gpu.utilisation.width, **gpu.utilisation.columns()},
                    "memory_mib": {"span": gpu.memory.width, **gpu.memory.columns()},
                }
                for gpu in self._tracks.values()
            ]
        seconds = (self._ended or time.monotonic()) - self._origin if self._started else 0
        return {
            "schema": SCHEMA,
            "version": VERSION,
            "started": self._started.isoformat(timespec="seconds") if self._started else None,
            "seconds": round(seconds, 3),
            "interval": self.interval,
            "gpus": gpus,
        }

    def _run(self) -> None:
        while True:
            try:
                with open_driver() as read:
                    self._record(read())
                    while not self._pause():
                        self._record(read())
                return
            except RobofeedError as fault:
                self._record_fault(fault)
            except Exception as error:
                self._record_fault(RobofeedError(f"The recording ended early: {error!r}."))
                raise
            if self._pause():
                return

    def _pause(self) -> bool:
        """Sleep until the next multiple of the interval. Return True to stop."""
        return self._stop.wait(self.interval - (time.monotonic() - self._origin) % self.interval)

    def _record(self, gpus: Sequence[Gpu]) -> None:
        seconds = time.monotonic() - self._origin
        by_uuid = {gpu.uuid: gpu for gpu in gpus}
        # A GPU that is lost no longer gives its UUID.
        absent = by_uuid.get(None, Gpu(None))
        with self._lock:
            for uuid, track in self._tracks.items():
                track.add(seconds, by_uuid.get(uuid, Gpu(None, fault=absent.fault)))

    def _record_fault(self, fault: RobofeedError) -> None:
        self._record([Gpu(None, fault=fault)])
