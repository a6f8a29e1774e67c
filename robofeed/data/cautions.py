"""Warn of settings that do not do what they seem to, from a look at a table's first episode."""

import logging
import math
from contextlib import suppress

from robofeed.data.table import EpisodeTable
from robofeed.errors import RobofeedError

_OTHER_RATE = 0.05
_log = logging.getLogger(__name__)


def warn_of_relabelling(table: EpisodeTable) -> None:
    """Warn of a recipe's `control_hz` that is not the recorded rate."""
    if not (stated := table.options.recipe.control_hz) or not len(table):
        return
    with suppress(RobofeedError):  # The stage meets it again, and reports it.
        recorded = table.ref(0).open().recorded_hz
        if recorded and not math.isclose(stated, recorded, rel_tol=_OTHER_RATE):
            _log.warning(
                "%s: the recipe's `control_hz: %g` only relabels steps that were recorded at %g "
                "a second. To take fewer steps, remove it and set `rate: %g` under `sample` in "
                "the profile.",
                *(table.name, stated, recorded, min(stated, recorded)),
            )


def warn_of_unstated_kinds(table: EpisodeTable, action_stride: int) -> None:
    """Warn where steps are skipped, and nothing says whether the actions between them count."""
    if not len(table) or not (table.options.rate or action_stride > 1):
        return
    with suppress(RobofeedError):
        episode = table.ref(0).open()
        recipe = episode.recipe
        # An action that is the state of a later step is no change, whatever it states.
        states = {piece.key for piece in recipe.state or ()}
        later = {piece.key for piece in recipe.action or () if piece.shift} & states
        unstated = [s.key for s in episode.spans("action") if s.kind is None and s.key not in later]
        if unstated and (action_stride > 1 or episode.timeline.ends is not None):
            _log.warning(
                "%s: the action '%s' states no `kind`, so it is taken as absolute and the actions "
                "of skipped steps are dropped. If it is a change for each step, give it "
                "`kind: delta` in a recipe, and they are summed; if not, `kind: absolute`.",
                *(table.name, unstated[0]),
            )
