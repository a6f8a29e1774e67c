"""Join the actions of several steps into one, as a stride or a lower rate does."""

from collections.abc import Iterable

import numpy as np

from robofeed.images.frames import Array
from robofeed.recipes import rotations
from robofeed.recipes.spans import Span


def sum_deltas(values: Array, spans: Iterable[Span], starts: Array, stops: Array) -> Array:
    """Take the rows `starts` of [T, D], with each delta summed up to the row before `stops`.

    Rotations compose as R₁·R₂·…, each in the frame that the one before it reaches. The result is
    float64 if there is a delta.
    """
    taken = values.take(starts, axis=0)
    if not (deltas := [span for span in spans if span.kind == "delta"]):
        return taken
    taken = taken.astype(np.float64)
    for offset in range(1, int(np.max(stops - starts, initial=0))):
        within = starts + offset < stops
        more, total = values[starts[within] + offset], taken[within]
        for span in deltas:
            at = np.s_[:, span.start : span.stop]
            if span.rotation:
                total[at] = rotations.compose(total[at], more[at], span.rotation)
            else:
                total[at] += more[at]
        taken[within] = total
    return taken
