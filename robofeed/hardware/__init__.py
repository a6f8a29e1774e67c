"""CAN interfaces and GPUs: read them, repair them and watch them.

The public API is `__all__`. Every other name is private and may change in any release.
"""

from typing import TYPE_CHECKING

from robofeed.support.lazy import lazy_names

if TYPE_CHECKING:
    from robofeed.hardware.can import activate_can, can_status
    from robofeed.hardware.driver import list_gpus
    from robofeed.hardware.idle import idle_gpus
    from robofeed.hardware.links import CanStatus
    from robofeed.hardware.monitor import GpuMonitor, GpuUsage
    from robofeed.hardware.readings import Gpu, GpuProcess

__all__ = [
    "CanStatus",
    "Gpu",
    "GpuMonitor",
    "GpuProcess",
    "GpuUsage",
    "activate_can",
    "can_status",
    "idle_gpus",
    "list_gpus",
]

# Loaded on first use, because every profile imports this package for its settings.
_HOMES = {
    "CanStatus": "links",
    "Gpu": "readings",
    "GpuMonitor": "monitor",
    "GpuProcess": "readings",
    "GpuUsage": "monitor",
    "activate_can": "can",
    "can_status": "can",
    "idle_gpus": "idle",
    "list_gpus": "driver",
}
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
