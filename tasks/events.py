"""The Prefect events that a lab can build automations on. docs/prefect.md lists them."""

from typing import Any

from prefect.events import emit_event

from robofeed.profile import Profile
from robofeed.support.console import printable
from robofeed.training.starvation import DryWatch


def emit(event: str, profile: str, message: str, **facts: Any) -> None:
    name = printable(profile)
    emit_event(
        f"robofeed.{event}",
        {"prefect.resource.id": f"robofeed.profile.{name}", "prefect.resource.name": name},
        payload={"message": printable(message), **facts},
    )


def dry_buffer_alarm(profile: Profile) -> DryWatch:
    message = f"{profile.buffer_folder}: the buffer has run dry, and the trainer is waiting."
    return DryWatch(profile.buffer_folder, lambda: emit("buffer.dry", profile.name, message))
