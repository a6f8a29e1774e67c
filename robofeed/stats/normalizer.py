"""`Normalizer`: normalise and unnormalise values, in training and on the robot."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar, cast, get_args

import numpy as np

from robofeed.errors import UsageError, suggest
from robofeed.images.frames import Array
from robofeed.stats.document import Document
from robofeed.stats.moments import is_flat
from robofeed.stats.results import Summary
from robofeed.support.remote.paths import as_path

Method = Literal["mean_std", "min_max", "quantile"]
Values = TypeVar("Values")


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Maps values to `(values - offset) / scale` along their last axis, and back.

    A constant dimension is only shifted to 0, and one that the robot lacks is left as it is.
    Nothing is clipped, so the inverse always gives the values back. Normalizers come from `load`
    and `of`; the constructor is private.
    """

    offset: Array
    scale: Array
    _padded_width: int = field(repr=False)

    @classmethod
    def of(
        cls,
        summary: Summary,
        method: Method = "mean_std",
        *,
        quantiles: tuple[float, float] = (0.01, 0.99),
        width: int | None = None,
    ) -> "Normalizer":
        """Make the normalizer of one series, such as `compute_stats(dataset).action`.

        Args:
            summary: The series' statistics. With its `positions`, each row of a chunk
                [..., H, D] is normalised by its own.
            method: `mean_std` gives a mean of 0 and a std of 1. `min_max` maps the range to
                [-1, 1]. `quantile` maps `quantiles` to [-1, 1], or the range where they coincide.
            quantiles: The low and the high level, for the method `quantile`.
            width: Also take vectors that are padded to this width, and leave the padding as it is.
        """
        if method not in get_args(Method):
            raise UsageError(
                f"There is no method '{method}'.", fix=suggest(str(method), get_args(Method))
            )
        if width is not None and width < summary.mean.shape[-1]:
            raise UsageError(
                f"The statistics have {summary.mean.shape[-1]} dimensions, more than `width` "
                f"({width}).",
                fix="Give the width that the vectors are padded to.",
            )
        offset, scale = _span(summary.min, summary.max)
        if method == "mean_std":
            offset, scale = summary.mean, summary.std
        elif method == "quantile":
            if not quantiles[0] < quantiles[1]:
                raise UsageError(f"{quantiles} do not rise.", fix="Give the low quantile first.")
            inner = _span(*summary.quantile(quantiles))
            offset, scale = np.where(is_flat(*inner), (offset, scale), inner)
        scale = np.where(is_flat(offset, scale), 1.0, scale)
        return cls(offset.copy(), scale, width or offset.shape[-1])

    @classmethod
    def load(
        cls,
        file: str | Path,
        series: str,
        method: Method = "mean_std",
        *,
        dataset: str | None = None,
        quantiles: tuple[float, float] = (0.01, 0.99),
        width: int | None = None,
        per_position: bool = False,
    ) -> "Normalizer":
        """Make a normalizer from a file that `robofeed stats` wrote.

        Args:
            file: Our JSON document, such as a profile's `stats/stats.json`.
            series: `state`, `action`, or the key of another array.
            method: As for `of`.
            dataset: A dataset's name; by default the mixture, or the only dataset.
            quantiles: As for `of`.
            width: As for `of`. By default it is the widest dataset's, to which `space: pad` pads.
            per_position: Normalise each row of an action chunk [..., H, D] by its own statistics.
        """
        document = Document.load(as_path(file))
        statistics = document.choose(dataset, str(file))
        summary = statistics.summary(series)
        peers = [s.series[series] for s in document.datasets.values() if series in s.series]
        widest = max(len(peer.mean) for peer in (summary, *peers))
        if not (chosen := summary.positions if per_position else summary):
            raise UsageError(
                f"{file}: there are no statistics of '{series}' for each position in a chunk.",
                fix="The action has them with `sample.action_mode`, or with `--horizon`.",
            )
        return cls.of(chosen, method, quantiles=quantiles, width=width or widest)

    def normalize(self, values: Values, mask: Any = None) -> Values:
        """Normalise a NumPy array or a torch tensor [..., D], on its own device.

        float64 stays float64, and every other type becomes float32. Where `mask`, which must
        broadcast against the values, is false, the result is 0.
        """
        given, coarse, fine, scale = self._operands(values)
        return cast(Values, _masked((given - coarse - fine) / scale, mask))

    def unnormalize(self, values: Values, mask: Any = None) -> Values:
        """Undo `normalize`."""
        given, coarse, fine, scale = self._operands(values)
        return cast(Values, _masked(given * scale + fine + coarse, mask))

    def _operands(self, values: Any) -> tuple[Any, Any, Any, Any]:
        """Return values, the offset's high and low parts, and scale, in one dtype and device."""
        if tensor := _is_tensor(values):
            double = values.dtype == sys.modules["torch"].float64
            values = values if double else values.float()
        else:
            values = np.asarray(values)
            double = values.dtype == np.float64
            values = values if double else values.astype(np.float32, copy=False)
        (*rows, own), width = self.offset.shape, values.shape[-1] if values.ndim else 0
        if width not in (own, self._padded_width):
            raise UsageError(
                f"The values have {width} dimensions, but the statistics have {own}.",
                fix="Use the statistics of this dataset and space, or give `width` for padding.",
            )
        if rows and list(values.shape[-2:-1]) != rows:
            raise UsageError(
                f"The values have the shape {list(values.shape)}, but the statistics are of "
                f"chunks of {rows[0]} rows.",
                fix="Give whole chunks.",
            )
        terms = np.zeros((3, *rows, width), np.float64 if double else np.float32)
        # What float32 rounds off an offset matters to a joint at 1000 ± 0.001, so it is kept apart.
        terms[0, ..., :own] = self.offset
        terms[1, ..., :own] = self.offset - terms[0, ..., :own]
        terms[2, ..., :own], terms[2, ..., own:] = self.scale, 1
        coarse, fine, scale = values.new_tensor(terms) if tensor else terms
        return values, coarse, fine, scale


def _span(low: Array, high: Array) -> tuple[Array, Array]:
    return (low + high) / 2, (high - low) / 2


def _is_tensor(values: object) -> bool:
    torch = sys.modules.get("torch")  # Whoever holds a tensor has imported it.
    return torch is not None and isinstance(values, torch.Tensor)


def _masked(values: Any, mask: Any) -> Any:
    if mask is None:
        return values
    if _is_tensor(values):
        keep = sys.modules["torch"].as_tensor(mask, device=values.device).bool()
        return values.masked_fill(~keep, 0)
    return np.where(np.asarray(mask, bool), values, values.dtype.type(0))
