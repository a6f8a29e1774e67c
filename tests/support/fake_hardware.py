"""A make-believe rig: `ip`, `sudo` and `nvidia-smi` as programs on the PATH, over one state file.

    rig = FakeRig(tmp_path).install(monkeypatch)    # or give `rig.env()` to a subprocess
    rig.add_can("can0", up=False)
    uuid = rig.add_gpu(utilisation=95)
    rig.set_gpu(uuid, utilisation=0)
    rig.set(privilege="password")
    rig.changes                                     # what was done to the interfaces

The programs are this file, run as a script, so it imports only the standard library.
"""

import errno
import fcntl
import json
import os
import sys
from contextlib import contextmanager

# As <linux/can/netlink.h> numbers them and `ip` spells them.
STATES = ["ERROR-ACTIVE", "ERROR-WARNING", "ERROR-PASSIVE", "BUS-OFF", "STOPPED", "SLEEPING"]
CAN = {
    "kind": "can",
    "up": True,
    "state": "ERROR-ACTIVE",
    "bitrate": 1_000_000,
    "modes": [],
    "tx_errors": 0,  # None for a driver with no counters
    "rx_errors": 0,
    "bus_errors": 0,
    "error_warnings": 0,
    "received": 0,
    "sent": 0,
    "each_look": {},  # what each reading adds while it is up, such as {"received": 100}
    "offered": None,  # a fixed list of bitrates
    "clock_error": 0,  # added to a bitrate that is set
    "state_when_started": "ERROR-ACTIVE",
    "refusal": 0,  # the errno with which it refuses to come up
}
GPU = {
    "name": "NVIDIA GeForce RTX 4090",
    "utilisation": 0,  # a list gives one value a reading, and stays at its last
    "used": 3,
    "total": 24564,
    "processes": [],  # [pid, MiB]
    "drawing": [],  # pids
    "mig": False,
}


class FakeRig:
    def __init__(self, folder):
        self.folder = folder / "rig"
        self.bin, self.sysfs = self.folder / "bin", self.folder / "sys/class/net"
        self.file = self.folder / "state.json"
        self.bin.mkdir(parents=True)
        self.sysfs.mkdir(parents=True)
        # `privilege` is "root", "sudo" (no password) or "password". `broken` maps the name of a
        # program to the exit status and the text with which it answers everything.
        state = {"links": {}, "gpus": [], "changes": [], "privilege": "root", "broken": {}}
        self.file.write_text(json.dumps(state))
        for name in ("ip", "sudo", "nvidia-smi"):
            self.write_program(name, [sys.executable, "-IS", __file__, self.file, name])
        # Loading this fails, so a machine with a real driver falls back to the fake nvidia-smi too.
        (self.bin / "libnvidia-ml.so.1").touch()

    def write_program(self, name, command):
        import shlex

        (self.bin / name).write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        (self.bin / name).chmod(0o755)

    def env(self):
        """The environment of a subprocess that should see this rig and no other."""
        env = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
        for name in ("PATH", "LD_LIBRARY_PATH"):
            env[name] = os.pathsep.join(filter(None, [str(self.bin), env.get(name)]))
        return env

    def install(self, monkeypatch):
        """Make this process and its children see this rig."""
        import pynvml

        def no_library():
            raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

        for name in ("PATH", "LD_LIBRARY_PATH"):
            monkeypatch.setenv(name, self.env()[name])
        for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(pynvml, "_LoadNvmlLibrary", no_library)
        monkeypatch.setattr("robofeed.hardware.links.SYSFS", self.sysfs)
        return self

    def set(self, **values):
        with editing(self.file) as state:
            _update(state, values)

    def add_can(self, name, *, usb_port=None, serial=None, **values):
        """Add an interface. Its adapter is seen only in this process, where sysfs is replaced."""
        if not values.get("up", True):
            values = {"state": "STOPPED", "bitrate": 0, **values}
        with editing(self.file) as state:
            index = 100 + len(state["links"])
            state["links"][name] = _update({**CAN, "index": index}, values)
        (self.sysfs / name).mkdir()
        (self.sysfs / name / "ifindex").write_text(f"{index}\n")
        if usb_port:
            device = self.folder / "sys/devices/usb1" / usb_port.partition(":")[0] / usb_port
            driver = self.folder / "sys/bus/usb/drivers/gs_usb"
            device.mkdir(parents=True)
            driver.mkdir(parents=True, exist_ok=True)
            (device / "driver").symlink_to(driver)
            (self.sysfs / name / "device").symlink_to(device)
            if serial:
                (device.parent / "serial").write_text(f"{serial}\n")

    def set_can(self, name, **values):
        with editing(self.file) as state:
            _update(state["links"][name], values)

    def add_gpu(self, **values):
        """Add a GPU and give its UUID, which is new each time, as leases span the machine."""
        import uuid

        gpu = _update({**GPU, "uuid": f"GPU-{uuid.uuid4()}"}, values)
        with editing(self.file) as state:
            state["gpus"].append(gpu)
        return gpu["uuid"]

    def set_gpu(self, uuid, **values):
        with editing(self.file) as state:
            _update(next(gpu for gpu in state["gpus"] if gpu["uuid"] == uuid), values)

    @property
    def changes(self):
        """Each change that the kernel accepted, such as "sudo can0 up 1000000"."""
        with editing(self.file) as state:
            return state["changes"]


def _update(record, values):
    assert values.keys() <= record.keys(), f"unknown keys in {values}"
    record.update(values)
    return record


@contextmanager
def editing(file):
    with open(file, "r+") as opened:
        fcntl.flock(opened, fcntl.LOCK_EX)
        state = json.load(opened)
        yield state
        opened.seek(0)
        opened.write(json.dumps(state))
        opened.truncate()


def look_at_links(state):
    """Let time pass on each interface, and give them all."""
    for link in state["links"].values():
        for counter, step in link["each_look"].items():
            link[counter] += step * link["up"]
    return state["links"]


def look_at_utilisation(gpu):
    values = gpu["utilisation"]
    if not isinstance(values, list):
        return values
    return values.pop(0) if len(values) > 1 else values[0]


def change_link(state, name, *, up, bitrate=None, sudo=False):
    """Apply one request by the kernel's rules for a CAN device, and give its errno."""
    if state["privilege"] != "root" and not sudo:
        return errno.EPERM
    if name not in state["links"]:
        return errno.ENODEV
    link = state["links"][name]
    if bitrate is not None:
        if link["kind"] != "can":
            return errno.EOPNOTSUPP
        if link["up"]:
            return errno.EBUSY
        if link["offered"] and bitrate not in link["offered"]:
            return errno.EINVAL
        link["bitrate"] = bitrate + link["clock_error"]
    if up and link["refusal"]:
        return link["refusal"]
    if up and link["kind"] == "can" and not link["bitrate"]:
        return errno.EINVAL
    if up != link["up"]:
        link.update(up=up, state=link["state_when_started"] if up else "STOPPED")
    words = ["sudo" if sudo else None, name, "up" if up else "down", bitrate]
    state["changes"].append(" ".join(str(word) for word in words if word))
    return 0


def _describe_link(name, link):
    on_bus = link["up"] and link["state"] != "BUS-OFF"
    flags = ["UP", "LOWER_UP"] if on_bus else ["NO-CARRIER", "UP"] if link["up"] else []
    described = {
        "ifindex": link["index"],
        "ifname": name,
        "flags": ["NOARP", *flags],
        "link_type": "can",
        "stats64": {"rx": {"packets": link["received"]}, "tx": {"packets": link["sent"]}},
    }
    if link["kind"]:
        described["linkinfo"] = {"info_kind": link["kind"]}
    if link["kind"] == "can":
        data = {"state": link["state"], "ctrlmode": link["modes"], "restart_ms": 0}
        if link["tx_errors"] is not None:
            data["berr_counter"] = {"tx": link["tx_errors"], "rx": link["rx_errors"]}
        if link["offered"]:
            data.update(bittiming_bitrate=link["bitrate"], bitrate_const=link["offered"])
        elif link["bitrate"]:
            data["bittiming"] = {"bitrate": link["bitrate"]}
        history = {"bus_error": link["bus_errors"], "bus_off": int(link["state"] == "BUS-OFF")}
        history["error_warning"] = link["error_warnings"]
        described["linkinfo"].update(info_data=data, info_xstats=history)
    return described


def _ip(state, arguments, sudo=False):
    match arguments:
        case ["-json", "-details", "-statistics", "link", "show"]:
            links = [_describe_link(*item) for item in look_at_links(state).items()]
            print(json.dumps([{"ifindex": 1, "ifname": "lo", "link_type": "loopback"}, *links]))
            return 0
        case ["link", "set", "dev", name, "up" | "down" as wanted]:
            code = change_link(state, name, up=wanted == "up", sudo=sudo)
        case ["link", "set", "dev", name, "up", "type", "can", "bitrate", bitrate]:
            code = change_link(state, name, up=True, bitrate=int(bitrate), sudo=sudo)
        case _:
            sys.exit(f"the fake ip does not know {arguments}")
    if code:
        print(f"RTNETLINK answers: {os.strerror(code)}", file=sys.stderr)
    return 2 if code else 0


def _sudo(state, arguments):
    if arguments[0] != "-n":
        sys.exit("the real program would now wait for a password")
    if state["privilege"] == "password":
        sys.exit("sudo: a password is required")
    assert os.path.basename(arguments[1]) == "ip"
    return _ip(state, arguments[2:], sudo=True)


def _nvidia_smi(state, arguments):
    query, layout = arguments
    assert layout == "--format=csv,noheader,nounits"
    subject, fields = query.split("=")
    if not state["gpus"]:
        print("No devices were found")
        return 6
    rows = []
    for index, gpu in enumerate(state["gpus"]):
        if subject == "--query-compute-apps":
            rows += [
                {"gpu_uuid": gpu["uuid"], "pid": pid, "used_gpu_memory": used}
                for pid, used in gpu["processes"]
            ]
            continue
        assert subject == "--query-gpu"
        known = isinstance(gpu["used"], int)
        rows.append(
            {
                "index": index,
                "uuid": gpu["uuid"],
                "name": gpu["name"],
                "mig.mode.current": "Enabled" if gpu["mig"] else "[N/A]",
                "utilization.gpu": "[N/A]" if gpu["mig"] else look_at_utilisation(gpu),
                "memory.used": gpu["used"],
                "memory.free": gpu["total"] - gpu["used"] if known else gpu["used"],
                "memory.total": gpu["total"],
            }
        )
    for row in rows:
        print(", ".join(str(row[field]) for field in fields.split(",")))
    return 0


def _main(file, program, *arguments):
    with editing(file) as state:
        if program in state["broken"]:
            status, text = state["broken"][program]
            print(text)
            return status
        return {"ip": _ip, "sudo": _sudo, "nvidia-smi": _nvidia_smi}[program](state, arguments)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
