"""The reader of RDT's step records, on damaged files. The catalogue's tests read sound ones."""

import numpy as np
import pytest

from robofeed import open_dataset
from robofeed.errors import DataError
from tests.recipes.generated import make_episode, write_step_records
from tests.support.aloha import settle, truncate


@pytest.fixture
def file(tmp_path):
    values = make_episode("rh20t", steps=3).values
    write_step_records(tmp_path / "a.tfrecord", "rh20t", {**values, "image": [None] * 3})
    return tmp_path / "a.tfrecord"


def test_a_truncated_file_is_named(file):
    truncate(file)
    with pytest.raises(DataError, match=r"a\.tfrecord: the file is truncated"):
        len(open_dataset(file)[0])


def test_an_altered_byte_gives_a_clear_error(file):
    sound, rng = file.read_bytes(), np.random.default_rng(0)
    for at in rng.choice(len(sound), 200, replace=False):
        altered = bytearray(sound)
        altered[at] ^= int(rng.integers(1, 256))
        damaged = file.with_name(f"{at}.tfrecord")
        damaged.write_bytes(altered)
        settle(damaged)
        with pytest.raises(DataError, match=rf"{at}\.tfrecord"):
            episode = open_dataset(damaged)[0]
            _ = [episode.array(key) for key in episode.keys], episode.instruction
            episode._reader.recording.verify()
