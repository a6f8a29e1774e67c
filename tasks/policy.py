"""How tasks and flows are made: what is retried, and how a run fails or is cancelled."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast
from uuid import UUID

from prefect import Flow, State, Task, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.runtime import flow_run
from prefect.states import Cancelled

from robofeed.errors import RobofeedError, explain_os_error, is_passing
from robofeed.support.workers import DATASET_DELAYS
from robofeed.tasks import logs
from robofeed.tasks.stopping import STOPPED, Stopped, watch_for_cancel

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

started_task_runs: set[UUID] = set()
"""Prefect records task runs late, so a server of our own is kept until it has these."""

_log = logging.getLogger(__name__)


def retried_task(
    run_name: str, *, delays: Sequence[float] = DATASET_DELAYS, name: str | None = None
) -> Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]:
    """Make a task that is tried again, with backoff, after a passing fault and no other."""

    def decorate(function: Callable[Parameters, Result]) -> Task[Parameters, Result]:
        @functools.wraps(function)
        def attempt(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            context = TaskRunContext.get()
            assert context is not None
            started_task_runs.add(context.task_run.id)
            try:
                return function(*args, **kwargs)
            except (OSError, RobofeedError) as error:
                fault = explain_os_error(error) if isinstance(error, OSError) else error
                tries = context.task_run.run_count
                if is_passing(fault) and tries <= len(delays):
                    _log.warning("%s Trying again in %g s.", fault.message, delays[tries - 1])
                if fault is error:
                    raise
                raise fault from error

        return task(
            name=name or function.__name__.replace("_", "-"),
            task_run_name=run_name,
            retries=len(delays),
            retry_delay_seconds=list(delays) or 0,
            retry_condition_fn=_failed_in_passing if delays else None,
            cache_policy=NO_CACHE,  # The library caches, by what is on the disk.
            persist_result=False,
        )(attempt)

    return decorate


def _failed_in_passing(task: Any, task_run: Any, state: State[Any]) -> bool:
    error = state.result(raise_on_failure=False)
    return isinstance(error, BaseException) and is_passing(error)


def pipeline_flow(name: str) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    """Make a flow that shows the library's log in the UI, and stops when it is cancelled there."""

    def decorate(function: Callable[Parameters, Result]) -> Flow[Parameters, Result]:
        @functools.wraps(function)
        def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            logs.send_to_runs()
            with logs.ending_with_the_fault(), watch_for_cancel() as is_cancelled:
                try:
                    result = function(*args, **kwargs)
                except Stopped:
                    if not is_cancelled():
                        return cast(Result, Cancelled(message=STOPPED))
                except (KeyboardInterrupt, RobofeedError):
                    if not is_cancelled():
                        raise
                except OSError as error:
                    raise explain_os_error(error) from error
                else:
                    if not is_cancelled():
                        return result
            return cast(Result, Cancelled(message="Cancelled from the UI or the API."))

        return flow(name=name, flow_run_name=lambda: _run_name(name), persist_result=False)(run)

    return decorate


def _run_name(flow: str) -> str:
    """Name a run by its data, unless it came from a form or a command that takes a name."""
    context = FlowRunContext.get()
    run = context.flow_run if context else None
    if run and run.deployment_id and not run.auto_scheduled:
        return run.name
    given = flow_run.parameters
    data = Path(given.get("resume") or given.get("path") or given.get("source") or given["profile"])
    return f"{flow} {data.parent.name if data.name == 'profile.yaml' else data.stem}"
