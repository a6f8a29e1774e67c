"""`preflight` and `train`, on a make-believe rig."""

import json
import os
import re
import shutil
import sys
import textwrap

import numpy as np
import psutil
import pytest

from tests.support.aloha import write_dataset, write_episode
from tests.support.fake_hardware import FakeRig
from tests.support.flows import eventually, wait_until_gone

_COUNTING_LISTINGS = """
import sys
from robofeed.cli import main
from robofeed.formats.detect import DetectedDataset
from robofeed.formats.store.index import StoreIndex

def scan(self, *arguments, scan=DetectedDataset.scan):
    print("listed", self.format.name, file=sys.stderr)
    return scan(self, *arguments)

def read(*arguments, read=StoreIndex.read, **options):
    print("listed store", file=sys.stderr)
    return read(*arguments, **options)

DetectedDataset.scan, StoreIndex.read = scan, read
sys.exit(main())
"""


@pytest.fixture
def arrays(lab):
    return write_dataset(lab.folder / "data")


@pytest.fixture
def rig(lab, tmp_path_factory):
    rig = FakeRig(tmp_path_factory.mktemp("rig"))
    lab.env["PATH"] = f"{rig.bin}{os.pathsep}{lab.env['PATH']}"
    lab.env["LD_LIBRARY_PATH"] = rig.env()["LD_LIBRARY_PATH"]
    lab.env.pop("CUDA_VISIBLE_DEVICES", None)
    return rig


def job(lab, source, name="job.py"):
    (lab.folder / name).write_text(textwrap.dedent(source))
    return "--", sys.executable, name


def checks(done):
    return {check["check"]: check for check in json.loads(done.stdout)["checks"]}


def test_the_shipped_profile_passes_with_no_ip_no_driver_and_no_gpu(demo_lab):
    lab = demo_lab
    done = lab.run("robofeed", "preflight", "--json", env={"PATH": os.path.dirname(sys.executable)})
    found = checks(done)
    assert found["dataset reach_rlds"]["status"] == "pass"
    for name in ("statistics", "buffer"):
        assert found[name]["status"] == "warn" and "robofeed train" in found[name]["fix"]
    run = lab.ended("preflight")
    lab.task_runs(run, expecting=["check GPUs", "check dataset reach_rlds", "check disk"])
    assert "| statistics | warn |" in lab.artifacts(run)["preflight-pretrain"]


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="this machine has a GPU driver")
def test_a_profile_that_needs_missing_hardware_fails_with_the_cause(lab, arrays):
    profile = lab.profile(preflight={"can": [{"interface": "can0"}], "gpus": {"count": 1}})
    bare = {"PATH": os.path.dirname(sys.executable)}
    found = checks(
        lab.run("robofeed", "preflight", "--profile", profile, "--json", status=1, env=bare)
    )
    assert (found["CAN can0"]["status"], found["GPUs"]["status"]) == ("fail", "fail")
    assert "driver" in found["GPUs"]["seen"].lower() + found["GPUs"]["fix"].lower()
    assert found["CAN can0"]["fix"] and found["dataset data"]["status"] == "pass"


def test_a_dry_run_changes_nothing_and_a_real_one_brings_the_bus_up(lab, arrays, rig):
    rig.add_can("can0", up=False)
    command = (
        "robofeed",
        "preflight",
        "--profile",
        lab.profile(preflight={"can": {"interface": "can0"}}),
    )
    assert "Would run" in lab.run(*command, "--dry-run", status=1).stdout
    assert not rig.changes
    assert checks(lab.run(*command, "--json"))["CAN can0"]["status"] == "pass"
    assert rig.changes


def test_after_a_failed_check_the_command_never_starts(lab, arrays, rig):
    profile = lab.profile(preflight={"can": [{"interface": "can7"}]})
    command = job(lab, "open('started', 'w')")
    done = lab.run("robofeed", "train", "--profile", profile, *command, status=1)
    assert "Preflight failed: CAN can7." in done.stderr
    assert not (lab.folder / "started").exists() and not (lab.folder / "runs/lab/stats").exists()
    (folder,) = (lab.folder / "runs/lab/training").iterdir()
    assert json.loads((folder / "preflight.json").read_text())["passed"] is False
    run = lab.ended("train")
    assert "can7" in run["state"]["message"]
    assert (
        lab.task_runs(run, expecting=["check CAN can7"])["check CAN can7"]["state_name"] == "Failed"
    )


def test_a_job_is_fed_from_the_buffer_and_leaves_a_record(lab, arrays):
    command = job(
        lab,
        """
        import itertools, json, os, sys
        from robofeed.torch import BufferDataset
        samples = itertools.islice(BufferDataset(os.environ["ROBOFEED_PROFILE"]), 300)
        print("draws", len({sample["draw"] for sample in samples}), sys.argv[1:])
        print("steps", json.load(open(os.environ["ROBOFEED_STATS"]))["mixture"]["steps"])
        for percent in range(5000):
            print(f"\\rprogress {percent}", end="", file=sys.stderr)
        """,
    )
    profile = lab.profile(feed="buffer")
    done = lab.run("robofeed", "train", "--profile", profile, *command, "--lr_max", "$(id); x")
    assert "draws 300 ['--lr_max', '$(id); x']" in done.stdout and "steps 125" in done.stdout

    (folder,) = (lab.folder / "runs/lab/training").iterdir()
    assert re.fullmatch(r"\d{8}-\d{6}", folder.name)
    record = json.loads((folder / "run.json").read_text())
    np.testing.assert_array_equal(record["init_joint"], arrays[0]["observations/qpos"][0])
    np.testing.assert_array_equal(record["init_action"], arrays[0]["action"][0])
    assert record["status"] == 0 and list(record["fingerprints"]) == ["data"]
    assert (folder / "log.txt").read_text().count("progress") == 1
    assert {"preflight.json", "gpus.json", "key_info.pkl"} <= set(os.listdir(folder))

    run = lab.ended("train")
    assert "\n".join(lab.logs(run)).count("progress") == 1
    assert "waited for the buffer" in lab.artifacts(run)["training-lab"]
    refill = lab.ended("refill-buffer")
    assert refill["state_name"] == "Completed" and refill["parent_task_run_id"]


def test_stale_data_is_prepared_again_and_a_store_outlives_its_source(lab, arrays):
    command = job(
        lab,
        """
        import json, os
        from robofeed.torch import MixtureDataset
        mixture = json.load(open(os.environ["ROBOFEED_STATS"]))["mixture"]
        samples = len(MixtureDataset(os.environ["ROBOFEED_PROFILE"]))
        print("seen", samples, mixture["steps"], mixture["options"]["horizon"])
        """,
    )
    profile = lab.profile(feed="store")
    lab.run("robofeed", "stats", "--profile", profile, "--horizon", 3)
    write_episode(lab.folder / "data/episode_3.hdf5", 3, 45)
    assert "seen 170 170 3" in lab.run("robofeed", "train", "--profile", profile, *command).stdout
    shutil.rmtree(lab.folder / "data")
    assert "seen 170 170 3" in lab.run("robofeed", "train", "--profile", profile, *command).stdout


def test_a_failed_job_is_retried_only_on_request_and_ready_data_is_listed_once(lab, arrays):
    command = job(lab, "open('tries', 'a').write('x'); print('loss is nan'); raise SystemExit(3)")
    train = (sys.executable, "-c", _COUNTING_LISTINGS, "train", "--profile", "lab", *command)
    lab.profile(feed="store")
    assert "exited with status 3" in lab.run(*train, status=1).stderr
    assert (lab.folder / "tries").read_text() == "x"
    state = lab.ended("train")["state"]
    assert state["name"] == "Failed"
    assert "status 3" in state["message"] and "loss is nan" in state["message"]
    run = lab.ended("train")
    eventually(lambda: lab.logs(run).count("Finished in state Failed()") == 2, "both last lines")
    assert any("Its last lines:\nloss is nan" in line for line in lab.logs(run))

    lab.profile(feed="store", train={"retries": 1})
    again = lab.run(*train, status=1)
    assert (lab.folder / "tries").read_text() == "xxx"
    assert re.findall(r"listed (\w+)", again.stderr) == [
        "hdf5",
        "store",
        "store",
    ]  # And for digests.


def test_a_cancelled_job_leaves_no_process_behind(lab, arrays):
    command = job(
        lab,
        """
        import os, subprocess, time
        kin = [subprocess.Popen(["sleep", "600"], start_new_session=own) for own in (False, True)]
        print("pids", os.getpid(), *(child.pid for child in kin), "are ready")
        time.sleep(600)
        """,
    )
    with lab.start("robofeed", "train", "--profile", lab.profile(feed="buffer"), *command) as train:
        train.wait_for(" are ready")
        pids = re.search(r"pids (.*) are ready", train.output)[1].split()
        family = [*train.family(), *(psutil.Process(int(pid)) for pid in pids)]
        lab.cancel(*lab.flow_runs("train"))
        assert train.wait() == 1, train.output
        assert "Traceback" not in train.output
    wait_until_gone(family)
    assert lab.ended("train")["state_name"] == "Cancelled"


def test_two_jobs_racing_for_one_gpu_take_turns(lab, arrays, rig):
    uuid = rig.add_gpu(utilisation=0)
    command = job(
        lab,
        """
        import os, time
        open("turns", "a").write(f"start {os.environ['CUDA_VISIBLE_DEVICES']}\\n")
        while not os.path.exists("go"):
            time.sleep(0.1)
        open("turns", "a").write("end\\n")
        """,
    )
    profile = lab.profile(preflight={"gpus": {"count": 1, "window": 0.1}})
    train = ("robofeed", "train", "--profile", profile, *command)
    with lab.start(*train) as first, lab.start(*train) as second:
        eventually(lambda: "Waiting up to" in first.output + second.output, "one job to wait")
        (lab.folder / "go").touch()
        assert (first.wait(), second.wait()) == (0, 0), first.output + second.output
    assert (lab.folder / "turns").read_text() == f"start {uuid}\nend\n" * 2
    assert len(list((lab.folder / "runs/lab/training").glob("*/gpus.png"))) == 2
