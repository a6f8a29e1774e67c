"""The demo, and the same pipeline on a real robot's recordings."""

import json
import re

import numpy as np

from robofeed.demo.reach import takes


def test_the_demo_learns_from_its_cameras_and_a_second_run_reuses_its_work(lab):
    lab.fork = None
    done = lab.run("robofeed", "demo")
    assert done.stderr.startswith("This run is on generated demo data")
    losses = re.search(r"held-out episodes: ([\d.]+), against ([\d.]+) for", done.stdout)
    # The joint angles alone explain about a third of the actions' variance.
    assert float(losses[1]) < 0.25 * float(losses[2])
    assert lab.api.removesuffix("/api") in done.stdout.splitlines()[-1]
    for flow in ("compute-stats", "convert-dataset", "refill-buffer", "train"):
        assert lab.ended(flow)["state_name"] == "Completed"
    for line in done.stdout.splitlines():
        if line.startswith(("Statistics:", "Stores:", "Buffer:", "Policy:")):
            assert (lab.folder / line.split()[1]).exists()

    kept = [*lab.folder.glob("runs/demo-data/**/*.*"), *lab.folder.glob("runs/*/store/*/shards/*")]
    before = [file.stat().st_mtime_ns for file in kept]
    again = lab.run("robofeed", "demo", "--steps", 10)
    assert again.stderr.count("converted 0 episodes") == 2
    assert [file.stat().st_mtime_ns for file in kept] == before


def test_one_changed_line_runs_the_same_on_real_recordings(shared_data, expected, demo_lab):
    lab = demo_lab
    lab.run("robofeed", "init")
    lab.run("robofeed", "refill", "--once")
    profile = lab.folder / "pretrain.yaml"
    text = re.sub(r"(?m)^root: .*", f"root: {shared_data / 'bridge_rlds'}", profile.read_text())
    profile.write_text(text)
    assert "every episode was too short" in lab.run("robofeed", "demo", status=1).stderr

    profile.write_text(text.replace("min_steps: 32", "min_steps: 10"))
    done = lab.run("robofeed", "demo", "--steps", 10)
    assert "demo data" not in done.stderr and "Loss on held-out episodes" in done.stdout
    ours = json.loads((lab.folder / "runs/pretrain/stats/stats.json").read_text())["mixture"]
    theirs = expected["bridge_rlds"]["splits"]["train"]["arrays"]
    for field, key in (("state", "observation/state"), ("action", "action")):
        for measure in ("mean", "std", "min", "max"):
            np.testing.assert_allclose(ours[field][measure], theirs[key][measure], rtol=1e-9)


def test_tfds_reads_the_demos_rlds(tfds, demo_data):
    builder = tfds.builder_from_directory(demo_data / "reach_rlds/1.0.0")
    first = next(iter(tfds.as_numpy(builder.as_dataset(split="val"))))
    take, steps = next(takes(1, seed=100)), list(first["steps"])
    np.testing.assert_array_equal([step["action"] for step in steps], take.action)
    assert steps[0]["observation"]["cam_high"].shape == (48, 48, 3)
