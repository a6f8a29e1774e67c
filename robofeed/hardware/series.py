"""A downsampled time series in bounded memory, with exact mean and maximum."""

from dataclasses import dataclass

MOST_SPANS = 1024


@dataclass
class Bucket:
    """Aggregates of one time bucket."""

    count: int
    total: int
    least: int
    most: int

    def merge(self, other: "Bucket") -> None:
        self.count += other.count
        self.total += other.total
        self.least = min(self.least, other.least)
        self.most = max(self.most, other.most)


class Series:
    """Readings in buckets of `width` seconds. The width doubles as the series grows."""

    def __init__(self, width: float) -> None:
        self.width = width
        self._spans: dict[int, Bucket] = {}

    def add(self, seconds: float, value: int) -> None:
        """Record a reading, taken `seconds` after the start."""
        while seconds >= self.width * MOST_SPANS:
            self.width *= 2
            narrow, self._spans = self._spans, {}
            for position, span in narrow.items():
                self._put(position // 2, span)
        self._put(int(seconds // self.width), Bucket(1, value, value, value))

    @property
    def count(self) -> int:
        return sum(span.count for span in self._spans.values())

    @property
    def mean(self) -> float | None:
        count = self.count
        return sum(span.total for span in self._spans.values()) / count if count else None

    @property
    def most(self) -> int | None:
        return max((span.most for span in self._spans.values()), default=None)

    def columns(self) -> dict[str, list[float]]:
        """Return start time, count, mean, min and max of each non-empty bucket."""
        spans = dict(sorted(self._spans.items()))
        return {
            "seconds": [round(position * self.width, 6) for position in spans],
            "count": [span.count for span in spans.values()],
            "mean": [span.total / span.count for span in spans.values()],
            "min": [span.least for span in spans.values()],
            "max": [span.most for span in spans.values()],
        }

    def _put(self, position: int, span: Bucket) -> None:
        if position in self._spans:
            self._spans[position].merge(span)
        else:
            self._spans[position] = span
