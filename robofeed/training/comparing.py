"""What a run trained on, and how two runs differ."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from robofeed.data.decisions import load_decisions
from robofeed.data.frozen import latest
from robofeed.data.ledgers import RUN_EPISODES, of_dataset
from robofeed.stats.document import Document
from robofeed.support.columns import numbers, positions, texts
from robofeed.support.config import read_yaml
from robofeed.support.text import Table
from robofeed.training.record import DECISIONS, RunFolder, describe_commit

Change = dict[str, Any]
_MOST_ROWS = 20
_TOLD_ELSEWHERE = ("frozen", "recipe", "weight", "decisions")


def datasets_table(folder: RunFolder) -> Table:
    rows, shares = RUN_EPISODES.read(folder.episodes_file)[0], folder.read().get("shares", {})
    lines = []
    for name in texts(rows["dataset"].unique()):
        own = latest(of_dataset(rows, name))
        trained = own.filter(pc.equal(own["split"], "train"))
        joined = len(own) - own["joined"].null_count
        counts = len(trained), pc.sum(trained["steps"]).as_py(), len(own) - len(trained), joined
        lines.append((name, *(f"{count:,}" for count in counts), f"{shares.get(name, 0):.1%}"))
    columns = ("dataset", ">episodes", ">steps", ">held out", ">joined later", ">share")
    return Table("Data", columns, lines)


def compare_runs(first: RunFolder, second: RunFolder) -> dict[str, list[Change]]:
    """Give the differences of each kind. A kind that cannot be compared is left out."""
    pair = first, second
    notes = [
        {"what": f"{folder.path.name} has no {file.name}"}
        for folder in pair
        for file in (folder.episodes_file, folder.stats_file)
        if not file.exists()
    ]
    found: dict[str, list[Change]] = {}
    if all(folder.episodes_file.exists() for folder in pair):
        found["episodes"] = list(_episodes(*(RUN_EPISODES.read(f.episodes_file)[0] for f in pair)))
    kinds = ["decisions", "settings", "trainer"]
    if all(folder.stats_file.exists() for folder in pair):
        found["statistics"] = list(_statistics(*(Document.load(f.stats_file) for f in pair)))
        kinds = ["recipes", "weights", *kinds]
    one, other = map(_facts, pair)
    both = one["datasets"] & other["datasets"]
    for facts in (one, other):  # A dataset that only one has shows in its episodes and share.
        facts["recipes"] = {name: facts["recipes"][name] for name in both}
    for kind in kinds:
        found[kind] = list(_differences(one[kind], other[kind]))
    return {**found, "notes": notes}


def difference_tables(found: Mapping[str, list[Change]], names: list[str]) -> Iterator[Table]:
    for kind, changes in found.items():
        if changes and kind != "notes":
            rows = [[_brief(c[key]) for key in ("what", "first", "second")] for c in changes]
            if len(rows) > _MOST_ROWS:
                rows[_MOST_ROWS:] = [[f"… {len(rows) - _MOST_ROWS:,} more; --json has all", "", ""]]
            yield Table(kind.capitalize(), ("", *names), rows)


def _facts(folder: RunFolder) -> dict[str, Any]:
    record = folder.read()
    settings = read_yaml(folder.profile_file)[0] if folder.profile_file.exists() else {}
    entries = {e.get("name") or e["path"]: e for e in settings.get("datasets", ())}
    settings["datasets"] = {name: _without_told(entry) for name, entry in entries.items()}
    if (space := folder.path / "space.yaml").exists():
        settings["space"] = read_yaml(space)[0]
    recipes, weights = {}, dict[str, Any]()
    if folder.stats_file.exists():  # Every release records the recipes and the shares there.
        document = Document.load(folder.stats_file)
        recipes = {name: found.about["recipe"] for name, found in document.datasets.items()}
        weights = {name: {"share": round(share, 6)} for name, share in document.shares.items()}
    for name, entry in entries.items():
        weights.setdefault(name, {})["weight"] = float(entry.get("weight", 1))
    for own in weights.values():
        own.setdefault("weight", 1.0)
    settings["revisions"] = record.get("revisions")
    return {
        "datasets": recipes.keys(),
        "recipes": recipes,
        "weights": weights,
        "decisions": {
            name: decision.content()
            for file in sorted(folder.path.glob(DECISIONS), reverse=True)
            for name, decision in load_decisions(file).items()
        },
        "settings": _without_told(settings),
        "trainer": {"commit": describe_commit(record.get("git")), "command": record.get("command")},
    }


def _without_told(settings: Mapping[str, Any]) -> dict[str, Any]:
    told = (*_TOLD_ELSEWHERE, "name")
    return {key: value for key, value in settings.items() if key not in told and value != []}


def _differences(first: Any, second: Any, key: str = "") -> Iterator[Change]:
    if isinstance(first or {}, dict) and isinstance(second or {}, dict) and (first or second):
        for name in sorted({*(first or ()), *(second or ())}):
            values = (first or {}).get(name), (second or {}).get(name)
            yield from _differences(*values, f"{key}.{name}" if key else name)
    elif first != second and {} not in (first, second):
        yield {"what": key, "first": first, "second": second}


def _episodes(first: pa.Table, second: pa.Table) -> Iterator[Change]:
    for name in sorted({*texts(first["dataset"].unique()), *texts(second["dataset"].unique())}):
        sides = [latest(of_dataset(rows, name)) for rows in (first, second)]
        ids = pa.concat_tables(sides)["id"].unique()
        one, other = (
            _described(side).take(pa.array(at, mask=at < 0))
            for side in sides
            for at in [positions(ids, side["id"].combine_chunks())]
        )
        differs = ~numbers(pc.equal(one, other), False)
        columns = texts(ids.filter(differs)), *(c.filter(differs).to_pylist() for c in (one, other))
        for id, before, after in zip(*columns, strict=True):
            yield {"what": f"{name}/{id}", "first": before, "second": after}


def _described(rows: pa.Table) -> pa.ChunkedArray:
    steps = pc.binary_join_element_wise(rows["steps"].cast(pa.string()), "steps", " ")
    parts = rows["split"], steps, pc.utf8_slice_codeunits(rows["digest"], 0, 16)
    return pc.binary_join_element_wise(*parts, ", ", null_handling="skip")


def _statistics(first: Document, second: Document) -> Iterator[Change]:
    """Yield, for each series and measure, the dimension that differs most."""
    pairs = [(n, s, second.datasets[n]) for n, s in first.datasets.items() if n in second.datasets]
    if first.mixture and second.mixture and len({*first.datasets, *second.datasets}) > 1:
        pairs.append(("mixture", first.mixture, second.mixture))
    for name, one, other in pairs:
        yield from _differences(one.about["options"], other.about["options"], f"{name}: options")
        for series in (series for series in one.series if series in other.series):
            for measure in ("mean", "std", "min", "max"):
                a, b = (getattr(side.series[series], measure) for side in (one, other))
                if a.shape != b.shape:
                    yield {"what": f"{name}: {series} width", "first": len(a), "second": len(b)}
                    break
                if (gaps := np.nan_to_num(np.abs(a - b))).any():
                    at, count = int(gaps.argmax()), np.count_nonzero(gaps)
                    what = f"{name}: {series}[{at}] {measure}, the largest of {count}"
                    yield {"what": what, "first": float(a[at]), "second": float(b[at])}


def _brief(value: Any) -> str:
    if value is None or isinstance(value, str | float):
        return "–" if value is None else value if isinstance(value, str) else f"{value:.6g}"
    return json.dumps(value, ensure_ascii=False)
