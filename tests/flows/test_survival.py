"""A job outlives its terminal, its disk, its server and robofeed itself."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from pyarrow import parquet

from robofeed.hardware.locks import locked_gpus
from robofeed.training.record import RunFolder
from tests.flows.test_train import job, rig  # noqa: F401
from tests.support.aloha import write_dataset, write_episode
from tests.support.flows import PATIENCE, eventually, free_port, wait_until_gone

_DRAWING = """
import os, sys, time
from robofeed.feed.buffer.reader import BufferReader
from robofeed.profile import load_profile
seen = set()
reader = BufferReader(load_profile(os.environ["ROBOFEED_PROFILE"]), "mean_std")
for count, sample in enumerate(reader.draw(watch=False)):
    if (name := f"{sample['dataset']}/{sample['episode']}") not in seen:
        seen.add(name)
        open("seen", "a").write(name + "\\n")
    print("drawn", count)
    os.write(progress := os.open("progress", os.O_WRONLY | os.O_CREAT), b"%9d" % count)
    os.close(progress)
    if os.path.exists("end"):
        sys.exit(int(sys.argv[1]))
    time.sleep(0.005)
"""
_LOOKING_OFTEN = """
import sys
if "robofeed.tasks.supervisor_process" in sys.orig_argv:
    from robofeed.feed.buffer import recordings
    recordings.LOOK_SECONDS, recordings._REST_A_LOOK = 0.5, 1
"""


def goes_on(lab):
    """Wait until the job has drawn more than its buffer holds, which takes a living refill."""

    def drawn():
        file = lab.folder / "progress"
        return int((file.exists() and file.read_text()) or 0)

    target = drawn() + 100
    eventually(lambda: drawn() > target, "further samples")


def only_run(lab, name="lab"):
    files = eventually(lambda: list(lab.folder.glob(f"runs/{name}/training/*/run.json")), "it")
    return RunFolder(files[0].parent)


def listed(lab):
    return json.loads(lab.run("robofeed", "runs", "--json").stdout)["runs"]


@pytest.fixture(autouse=True)
def _no_job_is_left(tmp_path):
    yield
    for file in tmp_path.glob("runs/*/training/*/run.json"):
        for process in RunFolder(file.parent).processes():
            process.kill()


@contextmanager
def on_a_terminal(lab, *command, env):
    ours, theirs = pty.openpty()
    files = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    place = {"cwd": lab.folder, "env": {**lab.env, **env}, "start_new_session": True}
    with subprocess.Popen(command, **files, **place) as process, open(ours, "rb", 0) as terminal:
        os.close(theirs)
        try:
            yield process, terminal
        finally:
            process.kill()


def test_a_job_outlives_its_terminal_a_full_disk_new_data_and_robofeed(lab, rig):  # noqa: F811
    write_dataset(lab.folder / "data/cups")
    uuid, site = rig.add_gpu(utilisation=0), lab.folder / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(_LOOKING_OFTEN)
    env = {"PYTHONPATH": os.pathsep.join([str(site), *sys.path[:1], os.getenv("PYTHONPATH", "")])}
    profile = lab.profile(feed="buffer", preflight={"gpus": {"count": 1, "window": 0.1}})
    command = ("robofeed", "train", "--profile", profile, *job(lab, _DRAWING), "0")
    with on_a_terminal(lab, *command, env=env) as (train, terminal):
        shown = b""
        while b"drawn 3" not in shown:
            shown += terminal.read(4096)
        run = only_run(lab)
        terminal.close()
        goes_on(lab)
        train.send_signal(signal.SIGHUP)
        goes_on(lab)
        assert train.poll() is None

        supervisor, _ = run.processes()
        limits = supervisor.rlimit(resource.RLIMIT_FSIZE)
        supervisor.rlimit(resource.RLIMIT_FSIZE, (run.log_file.stat().st_size, limits[1]))
        goes_on(lab)
        supervisor.rlimit(resource.RLIMIT_FSIZE, limits)

    write_dataset(lab.folder / "data/plates", [400], width=3)
    write_episode(lab.folder / "episode_3.hdf5", 3, 200)
    (lab.folder / "episode_3.hdf5").rename(lab.folder / "data/cups/episode_3.hdf5")
    eventually(lambda: "episode_3" in (lab.folder / "seen").read_text(), "the new episode")
    assert "plates" not in (lab.folder / "seen").read_text()
    rows = parquet.read_table(run.episodes_file).to_pylist()
    assert [(row["steps"], bool(row["joined"])) for row in rows] == [
        *((steps, False) for steps in (40, 35, 50)),
        (200, True),
    ]
    assert [each["state"] for each in listed(lab)] == ["running"] and uuid in locked_gpus()
    refused = lab.run("robofeed", "train", "--resume", run.path.name, status=2)
    assert "still going" in refused.stderr

    family = [supervisor, *supervisor.children(recursive=True)]
    lab.run("robofeed", "runs", "stop", run.path.name)
    record, log = run.read(), run.log_file.read_text()
    assert (record["state"], record["status"]) == ("stopped", -signal.SIGTERM)
    assert uuid not in locked_gpus()
    numbers = [int(line.split()[1]) for line in log.splitlines() if line.startswith("drawn ")]
    assert record["lost_log_lines"] == numbers[-1] + 1 - len(numbers) > 0
    assert f"{record['lost_log_lines']} lines were lost" in log
    wait_until_gone(family)
    first = lab.flow_runs("train")[-1]
    assert first["state_name"] == "Cancelled"
    assert lab.artifacts(first)["gpus-lab"].startswith("data:image/png;base64,")


def test_jobs_outlive_their_server_which_gets_their_ends_on_its_return(lone_lab):
    lab, port = lone_lab, free_port()
    write_dataset(lab.folder / "data")
    lab.api = f"http://127.0.0.1:{port}/api"
    waiting = ["sh", "-c", "echo ready; until [ -e end ]; do sleep 0.2; done"]
    served = lab.profile("served", train={"command": waiting})
    command = ("robofeed", "train", "--profile", lab.profile(feed="buffer"), *job(lab, _DRAWING), 3)
    with lab.start("robofeed", "serve", "--port", port, "--profile", served) as server:
        server.wait_for("Stop with Ctrl-C")
        query = {
            "flows": {"name": {"any_": ["train"]}},
            "deployments": {"name": {"any_": [served]}},
        }
        (deployment,) = lab.ask("deployments/filter", query)
        lab.ask(f"deployments/{deployment['id']}/create_flow_run", {"state": {"type": "SCHEDULED"}})
        with lab.start(*command, env={"PREFECT_API_URL": lab.api}) as train:
            train.wait_for("drawn 3")
            server.wait_for("ready\n")
            run, deployed = only_run(lab), only_run(lab, served)
            supervisors = [each.processes()[0] for each in (run, deployed)]
            api = next(p for p in server.family() if "robofeed.tasks.server_process" in p.cmdline())
            flow = supervisors[1].parent()
            api.kill()
            wait_until_gone([api])
            flow.terminate()  # As Prefect's runner does once it gives up on the server.
            server.wait_for("The job goes on")
            flow.kill()
            server.process.kill()
            goes_on(lab)
            assert deployed.state() == "running"
            (lab.folder / "end").touch()
            assert train.wait() == 1 and "exited with status 3" in train.output, train.output
            assert "Traceback" not in train.output, train.output
    assert (run.state(), run.read()["status"]) == ("failed", 3)
    assert (run.path / "gpus.json").exists()
    with lab.start("robofeed", "serve", "--port", port):
        wait_until_gone(supervisors)
        flows = {flow["state_name"]: flow for flow in lab.flow_runs("train")}
        assert flows.keys() == {"Completed", "Failed"}
        assert "status 3" in flows["Failed"]["state"]["message"]
        assert "| exit status | 3 |" in lab.artifacts(flows["Failed"])["training-lab"]
    assert not list(Path(lab.env["PREFECT_HOME"]).glob("robofeed-unreported/*-*"))


def test_a_detached_job_is_cancelled_from_the_ui_even_once_its_flow_is_killed(lab):
    write_dataset(lab.folder / "data")
    command = job(lab, f"import time; print('ready'); time.sleep({PATIENCE})")
    done = lab.run("robofeed", "train", "--profile", lab.profile(), "--detach", *command)
    run = only_run(lab)
    assert str(run.path) in done.stdout and run.state() == "preparing"
    eventually(lambda: run.log_file.exists() and "ready" in run.log_file.read_text(), "the job")
    supervisor, trainer = run.processes()
    assert "--profile=lab" in supervisor.parent().cmdline()
    supervisor.parent().kill()
    lab.cancel(*lab.flow_runs("train"))
    wait_until_gone([supervisor, trainer])
    assert run.state() == "stopped" and lab.ended("train")["state_name"] == "Cancelled"


def test_ctrl_c_stops_the_job_and_runs_stop_ends_one_that_has_lost_its_supervisor(lab):
    write_dataset(lab.folder / "data")
    command = job(lab, f"import time; print('is ready'); time.sleep({PATIENCE})")
    with lab.start("robofeed", "train", "--profile", lab.profile(), *command) as train:
        train.wait_for("is ready")
        family, run = train.family(), only_run(lab)
        train.press_ctrl_c()
        assert train.wait() == 130, train.output
    wait_until_gone(family)
    assert run.state() == "stopped" and lab.ended("train")["state_name"] == "Cancelled"

    with lab.start("robofeed", "train", "--resume", run.path) as train:
        train.wait_for("is ready")
        supervisor, trainer = run.processes()
        supervisor.kill()
        assert train.wait() == 1 and "supervisor died" in train.output, train.output
    assert run.state() == "running" and trainer.status() != psutil.STATUS_ZOMBIE
    lab.run("robofeed", "runs", "stop", run.path)
    wait_until_gone([trainer])
    assert run.state() == "stopped"
