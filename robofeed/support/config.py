"""Load YAML and JSON settings, with errors that name the file, the line and the key."""

import json
import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, core_schema

from robofeed.errors import UsageError, suggest
from robofeed.support.remote.paths import as_path, is_url

SHIPPED = Path(__file__).parents[1] / "configs"

_TEXT = "tag:yaml.org,2002:str"


def _is_number(annotation: Any) -> bool:
    """Tell whether a type takes only numbers, or numbers and None."""
    if get_origin(annotation) is Annotated:
        return _is_number(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return all(_is_number(each) for each in get_args(annotation) if each is not NoneType)
    return annotation in (int, float)


class Settings(BaseModel):
    """Base class of user-written settings: frozen, and rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key, value in given.items():
            if key not in fields:
                context = {"key": str(key), "fix": suggest(str(key), fields)}
                raise PydanticCustomError("unknown_key", "unknown key", context)
            if isinstance(value, bool) and _is_number(fields[key].annotation):
                raise ValueError(f"'{key}' should be a number, not a yes or a no")
        # A heading with nothing under it, as left by commenting its lines out, means its default.
        return {k: v for k, v in given.items() if v is not None or fields[k].is_required()}


Model = TypeVar("Model", bound=Settings)


class Shorthand:
    """Annotates a type that also has a short form, which `expand` converts to the full one.

    `form` derives the short form's JSON Schema from the full one's.
    """

    def __init__(
        self, expand: Callable[[Any], Any], form: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> None:
        self._expand = expand
        self._form = form

    def __get_pydantic_core_schema__(self, full: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._expand, handler(full))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        full = handler(schema)
        return {"anyOf": [self._form(full), full]}


def listed(value: Any) -> Any:
    """Wrap a single item in a list."""
    return value if value is None or isinstance(value, list | tuple) else [value]


ONE_OR_MORE = Shorthand(listed, lambda array: array["items"])


def text_as(key: str) -> Shorthand:
    """Accept a string as shorthand for `{key: string}`."""
    return Shorthand(
        lambda value: {key: value} if isinstance(value, str) else value,
        lambda _: {"type": "string"},
    )


class _Loader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys and fixes YAML 1.1's number parsing."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _refuse_repeats(node)
        for key, value in node.value:
            if key.value == "command" and isinstance(value, yaml.SequenceNode):
                for word in value.value:  # A program gets its words as typed: 1.10 is not 1.1.
                    word.tag = _TEXT if isinstance(word, yaml.ScalarNode) else word.tag
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(node.value)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 reads 010 as 8 and 3:6 as 186. As text, pydantic reads the first as 10.
        if re.fullmatch(r"[-+]?0\d+|.*:.*", node.value):
            return str(node.value)
        return self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_text)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


class _TextLoader(yaml.CSafeLoader):
    """Leaves types to pydantic, so that the tag `no` and the episode `007` stay as typed."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _refuse_repeats(node)
        return super().construct_mapping(node, deep)


for _tag in ("bool", "int", "float", "timestamp", "value"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: str(node.value))


def _refuse_repeats(node: yaml.MappingNode) -> None:
    seen = set()
    for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
        if key.value in seen:
            problem = f"the key '{key.value}' is given twice"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)


def parse_json(data: bytes) -> Any:
    """Parse JSON; a duplicate key raises `ValueError`."""
    return json.loads(data, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(content := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{key}' is given twice")
    return content


def read_yaml(
    file: Path, data: bytes | None = None, *, as_text: bool = False
) -> tuple[Any, yaml.Node | None]:
    """Return a file's content, and its node tree for line numbers.

    `data` are its bytes, if they are already read. With `as_text`, every value but null is text.
    """
    try:
        loader = (_TextLoader if as_text else _Loader)(file.read_bytes() if data is None else data)
        tree = loader.get_single_node()
        return loader.construct_document(tree) if tree else {}, tree
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}.", fix="Check the path.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(
            f"{file}{line}: {error.problem}.",
            fix="Correct the YAML there or just above: indent with spaces, put a plain space "
            "after each colon, and give each key once.",
        ) from None
    except yaml.YAMLError:
        raise UsageError(f"{file}: this is not UTF-8 text.", fix="Save it as UTF-8.") from None


def load_settings(model: type[Model], file: Path) -> Model:
    """Read and check one YAML file."""
    content, tree = read_yaml(file)
    return check_settings(model, content, str(file), tree)


def check_settings(
    model: type[Model], content: object, origin: str, tree: yaml.Node | None = None
) -> Model:
    """Validate parsed content against a model, reporting all errors at once."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        faults = [_describe(fault, origin, tree) for fault in error.errors()]
        raise UsageError(
            "\n".join(dict.fromkeys(message for message, _ in faults)),
            fix=" ".join(dict.fromkeys(fix for _, fix in faults)),
        ) from None


def _describe(fault: ErrorDetails, origin: str, tree: yaml.Node | None) -> tuple[str, str]:
    # Names in angle brackets tag the branches of a union, and are not keys of the file.
    steps = [step for step in fault["loc"] if not str(step).startswith("<")]
    context = fault.get("ctx", {})
    if fault["type"] == "unknown_key":
        steps.append(context["key"])
    key = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")
    line = _line_of(tree, steps)
    where = f"{origin}, line {line}" if line else origin
    if fault["type"] == "unknown_key":
        return f"{where}: unknown key '{key}'.", context["fix"]
    if fault["type"] == "missing":
        return f"{where}: '{key}' is missing.", "Add it."
    if fault["type"] == "value_error":
        cause = str(context["error"])
    elif fault["type"] == "model_type":
        cause = f"expected `key: value` pairs, not {fault['input']!r}"
    else:
        cause = f"{fault['msg'].replace('Input should', 'should')}, not {fault['input']!r}"
    return f"{where}: {f'{key}: ' if key else ''}{cause}.", "Correct the value."


def _line_of(node: yaml.Node | None, steps: list[int | str]) -> int | None:
    line = None
    for step in steps:
        if step == 0 and not isinstance(node, yaml.SequenceNode):
            continue  # One item that stands for a list of one.
        if isinstance(node, yaml.MappingNode):
            found = [(key, value) for key, value in node.value if key.value == step]
        elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
            found = [(item, item) for item in node.value[step : step + 1]]
        else:
            found = []
        if not found:
            break
        marked, node = found[0]
        line = marked.start_mark.line + 1
    return line


def find_config(name_or_file: str, *, kind: str, shipped: Path, base: Path) -> Path:
    """Find a YAML file by its path, by its name in `base`, or by its name among those shipped."""
    given = (
        as_path(name_or_file) if is_url(name_or_file) else base / Path(name_or_file).expanduser()
    )
    for file in (given, as_path(f"{given}.yaml"), shipped / f"{name_or_file}.yaml"):
        if file.is_file():
            return file.absolute()
    if given.suffix.lower() in (".yaml", ".yml"):
        raise UsageError(f"{given}: there is no such {kind} file.", fix="Check the path.")
    pattern = "*.yaml" if shipped == SHIPPED else "**/*.yaml"
    names = sorted(str(file.relative_to(shipped).with_suffix("")) for file in shipped.glob(pattern))
    if kind == "profile":
        names = sorted({*names, *(file.stem for file in base.glob("*.yaml"))} - {"prefect"})
    raise UsageError(
        f"There is no {kind} named '{name_or_file}'.",
        fix=f"{suggest(name_or_file, names)} Or give the path of a YAML file.",
    )
