import os
import shutil
import subprocess
import sys

import pynvml
import pytest

from robofeed.errors import PassingFault, RobofeedError, UsageError
from robofeed.hardware import Gpu, GpuProcess, idle_gpus, list_gpus, smi
from robofeed.hardware.gpus import check_gpus
from robofeed.hardware.settings import Gpus
from tests.hardware.library import RESERVED

ERRORS = {
    name.removeprefix("NVML_ERROR_"): code
    for name, code in vars(pynvml).items()
    if name.startswith("NVML_ERROR_")
}
OLDER = {
    "nvmlDeviceGetMemoryInfo_v2": "nvmlDeviceGetMemoryInfo",
    "nvmlDeviceGetComputeRunningProcesses_v3": "nvmlDeviceGetComputeRunningProcesses_v2",
}
SOMEONE = 4_000_000


def check(count=1, window=0, **settings):
    return check_gpus(Gpus(count=count, window=window, **settings))


def test_every_fact_is_read(gpu_rig):
    processes = [[SOMEONE, 9000], [SOMEONE + 1, "[N/A]"]]
    first = gpu_rig.add_gpu(name="A, B", utilisation=63, used=9100, processes=processes)
    second = gpu_rig.add_gpu(name="H100", total=81559)
    jobs = (GpuProcess(SOMEONE, 9000), GpuProcess(SOMEONE + 1, None))
    assert list_gpus() == [
        Gpu(0, first, "A, B", 63, 9100, 15464, 24564, jobs),
        Gpu(1, second, "H100", 0, 3, 81556, 81559, ()),
    ]


@pytest.mark.parametrize(
    ("gpu", "status", "seen"),
    [
        ({"utilisation": 9, "used": 1023}, "pass", "is idle: 9% utilisation, 1,023 of 24,564 MiB"),
        ({"utilisation": 10}, "warn", "is busy: 10% utilisation"),
        ({"utilisation": [0, 80, 0]}, "warn", "is busy: 80% utilisation"),
        ({"utilisation": [0, 0, 80]}, "warn", "is busy: 80% utilisation"),
        ({"used": 300, "processes": [[SOMEONE, 290]]}, "warn", f"process {SOMEONE}"),
        ({"used": 1024}, "warn", "is busy: 0% utilisation, 1,024 of"),
        ({"mig": True}, "fail", "is unknown: MIG is on"),
    ],
)
def test_what_counts_as_idle(gpu_rig, gpu, status, seen):
    gpu_rig.add_gpu(**gpu)
    finding = check(window=0.02)
    assert finding.status == status
    assert seen in finding.seen
    assert bool(finding.fix) == (status != "pass")


def test_a_spike_is_remembered_while_another_gpu_keeps_the_watch_going(nvml, rig):
    rig.add_gpu(utilisation=[0, 80, 0])
    calm = rig.add_gpu()
    assert [gpu.uuid for gpu in idle_gpus(window=0.05)] == [calm]


def test_the_limits_can_be_raised(nvml, rig):
    rig.add_gpu(utilisation=20, used=2000)
    assert check(idle_below=25).status == check(idle_below_mib=2048).status == "warn"
    assert check(idle_below=25, idle_below_mib=2048).status == "pass"
    with pytest.raises(UsageError, match="idle_below"):
        idle_gpus(idle_below=101)


def test_neither_this_process_nor_a_desktop_is_someone_elses_job(nvml, rig):
    rig.add_gpu(used=9000, processes=[[os.getpid(), 8990]])
    rig.add_gpu(used=400, processes=[[SOMEONE, 390]], drawing=[SOMEONE])
    rig.add_gpu(used=9000, processes=[[SOMEONE, 8990]], drawing=[SOMEONE])
    assert [gpu.index for gpu in idle_gpus(window=0)] == [0, 1]


@pytest.mark.parametrize(
    "function",
    [
        "nvmlInitWithFlags",
        "nvmlDeviceGetCount_v2",
        "nvmlDeviceGetHandleByIndex_v2",
        "nvmlDeviceGetUUID",
        "nvmlDeviceGetUtilizationRates",
        "nvmlDeviceGetMemoryInfo_v2",
        "nvmlDeviceGetComputeRunningProcesses_v3",
    ],
)
def test_no_error_of_nvml_makes_a_gpu_idle(nvml, rig, function):
    rig.add_gpu()
    assert len(ERRORS) > 20
    for code in ERRORS.values():
        nvml.errors = {function: code, OLDER.get(function, function): code}
        try:
            finding = check()
        except PassingFault as fault:
            assert fault.fix
        else:
            assert finding.status == "fail", code
            assert finding.fix


@pytest.mark.parametrize(
    ("function", "error", "seen", "fix"),
    [
        ("nvmlInitWithFlags", "DRIVER_NOT_LOADED", "driver is not loaded", "Install"),
        ("nvmlInitWithFlags", "LIB_RM_VERSION_MISMATCH", "differ in version", "Reboot"),
        ("nvmlInitWithFlags", "NO_PERMISSION", "no permission", "/dev/nvidia"),
        ("nvmlDeviceGetHandleByIndex_v2", "INSUFFICIENT_POWER", "power cable", "Attach"),
        ("nvmlDeviceGetHandleByIndex_v2", "IRQ_ISSUE", "interrupts", "Reboot"),
        ("nvmlDeviceGetUtilizationRates", "GPU_IS_LOST", "fallen off the bus", "Xid"),
        ("nvmlDeviceGetUtilizationRates", "NOT_SUPPORTED", "utilisation cannot be read", "Use a"),
    ],
)
def test_a_lasting_error_fails_with_its_cause(nvml, rig, function, error, seen, fix):
    rig.add_gpu()
    nvml.errors[function] = ERRORS[error]
    finding = check()
    assert finding.status == "fail"
    assert seen in finding.seen
    assert fix in finding.fix


@pytest.mark.parametrize("error", ["UNKNOWN", "TIMEOUT", "NOT_READY"])
@pytest.mark.parametrize("function", ["nvmlInitWithFlags", "nvmlDeviceGetUtilizationRates"])
def test_a_passing_error_is_raised_for_another_try(nvml, rig, function, error):
    rig.add_gpu()
    nvml.errors[function] = ERRORS[error]
    with pytest.raises(PassingFault):
        check()


def test_a_lost_gpu_does_not_hide_the_others(nvml, rig):
    rig.add_gpu()
    good = rig.add_gpu()
    nvml.errors["nvmlDeviceGetHandleByIndex_v2", 0] = ERRORS["GPU_IS_LOST"]
    assert [gpu.uuid for gpu in idle_gpus(window=0)] == [good]
    assert "GPU 0 is unknown" in check().seen
    assert (check().status, check(count=2).status) == ("pass", "fail")


def test_a_lost_gpu_that_is_named_by_uuid_is_reported_as_lost(nvml, rig, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", rig.add_gpu())
    nvml.errors["nvmlDeviceGetHandleByIndex_v2"] = ERRORS["GPU_IS_LOST"]
    assert "fallen off the bus" in check().seen


def test_an_old_driver_is_read_with_its_older_functions(nvml, rig):
    rig.add_gpu(used=3)
    nvml.absent = {*OLDER, "nvmlDeviceGetGraphicsRunningProcesses_v3", "nvmlDeviceGetMigMode"}
    assert [gpu.memory_used_mib for gpu in idle_gpus(window=0)] == [3 + RESERVED]


@pytest.mark.parametrize("cell", ["[N/A]", "[Not Supported]", "[GPU is lost]"])
@pytest.mark.parametrize("reading", ["utilisation", "used"])
def test_a_cell_that_nvidia_smi_cannot_fill_is_unknown(rig, reading, cell):
    rig.add_gpu(**{reading: cell})
    finding = check()
    assert finding.status == "fail"
    assert "is unknown" in finding.seen


@pytest.mark.parametrize(
    ("answer", "seen"),
    [
        ((9, "NVIDIA-SMI has failed"), "driver is not loaded"),
        ((6, "No devices were found"), "no GPU was found"),
        ((0, "Unable to determine the device handle"), "not a reading"),
    ],
)
def test_a_failing_nvidia_smi_fails_with_its_cause(rig, answer, seen):
    rig.set(broken={"nvidia-smi": answer})
    finding = check()
    assert finding.status == "fail"
    assert seen in finding.seen


def test_an_unknown_error_of_nvidia_smi_is_raised_for_another_try(rig):
    rig.set(broken={"nvidia-smi": [255, "Failed to initialize NVML: Unknown Error"]})
    with pytest.raises(PassingFault, match="Unknown Error"):
        check()


@pytest.mark.parametrize(
    ("allowed", "indices"),
    [
        ("2,0", [2, 0]),
        ("", []),
        ("-1", []),
        ("0,2,-1,1", [0, 2]),
        ("1,7,0", [1]),
        ("1,1", [1]),
        ("{2},{0}", [2, 0]),
        ("{1:.16}", [1]),
        ("GPU-", []),
        ("MIG-1234", [None]),
    ],
)
def test_cuda_visible_devices_is_respected(nvml, rig, monkeypatch, allowed, indices):
    uuids = [rig.add_gpu() for _ in range(3)]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed.format(*uuids))
    assert [gpu.index for gpu in list_gpus()] == indices
    assert [gpu.index for gpu in idle_gpus(window=0)] == [i for i in indices if i is not None]
    assert len(list_gpus(visible_only=False)) == 3
    finding = check(count=3)
    assert finding.status == "fail"
    assert "CUDA_VISIBLE_DEVICES is" in finding.seen


def test_indices_on_a_machine_of_unlike_gpus_are_a_warning(nvml, rig, monkeypatch):
    rig.add_gpu(name="slow")
    rig.add_gpu(name="fast")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "CUDA_DEVICE_ORDER" in check().fix
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert check().status == "pass"


def test_a_count_of_zero_touches_no_driver(nvml):
    assert (check(count=0).status, nvml.calls) == ("pass", 0)


def test_with_no_driver_the_cause_is_given(bare):
    finding = check()
    assert finding.status == "fail"
    assert "library is not installed" in finding.seen
    assert "count: 0" in finding.fix
    with pytest.raises(RobofeedError, match="not installed"):
        list_gpus()


def test_settings_load_nothing_heavy_and_the_rest_loads_no_framework():
    script = """
import sys, robofeed.hardware.settings
assert not {"pynvml", "numpy", "robofeed.hardware.links"} & set(sys.modules)
from robofeed.hardware import *
import robofeed.hardware.gpus, robofeed.hardware.leases
assert not {"prefect", "torch", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_real_gpu_reads_the_same_both_ways():
    program = shutil.which("nvidia-smi")
    if not program or subprocess.run([program, "-L"], capture_output=True).returncode:
        pytest.skip("this machine has no NVIDIA GPU")
    ours, theirs = list_gpus(visible_only=False), smi.read_gpus(program)
    assert [(g.index, g.uuid, g.name) for g in ours] == [(g.index, g.uuid, g.name) for g in theirs]
    for one, other in zip(ours, theirs, strict=True):
        assert one.memory_total_mib == pytest.approx(other.memory_total_mib, abs=1)


def test_gb10_shares_the_machine_s_memory(gpu_rig):
    uuid = gpu_rig.add_gpu(name="NVIDIA GB10", used="[N/A]", total="[N/A]")
    assert check().status == "pass"
    gpu_rig.set_gpu(uuid, processes=[[SOMEONE, 9000]])
    (gpu,) = list_gpus()
    assert (gpu.fault, gpu.memory_used_mib) == (None, 9000)
    assert gpu.memory_total_mib == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    assert check().status == "warn"
