"""Read CAN interfaces: their state from `ip`, and their adapter from sysfs."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robofeed.errors import RobofeedError, explain_os_error
from robofeed.hardware.programs import error_text, run

SYSFS = Path("/sys/class/net")
_STATE_CHANGES = ("error_warning", "error_passive", "bus_off", "restarts")


@dataclass(frozen=True)
class CanStatus:
    """A CAN interface at one moment. What its driver does not report is None."""

    interface: str
    kind: str | None
    """`can` for a controller that `ip` configures; `vcan` or `vxcan` for a virtual one."""
    up: bool
    carrier: bool
    state: str | None
    """ERROR-ACTIVE (the healthy one), ERROR-WARNING, ERROR-PASSIVE, BUS-OFF, STOPPED, SLEEPING."""
    bitrate: int | None
    modes: tuple[str, ...]
    tx_errors: int | None
    rx_errors: int | None
    """The controller's error counters, which fall with each good frame."""
    bus_errors: int | None
    bus_offs: int | None
    frames_received: int
    frames_sent: int
    driver: str | None
    usb_port: str | None
    serial: str | None
    state_changes: int = 0
    """How often the controller has reported a warning, passive or BUS-OFF state, or a restart."""

    @property
    def counts_error_frames(self) -> bool:
        """Whether `frames_received` includes error frames, and `bus_errors` never rises."""
        return self.driver == "gs_usb"

    @property
    def virtual(self) -> bool:
        return self.kind in ("vcan", "vxcan")

    @property
    def active(self) -> bool:
        """Whether frames can pass: it is up, and its controller takes part in the bus."""
        on_bus = self.state in (None, "ERROR-ACTIVE", "ERROR-WARNING", "ERROR-PASSIVE")
        return self.up and self.carrier and on_bus

    @property
    def adapter(self) -> str:
        labels = {"driver": self.driver, "USB port": self.usb_port, "serial": self.serial}
        known = [f"{label} {value}" for label, value in labels.items() if value]
        return ", ".join(known) or ("virtual" if self.virtual else "adapter unknown")

    def __str__(self) -> str:
        facts = ["up" if self.up else "down"]
        if self.up and self.state:
            facts.append(self.state)
        if self.bitrate:
            facts.append(f"{self.bitrate:,} bit/s")
        if self.tx_errors is not None:
            facts.append(f"error counters tx {self.tx_errors} rx {self.rx_errors}")
        if self.bus_errors:
            facts.append(f"bus errors so far: {self.bus_errors}")
        if self.bus_offs:
            facts.append(f"times BUS-OFF so far: {self.bus_offs}")
        return f"{self.interface} is {', '.join(facts)} ({self.adapter})"


def find_ip() -> str:
    """Return the absolute path of `ip`, as sudoers needs it."""
    found = shutil.which("ip")
    if found is None:
        raise RobofeedError(
            "CAN interfaces cannot be read, because the program `ip` is not on the PATH.",
            fix="Install iproute2 (`sudo apt install iproute2`), or add /usr/sbin to the PATH.",
        )
    return str(Path(found).absolute())


def read_links() -> dict[str, CanStatus]:
    """Read every CAN interface of this machine."""
    ip = find_ip()
    result = run([ip, "-json", "-details", "-statistics", "link", "show"])
    fix = "Install a current iproute2; the `ip` of BusyBox will not do."
    if result.returncode:
        raise RobofeedError(f"{ip} could not list the interfaces: {error_text(result)}.", fix=fix)
    try:
        links = [link for link in json.loads(result.stdout) if link.get("link_type") == "can"]
        return {link["ifname"]: _parse(link) for link in links}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise RobofeedError(f"{ip} gave a list that cannot be read ({error!r}).", fix=fix) from None


def pick_link(links: dict[str, CanStatus], interface: str) -> CanStatus:
    """Look up an interface, or raise an error that lists those present."""
    if interface in links:
        return links[interface]
    others = "; ".join(f"{name} ({link.adapter})" for name, link in links.items())
    raise RobofeedError(
        f"There is no CAN interface named {interface}. This machine has {others or 'none'}.",
        fix="Plug the adapter in and look for its driver in `dmesg`, or correct the name.",
    )


def _parse(link: dict[str, Any]) -> CanStatus:
    info = link.get("linkinfo", {})
    data, history = info.get("info_data", {}), info.get("info_xstats", {})
    counters = data.get("berr_counter", {})
    frames = link.get("stats64") or link["stats"]
    # A controller with a fixed list of bitrates reports under another key. 0 and -1 mean not set.
    bitrate = data.get("bittiming", {}).get("bitrate", data.get("bittiming_bitrate", 0))
    driver, usb_port, serial = _read_adapter(SYSFS / link["ifname"], link["ifindex"])
    return CanStatus(
        interface=link["ifname"],
        kind=info.get("info_kind"),
        up="UP" in link["flags"],
        carrier="LOWER_UP" in link["flags"],
        state=data.get("state"),
        bitrate=bitrate if 0 < bitrate < 2**32 - 1 else None,
        modes=tuple(data.get("ctrlmode", ())),
        tx_errors=counters.get("tx"),
        rx_errors=counters.get("rx"),
        bus_errors=history.get("bus_error"),
        bus_offs=history.get("bus_off"),
        frames_received=frames["rx"]["packets"],
        frames_sent=frames["tx"]["packets"],
        driver=driver,
        usb_port=usb_port,
        serial=serial,
        state_changes=sum(history.get(name, 0) for name in _STATE_CHANGES),
    )


def _read_adapter(folder: Path, index: int) -> tuple[str | None, str | None, str | None]:
    # A sysfs mounted in another network namespace may show another interface under this name.
    if _read_text(folder / "ifindex") != str(index):
        return None, None, None
    device = (folder / "device").resolve()
    driver = (device / "driver").resolve().name if (device / "driver").exists() else None
    for step in (device, *device.parents):
        if re.fullmatch(r"\d+-[\d.]+:\d+\.\d+", step.name):
            return driver, step.name, _read_text(step.parent / "serial")
    return driver, None, None


def _read_text(file: Path) -> str | None:
    try:
        return file.read_text(errors="replace").strip() or None
    except FileNotFoundError:
        return None
    except OSError as error:
        raise explain_os_error(error, file) from None
