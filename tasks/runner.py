"""The runner that a flow passes to its stage: each step becomes a task, with artifacts."""

import logging
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import TypeVar

from robofeed.data.runner import Runner
from robofeed.profile import Profile
from robofeed.support.text import Table
from robofeed.support.workers import DATASET_DELAYS, Progress
from robofeed.tasks import artifacts
from robofeed.tasks.cluster import using_cluster
from robofeed.tasks.policy import retried_task

Result = TypeVar("Result")
_log = logging.getLogger(__name__)


class TaskRunner(Runner):
    def step(self, name: str, work: Callable[[], Result], *, retry: bool = True) -> Result:
        run_name = name.replace("{", "{{").replace("}", "}}")  # Prefect formats it.
        as_task = retried_task(
            run_name, delays=DATASET_DELAYS if retry else (), name=name.split()[0]
        )
        return as_task(lambda: work())()

    def progress(self, label: str, unit: str) -> AbstractContextManager[Progress | None]:
        return artifacts.progress(label, unit)

    def cluster(self, profile: Profile, address: str | None) -> AbstractContextManager[None]:
        return using_cluster(profile, address)

    def note(self, message: str) -> None:
        _log.info("%s", message)

    def publish(
        self, kind: str, name: str, tables: Iterable[Table], notes: Iterable[str] = ()
    ) -> None:
        artifacts.publish(kind, name, tables, notes)


TASKS = TaskRunner()
