"""TFDS's `features.json`, flattened to one description for each key."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

MAX_NESTING = 32

_TFDS_CLASSES = "tensorflow_datasets.core.features."
_LEAST_SIDE = 16
_DTYPES = frozenset(
    {"bool", "string", "float16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
_KINDS_OF_CLASSES = {
    "ClassLabel": "classLabel",
    "Dataset": "sequence",
    "FeaturesDict": "featuresDict",
    "Image": "image",
    "LabeledImage": "image",
    "Scalar": "tensor",
    "Sequence": "sequence",
    "Tensor": "tensor",
    "Text": "text",
    "Translation": "translation",
    "TranslationVariableLanguages": "translation",
    "Video": "video",
}


@dataclass(frozen=True)
class Feature:
    """A leaf of the feature tree."""

    key: str
    """Its key in the record, such as `steps/observation/state`."""
    kind: Literal["tensor", "image", "tfds", "foreign"]
    """`tfds` is left to that library; `foreign` needs a class of the dataset's own."""
    sequences: int
    """How many sequences enclose it; the steps are one."""
    shape: tuple[int, ...] = ()
    dtype: str = "string"
    encoding: str = "none"
    optional: bool = False
    source: str = ""
    """Its JSON description, for the kind `tfds`."""

    @property
    def in_steps(self) -> bool:
        return self.key.startswith("steps/") and self.sequences > 0

    @property
    def name(self) -> str:
        """The key relative to a step, as users write it."""
        return self.key.removeprefix("steps/")

    @property
    def is_camera(self) -> bool:
        if not self.in_steps or self.sequences != 1:
            return False
        if self.kind != "tensor":
            return self.kind == "image"
        if len(self.shape) < 2 or min(self.shape[:2]) < _LEAST_SIDE:
            return False
        if self.shape[2:] in ((), (1,)):
            return "depth" in self.key and self.dtype not in ("bool", "string")
        return self.shape[2:] == (3,) and self.dtype == "uint8"


def flatten(
    node: Mapping[str, Any], key: str = "", sequences: int = 0, depth: int = 0
) -> Iterator[Feature]:
    """Yield the leaves below a node. Malformed JSON raises `KeyError`, `TypeError` and the like."""
    if depth > MAX_NESTING:
        raise ValueError(f"features nest more than {MAX_NESTING} deep")
    class_name, kind, content = _parse(node)
    if kind == "featuresDict":
        for name, inner in sorted(content.get("features", {}).items()):
            yield from flatten(inner, f"{key}/{name}" if key else name, sequences, depth + 1)
    elif kind == "sequence":
        yield from flatten(content["feature"], key, sequences + 1, depth + 1)
    elif kind == "tensor" and _dtype(content) in _DTYPES and _encoding(content):
        described = _shape(content), _dtype(content), _encoding(content)
        yield Feature(key, "tensor", sequences, *described, bool(content.get("optional")))
    elif kind == "image":
        yield Feature(key, "image", sequences, _shape(content), _dtype(content))
    elif kind == "video":
        yield Feature(key, "image", sequences + 1, _shape(content)[1:], _dtype(content))
    elif kind == "text":
        yield Feature(key, "tensor", sequences, optional=bool(content.get("optional")))
    elif kind == "classLabel":
        yield Feature(key, "tensor", sequences, dtype="int64")
    elif kind == "translation":
        varies = class_name.endswith("VariableLanguages")
        for name in ("language", "translation") if varies else content["languages"]:
            yield Feature(f"{key}/{name}", "tensor", sequences + varies)
    elif class_name.startswith(_TFDS_CLASSES):
        yield Feature(key, "tfds", sequences, source=json.dumps(node))
    else:
        yield Feature(key, "foreign", sequences)


def _parse(node: Mapping[str, Any]) -> tuple[str, str | None, Any]:
    """Return a node's class, kind and content, for any version of `features.json`."""
    if "type" not in node and "jsonFeature" not in node:
        kind = next((kind for kind in _KINDS_OF_CLASSES.values() if kind in node), None)
        return node.get("pythonClassName", ""), kind, node[kind] if kind else None
    if "type" in node:
        class_name, content = node["type"], node["content"]
    else:
        class_name, content = node["pythonClassName"], node["jsonFeature"]["json"]
    content = json.loads(content) if isinstance(content, str) else content
    own = class_name.startswith(_TFDS_CLASSES)
    kind = _KINDS_OF_CLASSES.get(class_name.rpartition(".")[2]) if own else None
    if kind == "featuresDict" and not node.get("proto_cls"):
        content = {"features": content}
    return class_name, kind, content


def _shape(content: Mapping[str, Any]) -> tuple[int, ...]:
    shape = content.get("shape", ())
    sizes = shape.get("dimensions", ()) if isinstance(shape, Mapping) else shape
    parsed = tuple(-1 if size is None else int(size) for size in sizes)
    if len(parsed) > MAX_NESTING or not all(-1 <= size < 2**31 for size in parsed):
        raise ValueError(f"{parsed} is not a shape")
    return parsed


def _dtype(content: Mapping[str, Any]) -> str:
    name = str(content.get("dtype", "uint8")).rstrip("_")
    return "string" if name in ("str", "object", "bytes") else name


def _encoding(content: Mapping[str, Any]) -> str:
    """Return the tensor's encoding, or an empty string if it is unsupported for the dtype."""
    name = str(content.get("encoding") or "none").lower()
    known = ("none",) if _dtype(content) == "string" else ("none", "bytes", "zlib")
    return name if name in known else ""
