"""Python recipe steps: built-in ones, and plug-ins from entry points."""

from collections.abc import Callable
from copy import deepcopy
from functools import cache

import numpy as np

from robofeed.errors import UsageError, suggest
from robofeed.formats.base import Recording
from robofeed.images.frames import Array
from robofeed.recipes.linkages import crank_angle
from robofeed.recipes.model import PlugIn

GROUP = "robofeed.steps"
_OUR_OWN: dict[str, Callable[..., object]] = {"crank_angle": crank_angle}


def apply_step(recording: Recording, key: str, plug_in: PlugIn, values: Array) -> Array:
    """Call a step on [rows, columns], and check that it returns as many rows."""
    step, what = _load(plug_in.name), f"the step '{plug_in.name}'"
    fix = "Correct the step, or its `options` in the recipe."
    try:
        # Copies, as a reader may keep its arrays and a recipe serves many episodes.
        result = np.asarray(step(values.copy(), **deepcopy(plug_in.options)))
    except Exception as error:
        raise recording.fault(f"{what} failed on '{key}' with {error!r}", fix) from error
    if result.dtype.kind not in "biuf" or result.ndim != 2 or len(result) != len(values):
        raise recording.fault(
            f"{what} made {result.dtype} {list(result.shape)} of '{key}', "
            f"not numbers of the shape [{len(values)}, columns]",
            fix,
        )
    return result


@cache
def _load(name: str) -> Callable[..., object]:
    if name in _OUR_OWN:
        return _OUR_OWN[name]
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    offered = entry_points(group=GROUP)
    targets = {point.value: point for point in offered.select(name=name)}
    if not targets:
        raise UsageError(
            f"The recipe applies the step '{name}', which no installed package offers.",
            fix=f"Install the package that has it in the entry-point group '{GROUP}'. "
            + suggest(name, sorted({*offered.names, *_OUR_OWN})),
        )
    if len(targets) > 1:
        raise UsageError(
            f"The step '{name}' is offered more than once: {', '.join(sorted(targets))}.",
            fix="Uninstall all but one of those packages.",
        )
    [(target, point)] = targets.items()
    try:
        step: Callable[..., object] = point.load()
    except Exception as error:
        raise UsageError(
            f"The step '{name}' ({target}) does not load: {error!r}.",
            fix="Repair or reinstall its package.",
        ) from error
    return step
