"""Have LeRobot record a dataset, copy it with robofeed, and have LeRobot compare the two.

`record` and `compare` run in LeRobot's environment, and `copy` in robofeed's; see docs/writers.md.
"""

import json
import sys
from pathlib import Path

import numpy as np

LENGTHS = (13, 9, 15)
JOINTS = ["waist", "elbow", "gripper"]
TOP, DEPTH, FAR = (f"observation.images.{name}" for name in ("top", "depth", "far"))
LANGUAGE = ("language_persistent", "language_events")


def library():
    try:
        from lerobot.datasets import lerobot_dataset
    except ModuleNotFoundError:  # The commit that openpi pins.
        from lerobot.common.datasets import lerobot_dataset
    return lerobot_dataset.LeRobotDataset, lerobot_dataset.CODEBASE_VERSION == "v3.0"


def record(folder):
    """In v3.0 with depth as video and as images, language columns and tools."""
    dataset_class, new = library()
    axes = ["height", "width", "channels"]
    vector = {"dtype": "float32", "shape": (3,), "names": JOINTS}
    features = {"observation.state": vector, "action": dict(vector)}
    features[TOP] = {"dtype": "video", "shape": (96, 128, 3), "names": axes}
    for key, dtype in {DEPTH: "video", FAR: "image"}.items() if new else ():
        features[key] = {"dtype": dtype, "shape": (96, 128, 1), "names": axes}
        features[key]["info"] = {"is_depth_map": True}
    dataset = dataset_class.create("local/x", 30, root=folder / "source", features=features)
    rng = np.random.default_rng(0)
    for number, steps in enumerate(LENGTHS):
        for step in range(steps):
            frame = {key: rng.normal(size=3).astype(np.float32) for key in list(features)[:2]}
            frame[TOP] = np.full((96, 128, 3), (15 * step, 60 * number, 90), np.uint8)
            if new:
                metres = np.full((96, 128, 1), 0.5 + step / 10 + number, np.float32)
                frame |= {DEPTH: metres, FAR: 2 * metres}
            dataset.add_frame({**frame, "task": f"task {number} {step // 10}"})
        dataset.save_episode()
    (folder / "source/meta/modality.json").write_text('{"state": {"arm": {"start": 0, "end": 2}}}')
    if new:
        dataset.finalize()
        annotate(folder / "source")


def annotate(source):
    import pyarrow as pa
    import pyarrow.parquet as pq
    from lerobot.datasets import language

    said = {"role": "user", "content": "reach", "style": "subtask", "camera": None}
    calls = [{"type": "function", "function": {"name": "say"}}]
    for file in source.glob("data/*/*.parquet"):
        table = pq.read_table(file).replace_schema_metadata()
        persistent = [[said | {"timestamp": 0.1, "tool_calls": None}]] * len(table)
        events = [[said | {"tool_calls": calls}] * (row % 7 == 0) for row in range(len(table))]
        for key, rows in zip(LANGUAGE, (persistent, events), strict=True):
            table = table.append_column(key, pa.array(rows))  # Inferred, as its annotator does.
        pq.write_table(table, file)
    info = json.loads((source / "meta/info.json").read_text())
    info["features"] |= language.language_feature_info()
    (source / "meta/info.json").write_text(json.dumps(info | {"tools": [{"type": "function"}]}))


def copy(folder):
    from robofeed import convert_dataset

    source = folder / "source"
    new = json.loads((source / "meta/info.json").read_text())["codebase_version"] == "v3.0"
    to = "lerobot" if new else "lerobot-v2.1"
    convert_dataset(source, folder / "copy", to, verify=True)
    convert_dataset(source, folder / "lossless", to, frames="lossless", verify=True)
    convert_dataset(source, folder / "appended", to, exclude="episode_000002")
    convert_dataset(source, folder / "appended", to, append=True, verify=True)


def compare(folder):
    dataset_class, new = library()
    source = dataset_class("local/x", root=folder / "source", video_backend="pyav")
    for name in ("copy", "appended", "lossless"):
        copy = dataset_class("local/x", root=folder / name, video_backend="pyav")
        assert len(copy) == len(source) == sum(LENGTHS)
        for index in range(len(source)):
            wanted, found = source[index], copy[index]
            assert wanted.keys() == found.keys()
            for key, value in wanted.items():
                if key == "task" or key in LANGUAGE:
                    assert found[key] == value, (key, found[key], value)
                else:  # Decoded depth is whole millimetres, and decoders' colours differ a little.
                    error = {DEPTH: 1, TOP: 2 / 255}.get(key, 0) if name == "lossless" else 0
                    np.testing.assert_allclose(found[key], value, 0, error, err_msg=key)
        for key, feature in source.meta.features.items():
            assert copy.meta.features[key]["names"] == feature["names"], key
            if name != "lossless":
                assert copy.meta.features[key] == feature, (copy.meta.features[key], feature)
        for key in (TOP, DEPTH, FAR, "action") if new else (TOP, "action"):
            means = (dataset.meta.stats[key]["mean"] for dataset in (copy, source))
            np.testing.assert_allclose(*means, rtol=0.05, err_msg=key)
        assert not new or (copy.meta.depth_keys, copy.meta.info.tools) == (
            [DEPTH, FAR],
            source.meta.info.tools,
        )
        assert (folder / name / "meta/modality.json").exists()
        print(f"LeRobot {'v3.0' if new else 'v2.1'} reads the same values from '{name}'")


if __name__ == "__main__":
    {"record": record, "copy": copy, "compare": compare}[sys.argv[1]](Path(sys.argv[2]))
