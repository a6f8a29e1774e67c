"""The contract test that every format passes. docs/formats/plugins.md lists its rules."""

import os
import pickle
import random
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
from loky import ProcessPoolExecutor

from robofeed.errors import DataError
from robofeed.formats.base import Format, Part, Recording, ScanOptions
from robofeed.formats.detect import find_dataset
from robofeed.formats.faults import undecodable
from robofeed.formats.listing import Listing
from robofeed.images.frames import Array, Camera, decode
from robofeed.support.sources import Folder

__all__ = ["check_format"]

_Values = dict[tuple[str, ...], Any]
"""Every value of a dataset in a comparable form, by (episode id, kind, key, …)."""

_PROPERTIES = ("steps", "instruction", "control_hz", "conventions")
_METADATA = ("instruction", "control_hz", "attribute")


def check_format(path: str | Path, format: str | Format | None = None) -> None:
    """Raise `AssertionError`, naming the rule, if a format's reader breaks the contract.

    Args:
        path: A local folder with a small, undamaged dataset. Only copies of it are read.
        format: The name of an installed format, or an instance of any. By default, it is detected.
    """
    if format is None or isinstance(format, str):
        found = find_dataset(path, format)
        format, path = found.format, found.folder.path
    with TemporaryDirectory() as scratch:
        _expect(not format.recognises(Folder(Path(scratch))), "it recognises an empty folder")
        copy = partial(_copy, Path(path), scratch)
        files = _snapshot(root := copy())
        _expect(any(map(format.recognises, Folder(root).walk())), "it does not recognise the data")
        parts, notes = _scan(format, root)
        ids = [entry.id for part in parts for entry in part.entries]
        _expect(ids and len(set(ids)) == len(ids), f"ids are missing or not unique: {ids}")
        moved = [entry.id for part in _scan(format, copy())[0] for entry in part.entries]
        _expect(moved == ids, f"ids or their order change in a copy: {ids}, {moved}")
        values = _read(parts)
        for key, value in values.items():
            _expect(not isinstance(value, DataError), f"{key} does not read: {value}")
        for part in parts:
            for entry in part.entries:
                _check_arrays(part.read(entry))
                _check_cameras(part.read(entry))
        _expect(_snapshot(root) == files, "reading modifies the dataset's files")
        for name, (content, _) in files.items():
            for size in {0, len(content) * 37 // 100, max(len(content) - 1, 0)}:
                what = f"with {name} truncated to {size} bytes, reading"
                _run(what, _check_truncated, format, copy({name: size}), values, notes)
        there = _run("reading in another process", _read_in_worker, parts)
        _expect(there == values, "another process reads other values")


def _check_arrays(recording: Recording) -> None:
    for key, (shape, dtype) in recording.arrays.items():
        array, what = recording.array(key), f"{recording.entry.id}: '{key}'"
        ragged = -1 in shape and array.dtype == object  # An array of arrays.
        fits = all(said in (-1, size) for said, size in zip(shape, array.shape, strict=False))
        fits &= ragged or (array.ndim, array.dtype.name) == (len(shape), dtype)
        _expect(fits, f"{what} is {array.dtype} {array.shape}, but `arrays` says {dtype} {shape}")
        _expect(recording.has_array(key), f"{what} is denied by `has_array`")
        _expect(array.flags.writeable, f"{what} is read-only")
        _check_unshared(partial(recording.array, key), what)
    missing = _run("a missing key", _attempt, partial(recording.array, "no/such/key"))
    refused = isinstance(missing, DataError) and not recording.has_array("no/such/key")
    _expect(refused, "a missing key does not raise DataError")


def _check_cameras(recording: Recording) -> None:
    for name, camera in recording.cameras.items():
        what, rows = f"{recording.entry.id}: camera '{name}'", range(recording.frame_count(camera))
        _expect(camera.name == name, f"{what} has the name '{camera.name}'")
        read = partial(_pixels, recording, camera)
        frames = [read(row).copy() for row in rows]
        size = (camera.height, camera.width, *((1, camera.dtype) if camera.depth else (3, "uint8")))
        sizes = {(*frame.shape, frame.dtype.name) for frame in frames}
        _expect(sizes <= {size}, f"{what} declares {size}, but its frames are {sizes}")
        for order in (rows[::-1], random.Random(0).sample(rows, len(rows))):
            with ThreadPoolExecutor(4) as pool:
                again = [*map(_plain, map(read, order)), *map(_plain, pool.map(read, order))]
            same = again == 2 * [_plain(frames[row]) for row in order]
            _expect(same, f"{what} gives other frames in another order, or on threads")
        for row in rows:
            _check_unshared(partial(recording.frame, camera, row), what)


def _check_unshared(read: Callable[[], Any], what: str) -> None:
    before = _plain(value := read())
    if isinstance(value, np.ndarray) and value.flags.writeable:
        value[...] = np.array(77).astype(value.dtype)
    _expect(_plain(read()) == before, f"{what} changes after a caller writes into the result")


def _check_truncated(format: Format, root: Path, true: _Values, true_notes: int) -> None:
    if isinstance(scanned := _attempt(partial(_scan, format, root)), DataError):
        return
    values, warned = _read(scanned[0]), scanned[1] > true_notes
    read = {key: value for key, value in values.items() if not isinstance(value, DataError)}
    for key, value in read.items():
        excused = warned and key[1] in _METADATA
        _expect(excused or (key in true and value == true[key]), f"{key} is wrong")
    reported = warned or len(read) < len(values)
    _expect(reported or read == true, "data is lost without an error or a note")


def _read(parts: Iterable[Part]) -> _Values:
    """Read everything. A read that raises `DataError` has that error as its value."""
    values: _Values = {}
    for part in parts:
        for entry in part.entries:
            try:
                for key, read in _reads(part.read(entry)):
                    values[entry.id, *key] = _plain(_attempt(read))
            except DataError as error:
                values[entry.id, "episode"] = error
    return values


def _reads(recording: Recording) -> Iterator[tuple[tuple[str, ...], Callable[[], Any]]]:
    yield from (((name,), partial(getattr, recording, name)) for name in _PROPERTIES)
    yield from ((("array", key), partial(recording.array, key)) for key in recording.arrays)
    for name, camera in recording.cameras.items():
        for row in range(recording.frame_count(camera)):
            yield ("frame", name, str(row)), partial(_pixels, recording, camera, row)
    for key in recording.attributes:
        yield ("attribute", key), partial(recording.attributes.get, key)
    yield ("verify",), recording.verify


def _read_in_worker(parts: list[Part]) -> Any:
    pickle.dumps(parts)  # loky can also send lambdas, but a DataLoader cannot.
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(_read, parts).result()


def _pixels(recording: Recording, camera: Camera, row: int) -> Array:
    try:
        return decode(recording.frame(camera, row), camera)
    except ValueError as error:
        raise undecodable(recording, camera.key, row, error) from None


def _plain(value: Any) -> Any:
    """Copy an array into a form that `==` compares exactly, NaN included."""
    if not isinstance(value, np.ndarray | np.generic | float):
        return value
    array = np.asarray(value)
    content = [*map(_plain, array.flat)] if array.dtype == object else array.tobytes()
    return array.dtype.str, array.shape, content


def _scan(format: Format, root: Path) -> tuple[list[Part], int]:
    """Return the parts, and the number of warnings."""
    contents = format.scan(Folder(root), ScanOptions(nested=True))
    listing = Listing.of(contents.parts)  # As the product keeps them.
    parts = [part for part, _ in listing.episodes(np.arange(len(listing.rows)))]
    return parts, len(contents.notes) + bool(contents.unfinished)


def _copy(source: Path, scratch: str, truncate: dict[Path, int] | None = None) -> Path:
    root = Path(mkdtemp(dir=scratch), source.name)
    for file in filter(Path.is_file, source.rglob("*")):
        (target := root / (name := file.relative_to(source))).parent.mkdir(0o777, True, True)
        shutil.copyfile(file, target)
        os.truncate(target, (truncate or {}).get(name, file.stat().st_size))
        os.utime(target, (1e9, 1e9))  # A reader would wait to see if a new file is still growing.
    return root


def _snapshot(root: Path) -> dict[Path, tuple[bytes, int]]:
    files = sorted(filter(Path.is_file, root.rglob("*")))
    return {file.relative_to(root): (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def _attempt(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except DataError as error:
        return error


def _run(what: str, work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except Exception as error:
        raise AssertionError(f"{what} fails: {type(error).__name__}: {error}") from error


def _expect(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)
