"""Written datasets, as other libraries read them. peers.py does this for LeRobot and Robo-DM."""

import json
import pickle

import av
import cv2
import h5py
import lmdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robofeed.convert import pipeline
from robofeed.formats.step_lmdb import tensors
from tests.store.helpers import cli
from tests.support import aloha
from tests.support.cards import read_card

TOP, DEPTH = "observations/images/top", "observations/images_depth/top"


def test_hdf5_in_h5py(source, originals, tmp_path):
    assert cli(source, tmp_path / "out", "--to", "hdf5") == 0
    for number, arrays in enumerate(originals):
        with h5py.File(tmp_path / f"out/episode_{number}.hdf5") as root:
            for key in arrays.keys() - {"note", "instruction"}:
                assert_array_equal(root[key][()], arrays[key], strict=True)
            assert root["note"][()].tolist() == arrays["note"].tolist()
            assert root["instruction"].asstr()[()] == arrays["instruction"]
            usual = {"sim": False, "compress": False, "control_hz": 25}
            assert dict(root.attrs) == {**usual, "score": number / 3, "operator": "Zoë"}


def test_hdf5_jpegs_are_copied_or_swapped_as_the_act_utilities_expect(source, tmp_path):
    aloha.write_dataset(tmp_path / "jpegs", (6,))
    assert cli(tmp_path / "jpegs", tmp_path / "copied", "--to", "hdf5") == 0
    assert cli(source, tmp_path / "made", "--to", "hdf5", "--frames", "jpeg") == 0
    with h5py.File(tmp_path / "made/episode_1.hdf5") as root:
        assert root.attrs["compress"]
        assert read_card(cv2.imdecode(root[TOP][2, : int(root["compress_len"][0, 2])], 1)) == 12
    rows = []
    for name in ("jpegs", "copied"):
        with h5py.File(tmp_path / name / "episode_0.hdf5") as root:
            rows.append(
                [row.tobytes().rstrip(b"\0") for row in root["observations/images/cam_high"]]
            )
    assert rows[0] == rows[1]


def test_rlds_in_tfds(source, originals, tmp_path, tfds, monkeypatch):
    monkeypatch.setattr(pipeline, "SMALLEST_SHARD_BYTES", 2.5 * 2**20)
    assert cli(source, tmp_path / "My Set-2", "--to", "rlds") == 0
    builder = tfds.builder_from_directory(tmp_path / "My Set-2/1.0.0")
    assert builder.info.splits["train"].shard_lengths == [2, 1]
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    episodes = tfds.as_numpy(builder.as_dataset(split="train", read_config=in_order))
    for number, (episode, arrays) in enumerate(zip(episodes, originals, strict=True)):
        rows = [{**step.pop("observation"), **step} for step in episode["steps"]]
        found = {key: np.array([row[key] for row in rows]) for key in rows[0]}
        renamed = {"state": "observations/qpos", "top": TOP, "is_last": "done"}
        for key in ("action", "count", "grid", "done", "note", *renamed):
            assert_array_equal(found[key], arrays[renamed.get(key, key)], strict=True)
        assert_array_equal(found["top_depth"][..., 0], arrays[DEPTH], strict=True)
        assert_array_equal(found["is_first"], arrays["done"][::-1])
        assert set(found["language_instruction"]) == {arrays["instruction"].encode()}
        assert episode["episode_metadata"]["score"] == number / 3


@pytest.mark.parametrize("to", ["lerobot", "lerobot-v2.1"])
def test_lerobot_in_pyarrow_and_pyav_with_its_statistics(
    source, originals, tmp_path, to, monkeypatch
):
    monkeypatch.setattr(pipeline, "SMALLEST_SHARD_BYTES", 2.5 * 2**20)
    out = tmp_path / "out"
    assert cli(source, out, "--to", to, "--frames", "h264", "--verify") == 0
    table = pq.read_table(out / "data")
    joined = {key: np.concatenate([a[key] for a in originals]) for key in ("action", "grid", TOP)}
    assert table["grid"].to_pylist() == joined["grid"].tolist()
    assert table["index"].to_pylist() == list(range(12))
    assert table["task_index"].to_pylist() == [0] * 5 + [1] * 3 + [0] * 4
    assert_allclose(table["timestamp"], np.array(table["frame_index"]) / 25, atol=1e-6)
    shown = []
    for file in sorted(out.glob("videos/**/*.mp4")):
        with av.open(file) as video:
            shown += [read_card(f.to_ndarray(format="rgb24")) for f in video.decode(video=0)]
    assert shown == [*range(5), *range(10, 13), *range(20, 24)]
    stats, actions = (
        json.loads((out / "meta/stats.json").read_text()),
        joined["action"].astype(float),
    )
    for name in ("min", "max", "mean", "std"):
        assert_allclose(stats["action"][name], getattr(actions, name)(axis=0))
        colours = getattr(joined[TOP] / 255, name)(axis=(0, 1, 2)).reshape(3, 1, 1)
        assert_allclose(stats["observation.images.top"][name], colours)
    assert_allclose(stats["action"]["q90"], np.quantile(actions, 0.9, axis=0))
    assert stats["action"]["count"] == [12]


def test_vla_in_pyav_is_exact(source, originals, tmp_path):
    assert cli(source, tmp_path / "out", "--to", "vla") == 0
    found = {}
    with av.open(tmp_path / "out/output_0.vla") as file:
        for packet in file.demux():
            rows = found.setdefault(packet.stream.metadata["FEATURE_NAME"], [])
            if packet.stream.codec_context.name == "ffv1":
                rows += [frame.to_ndarray(format="rgb24") for frame in packet.decode()]
            elif packet.size:
                rows.append(pickle.loads(bytes(packet)))  # noqa: S301
    assert_array_equal(np.array(found["observation/top"]), originals[0][TOP], strict=True)
    assert_array_equal(np.array(found["action"]), originals[0]["action"], strict=True)
    assert found["operator"] == ["Zoë"]


def test_step_lmdb_in_lmdb_and_torch(source, originals, tmp_path):
    torch = pytest.importorskip("torch", reason="needs the `torch` extra")
    assert cli(source, tmp_path / "out", "--to", "step-lmdb") == 0
    with lmdb.open(str(tmp_path / "out"), readonly=True, lock=False) as database:
        found = {k.decode(): pickle.loads(v) for k, v in database.begin().cursor()}  # noqa: S301
    numbers = ("cur_step", "episode_start_1", "episode_end_1", "cur_episode_7", "cur_episode_8")
    assert [found[key] for key in numbers] == [11, 5, 7, 1, 2]
    assert found["inst_1"] == originals[1]["instruction"]
    assert torch.equal(found["cont_action_6"], torch.from_numpy(originals[1]["action"][1]))
    assert read_card(cv2.imdecode(found["rgb_6"].numpy(), 1)[..., ::-1]) == 11
    for dtype in ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]:
        for shape in ((), (3,), (2, 3, 4)):
            values = np.asarray(np.random.default_rng(0).integers(99, size=shape)).astype(dtype)
            loaded = pickle.loads(tensors.dumps(values))  # noqa: S301
            assert_array_equal(loaded.numpy(), values, strict=True)
