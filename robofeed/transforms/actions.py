"""Cut an episode's actions into the chunks that a policy predicts, and undo that."""

from dataclasses import dataclass

import numpy as np

from robofeed.errors import UsageError
from robofeed.images.frames import Array
from robofeed.profile import SampleSettings
from robofeed.recipes.spans import Span
from robofeed.transforms.deltas import sum_deltas
from robofeed.transforms.layout import Layout
from robofeed.transforms.relative import RelativeActions, line_up


@dataclass(frozen=True)
class ActionChunks:
    """Row k of a step's chunk is the action `k * stride` steps later, made `relative`.

    The `deltas` are summed over each stride. Past the end of a segment, its last action repeats.
    """

    length: int
    stride: int = 1
    deltas: tuple[Span, ...] = ()
    relative: RelativeActions | None = None

    @classmethod
    def of(cls, settings: SampleSettings, state: Layout, action: Layout) -> "ActionChunks":
        """Raises `UsageError` where `action_mode` needs a state that lines up with the action."""
        relative, stride = None, settings.action_stride
        if settings.action_mode != "absolute":
            # One beyond this robot's width may be a wider robot's, under `space: pad`.
            spared = {d + action.width if d < 0 else d for d in settings.absolute_dims}
            relative = line_up(state, action, spared, stepwise=settings.action_mode == "stepwise")
        deltas = tuple(span for span in action.spans if span.kind == "delta" and stride > 1)
        return cls(settings.action_chunk, stride, deltas, relative)

    def apply(
        self,
        action: Array,
        state: Array,
        steps: int | Array,
        stops: int | Array,
        positions: range | None = None,
    ) -> Array:
        """Give the chunks [..., length, D] at `steps`, of an episode's `action` and `state`.

        The cost follows the size of the result, not the episode's length.

        Args:
            stops: For each step, the end of its uncut segment.
            positions: Give only these consecutive rows of each chunk.
        """
        rows = range(self.length) if positions is None else positions
        lead = int(bool(rows.start and self.relative and self.relative.stepwise))
        ends = np.asarray(stops)[..., None]
        ahead = np.arange(rows.start - lead, rows.stop) * self.stride
        starts = np.minimum(np.asarray(steps)[..., None] + ahead, ends - 1)
        if self.deltas:
            chunk = sum_deltas(action, self.deltas, starts, np.minimum(starts + self.stride, ends))
        else:
            chunk = action.take(starts, axis=0)
        if self.relative:
            chunk = self.relative.apply(chunk, state[steps])
        return chunk[..., lead:, :]

    def invert(self, chunk: Array, state: Array) -> Array:
        """Give the commands [..., H, D] of a chunk, one a stride, from the state at its step."""
        return self.relative.invert(chunk, state) if self.relative else chunk


def check_absolute_dims(settings: SampleSettings, width: int) -> None:
    """Refuse a dimension that even the widest action of a mixture lacks."""
    if outside := [d for d in settings.absolute_dims if not -width <= d < width]:
        raise UsageError(
            f"The action has {width} dimensions, and so no dimension {outside[0]}.",
            fix="Correct `sample.absolute_dims`, which counts from 0.",
        )
