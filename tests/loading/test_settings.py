"""Strides, cuts, action modes, extras and image fits, against a plain loop over the recordings."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

from robofeed import DataError, Loader, Samples, UsageError, load_profile
from robofeed.data.reader import EpisodeReader
from tests.buffer.support import fill
from tests.loading.test_loader import assert_row
from tests.support.aloha import write_dataset, write_episode
from tests.support.cards import card, read_card
from tests.support.mixtures import compute_profile_stats, convert_profile, write_profile

KEPT = [[1, 9], [12, 20]]
TOUCH = np.arange(20 * 6, dtype=np.int16).reshape(20, 2, 3)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    arrays = write_episode(folder / "data" / "arm" / "a.hdf5", steps=20, width=3, touch=TOUCH)
    (folder / "cuts.yaml").write_text(f"{{version: 1, episodes: {{a.hdf5: {{keep: {KEPT}}}}}}}")
    convert_profile(write_profile(folder))
    return folder, arrays


def check_item(item, arrays, sample):
    """Walk from the step's own row, inside its kept range."""
    row = [*range(*KEPT[0]), *range(*KEPT[1])][item["step"]]
    first, end = next(span for span in KEPT if span[0] <= row < span[1])
    qpos = arrays["observations/qpos"].astype(float)

    past = [row - k * sample["state_stride"] for k in (2, 1, 0)]
    assert item["state_time_mask"].tolist() == [t >= first for t in past]
    past = [max(t, first) for t in past]
    assert item["state"].tolist() == qpos[past].tolist()
    np.testing.assert_array_equal(item["extras"]["touch"], TOUCH[past], strict=True)

    ahead = [row + k * sample["action_stride"] for k in range(4)]
    assert item["action_time_mask"].tolist() == [t < end for t in ahead]
    action = arrays["action"][[min(t, end - 1) for t in ahead]].astype(float)
    origins = {
        "absolute": 0,
        "relative": qpos[row],
        "stepwise": np.vstack([qpos[row], action[:-1]]),
    }
    wanted = np.where([True, True, False], action - origins[sample["action_mode"]], action)
    np.testing.assert_array_equal(item["action"], wanted.astype("f4"), strict=True)

    seen = [row - k * sample["image_stride"] for k in (2, 1, 0)]
    assert item["image_masks"]["cam_high"].tolist() == [t >= first for t in seen]
    assert list(map(read_card, item["images"]["cam_high"])) == [max(t, first) for t in seen]


def sample_of(strides, mode):
    named = dict(zip(("state_stride", "action_stride", "image_stride"), strides, strict=True))
    spared = {} if mode == "absolute" else {"absolute_dims": [2]}
    return {**named, **spared, "action_mode": mode, "image_history": 3, "extras": ["touch"]}


@settings(max_examples=15)
@given(
    st.tuples(*[st.integers(1, 5)] * 3),
    st.sampled_from(["absolute", "relative", "stepwise"]),
    st.sampled_from(["source", "store"]),
)
def test_strided_windows_stay_inside_their_range(lab, strides, mode, feed):
    (folder, arrays), sample = lab, sample_of(strides, mode)
    file = write_profile(folder, sample, feed=feed, decisions="cuts.yaml")
    items, batch = list(Samples(file)), next(iter(Loader(file, 16, 0)))
    assert sorted(item["step"] for item in items) == list(range(16))
    for row, item in enumerate(items):
        check_item(item, arrays, sample)
        assert_row(batch, row, item)


def test_the_buffer_gives_the_same_windows(lab):
    (folder, arrays), sample = lab, sample_of((2, 3, 4), "stepwise")
    buffer = {"num_chunks": 1, "chunk_size": 16, "min_fill": 0}
    file = write_profile(folder, sample, feed="buffer", buffer=buffer, decisions="cuts.yaml")
    fill(load_profile(file))
    items = []
    next(iter(Loader(file, 16, 0, transform=items.append)))
    assert len({item["step"] for item in items}) == 16
    for item in items:
        check_item(item, arrays, sample)


def test_a_relative_rotation_is_scipys_and_a_delta_is_summed_over_its_stride(tmp_path):
    turns = [Rotation.random(8, random_state=seed) for seed in (0, 1)]
    moves = np.arange(8.0)[:, None]
    arrays = {"now": turns[0].as_quat(), "goal": turns[1].as_quat(), "move": moves}
    write_episode(tmp_path / "data" / "a.hdf5", steps=8, cameras=(), **arrays)
    form = {"rotation": {"from": "quat_xyzw", "to": "quat_xyzw"}}
    action = [{"key": "goal", **form}, {"key": "move", "kind": "delta"}]
    recipe = {"state": [{"key": "now", **form}], "action": action}
    sample = {"action_mode": "relative", "action_stride": 2, "action_chunk": 2}
    for item in Samples(write_profile(tmp_path, sample, recipe=recipe)):
        step = item["step"]
        for k in np.flatnonzero(item["action_time_mask"]):
            wanted = turns[0][step].inv() * turns[1][step + 2 * k]
            assert (Rotation.from_quat(item["action"][k, :4]) * wanted.inv()).magnitude() < 1e-6
            assert item["action"][k, 4] == moves[step + 2 * k :][:2].sum()


@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("size", [(32, 32), (24, 64), (24, 32)])
@pytest.mark.parametrize("fit", ["pad", "crop"])
def test_frames_are_fitted_as_pillow_does(tmp_path, fit, size, jpeg):
    write_dataset(tmp_path / "data", (2,), jpeg=jpeg)
    batch = next(
        iter(Loader(write_profile(tmp_path, {"image_size": size, "image_fit": fit}), 2, 0))
    )
    for step, (frame,) in zip(batch["step"], batch["images"]["cam_high"], strict=True):
        fitter = ImageOps.pad if fit == "pad" else ImageOps.fit
        wanted = fitter(Image.fromarray(card(step)), size[::-1], Image.Resampling.BILINEAR)
        assert np.abs(frame.astype(int) - np.asarray(wanted)).mean() < (10 if jpeg else 3)


def test_a_batch_pads_frames_of_mixed_sizes_in_any_order(tmp_path):
    for name, shape in {"tall": (64, 32), "wide": (32, 48), "blind": None}.items():
        cards = shape and np.stack([card(t, *shape) for t in range(3)])
        cameras = {"observations/images/top": cards} if shape else {}
        write_episode(tmp_path / "data" / name / "a.hdf5", steps=3, cameras=(), **cameras)
    file = write_profile(tmp_path, {"image_history": 2})
    plain, transformed = (Loader(file, 3, 0, transform=t) for t in (None, lambda item: item))
    for batch, other in islice(zip(plain, transformed, strict=True), 12):
        sizes, frames = batch["image_sizes"]["top"], batch["images"]["top"]
        for name, step, (height, width), own in zip(
            batch["dataset"], batch["step"], sizes, frames, strict=True
        ):
            assert (height, width) == {"tall": (64, 32), "wide": (32, 48), "blind": (0, 0)}[name]
            assert not own[:, height:].any() and not own[:, :, width:].any()
            assert name == "blind" or (own[1, :height, :width] == card(step, height, width)).all()
        np.testing.assert_equal(other, batch)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("observations/qvle", "no array 'observations/qvle'(.|\n)*observations/qvel"),
        ("cam_high", "'cam_high' is a camera"),
        ("short", "'short' has 3 rows, but the episode has 4"),
        ("words", "'words' is not a row of numbers"),
        ("holes", "'holes' is nan at step 2"),
    ],
)
def test_an_extra_that_cannot_be_windowed_is_named(tmp_path, key, message):
    odd = {"short": np.ones(3), "words": np.array([b"a"] * 4), "holes": [0, 0, np.nan, 0]}
    write_episode(tmp_path / "data" / "a.hdf5", steps=4, **odd)
    with pytest.raises(DataError, match=message):
        Samples(write_profile(tmp_path, {"extras": [key]}))


def test_extras_of_two_shapes_and_a_dimension_too_many_are_refused(tmp_path):
    for name, width in (("a", 2), ("b", 3)):
        write_dataset(tmp_path / "data" / name, (4,), cameras=(), width=width)
    with pytest.raises(UsageError, match=r"\(2,\) in a, and of \(3,\) in b"):
        Samples(write_profile(tmp_path, {"extras": ["observations/qvel"]}, space="pad"))
    relative = {"action_mode": "relative", "absolute_dims": [3]}
    with pytest.raises(UsageError, match="no dimension 3"):
        Samples(write_profile(tmp_path, relative, space="pad"))


def test_the_profile_normalises_relative_actions_by_their_own_statistics(tmp_path):
    write_dataset(tmp_path / "data", (9, 12), cameras=(), width=3)
    compute_profile_stats(write_profile(tmp_path))
    sample = {"action_mode": "relative", "action_stride": 2, "normalize": "mean_std"}
    file = write_profile(tmp_path, sample)
    with pytest.raises(DataError, match="do not fit"):
        Samples(file)
    compute_profile_stats(file)
    scaled, plain = (next(iter(Loader(file, 21, 0, normalize=n))) for n in (None, False))
    rows = plain["action"].reshape(-1, 3).astype(float)
    wanted = (plain["action"] - rows.mean(axis=0)) / rows.std(axis=0)
    np.testing.assert_allclose(scaled["action"], wanted, atol=1e-5)


def test_an_episodes_vectors_are_read_once_though_its_file_is_closed(tmp_path, monkeypatch):
    write_dataset(tmp_path / "data", (3,) * 20, jpeg=False)  # More than stay open.
    samples, read, real = Samples(write_profile(tmp_path)), [], EpisodeReader.finite_vectors
    monkeypatch.setattr(EpisodeReader, "finite_vectors", lambda *a: read.append(a[1]) or real(*a))
    assert all(read_card(item["images"]["cam_high"][0]) == item["step"] for item in samples)
    assert read.count("state") == 20
