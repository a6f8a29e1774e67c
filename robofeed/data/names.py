"""The names of the state's and the action's columns, and orders of names that must not be mixed."""

import json
import re
from collections.abc import Mapping, Sequence

Names = tuple[str, ...]
"""One for each dimension. A dimension of a space that the robot lacks has the empty name."""


def is_misordered(ours: Names | None, theirs: Names | None) -> bool:
    """Tell whether a column of one name lies elsewhere in the other vector.

    In a space, different robots may use one name for different dimensions. There, only the same
    names in another order count.
    """
    if not ours or not theirs or ours == theirs:
        return False
    if "" in (*ours, *theirs):
        return sorted(ours) == sorted(theirs)
    place = {name: column for column, name in enumerate(theirs) if theirs.count(name) == 1}
    return any(place.get(n, at) != at for at, n in enumerate(ours) if ours.count(n) == 1)


def find_misordered(names: Mapping[str, Names | None]) -> tuple[str, Names, str, Names] | None:
    """Give two owners whose names are misordered, each followed by its names."""
    distinct: dict[Names, str] = {}
    for owner, own in names.items():
        if own and own not in distinct:
            for earlier, other in distinct.items():
                if is_misordered(earlier, own):
                    return other, earlier, owner, own
            distinct[own] = owner
    return None


def describe_order(field: str, first: str, ours: Names, second: str, theirs: Names) -> str:
    """Say where two misordered vectors first differ. `first` and `second` name their owners."""
    name = next(
        name
        for at, name in enumerate(ours)
        if name and name in theirs and theirs[at : at + 1] != (name,)
    )
    return (
        f"the columns of the {field} are in a different order: '{name}' is column "
        f"{ours.index(name)} in {first}, and column {theirs.index(name)} in {second}"
    )


def reordering_recipe(field: str, key: str | None, ours: Names, theirs: Names) -> str:
    """Give the line of a recipe that puts both vectors in one order."""
    shared = _flow([name for name in ours if name and name in theirs])
    if key is None:
        return f"Make the pieces of `{field}` in both recipes give the order {shared}."
    line = f"{field}: {{key: {_flow([key])[1:-1]}, columns: {shared}}}"
    return f"Use a recipe with `{line}`."


def _flow(words: Sequence[str]) -> str:
    """Write a YAML list, with quotes around all that is not plainly a word."""
    plain = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z][\w.]*", re.IGNORECASE)
    return f"[{', '.join(w if plain.fullmatch(w) else json.dumps(w) for w in words)}]"
