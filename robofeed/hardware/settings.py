"""A profile's CAN and GPU settings."""

import re

from pydantic import Field, field_validator

from robofeed.support.config import Settings


class CanBus(Settings):
    """One SocketCAN interface, as it should be."""

    interface: str
    bitrate: int = Field(default=1_000_000, gt=0, lt=2**32)
    usb_port: str | None = None
    """Where its adapter should be plugged in, such as `1-2.3` or `1-2.3:1.0`."""
    serial: str | None = Field(default=None, min_length=1)
    """The USB serial number that its adapter should have."""
    listen: float = Field(default=0, ge=0, le=60)
    """Seconds within which a frame must arrive; 0 does not listen."""
    interrupt_traffic: bool = False
    """Whether a repair may take the interface down while it carries frames."""

    @field_validator("interface")
    @classmethod
    def _check_interface(cls, name: str) -> str:
        # Narrower than the kernel's rule, so that a name is safe in argv, a path and sudoers.
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,14}", name):
            raise ValueError(
                f"{name!r} is not an interface name such as can0: use up to 15 letters, digits, "
                "'_', '.' or '-', and start with neither of the last two"
            )
        return name

    @field_validator("usb_port")
    @classmethod
    def _check_usb_port(cls, port: str | None) -> str | None:
        if port is not None and not re.fullmatch(r"\d+-\d+(\.\d+)*(:\d+\.\d+)?", port):
            raise ValueError(f"{port!r} is not a USB port such as 1-2.3 or 1-2.3:1.0")
        return port

    @field_validator("serial", mode="before")
    @classmethod
    def _read_serial(cls, serial: object) -> object:
        if isinstance(serial, float):
            raise ValueError("this serial number reads as a decimal number; put it in quotes")
        return str(serial) if type(serial) is int else serial


class Gpus(Settings):
    """How many GPUs a job takes, and when one counts as idle."""

    count: int = Field(default=0, ge=0)
    """0 trains on the CPU."""
    idle_below: float = Field(default=10, gt=0, le=100)
    """The utilisation, in percent, that an idle GPU stays under."""
    idle_below_mib: int = Field(default=1024, gt=0)
    """The memory in use that an idle GPU stays under, which leaves room for a desktop."""
    window: float = Field(default=2, ge=0, le=600)
    """Seconds for which a GPU is watched before it counts as idle."""
    timeout: float = Field(default=3600, ge=0)
    """Seconds that a job waits for its GPUs."""
