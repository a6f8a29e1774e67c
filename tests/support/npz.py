"""The same episodes in each way that NumPy saves them."""

import numpy as np

from tests.support import aloha
from tests.support.hdf5_layouts import cards

NUMBERS, STEPS = (2, 10), 4


def arrays(number):
    state = np.arange(STEPS * 3.0).reshape(STEPS, 3) + 100 * number
    return {"states": state, "actions": state[:, :2] + 0.5, "image": cards(STEPS)}


def _steps(values):
    return [{key: rows[step] for key, rows in values.items()} for step in range(STEPS)]


def _folder(path, values):
    path.mkdir()
    for key, rows in values.items():
        np.save(path / key, rows)


def _numbered(path, values):
    for key, rows in values.items():
        np.save(path.with_name(key + path.name.removeprefix("take")), rows)


WRITERS = {
    "archive": lambda path, values: np.savez(path, **values),
    "compressed": lambda path, values: np.savez_compressed(path, **values),
    "wrapped": lambda path, values: path.mkdir() or np.savez(path / "trajectory", **values),
    "dict": np.save,
    "steps": lambda path, values: np.save(path, _steps(values)),
    "folder": _folder,
    "numbered": _numbered,
}


def write_dataset(folder, arrangement):
    folder.mkdir(parents=True, exist_ok=True)
    for number in NUMBERS:
        WRITERS[arrangement](folder / f"take_{number}", arrays(number))
    for file in folder.rglob("*.np?"):
        aloha.settle(file)
