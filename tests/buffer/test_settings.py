"""Every setting of a sample gives through the buffer what it gives from the recordings."""

import json
import logging
from contextlib import suppress
from itertools import islice

import numpy as np
import pytest

from robofeed import DataError, Loader, Samples, load_profile
from robofeed.errors import UsageError
from robofeed.feed.buffer import folder, recordings
from robofeed.feed.buffer.manifest import Manifest
from robofeed.training.freezing import write_profile
from robofeed.training.readiness import check_feed
from robofeed.training.record import RunFolder
from tests.buffer.support import (
    SAMPLE,
    draw,
    drawing,
    eventually,
    files,
    fill,
    make_profile,
    plan_of,
    refilling,
)
from tests.support import aloha, bags, lerobot
from tests.support.mixtures import compute_profile_stats

STRIDES = {"state_stride": 2, "action_stride": 3, "image_stride": 2, "image_history": 3}
DECISIONS = {
    "a.hdf5": {"keep": [[1, 9], [12, 20]], "instruction": "Pour.", "lag": {"left": 1}},
    "b.hdf5": {"cameras": {"left": "right", "right": "left"}, "tags": ["day"]},
    "c.hdf5": {"drop": True},
    "d.hdf5": {"tags": ["night"]},
}
DELTAS = {
    "control_hz": 50,
    "action": [
        {"key": "action", "columns": "0:2"},
        {"key": "action", "columns": 2, "kind": "delta"},
    ],
}


def decide(folder, episodes, name="decisions.yaml"):
    draft = folder / "draft"
    draft.write_text(json.dumps({"version": 1, "episodes": episodes}))
    draft.replace(folder / name)
    return name


def assert_same_as_source(folder, sample, **settings):
    """Fill a buffer with every step, and hold each item and each row of a batch to `Samples`."""
    sample = SAMPLE | sample
    source = make_profile(folder, sample=sample, **settings)
    if "normalize" in sample:
        compute_profile_stats(folder / "p.yaml")
    wanted = {(item["episode"], item["step"]): item for item in Samples(source)}
    profile = make_profile(folder, 2, len(wanted), sample=sample, feed="buffer", **settings)
    assert not fill(profile)
    with Loader(profile, 2 * len(wanted), 0) as loader:
        batch = next(iter(loader))
    del batch["image_sizes"], batch["draw"]
    places = list(zip(batch["episode"], batch["step"].tolist(), strict=True))
    assert set(places) == set(wanted)
    for row, place in enumerate(places):
        assert_row(batch, row, {k: v for k, v in wanted[place].items() if k != "draw"})
    return profile, batch


def assert_row(batch, row, item):
    assert batch.keys() == item.keys()
    for key, value in item.items():
        if isinstance(value, dict):
            assert_row(batch[key], row, value)
        else:
            np.testing.assert_array_equal(batch[key][row], value, err_msg=key, strict=True)


@pytest.fixture
def lab(tmp_path):
    rng = np.random.default_rng(0)
    for number, name in enumerate("abcd"):
        arrays = {
            "touch": rng.integers(0, 99, (20, 2, 3), np.int16),
            "contact": rng.random(20) > 0.5,
            "force": rng.normal(size=(20, 3)),
            "observations/images/left": rng.integers(0, 255, (20, 12, 16, 3), np.uint8),
            "observations/images/right": rng.integers(0, 255, (20, 12, 16, 3), np.uint8),
        }
        aloha.write_episode(
            tmp_path / "data" / f"{name}.hdf5", number, 20, cameras=(), width=3, **arrays
        )
    return tmp_path


@pytest.mark.parametrize(
    "sample",
    [
        {},
        STRIDES | {"action_mode": "stepwise", "extras": ["contact", "touch", "force"]},
        {"rate": 20, "action_mode": "relative", "absolute_dims": [1], "normalize": "quantile"},
        {"image_size": 8, "image_fit": "pad", "state_history": 5, "image_stride": 4},
    ],
)
def test_samples_equal_those_of_the_source(lab, sample):
    chosen = {"decisions": decide(lab, DECISIONS), "tags": {"exclude": "night"}, "recipe": DELTAS}
    _, batch = assert_same_as_source(lab, sample, **chosen)
    assert set(batch["episode"]) == {"a.hdf5", "b.hdf5"} and "Pour." in batch["instruction"]
    assert (~batch["state_time_mask"][batch["step"] > 3]).any() or "rate" in sample


def test_a_bags_samples_equal_those_of_the_source(tmp_path):
    pytest.importorskip("rosbags", reason="needs the `bags` extra")
    bags.write_dataset(tmp_path / "data", ("mcap", "ros1"))
    recipe = {"state": "/joint_states.position", "action": "/arm/command.cmd"}
    sample = STRIDES | {"action_mode": "relative", "extras": ["/arm/command.cmd"]}
    assert_same_as_source(tmp_path, sample, recipe=recipe)


@pytest.fixture
def videos(tmp_path):
    lerobot.write_dataset(tmp_path / "data", (7, 6), "v3.0", card_stride=10)
    return tmp_path


@pytest.mark.parametrize("fit", ["stretch", "pad", "crop"])
def test_video_is_held_at_its_final_size(videos, fit):
    (role,) = plan_of(make_profile(videos)).shape.blanks
    recipe = {"cameras": {"top": role}, "channel_order": "bgr", "flip": "vertical"}
    sample = {"image_size": 32, "image_fit": fit, "image_stride": 2}
    profile, _ = assert_same_as_source(videos, sample, recipe=recipe)
    fill(profile)
    assert {held.cameras["top"].width for _, held in draw(profile, 5)} == {32}
    estimate = folder.slot_bytes(Manifest.read(profile.buffer_folder), plan_of(profile))
    assert 0 < estimate - max(file.stat().st_size for file in files(profile)) < 4096


@pytest.mark.parametrize("change", [{"image_size": 16}, {"image_size": None}, {"image_fit": "pad"}])
def test_another_size_of_video_rebuilds_the_buffer(videos, change):
    sample = SAMPLE | {"image_size": 32}
    fill(make_profile(videos, sample=sample))
    other = make_profile(videos, sample=sample | change, feed="buffer")
    with pytest.raises(UsageError, match=f"sample.{min(change)} was"):
        Loader(other, 1, 0)
    assert "another `image_size`" in check_feed(other, prepared=False).seen
    fill(other)
    widths = {c.width for _, held in draw(other, 16) for c in held.cameras.values()}
    assert widths == {(sample | change)["image_size"] or 96}


def test_video_at_its_recorded_size_is_kept_and_replaced_by_resized(videos):
    fill(make_profile(videos))
    profile = make_profile(videos, sample=SAMPLE | {"image_size": 32})
    buffered = profile.model_copy(update={"feed": "buffer"})
    early, late = Loader(buffered, 1, 0), Loader(buffered, 1, 0)
    draw(profile, 6)
    fill(profile)
    widths = [c.width for _, held in draw(profile, 16) for c in held.cameras.values()]
    assert sorted(widths) == [32] * 6 + [96] * 10

    fill(profile)
    with early:
        assert {frames.shape[2] for frames in next(iter(early))["images"].values()} == {32}
    fill(make_profile(videos, sample=SAMPLE | {"image_size": 16}))
    with pytest.raises(UsageError, match="rebuilt for another profile"):
        next(iter(late))


def is_fresh(folder, manifest, **settings):
    return manifest.mismatch(make_profile(folder, **settings)) is None


def test_only_what_changes_the_samples_makes_a_buffer_stale(lab):
    fill(profile := make_profile(lab, recipe=DELTAS))
    manifest = Manifest.read(profile.buffer_folder)
    plain = {**DELTAS, "action": [{**piece, "kind": None} for piece in DELTAS["action"]]}
    assert is_fresh(lab, manifest, recipe=plain)
    for same in ({"image_size": 8, "image_fit": "crop"}, {"normalize": "min_max"}):
        assert is_fresh(lab, manifest, recipe=DELTAS, sample=SAMPLE | same)
    remarks = decide(lab, {"a.hdf5": {"note": "fine", "drop": False, "tags": ["day"]}})
    assert is_fresh(lab, manifest, recipe=DELTAS, decisions=remarks)
    assert not is_fresh(lab, manifest, recipe=DELTAS, decisions=remarks, tags="day")

    summing = [{"rate": 25}, {"action_stride": 2}, {"action_mode": "relative"}]
    for other in [*summing, {"state_stride": 2}, {"image_stride": 2}, {"extras": ["force"]}]:
        assert not is_fresh(lab, manifest, recipe=DELTAS, sample=SAMPLE | other)
    for other in summing:
        profile = make_profile(lab, recipe=DELTAS, sample=SAMPLE | other)
        manifest = Manifest.of(profile, plan_of(profile))
        assert is_fresh(lab, manifest, recipe=DELTAS, sample=SAMPLE | other)
        assert not is_fresh(lab, manifest, recipe=plain, sample=SAMPLE | other)


@pytest.mark.parametrize("of_one_dataset", [False, True])
def test_decisions_count_by_their_content(lab, of_one_dataset):
    def using(name, episodes):
        own = {"decisions": decide(lab, episodes, name), "tags": {"exclude": "night"}}
        settings = {"datasets": [{"name": "data", **own}]} if of_one_dataset else own
        return make_profile(lab, feed="buffer", **settings)

    fill(profile := using("one.yaml", DECISIONS))
    manifest = Manifest.read(profile.buffer_folder)
    assert not manifest.mismatch(using("copy.yaml", DECISIONS))
    for name in DECISIONS:
        edited = using("one.yaml", {**DECISIONS, name: {}})
        with pytest.raises(UsageError, match="the decisions have changed"):
            Loader(edited, 1, 0)
    fill(edited := using("one.yaml", {"[abc].hdf5": {"drop": True}}))
    assert {sample.episode for _, sample in draw(edited, 16)} == {"d.hdf5"}


def test_a_runs_copy_of_its_profile_fits_the_same_buffer(lab):
    own = {"name": "data", "decisions": decide(lab, {"d.hdf5": {"keep": "0:9"}}, "own.yaml")}
    settings = {"decisions": decide(lab, DECISIONS), "datasets": [own], "recipe": DELTAS}
    fill(profile := make_profile(lab, sample=SAMPLE | STRIDES, feed="buffer", **settings))
    write_profile(run := RunFolder.create(profile.output, profile.name), profile)
    decide(lab, {})
    manifest = Manifest.read(profile.buffer_folder)
    assert manifest.mismatch(profile) and not manifest.mismatch(load_profile(run.profile_file))


@pytest.mark.slow
def test_a_running_refill_follows_the_decisions_once_no_one_draws(lab, monkeypatch, caplog):
    monkeypatch.setattr(recordings, "LOOK_SECONDS", 0.05)
    monkeypatch.setattr(logging.getLogger("robofeed"), "propagate", True)
    caplog.set_level(logging.INFO, "robofeed")
    name = decide(lab, {"*": {"instruction": "Old."}})
    profile = make_profile(lab, buffer={"timeout": 100}, decisions=name)
    with refilling(profile):
        with drawing(profile) as samples:
            decide(lab, {"*": {"instruction": "New."}})
            eventually(lambda: "the buffer is in use" in caplog.text)
            assert {sample.instruction for _, sample in islice(samples, 40)} == {"Old."}
        eventually(lambda: "made anew" in caplog.text)
        eventually(lambda: is_new(profile))
        assert {sample.instruction for _, sample in draw(profile, 40)} == {"New."}


def is_new(profile):
    with suppress(DataError):  # There is no manifest while the buffer is made anew.
        return not Manifest.read(profile.buffer_folder).mismatch(profile)
