"""Record each start of sampling, so that resuming from a bare count can be checked.

A count does not identify its data. So each start leaves the fingerprint of its episodes, weights
and seed in the profile's output: a stream that was never started cannot be one that is resumed.
"""

import logging
from pathlib import Path

from robofeed.errors import UsageError, explain_os_error
from robofeed.support.files import write_json

_log = logging.getLogger(__name__)


def changed_error(since: str) -> UsageError:
    return UsageError(
        f"The episodes, weights or seed have changed since {since}, so the stream cannot go on "
        "where it stopped.",
        fix="Restore them, or pass allow_changed=True; samples may then repeat.",
    )


def note_stream(folder: Path, seed: int, fingerprint: str) -> None:
    file = folder / f"{seed}-{fingerprint}.json"
    content = {"schema": "robofeed-stream", "version": 1, "seed": seed, "episodes": fingerprint}
    try:
        if not file.exists():
            write_json(file, content)
    except OSError as error:
        cause = explain_os_error(error).message
        _log.warning("%s A later resume can be checked only from a `checkpoint`.", cause)


def check_stream(folder: Path, seed: int, fingerprint: str) -> None:
    """Refuse to resume a stream that was never started; warn if the record is ambiguous."""
    started = {file.stem for file in folder.glob("[!.]*.json")}
    if started and f"{seed}-{fingerprint}" not in started:
        raise changed_error(f"sampling began ({folder})")
    alike = [name for name in started if name.startswith(f"{seed}-")]
    if len(alike) != 1:
        _log.warning(
            "%s records %s, so a count cannot show that the episodes are those that the job "
            "stopped on. Resume from a `checkpoint` to be sure.",
            folder,
            f"{len(alike)} lists of episodes" if alike else "no earlier start",
        )
