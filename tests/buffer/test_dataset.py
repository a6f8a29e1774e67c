"""`BufferDataset` in a stock DataLoader."""

import warnings
from itertools import islice

import numpy as np
import pytest
import simplejpeg

from robofeed.errors import DataError, UsageError
from robofeed.images import frames
from tests.buffer.support import SAMPLE, counts, draw, drawing, fill, make_profile, refilling
from tests.support import aloha
from tests.support.cards import read_card
from tests.support.tfds_writer import read_with_tfds

torch = pytest.importorskip("torch", reason="needs the `torch` extra")
from robofeed.torch import BufferDataset  # noqa: E402


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_bridge_through_the_buffer_is_what_tfds_reads(shared_data, tfds, tmp_path):
    source, cameras = shared_data / "bridge_rlds", [f"image_{n}" for n in range(4)]
    profile = make_profile(tmp_path, 4, 25, {"timeout": 100, "min_fill": 0.5}, root=str(source))
    with refilling(profile):
        loader = torch.utils.data.DataLoader(BufferDataset(profile), 10, num_workers=3)
        batches = list(islice(loader, 30))
        encoded = draw(profile, 100)
    undecoded = {"steps": {"observation": dict.fromkeys(cameras, tfds.decode.SkipDecoding())}}
    truth = read_with_tfds(tfds, source / "1.0.0", "train", undecoded)

    def recorded(episode, key, first, count):
        rows = truth[episode][f"steps/{key}"]
        return [np.asarray(rows[t]).tolist() for t in np.arange(first, first + count).clip(0, 9)]

    def jpegs(episode, camera, steps):
        rows = truth[episode][f"steps/observation/{camera}"]
        return [rows[t] if isinstance(rows[t], bytes) else rows[t].numpy() for t in steps]

    assert len({int(number) for batch in batches for number in batch["draw"]}) == 300
    for batch in batches:
        for i, (episode, t) in enumerate(
            zip(batch["episode"], batch["step"].tolist(), strict=True)
        ):
            assert batch["state"][i].tolist() == recorded(episode, "observation/state", t - 1, 2)
            assert batch["action"][i].tolist() == recorded(episode, "action", t, 4)
            assert batch["action_time_mask"][i].tolist() == [t + k < 10 for k in range(4)]
            words = truth[episode]["steps/language_instruction"][0]
            assert batch["instruction"][i] == words.decode()
            for camera in cameras:
                pixels = map(simplejpeg.decode_jpeg, jpegs(episode, camera, (max(t - 1, 0), t)))
                assert np.array_equal(batch["images"][camera][i], list(pixels))
    for _, sample in encoded:
        for camera in cameras:
            steps = range(max(sample.step - 1, 0), sample.step + 1)
            assert sample.frames[camera] == jpegs(sample.episode, camera, steps)


def test_with_the_default_min_steps_bridge_is_too_short(shared_data, tmp_path):
    profile = make_profile(tmp_path, root=str(shared_data / "bridge_rlds"), sample={})
    with pytest.raises(DataError, match="every episode was too short"), refilling(profile):
        pass
    assert not profile.buffer_folder.exists()


@pytest.mark.parametrize("jpeg", [True, False])
def test_frames_arrive_upright_and_raw_ones_are_packed_once(tmp_path, monkeypatch, jpeg):
    (arrays,) = aloha.write_dataset(tmp_path / "data", [40], jpeg=jpeg)
    profile, encode, packed = make_profile(tmp_path, 2, 20), frames.encode, []
    monkeypatch.setattr(frames, "encode", lambda f: packed.append(type(f)) or encode(f))
    fill(profile)
    # The survey packs two frames, and the episode's random start one a second time.
    assert packed.count(np.ndarray) in ([0] if jpeg else [42, 43])
    for item in islice(BufferDataset(profile), 40):
        step = item["step"]
        assert list(map(read_card, item["images"]["cam_high"])) == [max(step - 1, 0), step]
        assert np.array_equal(item["action"][0], arrays["action"][step])


def test_a_frame_that_does_not_decode_costs_its_samples_only(tmp_path):
    rows = aloha.padded_jpegs([np.zeros((48, 64, 3), np.uint8)] * 16)
    rows[5, 4:] = 1
    extra = {"observations/images/cam": rows}
    aloha.write_episode(tmp_path / "data" / "episode_0.hdf5", 0, 16, cameras=(), **extra)
    fill(profile := make_profile(tmp_path))
    steps = []
    with pytest.raises(DataError, match="no live producer"):
        steps.extend(item["step"] for item in BufferDataset(profile))
    assert sorted({*range(16)} - {*steps}) == [5, 6] and counts(profile)["damaged"] == 2


def test_a_second_job_is_warned_however_late_the_other_starts(full):
    with warnings.catch_warnings(action="error"):
        early, same_job = BufferDataset(full), iter(BufferDataset(full))
        next(same_job)
        next(iter(early))
    with drawing(full, job="the other job"):
        with pytest.warns(UserWarning, match="the other job"):
            BufferDataset(full)
        with pytest.warns(UserWarning, match="the other job"):
            next(iter(early))


def test_a_trainer_refuses_another_profiles_buffer(full, tmp_path):
    started = BufferDataset(full)
    other = make_profile(tmp_path, sample=SAMPLE | {"state_history": 3})
    with pytest.raises(UsageError, match="state_history was 2 and is 3"):
        BufferDataset(other)
    fill(other, reset=True)
    with pytest.raises(UsageError, match="rebuilt"):
        next(iter(started))
    with pytest.raises(DataError, match="there is no buffer here"):
        BufferDataset(make_profile(tmp_path, output="elsewhere"))
