"""The result of a preflight check."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One row of the preflight table."""

    check: str
    status: Literal["pass", "warn", "fail"]
    seen: str
    fix: str = ""
