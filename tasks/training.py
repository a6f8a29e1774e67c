"""The tasks of `train`."""

import logging
import shlex
import signal
import time
from collections.abc import Sequence

from robofeed.data.mixture import Mixture, relisting_on_fault
from robofeed.errors import RunFailed
from robofeed.hardware.leases import lease_gpus
from robofeed.hardware.monitor import GpuMonitor
from robofeed.profile import Profile
from robofeed.tasks import artifacts
from robofeed.tasks.policy import retried_task
from robofeed.tasks.stopping import stop_requests
from robofeed.training.process import run_job
from robofeed.training.record import RunFolder
from robofeed.training.starvation import FeedWatch

_log = logging.getLogger(__name__)


@retried_task("record the data")
def record_data(folder: RunFolder, mixture: Mixture) -> None:
    with relisting_on_fault(mixture):
        folder.keep_data(mixture.datasets)


@retried_task("run the command", delays=())
def run_command(folder: RunFolder, profile: Profile, command: Sequence[str]) -> None:
    """Take GPUs and run the job. It is tried again only if the profile says so."""
    with stop_requests() as stop, lease_gpus(profile.preflight.gpus, stop=stop) as lease:
        environment = dict(folder.environment)
        if "count" in profile.preflight.gpus.model_fields_set:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(lease.uuids)
        _log.info("Running %s", shlex.join(command))
        started, feed = time.monotonic(), FeedWatch(profile, folder.path)
        with GpuMonitor(lease.uuids) as monitor:
            ending = run_job(
                command,
                environment=environment,
                log=folder.path / "log.txt",
                descriptors=lease.descriptors,
                should_stop=stop.is_set,
                tick=feed.tick,
            )
    monitor.save(folder.path)
    seconds = time.monotonic() - started
    verdict = feed.verdict(monitor.summary())
    folder.note(status=ending.status, seconds=round(seconds, 1), gpus=lease.uuids, feed=verdict)
    artifacts.publish("training", profile.name, [folder.table(monitor.summary())], [verdict])
    _log.info("%s", verdict)
    if ending.stopped:
        raise KeyboardInterrupt
    if ending.status:
        how = f"exited with status {ending.status}"
        if ending.status < 0:
            how = f"was killed by signal {-ending.status} ({signal.strsignal(-ending.status)})"
        summary = f"The training command {how}. Its output is in {folder.path / 'log.txt'}."
        raise RunFailed(summary, ["Its last lines:", *ending.last_lines])
