"""`robofeed inspect PATH`."""

import argparse
import json
import logging
from pathlib import Path

from robofeed.cli import flags
from robofeed.errors import UsageError
from robofeed.support import console

# Spelt out, as importing the buffer would slow every dataset. The second is RDT's.
_BUFFER_MARKS = ("buffer.json", "chunk_0/dirty_bit")
_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="a file, a dataset, a folder of datasets, or a buffer"
    )
    parser.add_argument(
        "--preview",
        type=Path,
        metavar="FILE",
        help="draw frames, state and action into this picture, such as preview.png",
    )
    flags.add_reading(parser)
    flags.add_workers(parser)
    flags.add_json(parser)


def run(options: argparse.Namespace) -> int:
    marks = (Path(options.path, mark).expanduser() for mark in _BUFFER_MARKS)
    if any(mark.is_file() for mark in marks) and not options.format:
        return _inspect_buffer(options)
    from robofeed import inspection

    preview = options.preview and options.preview.expanduser()
    if preview:
        inspection.check_preview_name(preview)
    with console.progress("Reading", "episodes") as progress:
        overviews = list(
            inspection.inspect_datasets(
                options.path,
                recipe=options.recipe,
                format=options.format,
                n_workers=options.n_workers,
                progress=progress,
            )
        )
    if options.json:
        print(json.dumps(inspection.as_json(overviews), indent=1))
    else:
        print(*map(inspection.describe, overviews), sep="\n\n\n")
    if preview:
        inspection.write_preview(overviews, preview)
        _log.info("Wrote %s.", preview)
    return int(any(overview.faults for overview in overviews))


def _inspect_buffer(options: argparse.Namespace) -> int:
    from robofeed.feed.buffer.status import buffer_status

    if options.preview or options.recipe:
        raise UsageError(
            f"{options.path}: this is a buffer, which takes neither --preview nor --recipe.",
            fix="Give the path of one of its datasets.",
        )
    status = buffer_status(Path(options.path).expanduser().absolute())
    if options.json:
        print(json.dumps(status.record(), indent=1))
    else:
        console.print_table(status.table())
        print(status.verdict)
    return 0
