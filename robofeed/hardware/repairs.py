"""Reconfigure a CAN interface, using sudo only if the kernel refuses."""

import os
import pwd
import shlex
import shutil
from collections.abc import Sequence

from robofeed.errors import PassingFault, RobofeedError
from robofeed.hardware.links import CanStatus, find_ip
from robofeed.hardware.programs import error_text, run
from robofeed.hardware.settings import CanBus

# The kernel reports the bitrate that the controller's clock can make, such as 999,999.
BITRATE_TOLERANCE = 0.005


def has_bitrate(link: CanStatus, bitrate: int) -> bool:
    """Tell whether the interface is known to run at this bitrate."""
    return link.bitrate is not None and abs(link.bitrate - bitrate) <= BITRATE_TOLERANCE * bitrate


def plan_repair(link: CanStatus, bus: CanBus) -> list[list[str]]:
    """List the commands that would repair the interface; none if it is fine or none helps."""
    down, up, up_at_bitrate = _commands(bus)
    # Setting a bitrate that is already right would discard a sample point that someone chose.
    start = up if link.kind != "can" or has_bitrate(link, bus.bitrate) else up_at_bitrate
    if not link.up:
        return [start]
    # Not `type can restart`: the kernel refuses it where restart-ms is set, and older kernels
    # follow a null pointer if the driver has no restart of its own.
    if link.state == "BUS-OFF" or (link.bitrate and not has_bitrate(link, bus.bitrate)):
        return [down, start]
    return []


def apply_repair(commands: Sequence[list[str]], bus: CanBus) -> None:
    """Run the commands in order, and stop at the first that fails."""
    for position, command in enumerate(commands):
        result = run(command)
        if result.returncode and "Operation not permitted" in result.stderr:
            sudo = shutil.which("sudo")
            if sudo is None:
                raise _needs_privilege(commands[position:], bus, "there is no sudo")
            result = run([sudo, "-n", *command])
            # `ip` exits with 2 when the kernel refuses, even if sudo has printed a warning.
            if result.returncode == 1 and ("sudo" in result.stderr or "Sorry" in result.stderr):
                raise _needs_privilege(commands[position:], bus, error_text(result))
        if result.returncode:
            raise _refused(command, error_text(result))


def shell_line(commands: Sequence[list[str]], *, prefix: str = "") -> str:
    """Join commands into one shell line."""
    return " && ".join(prefix + shlex.join(command) for command in commands)


def _commands(bus: CanBus) -> list[list[str]]:
    change = [find_ip(), "link", "set", "dev", bus.interface]
    return [
        [*change, "down"],
        [*change, "up"],
        [*change, "up", "type", "can", "bitrate", str(bus.bitrate)],
    ]


def _needs_privilege(commands: Sequence[list[str]], bus: CanBus, cause: str) -> RobofeedError:
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        user = f"#{os.getuid()}"
    allowed = ", ".join(" ".join(command) for command in _commands(bus))
    return RobofeedError(
        f"Changing it needs root ({cause}).",
        fix=f"Run: {shell_line(commands, prefix='sudo ')}\n"
        "To let robofeed do so, add this line with `sudo visudo -f /etc/sudoers.d/robofeed`:\n"
        f"{user} ALL=(root) NOPASSWD: {allowed}",
    )


def _refused(command: list[str], said: str) -> RobofeedError:
    message = f"`{shlex.join(command)}` failed: {said}."
    if any(cause in said for cause in ("busy", "timed out", "temporarily", "Broken pipe")):
        return PassingFault(message, fix="Try again; if it lasts, plug the adapter in again.")
    if "Operation not permitted" in said:
        return RobofeedError(message, fix="In a container, add the capability NET_ADMIN.")
    return RobofeedError(
        message, fix="Check that the adapter offers this bitrate; `dmesg` has the driver's reason."
    )
