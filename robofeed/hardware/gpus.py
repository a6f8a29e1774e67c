"""Check that the machine has the GPUs that a profile asks for."""

from robofeed.errors import PassingFault, RobofeedError, combine_faults
from robofeed.hardware.driver import open_driver, order_is_in_doubt
from robofeed.hardware.findings import Finding
from robofeed.hardware.idle import shortage, watch
from robofeed.hardware.settings import Gpus


def check_gpus(settings: Gpus) -> Finding:
    """Pass if enough GPUs are idle, warn if some are busy, fail if too few are usable."""
    if settings.count == 0:
        return Finding("GPUs", "pass", "None is asked for.")
    try:
        with open_driver() as read:
            verdicts = watch(read, settings)
            in_doubt = order_is_in_doubt(read())
    except PassingFault:
        raise
    except RobofeedError as fault:
        return Finding("GPUs", "fail", fault.message, fault.fix)
    if lack := shortage(verdicts, settings.count):
        return Finding("GPUs", "fail", lack.message, lack.fix)
    idle = sum(verdict.state == "idle" for verdict in verdicts)
    lines = [f"{idle} idle of {len(verdicts)}; {settings.count} needed.", *map(str, verdicts)]
    if sum(verdict.state != "unknown" for verdict in verdicts) < settings.count:
        faults = [verdict.gpu.fault for verdict in verdicts if verdict.gpu.fault]
        raise PassingFault("\n".join(lines), fix=combine_faults(faults).fix if faults else "")
    fixes = []
    if idle < settings.count:
        fixes.append(
            f"`train` waits up to {settings.timeout:g} s for them. If it is only a desktop that "
            "keeps one busy, raise `idle_below` or `idle_below_mib`."
        )
    if in_doubt:
        lines.append(
            "The GPUs differ, so CUDA may number them otherwise; "
            "CUDA_VISIBLE_DEVICES was read with the numbers of nvidia-smi."
        )
        fixes.append("Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or list UUIDs in CUDA_VISIBLE_DEVICES.")
    return Finding("GPUs", "warn" if fixes else "pass", "\n".join(lines), " ".join(fixes))
