"""NVML's C functions for the GPUs of a FakeRig, for the real `pynvml` to call."""

import ctypes

import pynvml

from tests.support.fake_hardware import editing, look_at_utilisation

MIB = 2**20
RESERVED = 500


class Library:
    """`errors` maps a function's name, or its name and a GPU's index, to what it returns."""

    def __init__(self, rig):
        self.rig = rig
        self.errors = {}
        self.absent = set()
        self.users = 0
        self.calls = 0

    def __getattr__(self, name):
        if name in self.absent or not name.startswith("nvml"):
            raise AttributeError(name)
        if name == "nvmlErrorString":
            return lambda code: f"error {code}".encode()
        function = getattr(self, "_" + name.removeprefix("nvml").removeprefix("DeviceGet"))

        def call(*arguments):
            self.calls += 1
            arguments = [getattr(argument, "_obj", argument) for argument in arguments]
            index = None
            if arguments and isinstance(arguments[0], pynvml.c_nvmlDevice_t):
                index = ctypes.cast(arguments[0], ctypes.c_void_p).value - 1
            elif "ByIndex" in name:
                index = arguments[0].value
            if code := self.errors.get((name, index)) or self.errors.get(name):
                return code
            if not self.users and name != "nvmlInitWithFlags":
                return pynvml.NVML_ERROR_UNINITIALIZED
            with editing(self.rig.file) as state:
                if index is None:
                    return function(state["gpus"], *arguments) or 0
                rest = arguments if "ByIndex" in name else arguments[1:]
                return function(state["gpus"][index], *rest) or 0

        return call

    def _InitWithFlags(self, gpus, flags):
        self.users += 1

    def _Shutdown(self, gpus):
        self.users -= 1

    def _Count_v2(self, gpus, count):
        count.value = len(gpus)

    def _HandleByIndex_v2(self, gpu, index, handle):
        ctypes.c_void_p.from_buffer(handle).value = index.value + 1

    def _UUID(self, gpu, text, size):
        text.value = gpu["uuid"].encode()

    def _Name(self, gpu, text, size):
        text.value = gpu["name"].encode()

    def _MigMode(self, gpu, current, pending):
        current.value = gpu["mig"]
        return 0 if gpu["mig"] else pynvml.NVML_ERROR_NOT_SUPPORTED

    def _UtilizationRates(self, gpu, rates):
        rates.gpu, rates.memory = look_at_utilisation(gpu), 77

    def _MemoryInfo_v2(self, gpu, memory):
        if gpu["total"] == "[N/A]":
            return pynvml.NVML_ERROR_NOT_SUPPORTED
        memory.total, memory.used = gpu["total"] * MIB, gpu["used"] * MIB
        memory.free = memory.total - memory.used
        return 0

    def _MemoryInfo(self, gpu, memory):
        self._MemoryInfo_v2({**gpu, "used": gpu["used"] + RESERVED}, memory)

    def _ComputeRunningProcesses_v3(self, gpu, count, found):
        return self._list(gpu["processes"], count, found)

    def _GraphicsRunningProcesses_v3(self, gpu, count, found):
        return self._list([(pid, 1) for pid in gpu["drawing"]], count, found)

    _ComputeRunningProcesses_v2 = _ComputeRunningProcesses_v3
    _GraphicsRunningProcesses_v2 = _GraphicsRunningProcesses_v3

    def _list(self, processes, count, found):
        room, count.value = count.value, len(processes)
        if room < len(processes):
            return pynvml.NVML_ERROR_INSUFFICIENT_SIZE
        for position, (pid, used) in enumerate(processes):
            found[position].pid = pid
            found[position].usedGpuMemory = used * MIB if isinstance(used, int) else 2**64 - 1
        return 0
