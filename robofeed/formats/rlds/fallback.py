"""Decode a feature with tensorflow-datasets, for kinds that our parser does not know.

No dataset builder is made, so nothing is looked up in Google Cloud, and TFDS is handed only a
class that it exports itself, so no module that a dataset names is ever imported.
"""

import json
from functools import lru_cache
from typing import Any

import numpy as np

from robofeed.errors import require
from robofeed.formats.faults import Malformed
from robofeed.formats.rlds.example import BYTES, FLOATS, INTEGERS, Cursor
from robofeed.formats.rlds.features import Feature
from robofeed.formats.rlds.tensors import Lists, stack_rows
from robofeed.images.frames import Array

_FIELDS = {BYTES: "bytes_list", FLOATS: "float_list", INTEGERS: "int64_list"}


def read_with_tfds(cursor: Cursor, lists: Lists, feature: Feature) -> Array:
    """Copy a feature's lists, and no others, into an example of their own, and decode that."""
    tf = require("tensorflow", extra="tf")
    protobuf_error = require("google.protobuf.message", extra="tf").Error
    json_error = require("google.protobuf.json_format", extra="tf").Error
    faults = (tf.errors.OpError, protobuf_error, json_error, LookupError, RuntimeError, TypeError)
    example = tf.train.Example()
    try:
        connector = _connector(feature.source, feature.sequences)
        for key, (kind, span) in lists.items():
            if kind in _FIELDS and f"{key}/".startswith(f"{feature.key}/"):
                copy = example.features.feature["value" + key.removeprefix(feature.key)]
                getattr(copy, _FIELDS[kind]).MergeFromString(cursor.read(span))
        if not example.features.feature:
            raise ValueError("the record lacks it")
        return _as_array(connector.deserialize_example(example.SerializeToString())["value"], tf)
    except (*faults, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise Malformed(f"tensorflow-datasets cannot decode '{feature.name}' ({cause})") from None


@lru_cache(maxsize=64)
def _connector(source: str, sequences: int) -> Any:
    features = require("tensorflow_datasets", extra="tf").features
    node = json.loads(source)
    # A container would go on to import whatever classes its own JSON names.
    containers = (features.FeaturesDict, features.Sequence)
    leaves = {
        f"{kind.__module__}.{kind.__name__}"
        for kind in vars(features).values()
        if isinstance(kind, type)
        and issubclass(kind, features.FeatureConnector)
        and not issubclass(kind, containers)
    }
    for name in (node.get("type"), node.get("pythonClassName"), node.get("python_class_name")):
        if name is not None and name not in leaves:
            raise ValueError(f"it has no plain feature {name}")
    connector = features.FeatureConnector.from_json(node)
    for _ in range(sequences):
        connector = features.Sequence(connector)
    return features.FeaturesDict({"value": connector})


def _as_array(value: Any, tf: Any) -> Array:
    if isinstance(value, tf.RaggedTensor):
        return stack_rows([_as_array(row, tf) for row in value])
    if not isinstance(value, tf.Tensor):
        raise TypeError("it is not a tensor")
    # NumPy has no bfloat16 of its own, and float32 holds each such value exactly.
    return np.asarray(tf.cast(value, tf.float32) if value.dtype == tf.bfloat16 else value).copy()
