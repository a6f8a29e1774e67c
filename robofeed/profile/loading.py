"""Find a profile's file, read it, and make its paths absolute."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from robofeed.errors import UsageError
from robofeed.profile.model import Profile
from robofeed.profile.rdt import is_rdt_config, rdt_settings
from robofeed.recipes.model import Patterns
from robofeed.support.config import SHIPPED, Settings, check_settings, find_config, load_settings
from robofeed.support.remote.options import use_options
from robofeed.support.remote.paths import Url, as_path, is_url

ProfileSource = str | Path | Mapping[str, Any] | Profile

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class _ExcludeList(Settings):
    exclude: Patterns = ()


def expand_exclude(given: Sequence[str], locate: Callable[[str], Path]) -> tuple[str, ...]:
    """Put the patterns of each exclude list in place of its file's name."""
    expanded: list[str] = []
    for item in given:
        is_list = item.endswith((".yaml", ".yml"))
        expanded += load_settings(_ExcludeList, locate(item)).exclude if is_list else [item]
    return tuple(expanded)


def find_profile(name_or_file: str | Path) -> Path:
    return find_config(str(name_or_file), kind="profile", shipped=SHIPPED, base=Path())


def load_profile(
    profile: ProfileSource, *, root: str | None = None, decisions: str | Path | None = None
) -> Profile:
    """Read a profile from a file, a dict, `NAME.yaml` here, or those that ship with robofeed.

    The result has absolute paths, a `name` and an `output`. RDT's `configs/base.yaml` is a profile
    too. A dict's paths are relative to the working directory. `root` and `decisions` override
    the profile's.
    """
    if decisions is not None:
        chosen = _absolute(str(decisions), Path.cwd(), Path("--decisions"))
        return load_profile(profile, root=root).model_copy(update={"decisions": chosen})
    if isinstance(profile, Profile):
        use_options(profile.storage_options)
        moved = {} if root is None else {"root": _absolute(root, Path.cwd(), Path(profile.name))}
        return profile.model_copy(update=moved) if moved else profile
    if isinstance(profile, Mapping):
        file, base = Path("profile"), Path.cwd()
        loaded = check_settings(Profile, to_jsonable_python(profile), "The profile")
    else:
        file = find_profile(profile)
        base = Path.cwd() if file.resolve().parent == SHIPPED.resolve() else file.parent
        if is_rdt_config(file):
            loaded = check_settings(Profile, rdt_settings(file), f"{file}, as a profile")
        else:
            loaded = load_settings(Profile, file)
    if root is not None:
        loaded = loaded.model_copy(update={"root": _absolute(root, Path.cwd(), file)})
    return _anchored(loaded, file, base)


def _anchored(profile: Profile, file: Path, base: Path) -> Profile:
    storage = _with_variables(profile.storage_options, file)
    use_options(storage)
    local = Path.cwd() if is_url(base) else base

    def absolute(path: str | None, folder: Path = base) -> str | None:
        whole = None if path is None else _absolute(path, folder, file)
        if whole and is_url(whole):
            use_options(storage, [Url.parse(whole).bucket])
        return whole

    def file_or_name(choice: Any) -> Any:
        """Make a recipe or a space absolute if it is a file, and leave it if it is a name."""
        if not isinstance(choice, str):
            return choice and choice.anchored(local)
        path = _absolute(choice, base, file)
        is_file = choice.endswith((".yaml", ".yml")) or as_path(f"{path}.yaml").is_file()
        return path if is_file else choice

    def patterns(given: tuple[str, ...]) -> tuple[str, ...]:
        return expand_exclude(given, lambda item: as_path(_absolute(item, base, file)))

    root = absolute(profile.root)
    datasets = []
    for dataset in profile.datasets:
        path = absolute(dataset.path)
        if root and path:  # Below the root, unless it is found only beside the profile.
            below = str(absolute(dataset.path, as_path(root)))
            path = below if below == path or _exists(below) or not _exists(path) else path
        changes = {"path": path, "recipe": file_or_name(dataset.recipe)}
        changes |= {"decisions": absolute(dataset.decisions)} if dataset.decisions else {}
        datasets.append(
            dataset.model_copy(update={**changes, "exclude": patterns(dataset.exclude)})
        )
    name = profile.name or file.stem
    output, results = absolute(profile.output or f"runs/{name}"), absolute(profile.results)
    if is_url(output):  # Run folders, caches and the buffer need a disk.
        if results:
            raise UsageError(
                f"{file}: beside `results`, `output` is the folder on this machine.",
                fix="Give `output` an absolute local path, or leave `results` out.",
            )
        output, results = absolute(f"runs/{name}", local), output
    if is_url(buffer := absolute(profile.buffer.path, local)):
        raise UsageError(
            f"{file}: the buffer cannot be in a bucket ({buffer}). Its samples are locked and "
            "rewritten in place, and a bucket has neither locks nor such writes.",
            fix="Give `buffer.path` a folder on a local or shared disk.",
        )
    return profile.model_copy(
        update={
            "name": name,
            "root": root,
            "datasets": tuple(datasets),
            "recipe": file_or_name(profile.recipe),
            "exclude": patterns(profile.exclude),
            "space": file_or_name(profile.space),
            "output": output,
            **({"results": results} if results else {}),
            **({"decisions": absolute(profile.decisions)} if profile.decisions else {}),
            **({"frozen": absolute(profile.frozen)} if profile.frozen else {}),
            "storage_options": storage,
            "buffer": profile.buffer.model_copy(update={"path": buffer}),
        }
    )


def _exists(path: str) -> bool:
    return as_path(path).exists() if is_url(path) else os.path.exists(path)


def _with_variables(options: Any, file: Path) -> Any:
    """Fill in the variables of storage options. An error names the variable, never the value."""

    def variable(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1]) or match[2]) is None:
            raise UsageError(
                f"{file}: the variable {match[1]} in `storage_options` is not set.", fix="Set it."
            )
        return value

    if isinstance(options, dict):
        return {key: _with_variables(value, file) for key, value in options.items()}
    return _VARIABLE.sub(variable, options) if isinstance(options, str) else options


def _absolute(path: str, base: Path, file: Path) -> str:
    """Expand `~`, `${NAME}` and `${NAME:-default}`, and anchor a relative path at `base`."""

    def variable(match: re.Match[str]) -> str:
        nonlocal base
        if value := os.environ.get(match[1]):
            base = Path.cwd() if match.start() == 0 else base  # As the shell that set it means.
            return value
        if match[2] is None:
            raise UsageError(
                f"{file}: the variable {match[1]} in '{path}' is not set.",
                fix=f"Set it, or give a default, as in ${{{match[1]}:-data}}.",
            )
        return match[2]

    expanded = os.path.expanduser(_VARIABLE.sub(variable, path))
    if is_url(expanded):
        return str(as_path(expanded))
    if is_url(base):
        return os.path.abspath(expanded) if os.path.isabs(expanded) else str(base / expanded)
    return os.path.abspath(base / expanded)
