"""Steps for grippers that a linkage drives."""

import numpy as np

from robofeed.images.frames import Array


def crank_angle(
    positions: Array, *, crank: float, rod: float, low: float = 0, high: float = 1
) -> Array:
    """Give the angle of the crank that puts a slider at each position, by the law of cosines.

    The angle is in radians from square to the slide, and `low` and `high` become 0 and 1.
    A position that the linkage cannot reach has the nearest angle.
    """
    reach = positions.astype(np.float64)
    sine = (reach + (crank - rod) * (crank + rod) / reach) / (2 * crank)
    angles: Array = (np.arcsin(sine.clip(-1, 1)) - low) / (high - low)
    return angles
