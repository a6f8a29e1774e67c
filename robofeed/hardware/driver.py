"""Open the NVIDIA driver, and apply CUDA_VISIBLE_DEVICES."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import pynvml

from robofeed.hardware import nvml, smi
from robofeed.hardware.readings import Gpu, mig_fault

Reader = Callable[[], list[Gpu]]


@contextmanager
def open_driver() -> Iterator[Reader]:
    """Yield a function that reads every GPU of the machine.

    Keep it open across readings: waking a GPU takes seconds, and shows as utilisation.
    """
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        program = shutil.which("nvidia-smi")
        if program is None:
            raise nvml.explain("No GPU can be read", error) from None
    else:
        try:
            yield nvml.read_gpus
        finally:
            nvml.release()
        return
    yield partial(smi.read_gpus, program)


def list_gpus(*, visible_only: bool = True) -> list[Gpu]:
    """Read the GPUs that CUDA_VISIBLE_DEVICES allows, in its order; or all of them."""
    with open_driver() as read:
        return visible(read()) if visible_only else read()


def visible(gpus: Sequence[Gpu]) -> list[Gpu]:
    """Apply CUDA_VISIBLE_DEVICES. As in CUDA, an entry that names no GPU ends the list."""
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return list(gpus)
    chosen: list[Gpu] = []
    for entry in map(str.strip, allowed.split(",")):
        if entry.startswith("MIG-"):
            matches = [Gpu(None, entry, fault=mig_fault())]
        elif entry.startswith("GPU-"):
            matches = [gpu for gpu in gpus if (gpu.uuid or "").lower().startswith(entry.lower())]
            # It may be one that is lost, and no longer gives its UUID.
            nameless = [Gpu(None, entry, fault=gpu.fault) for gpu in gpus if gpu.uuid is None]
            matches = matches or nameless[:1]
        else:
            matches = [gpu for gpu in gpus if entry.isdecimal() and gpu.index == int(entry)]
        if len(matches) != 1 or matches[0] in chosen:
            break
        chosen += matches
    return chosen


def order_is_in_doubt(gpus: Sequence[Gpu]) -> bool:
    """Whether CUDA (fastest GPU first) may number the GPUs differently from nvidia-smi."""
    entries = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return (
        any(entry.strip().isdecimal() for entry in entries)
        and len(visible(gpus)) < len(gpus)
        and len({gpu.name for gpu in gpus if gpu.name}) > 1
        and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    )
