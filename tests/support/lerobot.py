"""LeRobot datasets, written with pyarrow and PyAV as each version of that library lays them out."""

import io
import json
import os
from fractions import Fraction

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support.aloha import settle
from tests.support.cards import card

VERSIONS = ("v2.0", "v2.1", "v3.0")
CAMERA = "observation.images.top"

os.environ.setdefault("SVT_LOG", "1")
ENCODER_OPTIONS = {
    "libsvtav1": {"g": "2", "crf": "30", "preset": "12", "svtav1-params": "lp=1"},
    "libx264": {"g": "10", "bf": "3", "b_strategy": "0", "sc_threshold": "0"},
    "libx265": {"x265-params": "keyint=10:scenecut=0:b-adapt=0:log-level=none:pools=none"},
}
_V2_PATHS = (
    "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
)
_V3_PATHS = (
    "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
    "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
)


def episode(number, steps, first_card=0):
    """One episode's columns, and its `task`. Frames are test cards from `first_card` on."""
    rng = np.random.default_rng(number)
    return {
        "task": f"task {number}",
        "observation.state": rng.normal(size=(steps, 6)).astype(np.float32),
        "action": rng.normal(size=(steps, 6)).astype(np.float32),
        CAMERA: np.stack([card(first_card + step, 64, 96) for step in range(steps)]),
    }


def write_dataset(folder, lengths=(12, 9, 15), version="v2.1", *, card_stride=0, **options):
    """Write an episode of each length, and give the columns of each.

    The cards of episode n start at n × `card_stride`, which tells the episodes' frames apart.
    """
    episodes = [episode(n, steps, n * card_stride) for n, steps in enumerate(lengths)]
    write_episodes(folder, episodes, version, **options)
    return episodes


def write_episodes(
    folder, episodes, version="v2.1", *, frames="video", codec="libx264", fps=30, per_file=2
):
    """Write episodes such as `episode` gives, which a test may have altered.

    Keys under `observation.images.` are cameras, kept as `video` or as an `image` in Parquet.
    LeRobot's own default `codec` is `libsvtav1`. A v3.0 file holds `per_file` episodes.
    """
    new = version == "v3.0"
    data_path, video_path = _V3_PATHS if new else _V2_PATHS
    tasks = list(dict.fromkeys(recorded["task"] for recorded in episodes))
    cameras = [key for key in episodes[0] if key.startswith("observation.images.")]
    videos = cameras if frames == "video" else []
    rows, total, per_file = [], 0, per_file if new else 1
    for first in range(0, len(episodes), per_file):
        group, tables = episodes[first : first + per_file], []
        place = {"episode_chunk": 0, "episode_index": first}
        place |= {"chunk_index": 0, "file_index": first // per_file}
        shown = dict.fromkeys(videos, 0)
        for number, recorded in enumerate(group, first):
            steps = len(recorded["action"] if "action" in recorded else recorded[cameras[0]])
            columns = {
                "timestamp": (np.arange(steps) / fps).astype(np.float32),
                "frame_index": np.arange(steps),
                "episode_index": np.full(steps, number),
                "index": total + np.arange(steps),
                "task_index": np.full(steps, tasks.index(recorded["task"])),
                **{key: values for key, values in recorded.items() if key != "task"},
            }
            stored = {k: _column(v, k in cameras) for k, v in columns.items() if k not in videos}
            tables.append(pa.table(stored))
            row = {"episode_index": number, "tasks": [recorded["task"]], "length": steps}
            if new:
                row |= {"dataset_from_index": total, "dataset_to_index": total + steps}
                for prefix in ("data", "meta/episodes", *(f"videos/{key}" for key in videos)):
                    index = 0 if prefix == "meta/episodes" else place["file_index"]
                    row |= {f"{prefix}/chunk_index": 0, f"{prefix}/file_index": index}
                for key in videos:
                    row[f"videos/{key}/from_timestamp"] = shown[key] / fps
                    shown[key] += len(recorded[key])
                    row[f"videos/{key}/to_timestamp"] = shown[key] / fps
            rows.append(row)
            total += steps
        write_table(folder / data_path.format(**place), *tables)
        for key in videos:
            file = folder / video_path.format(video_key=key, **place)
            write_video(file, np.concatenate([recorded[key] for recorded in group]), codec, fps)

    features = {key: _feature(v, frames if key in cameras else None) for key, v in columns.items()}
    info = {
        "codebase_version": version,
        "robot_type": "so100",
        "total_episodes": len(episodes),
        "total_frames": total,
        "total_tasks": len(tasks),
        "chunks_size": 1000,
        "fps": fps,
        "splits": {"train": f"0:{len(episodes)}"},
        "data_path": data_path,
        "video_path": video_path if videos else None,
        "features": features,
    }
    write_lines(folder / "meta/info.json", [info])
    if new:
        write_table(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(rows))
        table = pa.table({"task_index": range(len(tasks)), "__index_level_0__": tasks})
        write_table(folder / "meta/tasks.parquet", table)
    else:
        write_lines(folder / "meta/episodes.jsonl", rows)
        lines = [{"task_index": index, "task": task} for index, task in enumerate(tasks)]
        write_lines(folder / "meta/tasks.jsonl", lines)


def write_table(file, *row_groups):
    file.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(file, row_groups[0].schema) as writer:
        for table in row_groups:
            writer.write_table(table)
    settle(file)


def write_lines(file, values):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(value) + "\n" for value in values))
    settle(file)


def edit_info(folder, **changes):
    file = folder / "meta/info.json"
    write_lines(file, [json.loads(file.read_text()) | changes])


def edit_features(folder, changes):
    """Merge fields into the features of `info.json`."""
    features = json.loads((folder / "meta/info.json").read_text())["features"]
    edit_info(folder, features=features | {k: features[k] | v for k, v in changes.items()})


def write_video(file, frames, codec="libx264", fps=30, dropped=()):
    """Write colour frames, or 12-bit depth codes without loss. `dropped` frames leave gaps."""
    file.parent.mkdir(parents=True, exist_ok=True)
    depth = frames.dtype == np.uint16
    options = (
        {"x265-params": "lossless=1:log-level=none:pools=none"} if depth else ENCODER_OPTIONS[codec]
    )
    with av.open(str(file), "w") as container:
        stream = container.add_stream("libx265" if depth else codec, fps, options=dict(options))
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "gray12le" if depth else "yuv420p"
        stream.codec_context.thread_count = 1
        for step, pixels in enumerate(frames):
            if step in dropped:
                continue
            frame = av.VideoFrame.from_ndarray(pixels, format="gray12le" if depth else "rgb24")
            frame.pts, frame.time_base = step, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    settle(file)


def _column(values, camera):
    if camera:
        return pa.array([_image(pixels, step) for step, pixels in enumerate(values)])
    if not isinstance(values, np.ndarray):
        return pa.array(values)
    column = pa.array(values.ravel())
    for size in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def _image(pixels, step):
    stream, kind = io.BytesIO(), "tiff" if pixels.dtype == np.float32 else "png"
    Image.fromarray(pixels).save(stream, kind)
    return {"bytes": stream.getvalue(), "path": f"frame_{step:06d}.{kind}"}


def _feature(values, frames):
    first = np.asarray(values[0])
    names = ["height", "width", "channels"] if frames else None
    dtype = {"S": "binary", "U": "string"}.get(first.dtype.kind, first.dtype.name)
    return {"dtype": frames or dtype, "shape": list(first.shape or [1]), "names": names}
