"""Which actions statistics count, given a profile's `sample` and the command's flags."""

from typing import Any

from robofeed.data.table import ReadOptions
from robofeed.profile import SampleSettings
from robofeed.stats.options import Options


def counted_as(settings: SampleSettings, options: Options) -> SampleSettings:
    """Give the settings whose chunks are counted. `delta` and `horizon` overrule the profile."""
    mode = "absolute" if options.delta else settings.action_mode
    whole = mode != "absolute" and options.horizon == 1
    length = settings.action_chunk if whole else options.horizon
    return settings.model_copy(update={"action_mode": mode, "action_chunk": length})


def meaning(counted: SampleSettings, reading: ReadOptions | None = None) -> dict[str, Any]:
    """Record, under `sample`, the settings that change the actions. Empty if there are none."""
    keys = {"action_stride"}
    if counted.action_mode != "absolute":
        keys |= {"action_mode", "action_chunk", "absolute_dims"}
    sample = counted.model_dump(mode="json", include=keys)
    if reading and sample:  # A recipe's own record leaves its kinds out.
        kinds = [piece.kind for piece in reading.recipe.action or ()]
        sample |= {"kinds": kinds} if any(kinds) else {}
    return {"sample": sample} if sample else {}
