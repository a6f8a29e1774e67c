"""What the columns of a state or an action mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from robofeed.recipes.spans import Span


@dataclass(frozen=True)
class Layout:
    """A robot's own columns: their pieces, and their dimensions in a vector of `width`."""

    spans: tuple[Span, ...]
    dimensions: tuple[int, ...]
    width: int
    names: tuple[str, ...] | None = None
    """By dimension."""

    def span_at(self, column: int) -> Span:
        return next(span for span in self.spans if span.start <= column < span.stop)

    def dimensions_of(self, span: Span) -> tuple[int, ...]:
        return self.dimensions[span.start : span.stop]

    def name_at(self, column: int) -> str | None:
        """Give a column's name, unless it only repeats the key of its array."""
        name = self.names[self.dimensions[column]] if self.names else ""
        return name if name and not name.startswith(self.span_at(column).key) else None

    def describe(self, column: int) -> str:
        name, key = self.name_at(column), self.span_at(column).key
        named = f"'{name}', " if name else ""
        return f"dimension {self.dimensions[column]} ({named}from '{key}')"

    def record(self) -> dict[str, Any]:
        return {**vars(self), "spans": [span._asdict() for span in self.spans]}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Layout":
        spans = tuple(Span(**span) for span in record["spans"])
        names = tuple(record["names"] or ()) or None
        return cls(spans, tuple(record["dimensions"]), record["width"], names)
