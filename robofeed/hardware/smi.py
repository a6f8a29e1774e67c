"""Read GPUs through `nvidia-smi`, where NVML cannot be loaded."""

import re

from robofeed.errors import RobofeedError
from robofeed.hardware.programs import error_text, run
from robofeed.hardware.readings import (
    Gpu,
    GpuProcess,
    driver_fault,
    mig_fault,
    shares_memory,
    with_shared_memory,
)

_NUMBERS = ("utilization.gpu", "memory.used", "memory.free", "memory.total")
# The name comes last, as it may hold a comma.
_GPU_FIELDS = ("index", "uuid", "mig.mode.current", *_NUMBERS, "name")
_PROCESS_FIELDS = ("gpu_uuid", "pid", "used_gpu_memory")
# What stands in a cell in place of a reading, and the NVML error that it stands for.
_CODES = {
    "N/A": 3,
    "Not Supported": 3,
    "Insufficient Permissions": 4,
    "GPU is lost": 15,
    "GPU requires reset": 16,
}


def read_gpus(program: str) -> list[Gpu]:
    rows = _query(program, "gpu", _GPU_FIELDS)
    processes: dict[str, list[GpuProcess]] = {}
    for uuid, pid, memory in _query(program, "compute-apps", _PROCESS_FIELDS):
        if not pid.isdecimal():
            raise _unreadable(program, f"{uuid}, {pid}, {memory}")
        processes.setdefault(uuid, []).append(GpuProcess(int(pid), _number(memory)))
    for row in rows:
        if not row[0].isdecimal():
            raise _unreadable(program, ", ".join(row))
    return [_parse(row, tuple(processes.get(row[1], ()))) for row in rows]


def _parse(row: list[str], processes: tuple[GpuProcess, ...]) -> Gpu:
    index, uuid, mig, *cells, name = row
    if not re.fullmatch(r"GPU-[0-9a-fA-F-]+", uuid):
        return Gpu(int(index), fault=_missing("UUID", uuid))
    if mig == "Enabled":
        return Gpu(int(index), uuid, name, fault=mig_fault())
    utilisation, used, free, total = numbers = [_number(cell) for cell in cells]
    if shares_memory(name) and utilisation is not None:
        return with_shared_memory(Gpu(int(index), uuid, name, utilisation, processes=processes))
    fault = None
    if None in numbers:
        first = numbers.index(None)
        fault = _missing("memory" if first else "utilisation", cells[first])
    return Gpu(int(index), uuid, name, utilisation, used, free, total, processes, fault)


def _query(program: str, subject: str, fields: tuple[str, ...]) -> list[list[str]]:
    result = run(
        [program, f"--query-{subject}={','.join(fields)}", "--format=csv,noheader,nounits"]
    )
    if result.returncode:
        raise driver_fault(f"{program} failed", result.returncode, error_text(result))
    rows = []
    for line in filter(str.strip, result.stdout.splitlines()):
        rows.append([cell.strip() for cell in line.split(",", len(fields) - 1)])
        if len(rows[-1]) != len(fields):
            raise _unreadable(program, line)
    return rows


def _number(cell: str) -> int | None:
    return int(cell) if cell.isdecimal() else None


def _missing(what: str, cell: str) -> RobofeedError:
    said = cell.strip("[]")
    return driver_fault(f"Its {what} cannot be read", _CODES.get(said, 999), said)


def _unreadable(program: str, line: str) -> RobofeedError:
    return RobofeedError(
        f"{program} printed a line that is not a reading: {line[:200]!r}.",
        fix="Run `nvidia-smi` yourself, and put right what it reports.",
    )
