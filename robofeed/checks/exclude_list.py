"""The bad episodes, as a file that a profile's `exclude` takes."""

import glob
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import yaml

from robofeed.checks.findings import CheckReport
from robofeed.errors import UsageError, explain_os_error
from robofeed.support.config import listed
from robofeed.support.files import staged


def check_exclude_list_name(file: Path) -> list[str]:
    """Refuse a name that a profile would not take, and a file that holds something else.

    Gives the patterns that the file holds already.
    """
    if file.suffix not in (".yaml", ".yml"):
        raise UsageError(f"{file}: an exclude list is a YAML file.", fix="End its name with .yaml.")
    try:
        content = yaml.safe_load(file.read_bytes()) if file.exists() else None
    except yaml.YAMLError:
        content = "not YAML"
    except OSError as error:
        raise explain_os_error(error, file) from error
    if content is not None and (not isinstance(content, dict) or set(content) != {"exclude"}):
        raise UsageError(
            f"{file}: this file holds something other than an exclude list.",
            fix="Choose another name.",
        )
    return [str(pattern) for pattern in listed((content or {}).get("exclude")) or ()]


def write_exclude_list(datasets: Sequence[CheckReport], file: Path) -> tuple[int, int]:
    """List the episodes with errors, with those that have only warnings as comments.

    What the file already excludes stays, since a person may have put it there. Gives how many
    entries it now has, and how many of them are new.
    """
    earlier = check_exclude_list_name(file)
    bad: dict[str, dict[str, None]] = defaultdict(dict)
    doubtful: dict[str, dict[str, None]] = defaultdict(dict)
    for checked in datasets:
        for finding in checked.findings:
            if finding.episode is not None:
                # A file that is still being written may well turn out sound.
                lasting = finding.severity == "error" and finding.kind != "busy"
                pattern = glob.escape(f"{checked.name}/{finding.episode}")
                (bad if lasting else doubtful)[pattern][finding.kind] = None
    bad |= {p: doubtful.get(p, {"listed earlier": None}) for p in earlier if p not in bad}
    lines = ["exclude:", *(f"  {_item(pattern, kinds)}" for pattern, kinds in bad.items())]
    if others := [f"  # {_item(p, kinds)}" for p, kinds in doubtful.items() if p not in bad]:
        lines += ["  # These have only warnings. Take away the first # to exclude one.", *others]
    try:
        with staged(file) as draft:
            draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    except OSError as error:
        raise explain_os_error(error, file) from error
    return len(bad), len(bad.keys() - earlier)


def _item(pattern: str, kinds: dict[str, None]) -> str:
    quoted = json.dumps(pattern, ensure_ascii=not pattern.isprintable())
    return f"- {quoted}  # {', '.join(kinds)}"
