"""The formats that `robofeed convert --to` writes. Each is imported only when it is chosen."""

from importlib import import_module
from typing import TYPE_CHECKING

from robofeed.errors import UsageError, suggest

if TYPE_CHECKING:
    from robofeed.formats.writing.base import Target

STORE = "store"
TARGETS = {
    "hdf5": ("hdf5", "Hdf5"),
    "rlds": ("rlds", "Rlds"),
    "lerobot": ("lerobot", "LeRobot3"),
    "lerobot-v2.1": ("lerobot", "LeRobot2"),
    "vla": ("vla", "Vla"),
    "step-lmdb": ("step_lmdb", "StepLmdb"),
    "zarr": ("zarr", "Zarr"),
}
"""The package and class of each."""


def find_target(name: str) -> "Target":
    if name not in TARGETS:
        raise UsageError(f"There is no `--to {name}`.", fix=suggest(name, [STORE, *TARGETS]))
    module, kind = TARGETS[name]
    target: Target = getattr(import_module(f"robofeed.formats.{module}.writer"), kind)()
    return target
