"""What a sample holds, against a plain loop over the arrays that were written."""

import h5py
import numpy as np
import pytest
import simplejpeg
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from imagecodecs import png_encode
from PIL import Image
from torch.utils.data import DataLoader, default_collate

from benchmarks.workloads import footage
from robofeed import DataError, UsageError, open_dataset
from robofeed.cli import main
from robofeed.images import frames
from robofeed.images.resizing import resize_fast
from robofeed.torch import MixtureDataset, collate
from tests.buffer.support import make_profile, place, plan_of, write_counting
from tests.support.aloha import padded_jpegs, settle, write_dataset, write_episode
from tests.support.cards import card, read_card
from tests.support.mixtures import convert_profile, number_of, write_profile

LENGTHS = (1, 2, 5, 9)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("windows")
    arrays = write_dataset(folder / "data" / "arm", LENGTHS, width=3)
    convert_profile(write_profile(folder))
    return folder, arrays


def slow_window(rows, first, count):
    values, real = [], []
    for step in range(first, first + count):
        real.append(0 <= step < len(rows))
        values.append(rows[0] if step < 0 else rows[-1] if step >= len(rows) else rows[step])
    return values, real


@settings(max_examples=40)
@given(st.integers(1, 12), st.integers(1, 12), st.integers(0, 4), st.booleans())
def test_every_window_is_that_of_a_plain_loop(lab, chunk, history, pictures, stored):
    folder, arrays = lab
    sample = {"action_chunk": chunk, "state_history": history, "image_history": pictures}
    items = list(
        MixtureDataset(write_profile(folder, sample, feed="store" if stored else "source"))
    )
    every_step = [(number, t) for number, steps in enumerate(LENGTHS) for t in range(steps)]
    assert sorted((number_of(item), item["step"]) for item in items) == every_step
    for item in items:
        recorded, step = arrays[number_of(item)], item["step"]
        qpos = recorded["observations/qpos"].tolist()
        state = slow_window(qpos, step - history + 1, history)
        assert (item["state"].tolist(), item["state_time_mask"].tolist()) == state
        action = slow_window(recorded["action"].tolist(), step, chunk)
        assert (item["action"].tolist(), item["action_time_mask"].tolist()) == action
        for name, wanted in (
            ("mean", np.mean(qpos, 0)),
            ("std", np.std(qpos, 0)),
            ("rms", np.linalg.norm(qpos, axis=0) / len(qpos) ** 0.5),
        ):
            np.testing.assert_allclose(item[f"episode_state_{name}"], wanted, rtol=1e-6)
        if pictures:
            shown = [read_card(frame) for frame in item["images"]["cam_high"]]
            wanted = slow_window(range(len(qpos)), step - pictures + 1, pictures)
            assert (shown, item["image_masks"]["cam_high"].tolist()) == wanted
        else:
            assert item["images"] == item["image_masks"] == {}


def test_real_episodes_give_the_recorded_values(shared_data, expected, tmp_path):
    datasets = [{"path": str(shared_data / "bridge_rlds")}]
    file = write_profile(tmp_path, root=None, datasets=datasets)
    batch = default_collate(list(MixtureDataset(file)))
    wanted = expected["bridge_rlds"]["splits"]["train"]["arrays"]["action"]
    assert list(batch["action"][:, 0].shape) == wanted["shape"]
    np.testing.assert_allclose(batch["action"][:, 0].double().mean(0), wanted["mean"], atol=1e-7)
    assert batch["images"]["image_0"].shape == (250, 1, 64, 64, 3) and all(batch["instruction"])


def write_two_robots(folder):
    write_dataset(folder / "data" / "big", (6,), cameras=("top", "wrist"), width=5)
    file = folder / "data" / "small" / "episode_0.hdf5"
    write_episode(file, steps=6, cameras=(), width=2)
    with h5py.File(file, "a") as root:
        root["observations/images/top"] = padded_jpegs([card(step, 32, 48) for step in range(6)])
    settle(file)


def test_widths_that_differ_need_a_space(tmp_path):
    write_two_robots(tmp_path)
    with pytest.raises(UsageError, match="big 5 and 5, small 2 and 2"):
        MixtureDataset(write_profile(tmp_path))
    for item in MixtureDataset(write_profile(tmp_path, space="pad")):
        small = item["dataset"] == "small"
        assert item["action_dim_mask"].tolist() == [True] * 2 + [not small] * 3
        assert ((item["state"] != 0) == item["state_dim_mask"]).all()
        assert item["image_masks"]["wrist"].item() == item["images"]["wrist"].any() == (not small)


@pytest.mark.parametrize("workers", [0, 1])
def test_collate_pads_cameras_of_mixed_sizes(tmp_path, workers):
    write_two_robots(tmp_path)
    dataset = MixtureDataset(write_profile(tmp_path, space="pad"))
    (batch,) = DataLoader(dataset, 12, collate_fn=collate, num_workers=workers)
    assert batch["images"]["top"].shape == batch["images"]["wrist"].shape == (12, 1, 48, 64, 3)
    for row, item in enumerate(dataset):
        small = item["dataset"] == "small"
        height, width = batch["image_sizes"]["top"][row].tolist()
        assert (height, width) == ((32, 48) if small else (48, 64))
        top = batch["images"]["top"][row, 0]
        assert read_card(top[:height, :width]) == item["step"] == batch["step"][row]
        assert not top[height:].any() and not top[:, width:].any()
        assert batch["image_sizes"]["wrist"][row].tolist() == ([0, 0] if small else [48, 64])
        assert batch["image_masks"]["wrist"][row].item() != small


def test_collate_in_a_worker_gives_torchs_batch_in_few_storages(lab, tmp_path):
    dataset = MixtureDataset(write_profile(lab[0]))
    (ours,) = DataLoader(dataset, len(dataset), collate_fn=collate, num_workers=1)
    torch.save(ours, tmp_path / "batch.pt")
    assert ours.pop("image_sizes")["cam_high"].tolist() == [[48, 64]] * len(dataset)
    plain = default_collate(list(dataset))
    for key in ("instruction", "dataset", "episode"):
        assert ours.pop(key) == plain.pop(key)
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)
    tensors = [value for value in ours.values() if isinstance(value, torch.Tensor)]
    assert len({tensor.untyped_storage().data_ptr() for tensor in tensors}) == 3


def test_collate_takes_what_a_transform_made(lab):
    items = [MixtureDataset(write_profile(lab[0]))[index] for index in range(2)]
    assert collate([(item["state"], item["step"]) for item in items])[0].shape == (2, 3, 3)
    assert collate([{"action": item["action"]} for item in items]).keys() == {"action"}
    for item in items:
        item["images"]["cam_high"] = item["images"]["cam_high"].permute(0, 3, 1, 2) / 255
    assert collate(items)["image_sizes"]["cam_high"].tolist() == [[48, 64]] * 2


@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("size", [(24, 32), (20, 40), (96, 96)])
def test_frames_are_resized_to_the_profiles_size(tmp_path, jpeg, size):
    write_dataset(tmp_path / "data", (4,), jpeg=jpeg)
    for item in MixtureDataset(write_profile(tmp_path, {"image_size": size})):
        (frame,) = item["images"]["cam_high"].numpy()
        wanted = Image.fromarray(card(item["step"])).resize(size[::-1], Image.Resampling.BILINEAR)
        assert read_card(frame) == item["step"]
        assert np.abs(frame.astype(int) - np.asarray(wanted)).mean() < (10 if jpeg else 0.5)


@pytest.mark.parametrize("size", [(48, 64), (56, 56), (90, 100), (200, 300)])
def test_a_jpeg_resized_as_it_loads_agrees_with_one_that_convert_resized(tmp_path, size):
    write_frames(tmp_path, 0, list(footage(2, 96, 128, 2.2, seed=0)))
    store = tmp_path / "small"
    words = ["convert", str(tmp_path / "data"), str(store), "--resize", "{}x{}".format(*size)]
    assert main([*words, "--n_workers", "1"]) == 0
    converted = open_dataset(store)[0]
    for item in MixtureDataset(write_profile(tmp_path, {"image_size": size, "image_history": 2})):
        error = item["images"]["top"][-1].numpy().astype(int) - converted.frame("top", item["step"])
        assert abs(error.mean()) < 0.2 and np.abs(error).mean() < 1.5


@pytest.mark.parametrize("size", [(4, 4), (7, 9), (30, 40), (47, 63), (100, 65)])
def test_the_fast_filter_is_pillows_to_within_a_level_or_two(size):
    noise = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    found = resize_fast(noise, np.empty((*size, 3), np.uint8))
    error = found.astype(int) - Image.fromarray(noise).resize(size[::-1], Image.Resampling.BILINEAR)
    assert np.abs(error[1:-1, 1:-1]).max() <= 2 and np.abs(error).mean() < 3


@pytest.mark.parametrize("shape", [(3, 2), (2, 40), (16, 16), (17, 23)])
def test_a_tiny_jpeg_is_enlarged_as_pillow_does_it(shape):
    noise = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    frame, camera = simplejpeg.encode_jpeg(noise), frames.Camera("", "", "jpeg", *shape)
    wanted = Image.fromarray(simplejpeg.decode_jpeg(frame)).resize(
        (50, 30), Image.Resampling.BILINEAR
    )
    assert np.abs(frames.decode(frame, camera, (30, 50)).astype(int) - wanted).max() <= 2


@pytest.mark.parametrize("codec", ["jpeg", "png", "packed", "raw"])
@pytest.mark.parametrize("order", ["rgb", "bgr"])
@pytest.mark.parametrize("flip", ["none", "both"])
def test_decoding_into_an_array_changes_no_pixel(codec, order, flip):
    encode = {"jpeg": simplejpeg.encode_jpeg, "png": png_encode, "packed": frames.encode}
    frame = encode.get(codec, np.array)(card(3))
    camera = frames.Camera("", "", codec, 48, 64, channel_order=order, flip=flip)
    for size in (None, (24, 32), (20, 40)):
        wanted = frames.decode(frame, camera, size)
        for out in (np.zeros_like(wanted), np.zeros_like(wanted, "u2"), np.zeros((5, 5, 3), "u1")):
            found = frames.decode(frame, camera, size, out=out)
            assert found.dtype == np.uint8 and np.array_equal(found, wanted)
    in_place = flip == "none" and (codec == "jpeg" or (codec, order) == ("packed", "rgb"))
    out = np.zeros((48, 64, 3), np.uint8)
    assert (frames.decode(frame, camera, out=out) is out) == in_place


def test_depth_in_a_jpeg_is_never_blended():
    stripes = np.tile(np.uint8([0, 200]), (32, 16))[..., None]
    frame = simplejpeg.encode_jpeg(stripes, 100, colorspace="GRAY")
    small = frames.decode(frame, frames.Camera("", "", "jpeg", 32, 32, depth=True), (16, 16))
    assert small.shape == (16, 16, 1) and np.abs(small.astype(int) - 200).max() <= 2


def test_depth_of_two_types_cannot_share_a_role(tmp_path):
    for name, dtype in (("metres", "f4"), ("millimetres", "u2")):
        depth = {"observations/images_depth/top": np.ones((4, 48, 64), dtype)}
        write_episode(tmp_path / "data" / name / "episode_0.hdf5", steps=4, cameras=(), **depth)
    file = write_profile(tmp_path, recipe={"cameras": {"top": "observations/images_depth/top"}})
    with pytest.raises(UsageError, match="float32 depth in metres, and uint16 depth in milli"):
        MixtureDataset(file)


def test_a_transform_may_write_on_its_sample(tmp_path):
    def erase(item):
        seen = read_card(item["images"]["cam_high"][0]), item["action"].tolist()
        item["images"]["cam_high"].zero_()
        item["action"].zero_()
        return seen

    write_dataset(tmp_path / "data", (4,), jpeg=False)
    dataset = MixtureDataset(write_profile(tmp_path), transform=erase)
    assert list(dataset) == list(dataset)


def test_a_nan_names_its_file_and_step(tmp_path):
    write_dataset(tmp_path / "data", (4, 4))
    action = np.ones((4, 14))
    action[2, 5] = np.nan
    write_episode(tmp_path / "data" / "episode_2.hdf5", steps=4, action=action)
    with pytest.raises(DataError, match=r"episode_2.hdf5.*nan at step 2, column 5"):
        list(MixtureDataset(write_profile(tmp_path)))


def test_a_recipes_trim_counts_on_a_store_too(tmp_path):
    write_dataset(tmp_path / "data", (5,))
    recipe = {"state": "observations/qpos", "action": {"key": "observations/qpos", "shift": 1}}
    file = write_profile(tmp_path, feed="store", recipe=recipe)
    convert_profile(file)
    assert sorted(item["step"] for item in MixtureDataset(file)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("recipe", "real"),
    [
        ({"action": {"key": "actions", "shift": 1, "pad": "edge"}}, 8),
        ({"action": ["actions", {"key": "actions", "shift": 3, "pad": "zero"}]}, 6),
        ({"action": {"key": "actions", "shift": -1, "pad": "edge"}}, 9),
        ({"action": {"key": "actions", "shift": 99, "pad": "edge"}}, 0),
        ({"action": {"key": "obs", "shift": 1, "pad": "edge"}}, 9),
        ({"action": {"key": "obs", "shift": 2, "pad": "edge"}}, 8),
        (
            {
                "state": {"key": "obs", "shift": -2},
                "action": {"key": "obs", "shift": 2, "pad": "edge"},
            },
            6,
        ),
    ],
)
def test_an_action_that_a_recipe_pads_past_the_end_is_masked(tmp_path, recipe, real):
    """Nine steps, and an observation after the last."""
    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data" / "trajectory.h5", "w") as file:
        file["traj_0/obs"], file["traj_0/actions"] = np.ones((10, 2)), np.ones((9, 2))
    items = list(MixtureDataset(write_profile(tmp_path, recipe={"state": "obs", **recipe})))
    assert len(items) == (7 if "state" in recipe else 9)
    for item in items:
        assert item["action_time_mask"].tolist() == [item["step"] + k < real for k in range(4)]


def write_frames(folder, number, pictures):
    file = folder / "data" / f"episode_{number}.hdf5"
    extra = {"observations/images/top": padded_jpegs(pictures)}
    write_episode(file, number, len(pictures), cameras=(), **extra)
    return file


@pytest.mark.parametrize("order", ["rgb", "bgr"])
@pytest.mark.parametrize("flip", ["none", "vertical"])
def test_a_recipe_sets_jpegs_upright_and_in_rgb(tmp_path, order, flip):
    rows, channels = (-1 if flip == "vertical" else 1), (-1 if order == "rgb" else 1)
    write_frames(tmp_path, 0, [card(step)[::rows, :, ::channels].copy() for step in range(3)])
    file = write_profile(tmp_path, recipe={"channel_order": order, "flip": flip})
    assert all(read_card(item["images"]["top"][0]) == item["step"] for item in MixtureDataset(file))


def test_a_frame_of_another_size_is_given_whole_or_refused(tmp_path):
    write_frames(tmp_path, 0, [card(0), card(1, 64, 48), card(2, 32, 32)])
    seen = {i["step"]: i["images"]["top"][0] for i in MixtureDataset(write_profile(tmp_path))}
    assert [(read_card(seen[t]), len(seen[t])) for t in range(3)] == [(0, 48), (1, 64), (2, 32)]
    with pytest.raises(DataError, match="differs in size"):
        list(MixtureDataset(write_profile(tmp_path, {"image_history": 2})))


def test_a_frame_that_is_cut_short_is_named(tmp_path):
    file = write_frames(tmp_path, 0, [card(step) for step in range(3)])
    with h5py.File(file, "a") as root:
        root["observations/images/top"][2, 700:] = 0
    settle(file)
    with pytest.raises(DataError, match=r"episode_0.hdf5: a frame of 'top' at step 2"):
        list(MixtureDataset(write_profile(tmp_path)))


def test_episodes_keep_their_places_when_others_of_their_file_are_left_out(tmp_path):
    lengths = [2] * 250 + [1] * 250 + [1, 3, 1, 4]  # Three parts, the second with none to keep.
    write_counting(tmp_path / "data" / "a", lengths)
    profile = make_profile(tmp_path, sample={"min_steps": 2})
    (survey,) = plan_of(profile).sources
    kept = [*range(250), 501, 503]
    assert len(survey.lengths) == len(kept)
    for index in (0, 249, 250, 251):
        assert place(survey.windows(index, profile.sample).at(1)) == (kept[index], 1)
