"""How the steps of a stage are run. A flow passes a runner that makes each step a Prefect task."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from robofeed.data.mixture import relisting_on_fault
from robofeed.data.spec import DatasetSpec
from robofeed.errors import RobofeedError, RunFailed, explain_os_error
from robofeed.profile import Profile, ProfileSource, load_profile
from robofeed.support import console
from robofeed.support.text import Table
from robofeed.support.workers import Progress, retry_dataset

Result = TypeVar("Result")
_log = logging.getLogger(__name__)


@dataclass
class Outcomes(Generic[Result]):
    """The result or the fault of each dataset, by its name."""

    done: dict[str, Result] = field(default_factory=dict)
    failed: dict[str, RobofeedError] = field(default_factory=dict)

    def raise_if_failed(self, result: object = None) -> None:
        if self.failed:
            total = len(self.done) + len(self.failed)
            summary = f"{len(self.failed)} of {total} datasets failed: {', '.join(self.failed)}."
            raise RunFailed(summary, self.failed.values(), result)


class Runner:
    """Runs steps in this process, with retries, and with progress on the terminal if asked."""

    def __init__(self, *, show_progress: bool = False) -> None:
        self._show_progress = show_progress

    def step(self, name: str, work: Callable[[], Result], *, retry: bool = True) -> Result:
        return retry_dataset(work) if retry else work()

    def progress(self, label: str, unit: str) -> AbstractContextManager[Progress | None]:
        return console.progress(label, unit) if self._show_progress else nullcontext()

    def cluster(self, profile: Profile, address: str | None) -> AbstractContextManager[None]:
        """Send the block's parallel work to a Dask cluster. Only a flow can."""
        return nullcontext()

    def note(self, message: str) -> None:
        """Add a line to a flow's log."""

    def publish(
        self, kind: str, name: str, tables: Iterable[Table], notes: Iterable[str] = ()
    ) -> None:
        """Show results in the Prefect UI."""

    def open_profile(
        self, source: ProfileSource, root: str | None = None, decisions: str | None = None
    ) -> Profile:
        """Load a profile, and generate the demo's episodes if it reads those."""
        profile = load_profile(source, root=root, decisions=decisions)
        if folder := profile.demo_data:
            from robofeed.demo.episodes import demo_notice, ensure_episodes

            _log.info("%s", demo_notice(profile), extra={"to_terminal": False})
            if not folder.exists():
                self.step("generate demo episodes", partial(ensure_episodes, folder))
        return profile

    def for_each_dataset(
        self,
        verb: str,
        specs: Sequence[DatasetSpec],
        work: Callable[[DatasetSpec, Progress | None], Result],
        unit: str = "episodes",
        then: Callable[[str, Result], None] | None = None,
    ) -> Outcomes[Result]:
        """Run a step for each dataset. One that fails is logged, and does not stop the others.

        `then(name, result)` follows each as a step that is not retried, as it may append to a file.
        """

        def attempt(spec: DatasetSpec) -> Result:
            with self.progress(f"{verb} {spec.name}", unit) as progress, relisting_on_fault(spec):
                return work(spec, progress)

        outcomes: Outcomes[Result] = Outcomes()
        for spec in specs:
            try:
                outcomes.done[spec.name] = self.step(f"{verb} {spec.name}", partial(attempt, spec))
                if then:
                    report = partial(then, spec.name, outcomes.done[spec.name])
                    self.step(f"report {spec.name}", report, retry=False)
            except (RobofeedError, OSError) as error:
                fault = explain_os_error(error) if isinstance(error, OSError) else error
                outcomes.done.pop(spec.name, None)
                outcomes.failed[spec.name] = fault
                _log.error("%s", fault)
        return outcomes
