"""RDT's layout and its base.yaml, against files that the tests read and write by themselves."""

import fcntl
import json
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

from robofeed import Loader
from robofeed.cli import main
from robofeed.errors import DataError, UsageError
from robofeed.feed.buffer import rdt
from robofeed.feed.buffer.activity import Activity
from robofeed.feed.buffer.rdt_record import _predicts_next_state
from robofeed.profile import load_profile
from robofeed.profile.rdt import mixture_file
from robofeed.recipes.model import CATALOGUE, load_recipe
from tests.buffer.support import (
    SAMPLE,
    counts,
    draw,
    files,
    fill,
    layout_of,
    make_profile,
    refilling,
)
from tests.support import aloha
from tests.support.cards import card, read_card

T = 8
KEYS = [
    "step_id",
    *("state_chunk", "state_chunk_time_mask", "action_chunk", "action_chunk_time_mask"),
    "state_vec_mask",
    *(f"past_frames_{k}{suffix}" for k in range(4) for suffix in ("", "_time_mask")),
    *("state_std", "state_mean", "state_norm"),
]
QPOS = {"key": "observations/qpos", "columns": "0:3", "place": "right_position"}
COMMAND = {"key": "action", "columns": "0:3", "place": "right_position"}
BASE = {"key": "action", "columns": "3:5", "place": "base_linear_velocity"}
RECIPE = {
    "state": [QPOS, BASE | {"shift": -1, "pad": "zero"}],
    "action": {"from": "state", "shift": 1, "pad": "edge"},
    "cameras": {"left_wrist": "cam_high"},
    "instruction": {"text": "pick up the Milk"},
    "control_hz": 10,
}
FILLED = [30, 31, 32, 100, 101]


@pytest.fixture
def arrays(tmp_path):
    return aloha.write_dataset(tmp_path / "data" / "arm", [T], jpeg=False)[0]


def rdt_profile(folder, recipe=(), buffer=(), **settings):
    datasets = [{"name": "arm", "recipe": RECIPE | dict(recipe)}]
    options = {"space": "rdt128", "datasets": datasets, **settings}
    return make_profile(folder, 2, 4, {"layout": "rdt", **dict(buffer)}, **options)


def spread(values):
    wide = np.zeros((len(values), 128), np.float32)
    wide[:, FILLED[: values.shape[1]]] = values
    return wide


def states_of(arrays):
    previous = np.concatenate([np.zeros((1, 2)), arrays["action"][:-1, 3:5]])
    return spread(np.hstack([arrays["observations/qpos"][:, :3], previous]))


def expected_npz(states, t):
    """What RDT's producer writes for step t, with windows of 2 states, 4 actions and 2 frames."""
    past, future = [t - 1, t], range(t + 1, t + 5)
    seen, nothing = np.array([t > 0, True]), np.zeros((2, 0, 0, 0), np.uint8)
    pictures = np.stack([card(max(s, 0)) for s in past])
    values = [
        np.int32(t),
        *(states[[max(s, 0) for s in past]], seen),
        *(states[[min(s, T - 1) for s in future]], np.array([s < T for s in future])),
        spread(np.ones((1, 5)))[0],
        *(nothing, seen, nothing, seen, pictures, seen, nothing, seen),
        *(states.std(0), states.mean(0), np.sqrt((states**2).mean(0))),
    ]
    return dict(zip(KEYS, values, strict=True))


def write_as_rdt(profile, states):
    for step in range(T):
        chunk = profile.buffer_folder / f"chunk_{step // 4}"
        chunk.mkdir(parents=True, exist_ok=True)
        content = {"dataset_name": "arm", "#steps": T - 1, "instruction": "Go."}
        (chunk / f"json_content_{step % 4}.json").write_text(json.dumps(content))
        np.savez(chunk / f"sample_{step % 4}.npz", **expected_npz(states, step))
        (chunk / "dirty_bit").write_bytes(bytes(4))
    for file in files(profile):
        file.with_name(f"{file.name}.lock").touch()


def test_the_files_are_those_of_rdts_producer(tmp_path, arrays):
    fill(profile := rdt_profile(tmp_path))
    names = [
        f"{n}_{i}.{e}" for n, e in (("json_content", "json"), ("sample", "npz")) for i in "0123"
    ]
    steps = []
    for chunk in profile.buffer_folder.glob("chunk_*"):
        wanted = {name + lock for name in ("dirty_bit", *names) for lock in ("", ".lock")}
        assert set(os.listdir(chunk)) == wanted and (chunk / "dirty_bit").read_bytes() == bytes(4)
        for item in range(4):
            content = json.loads((chunk / f"json_content_{item}.json").read_text())
            assert list(content.values())[:3] == ["arm", T - 1, "Pick up the Milk."]
            assert list(content)[:3] == ["dataset_name", "#steps", "instruction"]
            with np.load(chunk / f"sample_{item}.npz") as found:
                steps.append(int(found["step_id"]))
                assert list(found) == KEYS
                for key, value in expected_npz(states_of(arrays), steps[-1]).items():
                    assert (found[key].dtype, found[key].shape) == (value.dtype, value.shape), key
                    assert np.allclose(found[key], value, atol=1e-6), key
    assert sorted(steps) == list(range(T))


def test_commanded_actions_start_at_the_step_and_give_the_norm(tmp_path, arrays):
    fill(profile := rdt_profile(tmp_path, {"state": QPOS, "action": COMMAND}))
    actions = spread(arrays["action"][:, :3])
    for file in files(profile, "*.npz"):
        with np.load(file) as found:
            future = found["step_id"] + np.arange(4)
            assert np.array_equal(found["action_chunk"], actions[np.minimum(future, T - 1)])
            assert np.array_equal(found["action_chunk_time_mask"], future < T)
            assert np.allclose(found["state_norm"], np.sqrt((actions**2).mean(0)))


def test_every_recipe_of_the_mixture_but_agilex_is_masked_after_its_last_state():
    recipes = {file.stem: load_recipe(file) for file in (CATALOGUE / "rdt").glob("*.yaml")}
    commanded = [name for name, recipe in recipes.items() if not _predicts_next_state(recipe)]
    assert len(recipes) == 47 and commanded == ["agilex"]


@pytest.mark.parametrize("layout", ["native", "rdt"])
@pytest.mark.parametrize("shift", [1, 2])
def test_either_layout_masks_the_actions_that_a_recipe_pads(tmp_path, arrays, layout, shift):
    pytest.importorskip("torch", reason="needs the `torch` extra")
    from robofeed.torch import BufferDataset

    recipe = {"action": {"from": "state", "shift": shift, "pad": "edge"}}
    fill(profile := rdt_profile(tmp_path, recipe, {"layout": layout}))
    masks = {i["step"]: i["action_time_mask"].tolist() for i in islice(BufferDataset(profile), T)}
    assert masks == {t: [t + shift + k < T for k in range(4)] for t in range(T)}


def test_a_recipe_that_drops_the_last_step_has_no_padding_to_mask(tmp_path, arrays):
    recipe = {"state": QPOS, "action": {"from": "state", "shift": 1}}
    fill(profile := rdt_profile(tmp_path, recipe))
    last = next(sample for _, sample in draw(profile, T) if sample.step == T - 2)
    assert last.action_end - last.step == 1
    assert np.array_equal(last.action[0], arrays["observations/qpos"][T - 1, :3])


@pytest.mark.parametrize("producer", ["ours", "RDT's"])
def test_buffer_dataset_reads_the_layout(tmp_path, arrays, producer, capsys):
    pytest.importorskip("torch", reason="needs the `torch` extra")
    from robofeed.torch import BufferDataset

    profile, states = rdt_profile(tmp_path), states_of(arrays)
    fill(profile) if producer == "ours" else write_as_rdt(profile, states)
    items = list(islice(BufferDataset(profile), T))
    assert len({item["draw"] for item in items}) == len({item["step"] for item in items}) == T
    for item in items:
        truth = expected_npz(states, step := item["step"])
        for key in ("state", "action"):
            assert np.array_equal(item[key], truth[f"{key}_chunk"])
            assert np.array_equal(item[f"{key}_time_mask"], truth[f"{key}_chunk_time_mask"])
            assert np.flatnonzero(item[f"{key}_dim_mask"]).tolist() == FILLED
        for ours, theirs in (("mean", "mean"), ("std", "std"), ("rms", "norm")):
            assert np.allclose(item[f"episode_state_{ours}"], truth[f"state_{theirs}"], atol=1e-6)
        assert list(map(read_card, item["images"]["left_wrist"])) == [max(step - 1, 0), step]
        assert item["image_masks"]["left_wrist"].tolist() == [step > 0, True]
        assert (item["dataset"], item["control_hz"]) == ("arm", 10)
    assert [file.read_bytes() for file in files(profile, "dirty_bit")] == [b"\1" * 4] * 2
    with pytest.raises(DataError, match="no live producer" if producer == "ours" else "RDT's"):
        next(iter(BufferDataset(profile)))
    assert main(["inspect", str(profile.buffer_folder)]) == 0
    assert "0 of 8" in capsys.readouterr().out


def test_rdts_buffer_is_neither_misread_nor_overwritten(tmp_path, arrays):
    pytest.importorskip("torch", reason="needs the `torch` extra")
    from robofeed.torch import BufferDataset

    write_as_rdt(profile := rdt_profile(tmp_path), states_of(arrays))
    with pytest.raises(UsageError, match="state_history` of 2, and the profile's is 64"):
        next(iter(BufferDataset(rdt_profile(tmp_path, sample={}))))
    with pytest.raises(UsageError, match='layout was "rdt" and is "native"'):
        BufferDataset(make_profile(tmp_path, 2, 4))
    with pytest.raises(UsageError, match="RDT's producer filled this buffer"):
        fill(profile)
    fill(profile, reset=True)
    assert all(sample.episode for _, sample in draw(profile, T))


def test_damage_and_a_truncated_dirty_bit_are_mended(tmp_path, arrays):
    fill(profile := rdt_profile(tmp_path))
    file = profile.buffer_folder / "chunk_0" / "sample_1.npz"
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)
    (profile.buffer_folder / "chunk_1" / "dirty_bit").write_bytes(b"")
    with pytest.raises(DataError):
        draw(profile, 4)
    assert (counts(profile)["drawn"], counts(profile)["damaged"]) == (3, 1)
    fill(profile)
    assert len(draw(profile, T)) == T


def test_a_slot_that_rdts_consumer_has_marked_or_is_reading_is_left_alone(
    tmp_path, arrays, monkeypatch
):
    fill(profile := rdt_profile(tmp_path))
    chunk, layout = profile.buffer_folder / "chunk_0", layout_of(profile)
    (chunk / "dirty_bit").write_bytes(bytes([0, 1, 0, 0]))
    with Activity(profile.buffer_folder, "producer") as own:
        assert layout.vacancies(0, own, eager=False) == []
        monkeypatch.setattr(rdt, "_GRACE_SECONDS", 0)
        assert layout.vacancies(0, own, eager=False) == [1]
        with open(chunk / "sample_1.npz.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            assert not layout.fill(1, own, [b"", b""])
        assert layout.reuse(1, own) and layout.take(1).sample


def test_our_consumers_never_share_a_sample(tmp_path):
    aloha.write_dataset(tmp_path / "data" / "arm", [64])
    datasets = [{"name": "arm", "recipe": RECIPE}]
    buffer = {"layout": "rdt", "timeout": 100}
    profile = make_profile(tmp_path, 2, 8, buffer, space="rdt128", datasets=datasets)
    fill(profile)
    with ThreadPoolExecutor(4) as pool:  # Each opens the lock files anew, as a process would.
        drawn = [pair for some in pool.map(draw, [profile] * 4, [4] * 4) for pair in some]
        assert len({sample.step for _, sample in drawn}) == 16
        with refilling(profile):
            drawn += [pair for some in pool.map(draw, [profile] * 4, [8] * 4) for pair in some]
    assert len({number for number, _ in drawn}) == 48


@pytest.mark.parametrize(
    ("recipe", "settings", "cause"),
    [
        ({}, {"space": None}, "128 dimensions"),
        ({"action": COMMAND}, {}, "one mask for both"),
        ({"cameras": {"top": "cam_high"}}, {}, "no place for the camera 'top'"),
        ({}, {"sample": {"image_history": 0, "min_steps": 1}}, "image_history` is 0"),
    ],
)
def test_what_rdts_trainer_would_misread_is_refused(tmp_path, arrays, recipe, settings, cause):
    with pytest.raises(UsageError, match=cause):
        fill(rdt_profile(tmp_path, recipe, **settings))


@pytest.fixture
def base(tmp_path):
    folder = tmp_path / "rdt" / "configs"
    folder.mkdir(parents=True)
    sizes = {"buf_num_chunks": 3, "buf_chunk_size": 5, "buf_path": "big/buffer"}
    lengths = {"epsd_len_thresh_low": 7, "epsd_len_thresh_high": 99}
    common = {"img_history_size": 3, "action_chunk_size": 16, "state_dim": 128}
    for name, content in {
        "base.yaml": {"common": common, "dataset": sizes | lengths, "model": {}},
        "pretrain_datasets.json": ["jaco_play", "viola", "toto"],
        "pretrain_sample_weights.json": {"jaco_play": 3, "viola": 2, "toto": 0, "kuka": 1},
        "finetune_datasets.json": ["agilex"],
        "finetune_sample_weights.json": {"agilex": 100},
        "dataset_control_freq.json": {"jaco_play": 10, "viola": 7},
    }.items():
        (folder / name).write_text(json.dumps(content))
    return folder / "base.yaml"


def test_base_yaml_is_a_profile(base, tmp_path):
    profile = load_profile(base, root=str(tmp_path / "data"))
    assert [(d.name, d.weight, d.split) for d in profile.datasets] == [
        ("jaco_play", 3, "all"),
        ("viola", 2, "all"),
    ]
    jaco, viola = profile.datasets
    assert (jaco.path, jaco.recipe) == (f"{tmp_path}/data/openx_embod/jaco_play", "rdt/jaco_play")
    assert viola.recipe.control_hz == 7
    sample, buffer = profile.sample, profile.buffer
    assert (sample.state_history, sample.action_chunk, sample.image_history) == (16, 16, 3)
    assert (sample.min_steps, sample.max_steps) == (7, 99)
    assert (buffer.num_chunks, buffer.chunk_size, buffer.layout) == (3, 5, "rdt")
    assert profile.buffer_folder == tmp_path / "rdt/big/buffer"
    (agilex,) = load_profile(mixture_file(base, "finetune")).datasets
    assert agilex.path == f"{tmp_path}/rdt/data/datasets/agilex/rdt_data"


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("pretrain_datasets.json", '["mine"]', "no recipe for 'mine'"),
        ("pretrain_datasets.json", '["bc_z"]', "'bc_z' has no weight"),
        ("pretrain_datasets.json", "[", "pretrain_datasets.json: it does not parse"),
        ("pretrain_sample_weights.json", None, "weights.json: No such file"),
        ("base.yaml", "{common: {}, dataset: {buf_num_chunks: 1}}", "'common.state_dim' is miss"),
    ],
)
def test_a_fault_in_rdts_configuration_is_named(base, file, text, cause):
    base.with_name(file).write_text(text) if text else base.with_name(file).unlink()
    with pytest.raises(UsageError, match=cause):
        load_profile(base)


def test_dataset_type_goes_with_base_yaml_only(base, capsys):
    assert main(["refill", "--profile", str(base), "--dataset_type", "finetun"]) == 2
    assert "Did you mean 'finetune'?" in capsys.readouterr().err
    assert main(["refill", "--profile", "pretrain", "--dataset_type", "finetune"]) == 2
    assert "two profiles" in capsys.readouterr().err


@pytest.mark.parametrize(
    "sample",
    [
        *({key: 2} for key in ("state_stride", "action_stride", "image_stride")),
        {"action_mode": "relative"},
        {"extras": ["observations/qvel"]},
    ],
)
def test_what_the_layout_cannot_hold_is_refused(arrays, tmp_path, sample):
    with pytest.raises(UsageError, match=f"cannot hold `sample.{min(sample)}`"):
        fill(rdt_profile(tmp_path, sample=SAMPLE | sample))


@pytest.mark.parametrize("key", ["sample.rate", "sample.action_mode", "decisions"])
def test_rdts_own_buffer_is_refused_for_what_its_producer_ignores(arrays, tmp_path, key):
    (tmp_path / "cuts.yaml").write_text("episodes: {'*': {keep: '0:4'}}")
    settings = {
        "sample.rate": {"sample": SAMPLE | {"rate": 5}},
        "sample.action_mode": {"sample": SAMPLE | {"action_mode": "relative"}},
        "decisions": {"decisions": "cuts.yaml"},
    }[key]
    write_as_rdt(profile := rdt_profile(tmp_path, feed="buffer", **settings), states_of(arrays))
    with pytest.raises(UsageError, match=f"does not apply `{key}`"):
        Loader(profile, 1, 0)


@pytest.mark.parametrize("action", [RECIPE["action"], [COMMAND, BASE]])
def test_no_window_crosses_a_cut(arrays, tmp_path, action):
    (tmp_path / "cuts.yaml").write_text("episodes: {'*': {keep: ['0:3', '4:8']}}")
    sample = SAMPLE | {"image_history": 3}
    settings = {"decisions": "cuts.yaml", "sample": sample, "feed": "buffer"}
    fill(profile := rdt_profile(tmp_path, {"action": action}, **settings))
    batch, ahead = next(iter(Loader(profile, 8, 0))), int(action == RECIPE["action"])
    before = 3 - ahead  # The step before the cut has no next state, and is lost.
    assert set(batch["step"]) == set(range(before + 4))
    targets = arrays["observations/qpos" if ahead else "action"][:, :3]
    for at, step in enumerate(batch["step"]):
        row, first, end = (step, 0, before) if step < before else (step - before + 4, 4, 8)
        past, future = np.arange(row - 2, row + 1), np.arange(row, row + 4) + ahead
        assert batch["state_time_mask"][at].tolist() == (past[1:] >= first).tolist()
        assert batch["image_masks"]["left_wrist"][at].tolist() == (past >= first).tolist()
        assert batch["action_time_mask"][at].tolist() == (future < end).tolist()
        past = past.clip(first)
        assert list(map(read_card, batch["images"]["left_wrist"][at])) == past.tolist()
        assert (batch["state"][at][:, 30:33] == arrays["observations/qpos"][past[1:], :3]).all()
        assert (batch["action"][at][:, 30:33] == targets[future.clip(None, end - 1)]).all()
