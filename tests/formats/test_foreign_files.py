"""What other programs leave: Git LFS pointers, tagged video, and TFDS's other folders."""

import json
import shutil

import av
import cv2
import numpy as np
import pytest

from robofeed import DataError, check_dataset, convert_dataset, open_dataset
from robofeed.formats.video.files import VideoFile
from robofeed.support.sources import File
from tests.support import any_format, droid, npz
from tests.support.cards import card

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'4d' * 32}\nsize 12345\n"
WRITERS = {
    **any_format.WRITERS,
    "npz": lambda folder, _: npz.write_dataset(folder, "archive"),
    "npy": lambda folder, _: npz.write_dataset(folder, "folder"),
    "droid": lambda folder, _: droid.write_episode(folder),
}


@pytest.mark.parametrize(
    ("layout", "pattern"),
    [*((name, "*") for name in WRITERS), ("lerobot", "*.mp4"), ("droid", "*.mp4")],
)
def test_git_lfs_pointers_are_named(tmp_path, layout, pattern):
    (folder := tmp_path / "data").mkdir()
    WRITERS[layout](folder, [any_format.episode(0)])
    for file in folder.rglob(pattern):
        if file.is_file() and not file.suffix.startswith(".json"):
            file.write_text(POINTER)
    with pytest.raises(DataError, match=r"Git LFS pointer.*git lfs pull"):
        episode = open_dataset(folder)[0]
        episode.frame(episode.cameras[0], 0)
    assert "git lfs pull" in str(check_dataset(folder, n_workers=1)["datasets"][0]["errors"])


def write_video(path, frame, prepare):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"qp": "0"})
        stream.height, stream.width = frame.height, frame.width
        prepare(stream)
        container.mux([*stream.encode(frame), *stream.encode()])
    return VideoFile(File.at(path))


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("tag", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
def test_colours_follow_the_video_s_matrix(tmp_path, tag, red, blue, full_range):
    frame = av.VideoFrame(32, 32, "yuv420p")
    for plane, value in zip(frame.planes, (100, 90, 200), strict=True):
        plane.update(bytes([value]) * plane.buffer_size)

    def prepare(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = tag, 1 + full_range

    y, u, v = (100, -38, 72) if full_range else np.array([84 / 219, -38 / 224, 72 / 224]) * 255
    r, b = y + 2 * (1 - red) * v, y + 2 * (1 - blue) * u
    expected = r, (y - red * r - blue * b) / (1 - red - blue), b
    pixel = write_video(tmp_path / "a.mp4", frame, prepare).pixels("a", 0)[5, 5]
    np.testing.assert_allclose(pixel, expected, atol=3)


@pytest.mark.parametrize("matrix", [(0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)])
def test_frames_are_turned_as_opencv_turns_them(tmp_path, matrix):
    write_video(path := tmp_path / "a.mp4", av.VideoFrame.from_ndarray(card(3), "rgb24"), id)
    content = bytearray(path.read_bytes())
    start = content.index(b"tkhd") + 44
    a, b, c, d = (value << 16 for value in matrix)
    content[start : start + 20] = np.array([a, b, 0, c, d], ">i4").tobytes()
    path.write_bytes(content)
    capture = cv2.VideoCapture(str(path))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    expected, video = capture.read()[1][..., ::-1], VideoFile(File.at(path))
    assert (video.camera("a").height, video.camera("a").width) == expected.shape[:2]
    assert np.abs(video.pixels("a", 0) - expected.astype(int)).mean() < 2


@pytest.fixture
def rlds(tmp_path):
    (folder := tmp_path / "written").mkdir()
    any_format.write_rlds(folder, [any_format.episode(0)])
    (tmp_path / "cubes").mkdir()
    return next(folder.rglob("features.json")).parent.rename(tmp_path / "cubes" / "1.0.0")


@pytest.mark.parametrize("name", ["incomplete.A1B2C3_2.0.0", "2.0.0.incompleteA1B2C3"])
def test_a_folder_that_tfds_has_not_finished(rlds, name, caplog):
    unfinished = shutil.copytree(rlds, rlds.with_name(name))
    assert len(open_dataset(rlds.parent)) == 1 and "has not finished" in caplog.text
    with pytest.raises(DataError, match="has not finished"):
        open_dataset(unfinished)


def test_tfrecords_as_the_alternative_file_format(rlds):
    info = json.loads((file := rlds / "dataset_info.json").read_text())
    formats = {"fileFormat": "array_record", "alternativeFileFormats": ["tfrecord"]}
    file.write_text(json.dumps(info | formats))
    assert len(open_dataset(rlds)[0]) == any_format.STEPS


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("ended", [True, False])
def test_an_export_that_drops_a_step_keeps_is_first_and_is_last(tmp_path, shift, ended):
    flags = {"is_first": np.arange(4) == 0, "is_last": (np.arange(4) == 3) & ended}
    np.savez(tmp_path / "a", **npz.arrays(0), **flags)
    recipe = {"action": {"key": "actions", "shift": shift}}
    convert_dataset(tmp_path / "a.npz", tmp_path / "out", to="rlds", recipe=recipe, n_workers=1)
    (episode,) = open_dataset(tmp_path / "out")
    assert episode.array("is_first").tolist() == [True, False, False]
    assert episode.array("is_last").tolist() == [False, False, ended]
