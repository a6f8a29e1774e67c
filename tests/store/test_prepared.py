"""`feed: prepared` gives the samples of `feed: source`, and does no more work than it must."""

import copy
import json
import shutil
import sys
from collections import Counter
from contextlib import nullcontext
from io import BytesIO
from types import SimpleNamespace

import lmdb
import numpy as np
import pytest
from PIL import Image, JpegImagePlugin

from robofeed import DataError, UsageError, convert_dataset, open_dataset
from robofeed.convert import pipeline
from robofeed.data.mixture import Mixture
from robofeed.data.runner import Runner
from robofeed.errors import RunFailed
from robofeed.feed import prepared_size
from robofeed.feed.prepared import estimate_feed, prepare_feed
from robofeed.feed.samples import Samples
from robofeed.formats.lerobot.recording import LeRobotRecording
from robofeed.formats.store.links import Link
from robofeed.profile import load_profile
from robofeed.training.readiness import check_feed
from tests.store.helpers import store_of, stored_bytes
from tests.support import aloha, bags, hdf5_layouts, lerobot
from tests.support.cards import read_card
from tests.support.mixtures import compute_profile_stats, write_profile

RNG = np.random.default_rng(0)
SIZE = {"image_size": [20, 24]}


def write_rig(folder, lengths=(12, 9)):
    """Noise in a JPEG camera, a raw one and a depth camera, beside an array that nothing reads."""
    for number, steps in enumerate(lengths):
        top, side = RNG.integers(256, size=(2, steps, 37, 51, 3), dtype=np.uint8)
        arrays = {
            **aloha.episode_arrays(number, steps, width=3),
            "cloud": RNG.normal(size=(steps, 500, 3)),
            "observations/images/top": aloha.padded_jpegs(top),
            "observations/images/side": side,
            "observations/images_depth/top": RNG.integers(999, size=(steps, 37, 51), dtype="u2"),
        }
        hdf5_layouts.write_file(folder / f"episode_{number}.hdf5", arrays)


def profile_in(folder, sample=None, **settings):
    return load_profile(write_profile(folder, sample, **{"feed": "prepared", **settings}))


def prepare(profile, runner=None):
    (done,) = prepare_feed(Mixture(profile), runner, 1)
    return done


def flat(value):
    if isinstance(value, dict):
        return {key: flat(inner) for key, inner in value.items()}
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else value


def every(samples):
    return [flat(samples[index]) for index in range(len(samples))]


def assert_as_source(profile, **options):
    source = Samples(profile.model_copy(update={"feed": "source"}), **options)
    prepared = Samples(profile, **options)
    assert len(source)
    assert every(copy.deepcopy(prepared)) == every(source)


@pytest.fixture
def no_source(monkeypatch):
    """Fails a test that falls back on the recordings."""
    monkeypatch.setattr(Link, "open", lambda link: pytest.fail(f"{link.entry.id} was opened"))


DECISIONS = {
    "episode_0.hdf5": {"keep": [[1, 5], [7, 12]], "lag": {"top": 2}, "instruction": "Pour."},
    "episode_1.hdf5": {"cameras": {"top": "side", "side": "top"}},
}
TURNED = {"up": "top", "down": {"name": "top", "flip": "both"}, "again": "top", "far": "top_depth"}
CASES = {
    "recorded size": ({}, {}),
    "no images": ({"image_history": 0}, {}),
    "pad": ({**SIZE, "image_fit": "pad"}, {"recipe": {"flip": "vertical", "channel_order": "bgr"}}),
    "crop": ({**SIZE, "image_fit": "crop"}, {"recipe": {"cameras": TURNED}}),
    "decisions": ({**SIZE, "image_history": 3}, {"decisions": "decisions.yaml"}),
    "everything": (
        {**SIZE, "rate": 20, "image_history": 2, "image_stride": 2, "action_stride": 2}
        | {"extras": ["observations/qvel"], "action_mode": "relative"},
        {"decisions": "decisions.yaml", "recipe": {"control_hz": 50}},
    ),
}


@pytest.mark.parametrize("frames", ["raw", "lossless"])
@pytest.mark.parametrize("case", CASES)
def test_samples_equal_those_of_the_source(tmp_path, no_source, case, frames):
    write_rig(tmp_path / "data")
    (tmp_path / "decisions.yaml").write_text(json.dumps({"episodes": DECISIONS}))
    sample, settings = CASES[case]
    prepare(profile := profile_in(tmp_path, sample, prepared={"frames": frames}, **settings))
    assert_as_source(profile)


def test_both_splits_are_prepared_and_share_the_sources_statistics(tmp_path, no_source):
    write_rig(tmp_path / "data", [3] * 6)
    profile = profile_in(tmp_path, SIZE, val_fraction=0.4)
    compute_profile_stats(tmp_path / "profile.yaml")
    assert prepare(profile).converted == 6
    assert_as_source(profile, held_out=True, normalize="mean_std")


def test_a_bag_is_prepared_on_its_clock(tmp_path, no_source):
    bags.write_dataset(tmp_path / "data", ("ros1", "plain-lz4"), steps=6)
    recipe = {"action": {"key": "/arm/command.cmd"}, "clock": {"rate": 25}}
    prepare(profile := profile_in(tmp_path, {**SIZE, "image_history": 2}, recipe=recipe))
    assert_as_source(profile)


def test_video_is_read_once_in_order_and_only_at_the_steps_in_use(tmp_path, monkeypatch):
    lerobot.write_dataset(tmp_path / "data", (12, 9), "v3.0", card_stride=50)
    profile, read = profile_in(tmp_path, {"image_size": [24, 32], "rate": 10}), []
    frame = LeRobotRecording.frame

    class Watching(Runner):
        def progress(self, *_):
            monkeypatch.setattr(
                LeRobotRecording, "frame", lambda *given: read.append(given[2]) or frame(*given)
            )
            return super().progress(*_)

    done = prepare(profile, Watching())
    samples = Samples(profile)
    shown = Counter(read_card(samples[n]["images"]["top"][0]) for n in range(len(samples)))
    assert shown == Counter([0, 3, 6, 9, 50, 53, 56])
    assert read == [0, 3, 6, 9, 0, 3, 6]
    assert done.size < 7 * 4096 + 40_000
    assert_as_source(profile)


def test_it_is_a_store_of_only_the_cameras_and_arrays_in_use(tmp_path):
    write_rig(tmp_path / "data")
    done = prepare(profile_in(tmp_path, SIZE, recipe={"cameras": {"wrist": "side"}}))
    episode = open_dataset(done.store)[0]
    assert (episode.cameras, set(episode.keys)) == (["wrist"], {"action", "observations/qpos"})
    (shard,) = done.store.glob("shards/*")
    with lmdb.open(str(shard), subdir=False, readonly=True, lock=False) as database:
        pixels = database.begin().get(b"000000/frames/wrist/00000011")
    assert pixels == episode.frame("wrist", 11).tobytes() and len(pixels) == 20 * 24 * 3


def test_jpeg_is_smaller_and_close(tmp_path):
    aloha.write_dataset(tmp_path / "data", (20,))
    size = {"image_size": [96, 128]}
    estimate = estimate_feed(Mixture(raw := profile_in(tmp_path, size)))
    assert prepare(raw).size == pytest.approx(estimate.size, rel=0.1)
    wanted = Samples(raw)[0]["images"]["cam_high"].astype(int)
    profile = profile_in(tmp_path, size, prepared={"frames": "jpeg"})
    assert prepare(profile).size == pytest.approx(estimate.jpeg_size, rel=0.3)
    assert 0 < np.abs(Samples(profile)[0]["images"]["cam_high"] - wanted).mean() < 2


def test_only_a_prepared_jpeg_has_its_colour_subsampled(tmp_path):
    write_rig(tmp_path / "data", (3,))
    prepared = prepare(profile_in(tmp_path, SIZE, prepared={"frames": "jpeg"})).store
    convert_dataset(tmp_path / "data", tmp_path / "store", frames="jpeg", n_workers=1)
    for store, sampling in ((prepared, "4:2:0"), (tmp_path / "store", "4:4:4")):
        (shard,) = store.glob("shards/*.lmdb")
        with lmdb.open(str(shard), subdir=False, readonly=True, lock=False) as database:
            values = database.begin().cursor()
            jpeg = next(v for key, v in values if key.endswith(b"/side/00000000"))
        found = JpegImagePlugin.get_sampling(Image.open(BytesIO(jpeg)))
        assert ("4:4:4", "4:2:2", "4:2:0")[found] == sampling


@pytest.mark.slow
def test_only_what_has_changed_is_prepared_again(tmp_path):
    write_rig(data := tmp_path / "data", (4, 4, 4))
    (decisions := tmp_path / "decisions.yaml").write_text("{}")

    def converted(sample=SIZE, **settings):
        profile = profile_in(tmp_path, sample, decisions=decisions.name, **settings)
        done = prepare(profile)
        assert_as_source(profile)
        assert len(open_dataset(done.store)) == done.converted + done.reused
        return done.converted

    assert converted() == 3
    whole = stored_bytes(tmp_path / "out/prepared")
    assert converted({**SIZE, "action_chunk": 9, "image_history": 2, "state_stride": 2}) == 0
    decisions.write_text("episodes: {episode_1.hdf5: {lag: {top: 1}}, episode_2.hdf5: {note: ok}}")
    assert converted() == 1
    write_rig(data, (4,))
    assert converted() == 1
    assert converted(exclude=["episode_[01].hdf5"]) == 0
    assert stored_bytes(tmp_path / "out/prepared") < 0.6 * whole
    assert converted({**SIZE, "image_fit": "pad"}) == 3
    assert stored_bytes(tmp_path / "out/prepared") < 1.1 * whole


def test_a_loader_never_gets_what_is_outdated(tmp_path, caplog):
    write_rig(data := tmp_path / "data")
    profile = profile_in(tmp_path, SIZE)
    with pytest.raises(DataError, match=r"no prepared feed(.|\n)*robofeed prepare"):
        Samples(profile)
    assert check_feed(profile, prepared=False).status == "warn"
    prepare(profile)
    assert check_feed(profile, prepared=True).status == "pass"
    with pytest.raises(DataError, match="with other settings"):
        Samples(profile_in(tmp_path, {"image_size": 16}))
    write_rig(data, (5,))
    assert_as_source(profile)
    assert "lacks 1 training episode" in caplog.text


def test_an_open_loader_keeps_its_shards(tmp_path, caplog):
    write_rig(tmp_path / "data")
    shards = prepare(first := profile_in(tmp_path, SIZE)).store / "shards"
    running = Samples(first)
    prepare(second := profile_in(tmp_path, {"image_size": 16}))
    assert "a loader has it open" in caplog.text and len(list(shards.iterdir())) == 2
    assert every(running) == every(Samples(first.model_copy(update={"feed": "source"})))
    del running
    assert prepare(second).converted == 0 and len(list(shards.iterdir())) == 1


def test_a_stopped_run_keeps_what_it_finished(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "SHARD_BYTES", 1)
    write_rig(tmp_path / "data", (3, 3, 3))

    class Stopping(Runner):
        def progress(self, *_):
            return nullcontext(lambda done, total: done == 2 and sys.exit())

    with pytest.raises(SystemExit):
        prepare(profile := profile_in(tmp_path, SIZE), Stopping())
    done = prepare(profile)
    assert (done.converted, done.reused) == (1, 2)
    assert_as_source(profile)


@pytest.mark.parametrize("pattern", ["manifest.json", "shards/*", "index/*.json"])
def test_a_damaged_feed_is_refused_and_made_again(tmp_path, pattern):
    write_rig(tmp_path / "data", (3,))
    (file,) = prepare(profile := profile_in(tmp_path, SIZE)).store.glob(pattern)
    aloha.truncate(file)
    with pytest.raises(DataError, match=rf"{file.name}(.|\n)*robofeed prepare"):
        Samples(profile)
    assert prepare(profile).converted == 1
    assert_as_source(profile)


def test_a_real_store_in_its_place_is_left_alone(tmp_path):
    write_rig(tmp_path / "data", (3,))
    store_of(tmp_path / "data", store := tmp_path / "out/prepared/data")
    with pytest.raises(RunFailed) as failure:
        prepare(profile_in(tmp_path, SIZE))
    assert isinstance(failure.value.causes[0], UsageError) and len(open_dataset(store)) == 1


def test_a_small_disk_is_refused_and_small_memory_warned_of(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "robofeed")
    write_rig(tmp_path / "data", (3,))
    profile = profile_in(tmp_path, SIZE)
    with monkeypatch.context() as patch, pytest.raises(DataError, match=r"jpeg.* about \d+"):
        patch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
        prepare(profile)
    assert "will take about" in caplog.text and not profile.prepared_folder.exists()
    (limit := tmp_path / "memory.max").write_text("1000\n")
    monkeypatch.setattr(prepared_size, "_MEMORY_LIMITS", [limit])
    prepare(profile)
    assert "larger than this machine's memory, 1 kB" in caplog.text and "jpeg}" in caplog.text
