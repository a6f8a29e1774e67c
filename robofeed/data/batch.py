"""Work through a mixture's datasets so that one that fails does not stop the others."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from robofeed.data.mixture import DatasetSpec
from robofeed.errors import RobofeedError, RunFailed, explain_os_error

Result = TypeVar("Result")
_log = logging.getLogger(__name__)


@dataclass
class Outcomes(Generic[Result]):
    """What became of each dataset, by its name."""

    done: dict[str, Result] = field(default_factory=dict)
    failed: dict[str, RobofeedError] = field(default_factory=dict)

    def raise_if_failed(self, result: object = None) -> None:
        if self.failed:
            total = len(self.done) + len(self.failed)
            summary = f"{len(self.failed)} of {total} datasets failed: {', '.join(self.failed)}."
            raise RunFailed(summary, self.failed.values(), result)


def for_each_dataset(
    specs: Sequence[DatasetSpec], work: Callable[[DatasetSpec], Result]
) -> Outcomes[Result]:
    """Do the work on each dataset in turn, and name a failure as soon as it is final."""
    outcomes: Outcomes[Result] = Outcomes()
    for spec in specs:
        try:
            outcomes.done[spec.name] = work(spec)
        except (RobofeedError, OSError) as error:
            fault = explain_os_error(error) if isinstance(error, OSError) else error
            outcomes.failed[spec.name] = fault
            _log.error("%s", fault)
    return outcomes
