"""Check and repair a CAN interface.

Traffic is detected from the kernel's counters. No CAN socket is opened, so no frame can be sent.
"""

import time
from typing import Literal

from robofeed.errors import PassingFault, RobofeedError
from robofeed.hardware.findings import Finding
from robofeed.hardware.links import CanStatus, pick_link, read_links
from robofeed.hardware.repairs import apply_repair, has_bitrate, plan_repair, shell_line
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
    """Bring an interface up at this bitrate and return its new status, or raise."""
    given = {"interface": interface, "bitrate": bitrate, "interrupt_traffic": interrupt_traffic}
    bus = check_settings(CanBus, given, "activate_can")
    return _repair(bus, dry_run=False)[0]


def check_can(bus: CanBus, *, dry_run: bool = False) -> Finding:
    """Check a bus against the profile, repairing it unless `dry_run`."""
    check = f"CAN {bus.interface}"
    try:
        link, repair_note = _repair(bus, dry_run=dry_run)
        warnings = []
        if bus.listen:
            before, link = link, _listen(link, bus)
            repair_note += " Frames are arriving."
            if link.counts_error_frames:
                repair_note += " Its driver counts error frames among them."
            more_errors = (link.bus_errors or 0) > (before.bus_errors or 0)
            if more_errors or link.state_changes > before.state_changes:
                warnings.append(("Bus errors rose while listening.", _WIRING))
    except PassingFault:
        raise
    except RobofeedError as fault:
        return Finding(check, "fail", fault.message, fault.fix)
    warnings += _warnings(link, bus)
    status: Literal["pass", "warn"] = "warn" if warnings else "pass"
    seen = " ".join([f"{link}.{repair_note}", *(warning for warning, _ in warnings)])
    return Finding(check, status, seen, " ".join(dict.fromkeys(fix for _, fix in warnings)))


def _repair(bus: CanBus, *, dry_run: bool) -> tuple[CanStatus, str]:
    """Return the working interface, and a description of any repair."""
    link = _read(bus)
    if link.up and plan_repair(link, bus) and not bus.interrupt_traffic:
        link = _require_quiet(link, bus)
    commands = plan_repair(link, bus)
    if not commands:
        _require_working(link, bus)
        return link, ""
    if dry_run:
        raise RobofeedError(
            f"{_describe(link, bus)} Would run: {shell_line(commands)}",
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
    repair_note = f" It was {was}; ran `{shell_line(commands)}`."
    link = _read(bus)
    _require_working(link, bus, repair_note)
    return link, repair_note


def _read(bus: CanBus) -> CanStatus:
    """Read the interface; raise if it is not the profile's adapter."""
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
            f"`interrupt_traffic: true`, or run: {shell_line(commands, prefix='sudo ')}",
        )
    return later


def _require_working(link: CanStatus, bus: CanBus, repair_note: str = "") -> None:
    seen = _describe(link, bus) + repair_note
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
    """Wait for a frame from another device, and return the new status."""
    deadline = time.monotonic() + bus.listen
    while True:
        time.sleep(min(0.2, max(0, deadline - time.monotonic())))
        later = _read(bus)
        _require_working(later, bus)
        arrived = later.frames_received - link.frames_received
        errors = later.state_changes - link.state_changes if later.counts_error_frames else 0
        if arrived > errors:
            return later
        if time.monotonic() >= deadline and arrived:
            cause = f"only error frames arrived in {bus.listen:g} s"
            raise RobofeedError(f"{later}, but {cause}.", fix=_WIRING)
        if time.monotonic() >= deadline:
            raise RobofeedError(
                f"{later}, but silent: no frame arrived in {bus.listen:g} s.",
                fix=f"{_WIRING} For an arm that speaks only when asked, remove `listen`.",
            )


def _warnings(link: CanStatus, bus: CanBus) -> list[tuple[str, str]]:
    warnings = []
    if link.state in ("ERROR-WARNING", "ERROR-PASSIVE"):
        warnings.append(("The controller has counted many errors.", _WIRING))
    if link.bitrate is None and not link.virtual:
        fix = f"Make sure that what set it up, such as slcand, chose {bus.bitrate:,} bit/s."
        warnings.append(("Its driver does not report a bitrate.", fix))
    for mode in ("LISTEN-ONLY", "LOOPBACK"):
        if mode in link.modes:
            command = f"sudo ip link set dev {link.interface} type can {mode.lower()} off"
            fix = f"To command the arm, take the interface down and run `{command}`."
            warnings.append((f"It is in {mode} mode.", fix))
    return warnings
