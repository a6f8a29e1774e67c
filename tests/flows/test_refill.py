"""The refill flow: it runs until it is stopped, and then stops cleanly."""

from itertools import islice

from torch.utils.data import DataLoader

from robofeed.feed.buffer.status import buffer_status
from robofeed.torch import BufferDataset
from tests.support.aloha import write_dataset
from tests.support.flows import REPOSITORY, eventually, wait_until_gone


def test_the_script_needs_no_arguments_and_replaces_what_is_drawn(demo_lab, monkeypatch):
    lab = demo_lab
    with lab.start("python", REPOSITORY / "flows/refill_buffer.py") as refill:
        refill.wait_for("The buffer is full")
        assert refill.output.startswith("This run is on generated demo data")
        monkeypatch.chdir(lab.folder)
        batches = list(islice(DataLoader(BufferDataset("pretrain"), 128, num_workers=2), 40))
        refill.press_ctrl_c()
        assert refill.wait() == 0, refill.output
        assert "Traceback" not in refill.output
    draws = [draw for batch in batches for draw in batch["draw"].tolist()]
    assert len(set(draws)) == len(draws) > 16 * 256
    run = lab.ended("refill-buffer")
    assert run["state_name"] == "Completed"
    lab.task_runs(run, expecting=["survey reach_hdf5", "survey reach_rlds", "fill up", "refresh 1"])
    assert "clean slots" in lab.artifacts(run)["buffer-pretrain"]


def test_cancel_stops_it_with_all_its_workers(lab):
    write_dataset(lab.folder / "data")
    with lab.start("robofeed", "refill", "--profile", lab.profile(), "--n-workers", 2) as refill:
        refill.wait_for("The buffer is full")
        buffer = lab.folder / "runs/lab/buffer"
        eventually(lambda: buffer_status(buffer).producers == 2, "both workers")
        family = refill.family()
        lab.cancel(*lab.flow_runs("refill-buffer"))
        assert refill.wait() == 1, refill.output
        assert "Traceback" not in refill.output
    wait_until_gone(family)
    assert lab.ended("refill-buffer")["state_name"] == "Cancelled"


def test_episodes_that_are_all_too_short_fail_the_run(lab):
    write_dataset(lab.folder / "data", [10, 10])
    done = lab.run("robofeed", "refill", "--profile", lab.profile(), "--once", status=1)
    assert "every episode was too short: the longest has 10 steps" in done.stderr
    assert not (lab.folder / "runs/lab/buffer").exists()
