"""Check a CAN interface: read it, repair it, and read it back.

Traffic is told from the kernel's frame counters. No CAN socket is opened, so no frame can be sent.
"""

import time
from typing import Literal

from robofeed.errors import PassingFault, RobofeedError
from robofeed.hardware.findings import Finding
from robofeed.hardware.links import CanStatus, pick_link, read_links
from robofeed.hardware.repairs import apply_repair, has_bitrate, plan_repair, spell
from robofeed.hardware.settings import CanBus
from robofeed.support.config import check_settings

# Seconds without a frame after which an interface may be taken down.
QUIET = 1.0
_WIRING = "Check that the arm is powered, the cable, the two 120 ohm terminators and the bitrate."


def can_status(interface: str) -> CanStatus:
    """Read one CAN interface, changing nothing."""
    bus = check_settings(CanBus, {"interface": interface}, "can_status")
    return pick_link(read_links(), bus.interface)


def activate_can(
    interface: str, bitrate: int = 1_000_000, *, interrupt_traffic: bool = False
) -> CanStatus:
    """Make an interface work at this bitrate and give it as read back, or raise the reason."""
    given = {"interface": interface, "bitrate": bitrate, "interrupt_traffic": interrupt_traffic}
    bus = check_settings(CanBus, given, "activate_can")
    link, _ = _repair(bus, dry_run=False)
    return link


def check_can(bus: CanBus, *, dry_run: bool = False) -> Finding:
    """Say whether the bus is as the profile asks, after any repair. `dry_run` changes nothing."""
    check = f"CAN {bus.interface}"
    try:
        link, story = _repair(bus, dry_run=dry_run)
        doubts = []
        if bus.listen:
            before, link = link, _listen(link, bus)
            story += " Frames are arriving."
            if (link.bus_errors or 0) > (before.bus_errors or 0):
                doubts.append(("Bus errors rose while listening.", _WIRING))
    except PassingFault:
        raise
    except RobofeedError as fault:
        return Finding(check, "fail", fault.message, fault.fix)
    doubts += _doubts(link, bus)
    status: Literal["pass", "warn"] = "warn" if doubts else "pass"
    seen = " ".join([f"{link}.{story}", *(doubt for doubt, _ in doubts)])
    return Finding(check, status, seen, " ".join(dict.fromkeys(fix for _, fix in doubts)))


def _repair(bus: CanBus, *, dry_run: bool) -> tuple[CanStatus, str]:
    """Give the working interface, and a sentence on what was done to it."""
    link = _read(bus)
    if link.up and plan_repair(link, bus) and not bus.interrupt_traffic:
        link = _require_quiet(link, bus)
    commands = plan_repair(link, bus)
    if not commands:
        _require_working(link, bus)
        return link, ""
    if dry_run:
        raise RobofeedError(
            f"{_describe(link, bus)} Would run: {spell(commands)}",
            fix="Run again without --dry-run.",
        )
    try:
        apply_repair(commands, bus)
    except RobofeedError as fault:
        after = _read(bus)
        if plan_repair(after, bus) or not after.active:
            raise type(fault)(f"{_describe(after, bus)} {fault.message}", fix=fault.fix) from None
        return after, " Something else repaired it meanwhile."
    was = "down" if not link.up else link.state if not link.active else f"at {link.bitrate:,} bit/s"
    story = f" It was {was}; ran `{spell(commands)}`."
    link = _read(bus)
    _require_working(link, bus, story)
    return link, story


def _read(bus: CanBus) -> CanStatus:
    """Read the interface, provided that it is the adapter that the profile names."""
    links = read_links()
    if (bus.usb_port or bus.serial) and not (
        bus.interface in links and _is_adapter(links[bus.interface], bus)
    ):
        raise _wrong_adapter(links, bus)
    return pick_link(links, bus.interface)


def _is_adapter(link: CanStatus, bus: CanBus) -> bool:
    port = link.usb_port or ""
    at_port = bus.usb_port in (None, port, port.partition(":")[0])
    return at_port and bus.serial in (None, link.serial)


def _wrong_adapter(links: dict[str, CanStatus], bus: CanBus) -> RobofeedError:
    labels = {"USB port": bus.usb_port, "serial": bus.serial}
    wanted = " and ".join(f"{label} {value}" for label, value in labels.items() if value)
    matches = [name for name, link in links.items() if _is_adapter(link, bus)]
    present = "; ".join(f"{name} ({link.adapter})" for name, link in links.items())
    return RobofeedError(
        f"{bus.interface} should be the adapter with {wanted}, "
        f"{'but that is ' + ' or '.join(matches) if matches else 'and there is none such'}. "
        f"This machine has {present or 'no CAN interface'}.",
        fix="Plug the adapters in again in their usual order, or give each a lasting name with a "
        "udev rule."
        if matches
        else "Plug that adapter in, or correct `usb_port` or `serial` in the profile.",
    )


def _require_quiet(link: CanStatus, bus: CanBus) -> CanStatus:
    time.sleep(QUIET)
    later = _read(bus)
    moved = (later.frames_received, later.frames_sent) != (link.frames_received, link.frames_sent)
    commands = plan_repair(later, bus)
    if moved and commands and later.up:
        raise RobofeedError(
            f"{_describe(later, bus)} It is carrying traffic, so it was not taken down.",
            fix="Check `bitrate` in the profile. Then stop what uses the bus, or set "
            f"`interrupt_traffic: true`, or run: {spell(commands, prefix='sudo ')}",
        )
    return later


def _require_working(link: CanStatus, bus: CanBus, story: str = "") -> None:
    seen = _describe(link, bus) + story
    if link.state == "BUS-OFF":
        raise RobofeedError(seen, fix=_WIRING)
    if not link.active:
        raise RobofeedError(
            f"{seen} It is not on the bus.",
            fix="Plug the adapter in again, and look in `dmesg` for the driver's reason.",
        )
    if link.bitrate and not has_bitrate(link, bus.bitrate):
        raise RobofeedError(
            seen, fix="Use an adapter whose clock can make this bitrate, or correct `bitrate`."
        )


def _describe(link: CanStatus, bus: CanBus) -> str:
    wrong = link.bitrate and not has_bitrate(link, bus.bitrate)
    return f"{link}, and should run at {bus.bitrate:,} bit/s." if wrong else f"{link}."


def _listen(link: CanStatus, bus: CanBus) -> CanStatus:
    """Wait for the first frame from another device, and give the interface as it then is."""
    deadline = time.monotonic() + bus.listen
    while True:
        time.sleep(min(0.2, max(0, deadline - time.monotonic())))
        later = _read(bus)
        _require_working(later, bus)
        if later.frames_received > link.frames_received:
            return later
        if time.monotonic() >= deadline:
            raise RobofeedError(
                f"{later}, but silent: no frame arrived in {bus.listen:g} s.",
                fix=f"{_WIRING} For an arm that speaks only when asked, remove `listen`.",
            )


def _doubts(link: CanStatus, bus: CanBus) -> list[tuple[str, str]]:
    doubts = []
    if link.state in ("ERROR-WARNING", "ERROR-PASSIVE"):
        doubts.append(("The controller has counted many errors.", _WIRING))
    if link.bitrate is None and not link.virtual:
        fix = f"Make sure that what set it up, such as slcand, chose {bus.bitrate:,} bit/s."
        doubts.append(("Its driver does not report a bitrate.", fix))
    for mode in ("LISTEN-ONLY", "LOOPBACK"):
        if mode in link.modes:
            command = f"sudo ip link set dev {link.interface} type can {mode.lower()} off"
            fix = f"To command the arm, take the interface down and run `{command}`."
            doubts.append((f"It is in {mode} mode.", fix))
    return doubts
