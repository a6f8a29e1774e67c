"""The episodes that a refill samples from, rescanned while its workers run."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import replace
from typing import NamedTuple

from robofeed.data.discovery import find_recordings
from robofeed.data.spec import DatasetSpec
from robofeed.errors import DataError, RobofeedError, explain_os_error
from robofeed.feed.buffer.folder import check_shape
from robofeed.feed.buffer.purpose import decisions_digest
from robofeed.feed.plan import Plan, make_plan
from robofeed.feed.source import SampleSource, open_source
from robofeed.profile import Profile
from robofeed.support.text import counted
from robofeed.support.workers import Progress

LOOK_SECONDS = 60.0
_LONGEST_SECONDS = 3600.0
_REST_A_LOOK = 200
"""The pause between scans, as a multiple of a scan's duration, so that idling is cheap."""
_log = logging.getLogger(__name__)


class _Listed(NamedTuple):
    source: SampleSource
    weight: float
    hint: str


Found = dict[str, _Listed]
"""By dataset."""


class Recordings:
    """A mixture's datasets, listed again from time to time. `shares` fixes which, and how much."""

    def __init__(
        self,
        profile: Profile,
        report: Callable[[Iterable[RobofeedError]], None],
        shares: Mapping[str, float] | None = None,
    ) -> None:
        self._shares = shares
        self._profile = profile
        self._report = report
        self._found: Found = {}
        self._decided = decisions_digest(profile)
        """Taken before the listing, so that an edit during it shows as a change."""
        self._plan: Plan | None = None
        self._look: Future[Found] | None = None
        self._due = time.monotonic() + LOOK_SECONDS

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = self._plan_of(self._found)
        return self._plan

    def add(
        self, spec: DatasetSpec, n_workers: int | None, progress: Progress | None
    ) -> SampleSource:
        self._found[spec.name] = self._list(spec, n_workers, progress)
        found = self._found[spec.name].source
        if found.too_short:
            short = counted(found.too_short, "episode")
            _log.warning("%s: left out %s under `sample.min_steps`.", spec.name, short)
        self._plan = None
        self._report(found.faults)
        return found

    def follow_decisions(self, n_workers: int | None) -> bool:
        """List every dataset anew if the decisions have changed since they were listed."""
        if (decided := decisions_digest(self._profile)) == self._decided:
            return False
        self._look = None
        found = self._list_all(n_workers)
        self._refuse_loss(found)
        self._found, self._plan, self._decided = found, self._plan_of(found), decided
        return True

    def has_new_decisions(self) -> bool:
        """A file that does not load may be in the middle of an edit; the next scan reports it."""
        try:
            return decisions_digest(self._profile) != self._decided
        except RobofeedError:
            return False

    def renew(self, n_workers: int | None) -> None:
        """List every dataset anew, now."""
        self._look = None
        found = self._list_all(n_workers)
        self._refuse_loss(found)
        self._adopt(found)

    def poll(self) -> bool:
        """Look for changes in the background, now and then. True when the plan has changed."""
        if self._look is None:
            if time.monotonic() >= self._due:
                self._look = Future()
                arguments = (self._look_around, self._look)
                threading.Thread(target=copy_context().run, args=arguments, daemon=True).start()
            return False
        if not self._look.done():
            return False
        look, self._look = self._look, None
        if look.exception() is None:
            self._refuse_loss(look.result())
        try:
            return self._adopt(look.result())
        except (OSError, RobofeedError) as error:
            # What is being recorded or copied, or does not fit, is no reason to starve a job.
            fault = explain_os_error(error) if isinstance(error, OSError) else error
            _log.warning("Going on without the new recordings: %s", fault)
            return False

    def _look_around(self, look: Future[Found]) -> None:
        started = time.monotonic()
        try:
            found = self._list_all(n_workers=1)
        except BaseException as error:  # noqa: BLE001 (raised again by `poll`)
            self._rest(started)
            look.set_exception(error)
        else:
            self._rest(started)
            look.set_result(found)

    def _rest(self, started: float) -> None:
        now = time.monotonic()
        self._due = now + min(_LONGEST_SECONDS, max(LOOK_SECONDS, _REST_A_LOOK * (now - started)))

    def _list_all(self, n_workers: int | None) -> Found:
        specs = find_recordings(self._profile)
        specs = [spec for spec in specs if self._shares is None or spec.name in self._shares]
        return {s.name: self._list(s, n_workers, None) for s in specs}

    def _list(self, spec: DatasetSpec, n_workers: int | None, progress: Progress | None) -> _Listed:
        table, known = spec.training(), self._found.get(spec.name)
        if known and not known.source.faults and known.hint == table.hint:
            return known
        source = open_source(table, self._profile.sample, n_workers=n_workers, progress=progress)
        return _Listed(source, spec.settings.weight, table.hint)

    def _plan_of(self, found: Found) -> Plan:
        weights = {name: listed.weight for name, listed in found.items()}
        plan = make_plan(self._profile, [found[name].source for name in sorted(found)], weights)
        if self._shares is None:
            return plan
        return replace(plan, shares=[self._shares[source.name] for source in plan.sources])

    def _refuse_loss(self, found: Found) -> None:
        if gone := self._found.keys() - found.keys():
            raise DataError(
                f"{self._profile.root}: the dataset '{min(gone)}' is gone, and without it the "
                "mixture would be another.",
                fix="Put it back, or start the refill again to go on without it.",
            )

    def _adopt(self, found: Found) -> bool:
        for listed in found.values():
            self._report(listed.source.faults)
        if _marks(found) == _marks(self._found):
            return False
        plan = self._plan_of(found)
        check_shape(self._profile, plan)
        self._found, self._plan = found, plan
        return True


def _marks(found: Found) -> dict[str, tuple[str, int]]:
    return {name: (listed.hint, len(listed.source.lengths)) for name, listed in found.items()}
