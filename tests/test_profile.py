"""Profiles: as people save them, where their paths point, and which datasets they name."""

import pytest

from robofeed import Dataset
from robofeed.data.discovery import find_recordings
from robofeed.errors import DataError, UsageError
from robofeed.profile import load_profile
from tests.support.aloha import write_dataset

CLEAN = "root: data\nseed: 10\nbuffer:\n  chunk_size: 1000\n  reuse: true\n"


def load(folder, content, encoding="utf-8"):
    file = folder / "lab.yaml"
    file.write_bytes(content.encode(encoding))
    return load_profile(file)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("1000", "1e3"), "utf-8"),
        (CLEAN.replace("1000", "1_000"), "utf-8"),
        (CLEAN.replace("1000", "'1000'"), "utf-8"),
        (CLEAN.replace("seed: 10", "seed: 010"), "utf-8"),
        (CLEAN.replace("true", "yes"), "utf-8"),
        (CLEAN.replace("data", "./data/"), "utf-8"),
        (CLEAN + "space: ~\npreflight:\n", "utf-8"),
    ],
)
def test_a_profile_means_the_same_however_it_is_saved(tmp_path, content, encoding):
    assert load(tmp_path, content, encoding) == load(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("root: a\nroot: b\n", "line 2: the key 'root' is given twice"),
        ("root: a\nbuffer:\n\tchunk_size: 4\n", "line 3: .*\nFix: .*indent with spaces"),
        (
            "root: a\ndatasets:\n  - {path: b, wieght: 2}\n",
            r"line 3: .*'datasets\[0\].wieght'.*\n.*'weight'",
        ),
        ("root: a\nrecipe: {stat: x}\n", "unknown key 'recipe.stat'.*\n.*'state'"),
        ("root: a\nval_fraction: 5\n", "line 2: val_fraction: should be less than 1, not 5"),
        ("root: a\nsample: {min_steps: no}\n", "'min_steps' should be a number"),
        ("output: runs\n", "needs `root` or `datasets`"),
        ("- root\n", "expected `key: value` pairs"),
        ("root: ${NOT_SET_ANYWHERE}/x\n", "NOT_SET_ANYWHERE .* is not set"),
        ("root: !!python/object/apply:os.getcwd []\n", "line 1: could not determine"),
        ("datasets: [{name: ../up, path: a}]\n", "no slash"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(tmp_path, content, said):
    with pytest.raises(UsageError, match=f"lab.yaml.*{said}"):
        load(tmp_path, content)


def test_paths_are_relative_to_the_file_and_shipped_ones_to_the_working_directory(
    tmp_path, monkeypatch
):
    (tmp_path / "配置 files").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/lab")
    own = load(tmp_path / "配置 files", "root: ../数据\nbuffer: {path: ~/fast}\n")
    assert (own.root, str(own.buffer_folder)) == (f"{tmp_path}/数据", "/home/lab/fast")
    assert own.output == f"{tmp_path}/配置 files/runs/lab"
    assert load_profile("pretrain").demo_data == tmp_path / "runs/demo-data"
    monkeypatch.setenv("ROBOFEED_DATA", "mine")
    shipped = load_profile("finetune")
    assert (shipped.root, shipped.demo_data) == (f"{tmp_path}/mine", None)


def test_a_commands_words_stay_as_typed(tmp_path):
    profile = load(tmp_path, "root: a\ntrain: {command: [run, 1.10, 1e-4, 007, no, ~]}\n")
    assert profile.train.command == ("run", "1.10", "1e-4", "007", "no", "~")


def test_a_root_gives_every_dataset_and_entries_adjust_or_add(tmp_path):
    for folder in ("data/cups", "data/kitchen/pans", "data/plates", "extra/forks"):
        write_dataset(tmp_path / folder, [33], cameras=())
    entries = "[{name: cups, weight: 3}, {name: dishes, path: plates}, extra/forks]"
    specs = find_recordings(load(tmp_path, f"root: data\ndatasets: {entries}\n"))
    assert [(s.name, str(s.path.relative_to(tmp_path)), s.settings.weight) for s in specs] == [
        ("cups", "data/cups", 3),
        ("dishes", "data/plates", 1),
        ("forks", "extra/forks", 1),
        ("kitchen-pans", "data/kitchen/pans", 1),
    ]
    with pytest.raises(UsageError, match="Did you mean 'cups'"):
        find_recordings(load(tmp_path, "root: data\ndatasets: [{name: cup}]\n"))


def test_episodes_are_selected_by_pattern_list_and_length(tmp_path):
    write_dataset(tmp_path / "data", [33, 34, 35, 36, 60], cameras=())
    (tmp_path / "bad.yaml").write_text("exclude: [data/episode_1.hdf5]\n")
    entry = "{path: data, exclude: '*_2.hdf5', length: {max: 50}}"
    (spec,) = find_recordings(load(tmp_path, f"exclude: bad.yaml\ndatasets: [{entry}]\n"))
    assert [len(episode) for episode in Dataset(spec.training())] == [33, 36]
    (spec,) = find_recordings(load(tmp_path, "root: data\nexclude: '*'\n"))
    with pytest.raises(DataError, match="leave no episode"):
        spec.training()


@pytest.mark.parametrize("keys", [{"sample": {"rate": True}}, {"recipe": {"control_hz": True}}])
def test_a_yes_is_no_number_also_for_a_key_that_may_be_left_out(keys):
    with pytest.raises(UsageError, match="should be a number"):
        load_profile({"root": "data", **keys})
