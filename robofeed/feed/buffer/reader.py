"""Draw decoded samples from a profile's shuffle buffer."""

import logging
import os
import socket
import time
import warnings
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import Any

from robofeed.data.ledgers import RUN_EPISODES
from robofeed.data.mixture import Mixture
from robofeed.errors import DataError, UsageError, explain_os_error
from robofeed.feed.batch import SampleDecoder
from robofeed.feed.buffer.activity import Activity, participants
from robofeed.feed.buffer.consumer import Consumer
from robofeed.feed.buffer.manifest import Manifest
from robofeed.feed.buffer.rdt import RdtLayout
from robofeed.feed.sample import Sample
from robofeed.feed.scaling import Normalize, load_scaling
from robofeed.profile import Profile
from robofeed.recipes.model import load_recipe
from robofeed.support.remote.paths import as_path

_UNDECODABLE_IN_A_ROW = 100
_LOOK_SECONDS = 30.0
_log = logging.getLogger(__name__)


class BufferReader:
    """One training job's view of a buffer, which must have been made for its profile."""

    def __init__(self, profile: Profile, normalize: Normalize) -> None:
        self._profile = profile
        self._manifest = Manifest.read(profile.buffer_folder)
        if mismatch := self._manifest.mismatch(profile):
            raise mismatch
        if self._manifest.foreign:  # The profile knows what RDT's producer does not record.
            shape = replace(self._manifest.shape, image_history=profile.sample.image_history)
            chunks = profile.buffer.num_chunks
            self._manifest = replace(self._manifest, shape=shape, num_chunks=chunks)
        scaling = load_scaling(Mixture(profile), normalize, self._manifest.shape)
        size, fit = profile.sample.image_size, profile.sample.image_fit
        self.decoder = SampleDecoder(self._manifest.shape, size, scaling, fit)
        self._job = _job_name()
        self._datasets = None
        if profile.frozen and not self._manifest.foreign:
            self._datasets = set(RUN_EPISODES.read(as_path(profile.frozen))[1]["datasets"])
        self._warned = False
        self._look_for_other_jobs()

    def draw(
        self, *, watch: bool, deliver: Callable[[Sample, int], Any] | None = None
    ) -> Generator[Any, None, None]:
        """Yield samples for ever, each as a dict or as what `deliver` makes of it and its number.

        With `watch`, also warn if another job is drawing.
        """
        deliver = deliver or self.decoder.decode
        looked = float("-inf") if watch else float("inf")
        buffer, failures = self._profile.buffer_folder, 0
        try:
            with Activity(buffer, "consumer", self._job) as activity:
                for draw, sample in self._consumer(activity):
                    if self._datasets and sample.dataset not in self._datasets:
                        continue  # Another refill has taken up a dataset that this run lacks.
                    if self._manifest.foreign:
                        self._check_window(sample)
                    try:
                        item = deliver(sample, draw)
                    except DataError as fault:
                        activity.counts["damaged"] += 1
                        if (failures := failures + 1) >= _UNDECODABLE_IN_A_ROW:
                            raise
                        _log.warning("%s The sample was dropped.", fault.message)
                        continue
                    failures = 0
                    if time.monotonic() - looked >= _LOOK_SECONDS:
                        looked = time.monotonic()
                        self._look_for_other_jobs()
                    yield item
        except OSError as error:
            raise explain_os_error(error, error.filename or buffer) from error

    def _consumer(self, activity: Activity) -> Consumer:
        profile, manifest = self._profile, self._manifest
        if not (
            manifest.foreign or Manifest.read(profile.buffer_folder).continues(manifest, profile)
        ):
            raise UsageError(
                f"{profile.buffer_folder}: the buffer was rebuilt for another profile after this "
                "job started.",
                fix="Start the job again.",
            )
        layout = manifest.open(profile.buffer_folder)
        if manifest.foreign and isinstance(layout, RdtLayout):
            recipes = {d.name: d.recipe or profile.recipe for d in profile.datasets}
            layout.rates = {
                name: load_recipe(recipe).control_hz or 0.0
                for name, recipe in recipes.items()
                if name and recipe
            }
        return Consumer(layout, profile.buffer, activity, foreign=manifest.foreign)

    def _check_window(self, sample: Sample) -> None:
        wanted = self._profile.sample
        found = {"state_history": len(sample.state), "action_chunk": len(sample.action)}
        for history in sample.frames.values():
            if len(history) != min(wanted.image_history, sample.step + 1):
                found["image_history"] = len(history)
        for key, length in found.items():
            if length != getattr(wanted, key):
                raise UsageError(
                    f"{self._profile.buffer_folder}: its samples were cut with a `sample.{key}` "
                    f"of {length}, and the profile's is {getattr(wanted, key)}.",
                    fix="Use the base.yaml that RDT's producer ran with as the profile.",
                )

    def _look_for_other_jobs(self) -> None:
        buffer = self._profile.buffer_folder
        live = () if self._warned else (p for p in participants(buffer, "consumer") if p.alive)
        if others := {participant.job for participant in live} - {self._job, ""}:
            self._warned = True
            warnings.warn(
                f"{buffer}: another training job ({min(others)}) is drawing from this buffer, and "
                "each takes samples from the other. Give each its own `buffer.path`.",
                stacklevel=3,
            )


def _job_name() -> str:
    """Name the training job, alike for all of its ranks."""
    for variable in ("ROBOFEED_RUN_DIR", "SLURM_JOB_ID"):
        if value := os.environ.get(variable):
            return value
    if "MASTER_ADDR" in os.environ:
        return f"{os.environ['MASTER_ADDR']}:{os.environ.get('MASTER_PORT', '')}"
    return f"process {os.getpid()} on {socket.gethostname()}"
