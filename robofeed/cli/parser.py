"""The argument parser of every command."""

import argparse
from collections.abc import Iterable
from typing import Any, NoReturn

from robofeed.errors import suggest

_REPEATABLE = argparse._AppendAction


class Parser(argparse.ArgumentParser):
    """Takes every flag with `-` or `_`, and answers a misspelt one with the nearest."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)

    def parse_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        words = list(args or ())
        flags = {flag.replace("_", "-"): flag for flag in self._option_string_actions}
        seen = set()
        for index, word in enumerate(words):
            if word == "--":
                break
            flag, equals, value = word.partition("=")
            if not flag.startswith("--") or " " in flag:
                continue
            if (known := flags.get(flag.replace("_", "-"))) is None:
                nearest = suggest(flag, flags.values()).partition(" The choices")[0]
                self.error(f"there is no flag {flag}. {nearest}")
            action = self._option_string_actions[known]
            if action in seen and action.nargs != 0 and not isinstance(action, _REPEATABLE):
                many = action.nargs in ("+", "*")
                fix = "Give all its values after one" if many else "Give it once"
                self.error(f"{known} is given twice, and only the last would count. {fix}.")
            seen.add(action)
            words[index] = f"{known}{equals}{value}"
        return super().parse_args(words, namespace)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}\nFix: See `{self.prog} --help`.\n")
