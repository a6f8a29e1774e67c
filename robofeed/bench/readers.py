"""Load a trajectory and a window with each format's own library, as its users would.

A reader imports its library when it is made, and the module needs only NumPy and Python 3.10.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from importlib import import_module
from itertools import pairwise
from operator import getitem
from typing import Any, NamedTuple, Protocol

import numpy as np

WINDOW_STEPS = 16
_LEROBOT_FRAMES_AT_ONCE = 100

Loaded = Mapping[str, Any]
"""By key: an array's rows, or a camera's decoded frames."""


class Layout(NamedTuple):
    """The path of one format's copy, and the keys that every reader loads."""

    path: str
    format: str
    places: Sequence[tuple[str, str]]
    """Each episode's file, and its place in that."""
    arrays: Sequence[str]
    cameras: Mapping[str, tuple[int, int]]
    """Each one's height and width."""


class Reader(Protocol):
    def trajectory(self, episode: int) -> Loaded:
        """Load every row of each array, and every frame of each camera."""

    def window(self, episode: int, step: int) -> Loaded:
        """Load `WINDOW_STEPS` rows of each array, and one frame of each camera."""


class Robofeed:
    def __init__(self, layout: Layout) -> None:
        from robofeed.data.table import list_episodes
        from robofeed.formats.detect import find_dataset

        self._layout = layout
        self._refs = list(list_episodes(find_dataset(layout.path, layout.format)))

    def trajectory(self, episode: int) -> Loaded:
        opened = self._refs[episode].open()
        keys = (*self._layout.arrays, *self._layout.cameras)
        return {key: opened.array(key)[: len(opened)] for key in keys}

    def window(self, episode: int, step: int) -> Loaded:
        opened = self._refs[episode].open()
        rows = slice(step, min(step + WINDOW_STEPS, len(opened)))
        return {
            **{key: opened.array(key)[rows] for key in self._layout.arrays},
            **{key: [opened.frame(key, step)] for key in self._layout.cameras},
        }


class H5py:
    """h5py decodes no JPEG or PNG, so those go through the decoders that robofeed uses."""

    def __init__(self, layout: Layout) -> None:
        import h5py

        from robofeed.images import frames

        self._layout = layout
        self._open = h5py.File
        self._decode = partial(frames.decompress, camera=frames.Camera("", "", "", 0, 0))

    def trajectory(self, episode: int) -> Loaded:
        return self._load(episode, slice(None), slice(None))

    def window(self, episode: int, step: int) -> Loaded:
        return self._load(episode, slice(step, step + WINDOW_STEPS), slice(step, step + 1))

    def _load(self, episode: int, rows: slice, frames: slice) -> Loaded:
        path, place = self._layout.places[episode]
        with self._open(path, "r") as file:
            group = file[place] if place else file
            loaded = {key: group[key][rows] for key in self._layout.arrays}
            for key in self._layout.cameras:
                stored = group[key][frames]
                if stored.ndim < 3:
                    stored = [self._decode(bytes(row).rstrip(b"\0")) for row in stored]
                loaded[key] = stored
        return loaded


class Tfds:
    """TFDS cannot seek, so it gives the next episode of its shuffled stream, whichever is asked."""

    def __init__(self, layout: Layout) -> None:
        tf, tfds = import_module("tensorflow"), import_module("tensorflow_datasets")
        cloud: Any = import_module("tensorflow_datasets.core.utils.gcs_utils")
        cloud._is_gcs_disabled = True
        tf.config.set_visible_devices([], "GPU")
        builder = tfds.builder_from_directory(os.path.dirname(layout.places[0][0]))
        # Without these, TFDS would keep a small dataset in memory, and read before it is asked.
        config = tfds.ReadConfig(
            try_autocache=False,
            skip_prefetch=True,
            shuffle_seed=0,
            interleave_cycle_length=1,
            num_parallel_calls_for_decode=None,
            num_parallel_calls_for_interleave_files=None,
        )
        stream = builder.as_dataset(
            split="all",
            shuffle_files=True,
            decoders={"steps": tfds.decode.SkipDecoding()},
            read_config=config,
        ).repeat()
        keys, features = [*layout.arrays, *layout.cameras], builder.info.features["steps"]

        def at(tree: Any, key: str) -> Any:
            return reduce(getitem, key.split("/"), tree)

        def decode(episode: Any, rows: slice, frames: slice) -> Loaded:
            return {
                key: at(features, key).decode_batch_example(
                    at(episode["steps"], key)[frames if key in layout.cameras else rows]
                )
                for key in keys
            }

        def window(episode: Any) -> Loaded:
            steps = tf.shape(at(episode["steps"], keys[0]))[0]
            step = tf.random.uniform((), 0, steps, tf.int32, seed=0)
            return decode(episode, slice(step, step + WINDOW_STEPS), slice(step, step + 1))

        options = tf.data.Options()
        options.autotune.enabled = False
        options.experimental_optimization.inject_prefetch = False
        whole = stream.map(lambda episode: decode(episode, slice(None), slice(None)))
        self._trajectories = whole.with_options(options).as_numpy_iterator()
        self._windows = stream.map(window).with_options(options).as_numpy_iterator()

    def trajectory(self, episode: int) -> Loaded:
        return dict(next(self._trajectories))

    def window(self, episode: int, step: int) -> Loaded:
        return dict(next(self._windows))


class LeRobot:
    """A window is an item of `LeRobotDataset`; a trajectory is decoded in runs, not by the item."""

    def __init__(self, layout: Layout) -> None:
        lerobot = import_module("lerobot.datasets.lerobot_dataset")
        rate = lerobot.LeRobotDatasetMetadata("local/bench", root=layout.path).fps
        ahead = {key: [step / rate for step in range(WINDOW_STEPS)] for key in layout.arrays}
        self._dataset = lerobot.LeRobotDataset(
            "local/bench", layout.path, delta_timestamps=ahead or None
        )
        self._layout = layout
        self._decode = import_module("lerobot.datasets.video_utils").decode_video_frames
        table = self._dataset.hf_dataset
        self._videos = [key for key in layout.cameras if key in self._dataset.meta.video_keys]
        columns = [key for key in (*layout.arrays, *layout.cameras) if key not in self._videos]
        self._table = table.select_columns(list(dict.fromkeys([*columns, "timestamp"])))
        numbers = np.ravel(table.with_format("numpy")["episode_index"][:])
        starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
        self._spans = [(int(numbers[start]), start, stop) for start, stop in pairwise(starts)]

    def trajectory(self, episode: int) -> Loaded:
        dataset, (number, start, stop) = self._dataset, self._spans[episode]
        loaded = dict(self._table[start:stop])
        for key in self._videos:
            file = dataset.root / dataset.meta.get_video_file_path(number, key)
            offset = dataset.meta.episodes[number].get(f"videos/{key}/from_timestamp", 0)
            times = [offset + time.item() for time in loaded["timestamp"]]
            loaded[key] = []
            for first in range(0, len(times), _LEROBOT_FRAMES_AT_ONCE):
                run = times[first : first + _LEROBOT_FRAMES_AT_ONCE]
                loaded[key] += self._decode(file, run, dataset.tolerance_s, dataset.video_backend)
        return loaded

    def window(self, episode: int, step: int) -> Loaded:
        item = self._dataset[self._spans[episode][1] + step]
        return {**item, **{key: [item[key]] for key in self._layout.cameras}}


class RoboDm:
    """A window is loaded from the start, as its own seek assumes 10 Hz and ignores keyframes."""

    def __init__(self, layout: Layout) -> None:
        self._places = layout.places
        self._open = import_module("robodm").Trajectory

    def trajectory(self, episode: int) -> Loaded:
        return dict(self._open(self._places[episode][0], mode="r").load())

    def window(self, episode: int, step: int) -> Loaded:
        file = self._open(self._places[episode][0], mode="r")
        loaded = file.load(data_slice=slice(0, step + WINDOW_STEPS))
        return {key: rows[step:] for key, rows in loaded.items()}


READERS: dict[str, tuple[str, Callable[[Layout], Reader]]] = {
    "robofeed": ("robofeed", Robofeed),
    "h5py": ("h5py", H5py),
    "TFDS": ("tensorflow_datasets", Tfds),
    "LeRobot": ("lerobot", LeRobot),
    "Robo-DM": ("robodm", RoboDm),
}
"""Each one's package, and its class."""
