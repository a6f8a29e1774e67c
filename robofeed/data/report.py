"""`robofeed episodes`: every episode of a profile, and why it is or is not trained on."""

from collections.abc import Iterator
from typing import Any

from robofeed.data.dataset import public_table
from robofeed.data.discovery import match_settings, only_links, search_root
from robofeed.data.loop import measure
from robofeed.data.mixture import Mixture
from robofeed.data.runner import Outcomes, Runner
from robofeed.data.selection import LINK, select
from robofeed.data.spec import DatasetSpec, warn_of_typos
from robofeed.data.stores import Stores
from robofeed.profile import Profile
from robofeed.support.columns import from_arrow
from robofeed.support.workers import Progress

Row = dict[str, Any]


def explain_episodes(
    profile: Profile, runner: Runner, n_workers: int | None = None
) -> Outcomes[list[Row]]:
    """List each dataset's episodes. A kept one has a `reason` only if there is more to know."""
    mixture = Mixture(profile, n_workers)
    stores = mixture.stores if profile.feed == "store" and not profile.frozen else None
    if profile.frozen:
        specs = mixture.datasets
    else:
        specs = stores.current() if stores else match_settings(profile, search_root(profile))
    aliases = {spec.name for spec in specs if only_links(spec)}
    warn_of_typos(specs)

    def explain(spec: DatasetSpec, progress: Progress | None) -> list[Row]:
        table = spec.table
        if spec.name in aliases:
            table = table.drop(table.kept, LINK + (spec.links or {}).get(str(spec.path), ""))
        table, faults = measure(
            select(table, spec.split()) if len(table) else table, n_workers, progress
        )
        remarks = stores.remarks(spec.name) if stores else {}
        rows = public_table(table, dropped=True).to_pylist()
        errors = {row: fault.message for row, fault in faults.items()}
        return list(_rows(profile, spec.name, rows, errors, remarks))

    return runner.for_each_dataset("list", specs, explain)


def _rows(
    profile: Profile, name: str, rows: list[Row], errors: dict[int, str], remarks: dict[str, str]
) -> Iterator[Row]:
    least = 0 if profile.stands_for_path else profile.sample.min_steps
    for number, row in enumerate(rows):
        id, steps, kept = from_arrow(row["id"]), row["steps"], row["reason"] is None
        said = [row["reason"] and from_arrow(row["reason"]), remarks.get(id)]
        if too_short := kept and steps is not None and steps < least:
            said.append(f"too short to give samples (`sample.min_steps` is {least}), but counted")
        if number in errors:
            said.append(f"damaged, so it fails a run unless excluded: {errors[number]}")
        yield {
            "dataset": name,
            "id": id,
            "steps": steps,
            "split": row["split"],
            "kept": kept,
            "reason": "; ".join(filter(None, said)) or None,
            "too_short": too_short,
            "only_in_store": remarks.get(id) == Stores.ONLY_STORED,
        }
