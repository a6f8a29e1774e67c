"""Write down what a run trains on, so that nothing that happens later changes it."""

import pickle
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml

from robofeed.data.dataset import Dataset
from robofeed.data.deciding import Decisions
from robofeed.data.discovery import hub_commits
from robofeed.data.frozen import TRAINING, describe, freeze, latest
from robofeed.data.ledgers import RUN_EPISODES, of_dataset
from robofeed.data.mixture import sample_shares
from robofeed.data.spec import DatasetSpec
from robofeed.data.table import EpisodeTable
from robofeed.errors import DataError
from robofeed.profile import Profile
from robofeed.recipes.model import load_recipe
from robofeed.recipes.spaces import load_space
from robofeed.stats.document import Document
from robofeed.stats.freshness import why_outdated
from robofeed.stats.interface import FILE as POLICY
from robofeed.stats.interface import save_interface
from robofeed.support.columns import numbers, positions
from robofeed.support.files import staged
from robofeed.training.record import DECISIONS, RunFolder

_SPACE = "space.yaml"
_POSE = "key_info.pkl"
_OF_THE_DATA = ("fingerprints", "shares", "init_episode", "init_joint", "init_action", "revisions")


def with_recipes(profile: Profile) -> Profile:
    """Read a profile's recipes now, so that the run records those that it was checked with."""

    def read(settings: Any) -> Any:
        recipe = None if settings.recipe is None else load_recipe(settings.recipe)
        return settings.model_copy(update={"recipe": recipe})

    whole: Profile = read(profile)
    return whole.model_copy(update={"datasets": tuple(map(read, profile.datasets))})


def write_profile(folder: RunFolder, profile: Profile, *, frozen: bool = False) -> None:
    """Save a profile with its recipes in full, and beside it copies of its space and decisions."""
    content = profile.model_dump(mode="json", by_alias=True, exclude_unset=True)
    entries = zip(content.get("datasets", ()), profile.datasets, strict=True)
    for entry, recipe in [(content, profile.recipe), *((e, s.recipe) for e, s in entries)]:
        if recipe is not None:
            entry["recipe"] = load_recipe(recipe).content()
    copies = _keep_decisions(folder, profile)
    for entry in (content, *content.get("datasets", ())):
        if entry.get("decisions"):
            entry["decisions"] = copies[entry["decisions"]]
    if profile.space and "/" in profile.space and (space := load_space(profile.space)):
        _write_yaml(folder.path / _SPACE, space.model_dump(mode="json"))
        content["space"] = _SPACE
    if frozen:
        content["frozen"] = folder.episodes_file.name
    _write_yaml(folder.profile_file, content)


def _keep_decisions(folder: RunFolder, profile: Profile) -> dict[str, str]:
    """Copy each file of decisions into a run's folder, and give the name of each one's copy."""
    files = filter(None, (profile.decisions, *(entry.decisions for entry in profile.datasets)))
    copies = {
        file: f"decisions{f'-{number + 1}' if number else ''}.yaml"
        for number, file in enumerate(dict.fromkeys(files))
    }
    for file, name in copies.items():
        _copy(Decisions.load(file).file, folder.path / name)
    return copies


def list_episodes(
    profile: Profile, specs: Sequence[DatasetSpec], n_workers: int | None = None
) -> pa.Table:
    """Identify every episode. A cache of the last list saves reading those that are unchanged."""
    cache = Path(profile.output, "digests.parquet")
    try:
        known = RUN_EPISODES.read(cache)[0]
    except DataError:  # It is missing or damaged, and only saves time.
        known = RUN_EPISODES.schema.empty_table()
    rows = pa.concat_tables([freeze(spec, known, n_workers) for spec in specs])
    if not rows.equals(known):
        RUN_EPISODES.write(cache, rows)
    return rows


def freeze_run(
    folder: RunFolder, profile: Profile, specs: Sequence[DatasetSpec], n_workers: int | None = None
) -> None:
    """Keep the episodes, the statistics, and the pose to start the robot from."""
    decided = {file: Decisions.load(file) for spec in specs for file in spec.decision_files}
    rows = list_episodes(profile, specs, n_workers)
    weights = {spec.name: spec.settings.weight for spec in specs}
    means = {name: _mean_length(profile, of_dataset(rows, name)) for name in weights}
    datasets = {
        spec.name: {"weight": weights[spec.name], "recipe": spec.table.options.recipe.content()}
        for spec in specs
    }
    revisions = hub_commits(profile)
    RUN_EPISODES.write(folder.episodes_file, rows, {"datasets": datasets, "revisions": revisions})
    _copy(profile.stats_file, folder.stats_file)
    save_interface(folder.path, profile.sample, [spec.training() for spec in specs])
    statistics = Document.load(folder.stats_file).datasets
    first = Dataset(specs[0].training())[0]
    pose = {"init_joint": first.state[0], "init_action": first.action[0]}
    with staged(folder.path / _POSE) as draft:  # The form that ACT's trainers read.
        draft.write_bytes(pickle.dumps({"init_info": pose}, protocol=4))
    folder.note(
        fingerprints={name: found.about["fingerprint"] for name, found in statistics.items()},
        shares=sample_shares(profile, weights, means),
        init_episode=f"{specs[0].name}/{first.id}",
        **({"revisions": revisions} if revisions else {}),
        **{name: values.tolist() for name, values in pose.items()},
    )
    # The review page may be writing decisions while a run is prepared.
    edited = any(Decisions.load(file) != then for file, then in decided.items())
    if edited or (decided and why_outdated(profile, specs, by_content=True)):
        raise DataError(
            f"{' or '.join(decided)}: the decisions changed while the run was being prepared.",
            fix="Start the run again.",
        )
    write_profile(folder, profile, frozen=True)  # Last: with this, the run can be repeated.


def copy_run(source: RunFolder, target: RunFolder) -> None:
    """Give a new run the data of an earlier one."""
    record = source.read()
    target.note(
        like=str(source.path), **{key: record[key] for key in _OF_THE_DATA if key in record}
    )
    files = [source.episodes_file, source.stats_file, source.path / _POSE]
    files += [file for name in (_SPACE, DECISIONS, POLICY) for file in source.path.glob(name)]
    for file in (*files, source.profile_file):
        _copy(file, target.path / file.name)


def record_arrivals(folder: RunFolder, tables: Sequence[EpisodeTable]) -> int:
    """Add the episodes that a refill is about to draw on and the run lacks, and count them."""
    rows, facts = RUN_EPISODES.read(folder.episodes_file)
    arrivals, moment = [], datetime.now(UTC).replace(microsecond=0)
    for table in tables:
        known = latest(of_dataset(rows, table.name))
        present = describe(table, TRAINING, known, 1, moment)
        arrivals.append(present.filter(positions(_versions(present), _versions(known)) < 0))
    if count := sum(map(len, arrivals)):
        RUN_EPISODES.write(folder.episodes_file, pa.concat_tables([rows, *arrivals]), facts)
    return count


def _versions(rows: pa.Table) -> pa.Array:
    joined = pc.binary_join_element_wise(rows["id"], rows["digest"], " ", null_handling="skip")
    return joined.combine_chunks()


def _mean_length(profile: Profile, rows: pa.Table) -> float:
    steps = numbers(rows.filter(pc.equal(rows["split"], TRAINING))["steps"])
    sampled = np.minimum(steps[steps >= profile.sample.min_steps], profile.sample.max_steps)
    return float(sampled.mean()) if len(sampled) else 1.0


def _copy(source: Path, target: Path) -> None:
    with staged(target) as draft:
        draft.write_bytes(source.read_bytes())


def _write_yaml(file: Path, content: dict[str, Any]) -> None:
    with staged(file) as draft:
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        draft.write_text(text, encoding="utf-8")
