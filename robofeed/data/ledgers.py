"""The two Parquet files that the selection reads: a run's episodes, and the results of checks."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from robofeed.errors import DataError, explain_os_error
from robofeed.support.columns import to_arrow
from robofeed.support.files import staged

_VERSION = 1
_KEY = b"robofeed"


class Ledger(NamedTuple):
    """A kind of file with a row for each episode. `hint` tells quickly that one is unchanged."""

    name: str
    schema: pa.Schema
    fix: str

    def read(self, file: Path) -> tuple[pa.Table, dict[str, Any]]:
        """Give the rows, and the facts that were saved with them."""
        from pyarrow import parquet  # Slow to import, and most profiles have no such file.

        try:
            rows = parquet.ParquetFile(pa.BufferReader(file.read_bytes())).read(use_threads=False)
            facts = json.loads((rows.schema.metadata or {})[_KEY])
            if facts["schema"] != self.name:
                raise ValueError(f"it is not a '{self.name}' file")
            if facts["version"] != _VERSION:
                cause = f"its format is version {facts['version']}, and this robofeed reads 1"
                raise DataError(f"{file}: {cause}.", fix="Upgrade robofeed.")
            return rows.select(self.schema.names).cast(self.schema), facts
        except (pa.ArrowException, KeyError, ValueError) as error:
            raise DataError(f"{file}: it is damaged ({error}).", fix=self.fix) from None
        except OSError as error:
            raise DataError(explain_os_error(error, file).message, fix=self.fix) from error

    def write(self, file: Path, rows: pa.Table, facts: Mapping[str, Any] | None = None) -> None:
        from pyarrow import parquet

        about = json.dumps({**(facts or {}), "schema": self.name, "version": _VERSION})
        with staged(file) as draft, draft.open("wb") as opened:
            parquet.write_table(rows.replace_schema_metadata({_KEY: about}), opened)


_EPISODE = {"dataset": pa.string(), "id": pa.string()}
RUN_EPISODES = Ledger(
    "robofeed-run-episodes",
    pa.schema(
        {
            **_EPISODE,
            "digest": pa.string(),  # Null for an episode that could not be read whole.
            "steps": pa.int64(),
            "split": pa.string(),
            "joined": pa.timestamp("s", "UTC"),  # Null if it was there when the run began.
            "hint": pa.uint64(),
        }
    ),
    "Restore the file, or start a new run.",
)
CHECKED_EPISODES = Ledger(
    "robofeed-checked-episodes",
    pa.schema({**_EPISODE, "error": pa.string(), "hint": pa.uint64()}),
    "Delete it, and run `robofeed check` with this profile.",
)


def of_dataset(rows: pa.Table, name: str) -> pa.Table:
    return rows.filter(pc.equal(rows["dataset"], to_arrow(name)))
