"""RLDS: a TFDS folder of TFRecords, read without TensorFlow."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robofeed.errors import DataError
from robofeed.formats.base import Contents, Entry, Part, ScanOptions, file_part
from robofeed.formats.rlds.features import Feature, flatten
from robofeed.formats.rlds.recording import ShardReader
from robofeed.support.sources import File, Folder, reading

MAX_SHARD_EPISODES = 1_000_000

_INFO, _FEATURES = "dataset_info.json", "features.json"
_DEFAULT_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_COPY_AGAIN = "Copy the dataset's folder again, whole."
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)
_UNFINISHED = re.compile(r"incomplete\.\w+_\d+\.\d+\.\d+|\d+\.\d+\.\d+\.incomplete\w*")


def is_unfinished(folder: Path) -> bool:
    """Tell the folder that TFDS writes into, and renames to the version when it is done."""
    return _UNFINISHED.fullmatch(folder.name) is not None


class RldsFormat:
    """A folder with `dataset_info.json`, `features.json` and the shards of each split."""

    name = "rlds"
    loose_files = False

    def recognises(self, folder: Folder) -> bool:
        described = _INFO in folder.files and _FEATURES in folder.files
        return described or any(".tfrecord-" in name for name in folder.files)

    def scan(self, folder: Folder, options: ScanOptions) -> Contents:
        if is_unfinished(folder.path):
            raise DataError(
                f"{folder.path}: TFDS has not finished writing this folder.",
                fix="Wait for `tfds build`. If it was stopped, delete the folder and build again.",
            )
        for name in (_INFO, _FEATURES):
            if name not in folder.files:
                raise DataError(f"{folder.path}: the TFRecords have no {name}.", fix=_COPY_AGAIN)
        features, info = _read_features(folder.files[_FEATURES]), folder.files[_INFO]
        with _read_json(info) as content:
            parts = list(_parts(folder, content, features))
        listed = {part.name for part in parts}
        strays = [name for name in folder.files if ".tfrecord-" in name and name not in listed]
        notes = [
            f"Passed over {len(strays)} file(s) that {_INFO} does not list, such as {name}."
            for name in strays[:1]
        ]
        notes += [
            f"Passed over '{feature.name}', which only a class of the dataset's own can decode."
            for feature in features.values()
            if feature.kind == "foreign"
        ]
        return Contents([part for part in parts if part.entries], notes)


@contextmanager
def _read_json(file: File) -> Iterator[Any]:
    """Yield a JSON file's content, and blame the file for any error in interpreting it."""
    with reading(file):
        try:
            yield json.loads(file.read_bytes())
        except _MALFORMED as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            message = f"{file.path}: this is not as TFDS writes it ({cause})."
            raise DataError(message, fix=_COPY_AGAIN) from None


def _read_features(file: File) -> dict[str, Feature]:
    with _read_json(file) as content:
        features = list(flatten(content))
    if not any(feature.in_steps for feature in features):
        raise DataError(
            f"{file.path}: this TFDS dataset has no 'steps', so it is not RLDS.",
            fix="Give the path of a dataset of episodes.",
        )
    # Episode-level keys get a leading slash, since a step may use the same name.
    return {f.name if f.in_steps else f"/{f.key}": f for f in features}


def _parts(folder: Folder, info: Mapping[str, Any], features: dict[str, Feature]) -> Iterator[Part]:
    container = info.get("fileFormat", "tfrecord")
    if "tfrecord" not in (container, *info.get("alternativeFileFormats", ())):
        raise DataError(
            f"{folder.path}: its files are '{container}', and only 'tfrecord' is read.",
            fix="Convert it with `tfds convert_format --out_file_format=tfrecord`.",
        )
    for split in info["splits"]:
        lengths = [int(length) for length in split.get("shardLengths", ())]
        for index, length in enumerate(lengths):
            if not 0 <= length <= MAX_SHARD_EPISODES:
                raise ValueError(f"it lists {length} episodes in one file")
            name = split.get("filepathTemplate") or _DEFAULT_TEMPLATE
            for field, value in {
                "DATASET": info["name"],
                "SPLIT": split["name"],
                "FILEFORMAT": "tfrecord",
                "SHARD_INDEX": f"{index:05d}",
                "NUM_SHARDS": f"{len(lengths):05d}",
                "SHARD_X_OF_Y": f"{index:05d}-of-{len(lengths):05d}",
            }.items():
                name = name.replace(f"{{{field}}}", value)
            file = folder.find(name) or File(str(folder.path / name), -1, 0)
            splits = (split["name"],)
            # The id is the one that TFDS gives the same example.
            entries = (Entry(f"{name}__{i}", str(i), splits) for i in range(length))
            reader = ShardReader(features, length)
            yield file_part(name, file, entries, reader, [folder.files[_FEATURES]])
