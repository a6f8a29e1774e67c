"""Buffers that earlier versions wrote. An archive in tests/stored is never made again."""

import json
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

from robofeed import DataError, Loader, Samples, load_profile
from tests.buffer.support import counts, draw, files, fill
from tests.support import aloha, lerobot
from tests.support.cards import read_card

STORED = Path(__file__).parents[1] / "stored"


def unpack(name, folder):
    with tarfile.open(STORED / name) as archive:
        archive.extractall(folder, filter="data")
    return folder / "profile.yaml"


def test_a_buffer_of_version_2_gives_every_sample(tmp_path):
    """One episode of video at 48×64, of which rows 0 to 3 and 6 to 9 are kept."""
    batch = next(iter(Loader(unpack("buffer-2.tar.gz", tmp_path), 8, 0)))
    recorded = lerobot.episode(0, 10)
    assert sorted(batch["step"]) == list(range(8)) and set(batch["instruction"]) == {"Pour."}
    ((role, images),) = batch["images"].items()
    assert images.shape == (8, 2, 48, 64, 3)
    for at, step in enumerate(batch["step"]):
        row, first, end = (step, 0, 4) if step < 4 else (step + 2, 6, 10)
        past, ahead = [max(row - 2, first), row], [row, min(row + 3, end - 1)]
        np.testing.assert_array_equal(batch["state"][at], recorded["observation.state"][past])
        np.testing.assert_array_equal(batch["action"][at], recorded["action"][ahead])
        assert batch["extras"]["frame_index"][at].tolist() == past
        assert list(map(read_card, images[at])) == past
        assert batch["action_time_mask"][at].tolist() == [True, row + 3 < end]
        for mask in (batch["state_time_mask"], batch["image_masks"][role]):
            assert mask[at].tolist() == [row - 2 >= first, True]


def test_a_refill_takes_over_a_buffer_of_version_1_with_its_samples(tmp_path):
    file, manifest = unpack("version-1.tar.gz", tmp_path), tmp_path / "buffer" / "buffer.json"
    for number, steps in enumerate((5, 6, 4)):
        episode = tmp_path / "arm" / f"episode_{number}.hdf5"
        aloha.write_episode(episode, number, steps, width=3, jpeg=number < 2)
    for moved in (file, manifest):
        moved.write_text(moved.read_text().replace("/data/arm", str(tmp_path / "arm")))
    wanted = {(item["episode"], item["step"]): item for item in Samples(file)}
    profile = load_profile(file).model_copy(update={"feed": "buffer"})
    draw(profile, 6)
    fill(profile)
    magics = sorted(slot.read_bytes()[8:16] for slot in files(profile, "*.clean"))
    assert magics == [b"RFSMP001"] * 9 + [b"RFSMP002"] * 6
    assert json.loads(manifest.read_text())["version"] == 2
    for item in islice(Loader(profile, 1, 0), 15):
        same = wanted[item["episode"][0], item["step"][0]]
        for key in ("state", "action", "action_time_mask"):
            np.testing.assert_array_equal(item[key][0], same[key])
        assert read_card(item["images"]["cam_high"][0, 0]) == same["step"]
    assert not counts(profile)["damaged"]


def test_a_later_version_is_refused(full):
    manifest = full.buffer_folder / "buffer.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 3}))
    with pytest.raises(DataError, match="version 3"):
        fill(full)
