"""The parts of the benchmark, against answers that are known."""

import os
from collections import Counter
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

from robofeed import Episode, open_dataset
from robofeed.bench import page_cache, sheets, tables, trial
from robofeed.bench.copies import find_copy
from robofeed.bench.formats import BENCH_FORMATS
from robofeed.bench.loss import Loss, Pair, compare
from robofeed.bench.readers import READERS, WINDOW_STEPS, Layout
from robofeed.bench.results import Comparison, Row, figure
from robofeed.bench.sample import take_sample
from robofeed.bench.settings import Settings
from robofeed.bench.trial import Batch, Trial, count_steps, draws
from robofeed.convert.export import export
from robofeed.support.text import Table
from tests.support.aloha import write_dataset, write_episode
from tests.support.cards import read_card

FORMATS = {contender.name: contender for contender in BENCH_FORMATS}
CAMERA = "observations/images/top"


@pytest.mark.parametrize(
    ("format", "reader", "jpeg"),
    [("HDF5", "robofeed", True), ("HDF5", "h5py", False), ("RLDS", "TFDS", False)],
)
@pytest.mark.filterwarnings("ignore:The `deterministic` argument")
def test_every_reader_does_the_same_work(tmp_path, request, format, reader, jpeg):
    (arrays,) = write_dataset(tmp_path / "HDF5", [30], jpeg=jpeg)
    copy = find_copy(FORMATS["HDF5"], tmp_path / "HDF5")
    if format == "RLDS":
        request.getfixturevalue("tfds")
        export([copy.table], tmp_path / format, "rlds")
        copy = find_copy(FORMATS[format], tmp_path / format)
    layout = copy.layout(["action"])
    opened, (camera,) = READERS[reader][1](layout), layout.cameras
    whole, window = opened.trajectory(0), opened.window(0, 5)
    assert whole.keys() == window.keys() == {"action", camera}
    np.testing.assert_array_equal(whole["action"], arrays["action"])
    assert list(map(read_card, whole[camera])) == list(range(30))
    (step,) = map(read_card, window[camera])
    assert step == 5 or reader == "TFDS"
    np.testing.assert_array_equal(window["action"], arrays["action"][step : step + WINDOW_STEPS])


def test_h5py_decodes_padded_jpegs(tmp_path):
    write_dataset(tmp_path, [4])
    layout = find_copy(FORMATS["HDF5"], tmp_path).layout([])
    (frames,) = READERS["h5py"][1](layout).trajectory(0).values()
    assert [read_card(frame[..., ::-1]) for frame in frames] == [0, 1, 2, 3]


@pytest.mark.parametrize("loaded", [{}, {"top": []}, {"top": [b"still a JPEG"]}])
def test_a_reader_that_does_less_is_refused(loaded):
    with pytest.raises(ValueError, match="top"):
        count_steps(loaded, Layout("", "", [], [], {"top": (4, 6)}))


def test_each_episode_is_drawn_as_often():
    drawn = list(islice(draws(range(5), 1), 15))
    assert set(Counter(drawn).values()) == {3} and drawn[:5] != drawn[5:10]


def test_a_sample_is_seeded_and_cut(tmp_path):
    arrays = write_dataset(tmp_path, range(3, 13), cameras=())
    listing = find_copy(FORMATS["HDF5"], tmp_path).table

    def names(seed):
        return list(take_sample(listing, Settings(episodes=4, seed=seed)).table.ids())

    assert len(names(0)) == 4 and names(0) == names(0) != names(1)
    cut = take_sample(listing, Settings(max_steps=5))
    assert cut.steps == 3 + 4 + 8 * 5
    episode = Episode(cut.table.ref(-1).open())
    np.testing.assert_array_equal(episode.action, arrays[-1]["action"][:5])


def test_loss_is_exact_only_where_every_value_is(tmp_path):
    def loss(name, frames):
        write_episode(tmp_path / f"{name}.hdf5", steps=4, cameras=(), **{CAMERA: frames})
        both = (open_dataset(tmp_path / f"{file}.hdf5")[0]._reader for file in ("same", name))
        return compare([Pair(*both, {CAMERA: CAMERA})])

    frames = np.full((4, 10, 10, 3), 200, np.uint8)
    assert loss("same", frames) == Loss("exact", True, None, 4)
    assert loss("dark", frames - 51).psnr == pytest.approx(20 * np.log10(5))
    frames[3, 9, 9, 2] += 1
    assert not loss("speck", frames).exact
    assert loss("small", frames[:, :8]) == Loss("other sizes")


def test_only_the_files_under_test_are_evicted(tmp_path):
    tested, other = files = [str(tmp_path / name) for name in ("tested", "other")]
    for file in files:
        with open(file, "wb") as opened:
            opened.write(os.urandom(1 << 20))
    # The kernel may drop a page or hold on to one by itself, so only the larger share is sure.
    if page_cache.evict([tested]) > 0.9:
        pytest.skip("this filesystem is in memory")
    assert page_cache.cached_share([tested]) < 0.5 < page_cache.cached_share([other])
    page_cache.warm([tested])
    assert page_cache.cached_share([tested]) > 0.5


@pytest.mark.parametrize(
    ("seconds_a_load", "asked", "batches", "windows"),
    [(2**-10, None, 16, 256), (2**-10, 0.5, 32, 512), (2**-6, None, 2, 64), (2**-3, None, 1, 8)],
)
def test_a_quick_reader_stops_early(monkeypatch, seconds_a_load, asked, batches, windows):
    loads = []
    clock = SimpleNamespace(perf_counter=lambda: len(loads) * seconds_a_load)
    monkeypatch.setattr(trial, "time", clock)
    reader = SimpleNamespace(trajectory=lambda *_: loads.append(1) or {"action": [0]})
    reader.window, s = reader.trajectory, Settings(max_seconds=asked)
    limits = (s.batches, s.batch_size, s.batch_seconds, s.seconds, s.least_seconds, None)
    order = trial.TrialSpec("", Layout("", "", [], ["action"], {}), [], [0], [(0, 0)], 0, *limits)
    assert len(list(trial._batches(reader, order, print))) == batches
    loads.clear()
    assert (trial._windows(reader, order), len(loads)) == (1 / seconds_a_load, windows)


def row(format, megabytes, seconds, *, exact=True, steps=20, left=0.0, same_work=True):
    trials = [Trial("1", [Batch(s, 2, steps)], Batch(1, 1, 10), left, 5, 1, 0) for s in seconds]
    loss = Loss("exact" if exact else "30 dB", exact)
    return Row(FORMATS[format], "robofeed", "", 1, megabytes << 20, (), loss, same_work, trials)


def test_the_recommendation():
    rows = [
        row("VLA", 1, [9], exact=False),
        row("HDF5", 90, [1, 2, 4]),
        row("FFV1", 9, [8]),
        row("Store", 10, [3]),
        row("RLDS", 1, [0.1], same_work=False),
    ]
    smallest, fastest, lossless = Comparison("arm", "", 2, rows).recommendation()
    assert [chosen[1] for chosen in (smallest, fastest, lossless)] == [rows[0], rows[1], rows[3]]
    assert fastest[2].endswith("within the spread of Store (robofeed)")
    assert Comparison("arm", "", 2, rows[:1]).recommendation()[2][1] is None


def test_a_reader_does_not_win_by_meeting_shorter_episodes():
    short, long = row("VLA", 1, [1], steps=10), row("HDF5", 1, [2], steps=30)
    comparison = Comparison("arm", "", 4, [short, long])
    assert comparison.load(short).median == pytest.approx(4)  # 40 steps at 0.1 s
    assert comparison.recommendation()[1][1] is long


def test_the_report_says_where_eviction_failed():
    rows = [row("VLA", 1, [1, 2, 3], left=1.0), row("HDF5", 1, [1], left=None), row("RLDS", 1, [1])]
    comparison = Comparison("arm", "", 2, rows)
    cells, notes = tables.measures(comparison).rows, " ".join(tables.notes(comparison))
    assert [line[5].endswith("?") for line in cells] == [True, True, False]
    assert cells[0][4] == "2.00 ±50%"
    assert "VLA (robofeed) 100%" in notes and "Eviction worked" not in notes


def test_the_report_says_when_the_machine_was_busy():
    comparison = Comparison("arm", "", 2, [row("VLA", 1, [1])])
    assert "in doubt" not in " ".join(tables.notes(comparison))
    trials = comparison.rows[0].trials
    trials[0] = trials[0]._replace(waiting=0.5)
    assert "in doubt: VLA (robofeed) spent 50%" in " ".join(tables.notes(comparison))


def test_a_narrow_terminal_loses_no_measure():
    comparison = Comparison("arm", "", 2, [row("VLA", 1, [1, 2])])
    whole, (first, second, *_) = tables.measures(comparison), tables.tables(comparison, narrow=True)
    cells = [set(zip(t.columns, t.rows[0], strict=True)) for t in (whole, first, second)]
    assert cells[0] == cells[1] | cells[2]


def test_no_file_gains_rows_unless_all_do(tmp_path):
    comparison = Comparison("arm", "", 2, [row("VLA", 1, [1])])
    sheets.add_to_sheets(tmp_path, comparison)
    (tmp_path / sheets.MEASURES).unlink()
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    (tmp_path / sheets.MEASURES).mkdir()
    with pytest.raises(IsADirectoryError):
        sheets.add_to_sheets(tmp_path, comparison)
    assert {file: file.read_bytes() for file in tmp_path.iterdir() if file.is_file()} == before


def test_figures_and_markdown():
    assert list(map(figure, (0.00001234, 0.9996, 12.34, 1234.5))) == [
        "0.0000123",
        "1.00",
        "12.3",
        "1,234",
    ]
    text = tables.markdown(Table("my_arm", ("a", ">b"), [("x|*y*", "_z")]))
    assert text == "**my_arm**\n\n| a | b |\n| --- | --: |\n| x\\|\\*y\\* | \\_z |\n"
