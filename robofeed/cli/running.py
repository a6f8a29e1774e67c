"""Run a flow from a command: check its profile, find a server, and show its result."""

import argparse
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from robofeed.errors import RunFailed, UsageError

if TYPE_CHECKING:
    from robofeed.data.runner import Runner
    from robofeed.profile import Profile

DEFAULT_PROFILE = "pretrain"

_log = logging.getLogger(__name__)


def wants_flow(options: argparse.Namespace, path: str | None) -> bool:
    """A command that is given a path answers at once, unless a flow is asked for."""
    from robofeed.support.remote.paths import check_no_secret

    for given in vars(options).values():  # Before any becomes a flow's parameter.
        check_no_secret(given)
    if path is not None and (options.profile or options.root):
        raise UsageError(
            "Give a path or a profile, not both.",
            fix="To run a profile on other data, use `--profile NAME --root FOLDER`.",
        )
    return path is None or bool(options.flow or getattr(options, "cluster", None))


def only_with_path(options: argparse.Namespace, *flags: str) -> None:
    if given := [flag for flag in flags if getattr(options, flag) is not None]:
        raise UsageError(
            f"--{given[0]} goes with a path.", fix=f"Set `{given[0]}` in the profile instead."
        )


def announce_profile(options: argparse.Namespace) -> "Profile":
    """Load the profile before Prefect, so that a mistake in it is told at once."""
    from robofeed.demo.episodes import demo_notice
    from robofeed.profile import load_profile

    decisions = getattr(options, "decisions", None)
    profile = load_profile(
        options.profile or DEFAULT_PROFILE, root=options.root, decisions=decisions
    )
    if profile.demo_data:
        _log.info("%s", demo_notice(profile))
    return profile


def prefect_session() -> AbstractContextManager[str | None]:
    """Let flows run in this block. Gives the configured server's URL, if one is used."""
    from robofeed.tasks.session import reporting

    return reporting()


def call_flow(name: str, options: argparse.Namespace, **overrides: Any) -> Any:
    """Call a flow with the flags that share its parameters' names."""
    from prefect.exceptions import CancelledRun

    from robofeed.tasks.stopping import STOPPED

    flow = getattr(import_module(f"robofeed.flows.{name}"), name)
    given = {**vars(options), "profile": options.profile or DEFAULT_PROFILE, **overrides}
    parameters = {k: given[k] for k in flow.parameters.properties if given.get(k) is not None}
    try:
        return flow(**parameters)
    except CancelledRun as cancelled:
        if str(cancelled) == STOPPED:
            raise KeyboardInterrupt from None
        raise RunFailed("The run was cancelled.") from None


def show_result(work: Callable[[], Any], show: Callable[[Any], None]) -> int:
    """Show what some work gives, or as much of it as was finished before it failed."""
    try:
        result = work()
    except RunFailed as failure:
        if failure.result:
            show(failure.result)
        raise
    show(result)
    return 0


def run_at_once(stage: Callable[["Runner"], Any], show: Callable[[Any], None]) -> int:
    """Run a stage in this process, without Prefect."""
    from robofeed.data.runner import Runner

    return show_result(lambda: stage(Runner(show_progress=True)), show)


def run_flow(name: str, options: argparse.Namespace, show: Callable[[Any], None]) -> int:
    with prefect_session():
        return show_result(lambda: call_flow(name, options), show)
