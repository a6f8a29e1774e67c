"""Our reading of RLDS equals that of TensorFlow Datasets."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from robofeed import DataError, UsageError, open_dataset
from robofeed.support.handles import ByteFile
from robofeed.support.packing import pack
from tests.support import aloha
from tests.support.cards import card, read_card
from tests.support.tfds_writer import read_with_tfds, write_with_tfds

LENGTHS = {"train": [3, 1, 4], "val": [2]}
COLOUR = ["jpeg", "png", "any_size", "plain_rgb", "zlib_rgb"]
DEPTH = ["depth_mm", "depth_m", "depth_tensor", "depth_zlib"]


def step_features(f):
    def tensor(shape, dtype, encoding="none"):
        return f.Tensor(shape=shape, dtype=dtype, encoding=encoding)

    return {
        "observation": {
            "state": tensor((7,), np.float32),
            "arm": {"wrist": {"pose": tensor((4, 4), np.float64)}},
            "jpeg": f.Image(shape=(48, 64, 3), encoding_format="jpeg"),
            "png": f.Image(shape=(48, 64, 3), encoding_format="png"),
            "any_size": f.Image(),
            "plain_rgb": tensor((48, 64, 3), np.uint8),
            "zlib_rgb": tensor((48, 64, 3), np.uint8, "zlib"),
            "depth_mm": f.Image(shape=(16, 20, 1), dtype=np.uint16),
            "depth_m": f.Image(shape=(16, 20, 1), dtype=np.float32),
            "depth_tensor": tensor((16, 20), np.float32),
            "depth_zlib": tensor((16, 20, 1), np.uint16, "zlib"),
        },
        "action": tensor((3,), np.float64, "bytes"),
        "zipped": tensor((2, 3), np.int16, "zlib"),
        "half": tensor((2,), np.float16),
        "signed": tensor((4,), np.int64),
        "small": tensor((2,), np.int8),
        "unsigned": tensor((), np.uint64),
        "reward": f.Scalar(np.float32),
        "is_first": np.bool_,
        "flags": tensor((2,), np.bool_, "bytes"),
        "label": f.ClassLabel(names=["reach", "grasp"]),
        "language_instruction": f.Text(),
        "words": tensor((2,), np.str_),
        "points": tensor((None, 3), np.float32, "zlib"),
        "grid": tensor((None, None), np.int32, "bytes"),
        "contacts": f.Sequence({"force": tensor((2,), np.float32), "name": f.Text()}),
        "nested": f.Sequence(f.Sequence(np.int32)),
    }


def make_step(rng, t):
    def floats(*shape):
        return rng.normal(size=shape).astype(np.float32)

    return {
        "observation": {
            "state": floats(7),
            "arm": {"wrist": {"pose": rng.normal(size=(4, 4))}},
            **dict.fromkeys(COLOUR, card(t)),
            "depth_mm": rng.integers(0, 65535, (16, 20, 1), np.uint16),
            "depth_m": floats(16, 20, 1),
            "depth_tensor": floats(16, 20),
            "depth_zlib": rng.integers(0, 65535, (16, 20, 1), np.uint16),
        },
        "action": rng.normal(size=3),
        "zipped": rng.integers(-999, 999, (2, 3), np.int16),
        "half": floats(2).astype(np.float16),
        "signed": np.array([-1 - t, -(2**63), 2**63 - 1, 128]),
        "small": np.array([-128, t], np.int8),
        "unsigned": np.uint64(2**64 - 1 - t),
        "reward": t / 3,
        "is_first": t == 0,
        "flags": np.array([t == 1, True]),
        "label": ["reach", "grasp"][t % 2],
        "language_instruction": f"pose la tasse à côté, {t}",
        "words": np.array(["", f"w{t}"], object),
        "points": floats(t + 1, 3),
        "grid": rng.integers(-5, 5, (t + 1, 2), np.int32),
        "contacts": [{"force": floats(2), "name": f"c{i}"} for i in range(t % 3)],
        "nested": [[-t] * i for i in range(t + 1)],
    }


@pytest.fixture(scope="module")
def everything(tfds, tmp_path_factory):
    f, rng = tfds.features, np.random.default_rng(0)
    once = {
        "path": f.Text(),
        "number": np.int32,
        "offsets": f.Tensor(shape=(None, 2), dtype=np.float32),
        "map": f.Tensor(shape=(None, None), dtype=np.uint8, encoding="zlib"),
        "tags": f.Sequence(f.Text()),
        "title": f.Translation(["en", "fr"]),
    }
    splits = {
        split: [
            {
                "steps": [make_step(rng, t) for t in range(steps)],
                "episode_metadata": {
                    "path": f"{split}/{number}",
                    "number": -number,
                    "offsets": np.ones((steps, 2), np.float32),
                    "map": np.full((2, steps), 7, np.uint8),
                    "tags": ["a", "b"][:number],
                    "title": {"en": "cup", "fr": "tasse"},
                },
            }
            for number, steps in enumerate(lengths)
        ]
        for split, lengths in LENGTHS.items()
    }
    features = {"steps": f.Dataset(step_features(f)), "episode_metadata": once}
    folder = tmp_path_factory.mktemp("rlds") / "everything" / "1.0.0"
    return write_with_tfds(tfds, folder, features, splits)


def assert_same(ours, theirs):
    """Compare values, shapes and types, down through rows of unequal length."""
    if isinstance(theirs, bytes):
        assert ours == theirs
    elif isinstance(theirs, list) or object in (theirs.dtype, ours.dtype):
        assert len(ours) == len(theirs)
        for our_row, their_row in zip(ours, theirs, strict=True):
            assert_same(our_row, their_row)
    else:
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("split", LENGTHS)
def test_every_feature_equals_tfds_s_reading(tfds, everything, split):
    reference = read_with_tfds(tfds, everything, split)
    dataset = open_dataset(everything, split=split)
    assert [len(episode) for episode in dataset] == LENGTHS[split]
    assert {episode.id for episode in dataset} == set(reference)
    for episode in dataset:
        theirs = reference[episode.id]
        cameras = {f"steps/observation/{name}" for name in episode.cameras}
        assert {f"steps/{key}" for key in episode.keys} | cameras | {*episode.attributes} == {
            *theirs
        }
        for key in episode.keys:
            assert_same(episode.array(key), theirs[f"steps/{key}"])
            pack(episode.array(key))
        for key, value in episode.attributes.items():
            assert_same(value, theirs[key])
        assert_same(episode.state, theirs["steps/observation/state"])
        assert_same(episode.action, theirs["steps/action"])
        assert episode.instruction == "pose la tasse à côté, 0"
        for step in range(len(episode)):
            assert [read_card(episode.frame(name, step)) for name in COLOUR] == [step] * len(COLOUR)
            for name in ["png", *DEPTH]:
                frame = np.atleast_3d(theirs[f"steps/observation/{name}"][step])
                assert_same(episode.frame(name, step), frame)


def test_no_split_is_every_split(everything):
    assert [len(episode) for episode in open_dataset(everything.parent)] == [3, 1, 4, 2]


def test_reading_loads_no_tensorflow(everything):
    script = (
        "import sys, robofeed; e = robofeed.open_dataset(sys.argv[1])[0];"
        "[e.array(k) for k in e.keys], [e.frame(c, 0) for c in e.cameras], dict(e.attributes);"
        "sys.exit(any(name.startswith('tensorflow') for name in sys.modules))"
    )
    subprocess.run([sys.executable, "-c", script, everything], check=True)


def test_state_and_action_skip_the_frames_bytes(tfds, tmp_path, monkeypatch):
    f, rng = tfds.features, np.random.default_rng(0)
    vector = f.Tensor(shape=(7,), dtype=np.float32)
    steps = {"observation": {"image": f.Image(), "state": vector}, "action": vector}
    frames, values = rng.integers(0, 255, (8, 256, 256, 3), np.uint8), np.ones((8, 7), np.float32)
    example = {"steps": {"observation": {"image": frames, "state": values}, "action": values}}
    folder = tmp_path / "large" / "1.0.0"
    write_with_tfds(tfds, folder, {"steps": f.Dataset(steps)}, {"train": [example] * 2})
    sizes, read = [], ByteFile.read
    monkeypatch.setattr(
        ByteFile, "read", lambda f, at, size: sizes.append(size) or read(f, at, size)
    )
    episode = open_dataset(folder)[1]
    assert_array_equal(episode.state + episode.action, 2 * values)
    assert 0 < sum(sizes) < frames[0].nbytes / 10


def test_shapes_that_tfds_writes_but_cannot_all_read(tfds, tmp_path):
    f, rng = tfds.features, np.random.default_rng(0)
    written = {
        "action": rng.normal(size=(3, 2)).astype(np.float32),
        "open": rng.normal(size=(3, 5, 2)).astype(np.float32),
        "nothing": np.zeros((3, 0), np.float32),
        "long": rng.integers(-9, 300, (3, 150_000)),
    }
    shapes = {"action": (2,), "open": (None, 2), "nothing": (0,), "long": (150_000,)}
    steps = {key: f.Tensor(shape=shapes[key], dtype=written[key].dtype) for key in written}
    features = {"steps": f.Dataset(steps), "score": f.Scalar(np.float32, optional=True)}
    examples = [{"steps": written, "score": None}, {"steps": written, "score": 0.5}]
    write_with_tfds(tfds, tmp_path / "odd" / "1.0.0", features, {"train": examples})
    first, second = open_dataset(tmp_path)
    for key, values in written.items():
        assert_same(first.array(key), values)
    assert (dict(first.attributes), dict(second.attributes)) == ({}, {"score": 0.5})


def test_an_episode_without_steps(tfds, tmp_path):
    f = tfds.features
    steps = {"action": f.Tensor(shape=(2,), dtype=np.float64, encoding="zlib"), "image": f.Image()}
    folder = tmp_path / "empty" / "1.0.0"
    write_with_tfds(tfds, folder, {"steps": f.Dataset(steps)}, {"train": [{"steps": []}]})
    (episode,) = open_dataset(folder)
    assert (len(episode), episode.action.shape, episode.cameras) == (0, (0, 2), ["image"])


def legacy(node):
    """Respell a node of features.json as TFDS wrote it before it used protobuf."""
    kind = next(key for key in node if key not in ("pythonClassName", "description"))
    content = dict(node[kind])
    if kind == "featuresDict":
        content = {name: legacy(inner) for name, inner in content["features"].items()}
    elif kind == "sequence":
        content = {"feature": legacy(content["feature"]), "length": None}
    elif "shape" in content:
        sizes = content["shape"].get("dimensions", [])
        content["shape"] = [None if size == "-1" else int(size) for size in sizes]
    return {"type": node["pythonClassName"], "content": content}


@pytest.mark.parametrize("generation", ["plain JSON", "wrapped protobuf"])
def test_older_spellings_of_features_json(tfds, everything, tmp_path, generation):
    file = shutil.copytree(everything, tmp_path / "old") / "features.json"
    wrapped = tfds.features.FeatureConnector.from_config(str(everything)).to_json()
    older = legacy(json.loads(file.read_text())) if generation == "plain JSON" else wrapped
    file.write_text(json.dumps(older))
    old, new = open_dataset(file.parent)[2], open_dataset(everything)[2]
    assert (old.keys, old.cameras) == (new.keys, new.cameras)
    for key in new.keys:
        assert_same(old.array(key), new.array(key))


@pytest.fixture
def unusual(tfds, tmp_path):
    f = tfds.features
    steps = {"action": np.float32, "box": f.BBoxFeature(), "boxes": f.Sequence(f.BBoxFeature())}
    boxes = [f.BBox(0.1 * t, 0.2, 0.8, 0.9) for t in range(3)]
    example = {
        "steps": [{"action": t, "box": boxes[t], "boxes": boxes[:t]} for t in range(3)],
        "sound": np.array([3, -4, 5]),
    }
    features = {"steps": f.Dataset(steps), "sound": f.Audio()}
    return write_with_tfds(tfds, tmp_path / "unusual" / "1.0.0", features, {"train": [example]})


def test_tfds_decodes_the_features_that_we_do_not_know(tfds, unusual):
    (episode,), (theirs,) = open_dataset(unusual), read_with_tfds(tfds, unusual, "train").values()
    assert episode._reader.recording._features["box"].kind == "tfds"
    assert_same(episode.array("box"), theirs["steps/box"])
    assert_same(episode.array("boxes"), theirs["steps/boxes"])
    assert_same(episode.attributes["sound"], theirs["sound"])


def test_without_tensorflow_only_those_features_are_lost(unusual, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    (episode,) = open_dataset(unusual)
    assert episode.action.tolist() == [[0], [1], [2]]
    assert "box" in episode.keys and "sound" in episode.attributes
    with pytest.raises(UsageError, match=r"pip install .*\[tf\]"):
        episode.array("box")


OURS = "tensorflow_datasets.core.features"
PLANTED = {"pythonClassName": "planted.Feature", "jsonFeature": {"json": "{}"}}


@pytest.mark.parametrize(
    "node",
    [
        PLANTED,
        {"type": "planted.Feature", "content": {}},
        {"pythonClassName": f"{OURS}.test_feature.Missing", "audio": {}},
        {"pythonClassName": f"{OURS}.sequence_feature.Sequence", "audio": {"feature": PLANTED}},
        {"pythonClassName": f"{OURS}.audio_feature.Audio", "python_class_name": "planted.Feature"},
    ],
)
def test_a_class_that_the_dataset_names_is_never_imported(unusual, tmp_path, monkeypatch, node):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    file = unusual / "features.json"
    content = json.loads(file.read_text())
    steps = content["featuresDict"]["features"]["steps"]["sequence"]["feature"]
    steps["featuresDict"]["features"]["box"] = node
    file.write_text(json.dumps(content))
    aloha.settle(file)
    (episode,) = open_dataset(unusual)
    assert len(episode.action) == 3
    with pytest.raises(DataError, match=r"'box'.*(never run|no plain feature)"):
        episode.array("box")


@pytest.mark.parametrize("split", ["train", "val"])
def test_bridge_matches_its_reference_values(shared_data, expected, split):
    dataset = open_dataset(shared_data / "bridge_rlds", split=split)
    reference = expected["bridge_rlds"]["splits"][split]
    assert [len(episode) for episode in dataset] == reference["episode_lengths"]
    assert dataset[0].instruction == reference["first_instruction"]
    for key, numbers in reference["arrays"].items():
        values = np.concatenate([episode.array(key) for episode in dataset])
        assert (list(values.shape), values.dtype.name) == (numbers["shape"], numbers["dtype"])
        for measure in ("mean", "std", "min", "max"):
            found = getattr(values.astype(np.float64), measure)(axis=0)
            assert_allclose(found, numbers[measure], rtol=1e-12)
    for key, camera in reference["cameras"].items():
        colour = dataset[0].frame(key, 0).mean(axis=(0, 1))
        assert_allclose(colour, camera["first_frame_mean_rgb"], atol=1.5)


def test_bridge_equals_tfds_s_reading(tfds, shared_data):
    folder = shared_data / "bridge_rlds" / "1.0.0"
    images = {f"image_{number}": tfds.decode.SkipDecoding() for number in range(4)}
    reference = read_with_tfds(tfds, folder, "val", {"steps": {"observation": images}})
    for episode in open_dataset(folder, split="val"):
        recording, ours = episode._reader.recording, dict(episode.attributes)
        ours |= {f"steps/{key}": episode.array(key) for key in episode.keys}
        for camera in recording.cameras.values():
            ours[f"steps/{camera.key}"] = [recording.frame(camera, t) for t in range(len(episode))]
        theirs = reference.pop(episode.id)
        assert set(ours) == set(theirs)
        for key, values in theirs.items():
            assert_same(ours[key], values)
    assert not reference
