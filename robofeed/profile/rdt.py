"""RDT's `configs/base.yaml`, with the JSON files beside it, read as a profile."""

from pathlib import Path
from typing import Any

from pydantic import NonNegativeFloat

from robofeed.errors import UsageError, suggest
from robofeed.recipes.model import CATALOGUE, load_recipe
from robofeed.support.config import SHIPPED, Settings, check_settings, parse_json, read_yaml

_BASE = "base.yaml"
_LIST_SUFFIX = "_datasets.json"
_PLACEHOLDER = "/path/to/buffer"
_AGILEX_PATH = "agilex/rdt_data"
_RESTORE = "Correct it, or restore it from RDT's repository."
_SETTINGS = {
    ("sample", "image_history"): ("common", "img_history_size"),
    ("sample", "action_chunk"): ("common", "action_chunk_size"),
    ("sample", "state_history"): ("common", "action_chunk_size"),
    ("sample", "min_steps"): ("dataset", "epsd_len_thresh_low"),
    ("sample", "max_steps"): ("dataset", "epsd_len_thresh_high"),
    ("buffer", "path"): ("dataset", "buf_path"),
    ("buffer", "num_chunks"): ("dataset", "buf_num_chunks"),
    ("buffer", "chunk_size"): ("dataset", "buf_chunk_size"),
}


def is_rdt_config(file: Path) -> bool:
    """Whether a file is RDT's base.yaml (under any name) or a dataset list beside it."""
    if file.name.endswith(_LIST_SUFFIX):
        return (file.parent / _BASE).is_file()
    try:
        return {"common", "dataset"}.issubset(_read(file, dict))
    except UsageError:
        return False  # Reading it as a profile will say what is wrong, and where.


def mixture_file(base: Path, dataset_type: str) -> Path:
    """Return RDT's dataset list for `pretrain` or `finetune`."""
    file = base.with_name(f"{dataset_type}{_LIST_SUFFIX}")
    if not file.is_file() or not base.samefile(base.with_name(_BASE)):
        known = [f.name.removesuffix(_LIST_SUFFIX) for f in base.parent.glob(f"*{_LIST_SUFFIX}")]
        raise UsageError(
            f"{base}: --dataset_type {dataset_type} needs {file.name} and {_BASE} side by side.",
            fix=suggest(dataset_type, sorted(known)),
        )
    return file


def rdt_settings(file: Path) -> dict[str, Any]:
    """Translate RDT's config to a profile dict. base.yaml means the pre-training mixture."""
    is_list = file.name.endswith(_LIST_SUFFIX)
    kind = file.name.removesuffix(_LIST_SUFFIX) if is_list else "pretrain"
    base = file.with_name(_BASE) if is_list else file
    config, checkout = _read(base, dict), file.parent.parent

    def value(section: str, key: str) -> Any:
        if not isinstance(config.get(section), dict) or config[section].get(key) is None:
            raise UsageError(f"{base}: '{section}.{key}' is missing.", fix=_RESTORE)
        return config[section][key]

    if (width := value("common", "state_dim")) not in (128, "128"):
        raise UsageError(
            f"{base}: `common.state_dim` is {width}, and the recipes for RDT fill 128 dimensions.",
            fix="Set it to 128.",
        )
    parts: dict[str, dict[str, Any]] = {"sample": {}, "buffer": {"layout": "rdt"}}
    for (section, key), theirs in _SETTINGS.items():
        parts[section][key] = value(*theirs)
    path = str(parts["buffer"]["path"])  # RDT runs from its checkout.
    parts["buffer"]["path"] = None if path == _PLACEHOLDER else str(checkout / path)
    return {
        "name": f"{base.stem}-{kind}",
        "root": "${ROBOFEED_DATA:-../data/datasets}",
        "only_named": True,
        "datasets": _datasets(file.parent, kind),
        "space": "rdt128",
        "feed": "buffer",
        "output": str(checkout / "runs" / f"{base.stem}-{kind}"),
        **parts,
    }


def _datasets(folder: Path, kind: str) -> list[dict[str, Any]]:
    names_file = folder / f"{kind}{_LIST_SUFFIX}"
    weights_file = folder / f"{kind}_sample_weights.json"
    names, weights = list(map(str, _read(names_file, list))), _read(weights_file, dict)
    rates = _read(rates_file := folder / "dataset_control_freq.json", dict)
    shipped = _read(SHIPPED / "rdt-pretrain.yaml", dict)["datasets"]
    paths = {"agilex": _AGILEX_PATH} | {dataset["name"]: dataset["path"] for dataset in shipped}
    datasets = []
    for name in names:
        if name not in paths:
            raise UsageError(
                f"{names_file}: there is no recipe for '{name}'.",
                fix="Write a profile with a recipe for it and `buffer.layout: rdt`, as "
                "docs/from-rdt.md shows.",
            )
        if name not in weights:
            raise UsageError(f"{weights_file}: '{name}' has no weight.", fix="Give it one.")
        if not (weight := _number(weights, name, weights_file)):
            continue
        recipe = load_recipe(CATALOGUE / "rdt" / f"{name}.yaml")
        rate = _number(rates, name, rates_file) if name in rates else recipe.control_hz
        changed = {**recipe.content(), "control_hz": rate}
        datasets.append(
            {
                "name": name,
                "path": paths[name],
                "recipe": f"rdt/{name}" if rate == recipe.control_hz else changed,
                "weight": weight,
                "split": "all",
            }
        )
    if not datasets:
        raise UsageError(f"{names_file}: it names no dataset with a weight.", fix="Add one.")
    return datasets


class _Entry(Settings):
    value: NonNegativeFloat


def _number(table: dict[str, Any], name: str, file: Path) -> float:
    return check_settings(_Entry, {"value": table[name]}, f"{file}, for '{name}'").value


def _read(file: Path, kind: type) -> Any:
    try:
        content = parse_json(file.read_bytes()) if file.suffix == ".json" else read_yaml(file)[0]
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}.", fix=_RESTORE) from None
    except ValueError as error:
        raise UsageError(f"{file}: it does not parse ({error}).", fix=_RESTORE) from None
    if not isinstance(content, kind):
        raise UsageError(f"{file}: it should hold a {kind.__name__}.", fix=_RESTORE)
    return content
