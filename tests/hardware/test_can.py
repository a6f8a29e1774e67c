import errno
import json
import subprocess
import sys
import textwrap

import pytest

from robofeed.errors import PassingFault, RobofeedError, UsageError
from robofeed.hardware import CanStatus, activate_can, can_status
from robofeed.hardware.can import check_can
from robofeed.hardware.links import read_links
from robofeed.hardware.repairs import apply_repair
from robofeed.hardware.settings import CanBus
from robofeed.support.config import check_settings


def check(dry_run=False, **settings):
    return check_can(CanBus(**{"interface": "can0", **settings}), dry_run=dry_run)


def test_every_fact_is_read(can_rig):
    can_rig.add_can(
        "can0",
        state="ERROR-WARNING",
        bitrate=500_000,
        modes=["FD"],
        tx_errors=97,
        rx_errors=4,
        bus_errors=31,
        received=2**33,
        sent=12,
        usb_port="1-2.3:1.0",
        serial="003A0031",
    )
    assert can_status("can0") == CanStatus(
        interface="can0",
        kind="can",
        up=True,
        carrier=True,
        state="ERROR-WARNING",
        bitrate=500_000,
        modes=("FD",),
        tx_errors=97,
        rx_errors=4,
        bus_errors=31,
        bus_offs=0,
        frames_received=2**33,
        frames_sent=12,
        driver="gs_usb",
        usb_port="1-2.3:1.0",
        serial="003A0031",
    )


@pytest.mark.parametrize(
    ("state", "status"),
    [
        ("ERROR-ACTIVE", "pass"),
        ("ERROR-WARNING", "warn"),
        ("ERROR-PASSIVE", "warn"),
        ("BUS-OFF", "fail"),
        ("STOPPED", "fail"),
        ("SLEEPING", "fail"),
        ("UNKNOWN", "fail"),
    ],
)
def test_each_controller_state(can_rig, state, status):
    can_rig.add_can("can0", state=state, state_when_started=state)
    finding = check()
    assert (finding.check, finding.status) == ("CAN can0", status)
    assert state in finding.seen
    assert bool(finding.fix) == (status != "pass")
    assert can_rig.changes == (["can0 down", "can0 up"] if state == "BUS-OFF" else [])


@pytest.mark.parametrize(
    ("link", "changes", "was"),
    [
        ({"up": False}, ["can0 up 1000000"], "was down"),
        ({"up": False, "bitrate": 1_000_000}, ["can0 up"], "was down"),
        ({"up": False, "offered": [500_000, 1_000_000]}, ["can0 up 1000000"], "was down"),
        ({"up": False, "clock_error": -1}, ["can0 up 1000000"], "999,999"),
        ({"up": False, "kind": "vcan"}, ["can0 up"], "virtual"),
        ({"state": "BUS-OFF"}, ["can0 down", "can0 up"], "was BUS-OFF"),
        ({"bitrate": 500_000}, ["can0 down", "can0 up 1000000"], "was at 500,000"),
    ],
)
def test_a_repair_is_made_once_and_read_back(can_rig, link, changes, was):
    can_rig.add_can("can0", **link)
    finding = check()
    assert finding.status == "pass"
    assert "can0 is up" in finding.seen
    assert was in finding.seen
    assert check().status == "pass"
    assert can_rig.changes == changes


def test_a_bitrate_that_the_clock_cannot_make_fails(rig):
    rig.add_can("can0", up=False, clock_error=-40_000)
    finding = check()
    assert finding.status == "fail"
    assert "960,000 bit/s" in finding.seen
    assert "should run at 1,000,000" in finding.seen


def test_a_bitrate_that_the_adapter_refuses_fails(can_rig):
    can_rig.add_can("can0", up=False, offered=[250_000])
    finding = check()
    assert finding.status == "fail"
    assert "can0 is down" in finding.seen
    assert "Invalid argument" in finding.seen


@pytest.mark.parametrize("counter", ["received", "sent"])
@pytest.mark.parametrize("link", [{"bitrate": 500_000}, {"state": "BUS-OFF"}])
def test_traffic_is_interrupted_only_where_allowed(rig, link, counter):
    rig.add_can("can0", each_look={counter: 1}, **link)
    finding = check()
    assert (finding.status, rig.changes) == ("fail", [])
    assert "carrying traffic" in finding.seen
    assert "interrupt_traffic" in finding.fix
    assert check(interrupt_traffic=True).status == "pass"
    assert rig.changes[0] == "can0 down"


def test_a_bus_that_recovers_by_itself_is_left_alone(rig, monkeypatch):
    rig.add_can("can0", state="BUS-OFF")
    monkeypatch.setattr(
        "robofeed.hardware.can.time.sleep", lambda _: rig.set_can("can0", state="ERROR-ACTIVE")
    )
    assert (check().status, rig.changes) == ("pass", [])


def test_a_dry_run_says_what_it_would_do(rig):
    rig.add_can("can0", bitrate=250_000)
    finding = check(dry_run=True)
    change = f"{rig.bin}/ip link set dev can0"
    assert (finding.status, rig.changes) == ("fail", [])
    assert f"Would run: {change} down && {change} up type can bitrate 1000000" in finding.seen
    assert check(dry_run=True, bitrate=250_000).status == "pass"


def test_sudo_is_used_when_the_kernel_refuses(can_rig):
    can_rig.add_can("can0", up=False)
    can_rig.set(privilege="sudo")
    assert (check().status, can_rig.changes) == ("pass", ["sudo can0 up 1000000"])


@pytest.mark.parametrize("cause", ["a password is required", "there is no sudo"])
def test_without_privilege_the_command_and_the_sudoers_line_are_given(rig, monkeypatch, cause):
    rig.add_can("can0", up=False)
    rig.set(privilege="password")
    if cause == "there is no sudo":
        (rig.bin / "sudo").unlink()
        monkeypatch.setenv("PATH", str(rig.bin))
    finding = check(bitrate=500_000)
    change = f"{rig.bin}/ip link set dev can0"
    start = f"{change} up type can bitrate 500000"
    assert (finding.status, rig.changes) == ("fail", [])
    assert cause in finding.seen
    assert f"Run: sudo {start}\n" in finding.fix
    assert finding.fix.endswith(f" ALL=(root) NOPASSWD: {change} down, {change} up, {start}")


def test_an_adapter_that_times_out_is_worth_another_try(can_rig):
    can_rig.add_can("can0", up=False, refusal=errno.ETIMEDOUT)
    with pytest.raises(PassingFault, match="timed out"):
        check()


def test_losing_a_race_to_activate_is_no_fault(rig, monkeypatch):
    def after_another(commands, bus):
        apply_repair(commands, bus)
        apply_repair(commands, bus)

    rig.add_can("can0", up=False)
    monkeypatch.setattr("robofeed.hardware.can.apply_repair", after_another)
    finding = check()
    assert (finding.status, rig.changes) == ("pass", ["can0 up 1000000"])
    assert "meanwhile" in finding.seen


@pytest.mark.parametrize(
    "left", [{"usb_port": "1-2"}, {"usb_port": "1-2:1.0"}, {"serial": "LEFT"}], ids=str
)
def test_swapped_arms_are_told_apart_and_left_alone(rig, left):
    rig.add_can("can0", up=False, usb_port="1-2.1:1.0", serial="RIGHT")
    rig.add_can("can1", usb_port="1-2:1.0", serial="LEFT")
    finding = check(**left)
    assert (finding.status, rig.changes) == ("fail", [])
    assert "but that is can1." in finding.seen
    assert "can0 (driver gs_usb, USB port 1-2.1:1.0, serial RIGHT)" in finding.seen
    assert check(interface="can1", **left).status == "pass"
    assert "but that is can1." in check(interface="can_left", **left).seen


def test_an_adapter_that_cannot_be_identified_does_not_match(rig):
    rig.add_can("can0", usb_port="1-2:1.0", serial="LEFT")
    assert check(usb_port="1-2", serial="RIGHT").status == "fail"
    (rig.sysfs / "can0" / "ifindex").write_text("7\n")
    assert "there is none such" in check(usb_port="1-2").seen


def test_listening_tells_a_silent_bus_from_a_live_one(rig):
    rig.add_can("can0", received=500, each_look={"sent": 5})
    assert check().status == "pass"
    silent = check(listen=0.01)
    assert silent.status == "fail"
    assert "silent" in silent.seen
    assert "powered" in silent.fix
    rig.set_can("can0", each_look={"received": 5})
    assert check(listen=0.01).status == "pass"
    rig.set_can("can0", each_look={"received": 5, "bus_errors": 5})
    assert check(listen=0.01).status == "warn"


@pytest.mark.parametrize(
    ("link", "status", "seen"),
    [
        ({"kind": "vcan"}, "pass", "can0 is up (virtual)."),
        ({"tx_errors": None}, "pass", "ERROR-ACTIVE, 1,000,000 bit/s ("),
        ({"kind": None}, "warn", "does not report a bitrate"),
        ({"bitrate": 0, "offered": [1_000_000]}, "warn", "does not report a bitrate"),
        ({"bitrate": 2**32 - 1}, "warn", "does not report a bitrate"),
        ({"modes": ["LISTEN-ONLY"]}, "warn", "LISTEN-ONLY mode"),
        ({"modes": ["LOOPBACK"]}, "warn", "LOOPBACK mode"),
    ],
)
def test_unusual_interfaces(can_rig, link, status, seen):
    can_rig.add_can("can0", **link)
    finding = check()
    assert (finding.status, can_rig.changes) == (status, [])
    assert seen in finding.seen


def test_a_missing_interface_names_the_others(rig):
    rig.add_can("can1", usb_port="3-1:1.0")
    finding = check()
    assert finding.status == "fail"
    assert "no CAN interface named can0. This machine has can1 (driver gs_usb" in finding.seen
    assert check(interface="lo").status == "fail"


def test_with_no_ip_the_cause_is_given(bare):
    finding = check()
    assert finding.status == "fail"
    assert "`ip` is not on the PATH" in finding.seen
    assert "iproute2" in finding.fix


@pytest.mark.parametrize(
    "answer", [(1, "BusyBox multi-call binary"), (0, "1: lo"), (0, '[{"link_type": "can"}]')]
)
def test_an_ip_that_cannot_be_understood_fails(rig, answer):
    rig.set(broken={"ip": answer})
    finding = check()
    assert finding.status == "fail"
    assert "iproute2" in finding.fix


def test_an_ip_that_hangs_is_worth_another_try(rig, monkeypatch):
    rig.write_program("ip", [sys.executable, "-c", "import time; time.sleep(60)"])
    monkeypatch.setattr("robofeed.hardware.programs.PATIENCE", 0.05)
    with pytest.raises(PassingFault, match="no answer"):
        check()


def test_activate_can_gives_the_reading_or_the_reason(rig):
    rig.add_can("can0", up=False)
    link = activate_can("can0", 250_000)
    assert (link.active, link.bitrate) == (True, 250_000)
    rig.set_can("can0", each_look={"received": 1})
    with pytest.raises(RobofeedError, match="carrying traffic"):
        activate_can("can0")
    assert activate_can("can0", interrupt_traffic=True).bitrate == 1_000_000


@pytest.mark.parametrize("name", ["", "can0; true", "-h", "..", "a/b", "can0\n", "c" * 16, "a,b"])
def test_a_bad_name_reaches_no_program(bare, name):
    for function in (can_status, activate_can):
        with pytest.raises(UsageError, match="not an interface name"):
            function(name)


@pytest.mark.parametrize(
    "wrong", [{"bitrate": 0}, {"listen": True}, {"usb_port": "left"}, {"serial": 12e3}], ids=str
)
def test_bad_settings_name_their_key(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        check_settings(CanBus, {"interface": "can0", **wrong}, "profile")


def test_a_serial_number_may_be_all_digits():
    assert CanBus(interface="can0", serial=20751234).serial == "20751234"


def test_the_real_kernel_lists_no_other_interface_as_can(real_ip):
    assert "lo" not in read_links()


def test_vcan_is_activated_in_the_real_kernel(real_ip, in_new_network):
    script = f"""
        import json, subprocess, sys
        from robofeed.hardware.can import check_can
        from robofeed.hardware.settings import CanBus

        if subprocess.run([{real_ip!r}, "link", "add", "vcan0", "type", "vcan"]).returncode:
            sys.exit(77)
        bus = CanBus(interface="vcan0")
        listening = CanBus(interface="vcan0", listen=0.1)
        findings = [check_can(bus, dry_run=True), check_can(bus), check_can(listening)]
        print(json.dumps([finding.status for finding in findings]))
    """
    command = [*in_new_network, sys.executable, "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode == 77:
        pytest.skip(f"this kernel has no vcan: {result.stderr.strip()}")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == ["fail", "pass", "fail"]


def test_the_error_frames_of_gs_usb_do_not_pass_for_a_live_bus(rig):
    rig.add_can("can0", usb_port="1-2:1.0", each_look={"received": 2, "error_warnings": 2})
    finding = check(listen=0.01)
    assert finding.status == "fail" and "only error frames" in finding.seen
    rig.set_can("can0", each_look={"received": 50, "error_warnings": 2})
    finding = check(listen=0.01)
    assert finding.status == "warn" and "errors rose" in finding.seen
