"""Recipe steps for linkage-driven grippers."""

import numpy as np

from robofeed.images.frames import Array


def crank_angle(
    positions: Array, *, crank: float, rod: float, low: float = 0, high: float = 1
) -> Array:
    """Convert slider positions to crank angles, by the law of cosines.

    The angle is in radians from the slide's perpendicular, rescaled so that `low` and `high`
    become 0 and 1. Unreachable positions are clamped.
    """
    reach = positions.astype(np.float64)
    sine = (reach + (crank - rod) * (crank + rod) / reach) / (2 * crank)
    angles: Array = (np.arcsin(sine.clip(-1, 1)) - low) / (high - low)
    return angles
