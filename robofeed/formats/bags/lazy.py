"""A mapping that reads nothing until it is asked."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeVar

Value = TypeVar("Value")


class LazyMapping(Mapping[str, Value]):
    """Made of three functions: to list the keys, to test one, and to give its value."""

    def __init__(
        self,
        keys: Callable[[], Iterator[str]],
        has: Callable[[str], bool],
        get: Callable[[str], Value],
    ) -> None:
        self._keys, self._has, self._get = keys, has, get

    def __iter__(self) -> Iterator[str]:
        return self._keys()

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._has(key)

    def __getitem__(self, key: str) -> Value:
        if key not in self:
            raise KeyError(key)
        return self._get(key)
