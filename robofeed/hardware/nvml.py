"""Read GPUs through NVML, which the caller has initialised."""

from collections.abc import Callable
from typing import Any

import pynvml

from robofeed.errors import RobofeedError, combine_faults
from robofeed.hardware.readings import (
    Gpu,
    GpuProcess,
    driver_fault,
    mig_fault,
    shares_memory,
    with_shared_memory,
)

_MIB = 2**20
_TOO_OLD = (pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
_NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, *_TOO_OLD)


def explain(what: str, error: Any) -> RobofeedError:
    """Convert an NVMLError to our error, with a fix."""
    return driver_fault(what, error.value, str(error))


def release() -> None:
    """Undo one `nvmlInit`."""
    try:
        pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        raise explain("The driver cannot be released", error) from None


def read_gpus() -> list[Gpu]:
    """Read every GPU. One that fails does not hide the others."""
    try:
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        raise explain("The GPUs cannot be counted", error) from None
    return [_read_gpu(index) for index in range(count)]


def _read_gpu(index: int) -> Gpu:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    except pynvml.NVMLError as error:
        return Gpu(index, fault=explain("It cannot be opened", error))
    faults = []

    def ask(what: str, query: Callable[[Any], Any]) -> Any:
        try:
            return query(handle)
        except pynvml.NVMLError as error:
            faults.append(explain(f"Its {what} cannot be read", error))
            return None

    uuid, name = ask("UUID", pynvml.nvmlDeviceGetUUID), ask("name", pynvml.nvmlDeviceGetName)
    if ask("MIG mode", _is_partitioned):
        return Gpu(index, uuid, name, fault=mig_fault())
    rates = ask("utilisation", pynvml.nvmlDeviceGetUtilizationRates)
    memory = None if shares_memory(name) else ask("memory", _read_memory)
    processes = ask("processes", _read_processes)
    gpu = Gpu(
        index,
        uuid,
        name,
        utilisation=None if rates is None else rates.gpu,
        memory_used_mib=None if memory is None else round(memory.used / _MIB),
        memory_free_mib=None if memory is None else round(memory.free / _MIB),
        memory_total_mib=None if memory is None else round(memory.total / _MIB),
        processes=processes,
        fault=combine_faults(faults) if faults else None,
    )
    return with_shared_memory(gpu) if shares_memory(name) else gpu


def _is_partitioned(handle: Any) -> bool:
    try:
        current, _ = pynvml.nvmlDeviceGetMigMode(handle)
    except pynvml.NVMLError as error:
        if error.value in _NOT_OFFERED:
            return False
        raise
    return bool(current == pynvml.NVML_DEVICE_MIG_ENABLE)


def _read_memory(handle: Any) -> Any:
    # Version 1 counts the driver's own reserve as used, which nvidia-smi does not.
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
    except pynvml.NVMLError as error:
        if error.value not in _TOO_OLD:
            raise
    return pynvml.nvmlDeviceGetMemoryInfo(handle)


def _read_processes(handle: Any) -> tuple[GpuProcess, ...]:
    computing = _list_processes("Compute", handle)
    try:
        drawing = {process.pid for process in _list_processes("Graphics", handle)}
    except pynvml.NVMLError as error:
        if error.value not in _NOT_OFFERED:
            raise
        drawing = set()
    return tuple(
        GpuProcess(
            process.pid,
            None if process.usedGpuMemory is None else round(process.usedGpuMemory / _MIB),
            draws=process.pid in drawing,
        )
        for process in computing
    )


def _list_processes(kind: str, handle: Any) -> Any:
    # On an old driver, the function with no version raises something other than an NVMLError.
    try:
        return getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v3")(handle)
    except pynvml.NVMLError as error:
        if error.value not in _TOO_OLD:
            raise
    return getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_v2")(handle)
