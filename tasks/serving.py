"""Serve the deployments that deployments/prefect.yaml describes, from this process."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import copy_context
from pathlib import Path
from typing import Any

import yaml
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.deployments.runner import RunnerDeployment
from prefect.flows import load_flow_from_entrypoint
from prefect.runner import Runner
from prefect.types.entrypoint import EntrypointType

from robofeed.profile import load_profile
from robofeed.tasks.reports import report_ended_runs

DEPLOYMENTS = Path(__file__).parent.parent / "deployments" / "prefect.yaml"

_POLL_SECONDS = 2
_REPORT_SECONDS = 30
_RUNS_AT_ONCE = 16


def serve(profiles: Mapping[str, str], *, on_ready: Callable[[list[str]], None]) -> None:
    """Serve the shipped deployments, and every flow on each of `profiles`, until interrupted.

    Runs start in this process's working directory, wherever they are asked for from.
    """

    async def run() -> None:
        runner = Runner("robofeed", query_seconds=_POLL_SECONDS, limit=_RUNS_AT_ONCE)
        for deployment in deployments:
            await runner.aadd_deployment(deployment)
        on_ready([deployment.full_name for deployment in deployments])
        threading.Thread(target=copy_context().run, args=(_report,), daemon=True).start()
        await runner.start()

    described = [*_described(profiles), *_ingests(profiles)]
    deployments = list(map(_deployment, described))
    asyncio.run(run())


def _report() -> None:
    """Keep looking for jobs that have outlived their flows."""
    while True:
        report_ended_runs()
        time.sleep(_REPORT_SECONDS)


def _described(profiles: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    for shipped in yaml.safe_load(DEPLOYMENTS.read_bytes())["deployments"]:
        if shipped["name"] not in profiles:
            yield shipped
        if shipped["name"] == "pretrain":
            for name, file in profiles.items():
                own = {"name": name, "parameters": {"profile": file}, "tags": ["robofeed", name]}
                yield {**shipped, **own}


def _ingests(profiles: Mapping[str, str]) -> Iterator[dict[str, Any]]:
    """Describe a scheduled `ingest` for each served profile that asks for one."""
    for name, file in {"pretrain": "pretrain", "finetune": "finetune", **profiles}.items():
        if settings := load_profile(file).ingest:
            yield {
                "name": name,
                "entrypoint": "robofeed.flows.ingest.ingest",
                "description": "Convert new recordings, and update the statistics.",
                "tags": ["robofeed", name],
                "parameters": {"profile": file},
                # A round that falls due during a long one is dropped, not queued.
                "concurrency_limit": ConcurrencyLimitConfig(
                    limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
                ),
                "interval": settings.every,
            }


def _deployment(described: dict[str, Any]) -> RunnerDeployment:
    return RunnerDeployment.from_flow(
        load_flow_from_entrypoint(described["entrypoint"]),
        name=described["name"],
        description=described["description"],
        tags=described["tags"],
        parameters=described["parameters"],
        concurrency_limit=described["concurrency_limit"],
        interval=described.get("interval"),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
