import json
from pathlib import Path

import numpy as np
import pytest

from robofeed.stats.options import Options
from tests.stats.data import noise, run_profile, write_all


def test_the_flow_saves_all_and_shows_the_table_and_the_warnings_as_text(lab):
    name = "<img src=x> | [a](b) {c}"
    (state,) = noise([40])
    state[:, 1] = 0
    write_all(lab.folder / "data" / name, [state], noise([40]))
    done = lab.run("robofeed", "stats", "--dataset_type", lab.profile(), "--export", "openpi")
    assert "state[1]" in done.stdout
    assert "state[1]: constant" in done.stderr
    output = lab.folder / "runs" / "lab"
    ours = json.loads((output / "stats/stats.json").read_text())["datasets"][name]["state"]
    exported = json.loads((output / "stats/openpi/norm_stats.json").read_text())["norm_stats"]
    assert ours["max"] == state.max(0).tolist() and exported["state"]["std"] == ours["std"]
    assert (output / "reports/stats.html").exists()
    artifacts = lab.artifacts(lab.ended("compute-stats"))
    assert "40 steps" in artifacts["statistics-lab"]
    assert artifacts["statistics-lab"].startswith("` <img src=x> | [a](b) {c}")
    assert artifacts["histograms-lab"].startswith("data:image/svg+xml;base64,")
    assert "constant" in artifacts["statistics-warnings-lab"]


def test_statistics_of_a_sample_say_so(stats):
    write_all("data", noise([40] * 5))
    said = "warning: data: these statistics are of a sample, 2 episodes of 5."
    assert said in stats("data", "--max_episodes", 2).err
    assert "of a sample" not in stats("data", "--max_episodes", 5).err


@pytest.mark.parametrize("options", [Options(delta=True), Options(horizon=3)])
def test_a_reshaped_export_leaves_the_profiles_own_statistics(options):
    write_all("data", noise([40]), noise([40], seed=1))
    run_profile({"root": "data"})
    own = [Path("out/stats/stats.json"), Path("out/reports/stats.html")]
    before = [file.read_bytes() for file in own]
    run_profile({"root": "data"}, options=options, export="openpi")
    assert [file.read_bytes() for file in own] == before
    exported = json.loads(Path("out/stats/openpi/norm_stats.json").read_text())["norm_stats"]
    assert exported["actions"]["mean"] != json.loads(before[0])["mixture"]["action"]["mean"]


def test_a_partial_result_does_not_replace_a_complete_file(stats):
    for name in ("a", "b"):
        write_all(f"data/{name}", noise([40]))
    stats("data", "--out", "whole.json")
    whole = Path("whole.json").read_bytes()
    write_all("data/b", [np.full((41, 3), np.nan)])
    said = stats("data", "--out", "whole.json", status=1).err
    assert "Kept the earlier, complete whole.json, as this run lacks b." in said
    assert Path("whole.json").read_bytes() == whole
    stats("data", "--out", "new.json", status=1)
    assert list(json.loads(Path("new.json").read_text())["missing"]) == ["b"]
    write_all("data/b", noise([42]))
    stats("data", "--out", "whole.json")
    assert json.loads(Path("whole.json").read_text())["datasets"]["b"]["steps"] == 42
