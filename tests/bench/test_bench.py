"""`robofeed bench`, as a user runs it."""

import csv
import io
import shutil
import sys
from contextlib import redirect_stdout
from types import SimpleNamespace

import av
import h5py
import numpy as np
import pytest

from robofeed.bench.settings import Settings
from robofeed.cli import main
from robofeed.support.files import locked
from tests.support.aloha import truncate, write_dataset, write_episode
from tests.support.cards import card

COLUMNS = "Dataset,Format,AverageTrajectorySize(MB),LoadingTime(s),AverageLoadingTime(s),Index,BatchSize"  # fmt: skip # noqa: E501
LENGTHS = (6, 9, 7)
QUICK = ("--repeats", "1", "--max_seconds", "0.01")


def bench(*words, status=0):
    with redirect_stdout(io.StringIO()) as shown:
        assert main(["bench", *map(str, words)]) == status
    return shown.getvalue()


def rows(file):
    with file.open(newline="") as opened:
        return list(csv.DictReader(opened))


def measures(out):
    return {(r["Format"], r["Reader"]): r for r in rows(out / "format_comparison_measures.csv")}


def files_of(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def sampled(tmp_path_factory):
    top = tmp_path_factory.mktemp("sampled")
    data, out = top / "=<b>arm", top / "out"
    write_dataset(data, LENGTHS, jpeg=False)
    before = files_of(data)
    shown = bench(data, "--out", out, "--readers", "robofeed", "--episodes", 2, *QUICK)
    assert files_of(data) == before
    return SimpleNamespace(out=out, shown=shown)


def test_a_sample_is_measured_in_all_six_formats(sampled):
    found = {format: row for (format, _), row in measures(sampled.out).items()}
    assert list(found) == ["RLDS", "VLA", "FFV1", "HDF5", "HF", "Store"]
    for format, row in found.items():
        assert (row["Reason"], row["Trajectories"]) == ("", "2")
        assert (row["Pixels"] == "exact") == (format not in ("VLA", "HF"))
        for column in ("WriteTime(s)", "ColdBatchTime(s)", "WindowsPerSecond", "PeakMemory(MB)"):
            assert float(row[column]) > 0
    assert 20 < float(found["VLA"]["PSNR(dB)"]) < 60
    assert len({row["FramesCompared"] for row in found.values()}) == 1
    assert [file.name for file in (sampled.out / ".robofeed-bench").iterdir()] == ["lock"]


def test_the_terminal_and_the_page_show_a_chart_and_advice(sampled):
    page = (sampled.out / "format_comparison.html").read_text()
    for words in ("smallest", "fastest", "best lossless", "LeRobot (robofeed)"):
        assert words in sampled.shown and words in page
    assert "█" in sampled.shown and page.count("<rect") == 3 * 6
    assert not any(outside in page for outside in ("<script", "http", "src="))


def test_a_name_stays_text(sampled):
    page = (sampled.out / "format_comparison.html").read_text()
    assert "=&lt;b&gt;arm" in page and "<b>" not in page
    for file in sampled.out.glob("*.csv"):
        assert {row["Dataset"] for row in rows(file)} == {"'=<b>arm"}


@pytest.fixture(scope="module")
def exp_dir(tmp_path_factory):
    top = tmp_path_factory.mktemp("exp")
    write_dataset(top / "hdf5/arm", LENGTHS, jpeg=False)
    words = [str(top / "hdf5/arm"), str(top / "vla/arm"), "--to", "vla", "--frames", "h264"]
    assert main(["convert", *words]) == 0
    (top / "vla/arm/output_0.vla").rename(top / "vla/arm/output_7.vla")  # Another order.
    return top


@pytest.fixture(scope="module")
def prepared(exp_dir, tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    (out / "format_comparison_results.csv").write_text(f"{COLUMNS}\nold,RLDS,1,2,1,2,16")
    counts = ("--num_batches", 3, "--batch_size", 2, "--max_seconds", 0.01, "--repeats", 1)
    chosen = ("--dataset_names", "arm", "--formats", "rlds", "vla", "hdf5")
    shown = bench("--exp_dir", exp_dir, "--out", out, *counts, *chosen, "--markdown")
    return SimpleNamespace(out=out, shown=shown)


def test_prepared_folders_add_to_both_files(prepared, exp_dir):
    assert (prepared.out / "arm_results.csv").read_text().startswith(f"{COLUMNS}\n")
    old, *new = rows(prepared.out / "format_comparison_results.csv")
    assert list(old.values()) == ["old", "RLDS", "1", "2", "1", "2", "16"]
    assert {"VLA", "HDF5", "HDF5 (h5py)"} <= {row["Format"] for row in new}
    size = sum(file.stat().st_size for file in (exp_dir / "hdf5/arm").iterdir())
    assert float(new[-1]["AverageTrajectorySize(MB)"]) == pytest.approx(size / 3 / 2**20)


def test_a_format_that_cannot_run_is_a_row_with_the_reason(prepared):
    for reader in ("robofeed", "TFDS"):
        assert "rlds/arm: there is no such" in measures(prepared.out)["RLDS", reader]["Reason"]
    assert "| RLDS | TFDS | – |" in prepared.shown and "| --- | --- | --: |" in prepared.shown


def test_psnr_is_that_of_the_same_episodes(prepared, exp_dir):
    errors = []
    for file in (exp_dir / "vla/arm").glob("*.vla"):
        with av.open(str(file)) as video:
            stream = next(s for s in video.streams.video if s.codec_context.name == "h264")
            for step, frame in enumerate(video.decode(stream)):
                errors.append((frame.to_ndarray(format="rgb24") - card(step).astype(float)) ** 2)
    row = measures(prepared.out)["VLA", "robofeed"]
    assert float(row["PSNR(dB)"]) == pytest.approx(10 * np.log10(255**2 / np.mean(errors)))
    assert int(row["FramesCompared"]) == sum(LENGTHS)


def test_every_batch_is_loaded_and_logged(exp_dir, tmp_path, capsys):
    chosen = ("--formats", "hdf5", "--readers", "robofeed", "--repeats", 2)
    counts = ("--num_batches", 4, "--batch_size", 2, "--log_frequency", 2)
    bench("--exp_dir", exp_dir, "--out", tmp_path, *chosen, *counts)
    batches = rows(tmp_path / "arm_results.csv")
    assert [(row["Index"], row["BatchSize"]) for row in batches] == [(i, "2") for i in "0123"]
    times = [float(row["LoadingTime(s)"]) for row in batches]
    averages = [float(row["AverageLoadingTime(s)"]) for row in batches]
    assert averages == pytest.approx(np.cumsum(times) / [1, 2, 3, 4])
    (total,) = rows(tmp_path / "format_comparison_results.csv")
    assert total["Index"] == "4" and float(total["LoadingTime(s)"]) == pytest.approx(sum(times))
    assert float(total["AverageLoadingTime(s)"]) == pytest.approx(np.mean(times))
    assert measures(tmp_path)["HDF5", "robofeed"]["Repeats"] == "2"
    log = capsys.readouterr().err
    assert log.count("2 of 4 batches") == 2 and "3 of 4 batches" not in log


def test_a_reader_runs_in_another_environment(exp_dir, tmp_path):
    (tmp_path / "robodm.py").write_text("print('{\"noise')\nraise RuntimeError('no codec here')")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    chosen = ("--formats", "vla", "--reader_python", python)
    bench("--exp_dir", exp_dir, "--out", tmp_path, *chosen, *QUICK)
    assert measures(tmp_path)["VLA", "Robo-DM"]["Reason"] == "RuntimeError: no codec here"


def test_a_size_that_video_cannot_hold_stops_only_that_format(tmp_path):
    write_episode(tmp_path / "arm/episode_0.hdf5", steps=9, cameras=())
    with h5py.File(tmp_path / "arm/episode_0.hdf5", "a") as root:
        root["observations/images/top"] = np.zeros((9, 33, 33, 3), np.uint8)
    chosen = ("--formats", "vla", "store", "--readers", "robofeed", "--max_steps", 4)
    bench(tmp_path / "arm", "--out", tmp_path, *chosen, *QUICK)
    vla, store = measures(tmp_path).values()
    assert "even height and width" in vla["Reason"]
    assert (store["Pixels"], store["FramesCompared"]) == ("exact", "4")


def test_a_dataset_of_which_nothing_runs_fails(exp_dir, tmp_path, capsys):
    shutil.copytree(exp_dir / "hdf5", tmp_path / "exp/hdf5")
    truncate(tmp_path / "exp/hdf5/arm/episode_1.hdf5")
    bench("--exp_dir", tmp_path / "exp", "--out", tmp_path, *QUICK, status=1)
    assert "episode_1.hdf5" in capsys.readouterr().err and not list(tmp_path.glob("*.csv"))


@pytest.mark.parametrize(
    "name", ["arm_results.csv", "format_comparison_results.csv", "format_comparison.html"]
)
def test_another_file_of_that_name_is_left_alone(exp_dir, tmp_path, capsys, name):
    (tmp_path / name).write_text("a,b\n1,2\n")
    bench("--exp_dir", exp_dir, "--out", tmp_path, status=1)
    assert name in capsys.readouterr().err
    assert files_of(tmp_path) == {tmp_path / name: b"a,b\n1,2\n"}


def test_two_benchmarks_do_not_share_a_folder(exp_dir, tmp_path, capsys):
    (tmp_path / ".robofeed-bench").mkdir()
    with locked(tmp_path / ".robofeed-bench/lock"):
        bench("--exp_dir", exp_dir, "--out", tmp_path, status=1)
    assert "another benchmark is running" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--exp_dir . --dataset_names ram", "Did you mean 'arm'?"),
        ("--exp_dir . --formats hdf", "Did you mean 'hdf5'?"),
        ("--exp_dir . --max_seconds nan", "Give more than 0"),
        ("--exp_dir . --episodes 2", "measured whole"),
        ("--exp_dir . --reader_python nowhere/python", "no such program"),
        ("hdf5 --exp_dir .", "not both"),
        ("hdf5/arm --out hdf5/arm/results", "inside the recordings"),
    ],
)
def test_bad_usage_is_told_before_any_work(exp_dir, monkeypatch, capsys, words, said):
    monkeypatch.chdir(exp_dir)
    before = set(exp_dir.rglob("*"))
    bench(*words.split(), status=2)
    assert said in capsys.readouterr().err and set(exp_dir.rglob("*")) == before


def test_prepared_folders_get_a_thousand_batches_of_sixteen():
    asked = Settings(exp_dir="exp")
    assert (asked.batches, asked.batch_size, asked.log_every) == (1000, 16, 20)
    assert asked.batch_seconds is None and Settings(path="data").batch_seconds == 1


def test_the_flow_publishes_its_tables(lab):
    write_dataset(lab.folder / "data/arm", LENGTHS)
    lab.run("robofeed", "bench", "--profile", lab.profile(), "--formats", "store", *QUICK)
    shown = "".join(lab.artifacts(lab.ended("benchmark-formats")).values())
    assert "best lossless" in shown and "█" in shown
    assert len(list(lab.folder.glob("**/reports/*.csv"))) == 3
