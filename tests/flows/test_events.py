"""`check-data`, `ingest.check`, and the events that an automation turns into a webhook's call."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import robofeed
from robofeed.checks.stage import CheckRequest, run_checks
from robofeed.data.runner import Runner
from robofeed.feed.buffer.activity import Activity
from robofeed.training import starvation
from tests.flows.test_train import job
from tests.support.aloha import write_dataset, write_episode
from tests.support.flows import REPOSITORY, eventually
from tests.support.mixtures import write_profile

_WAITING = """
import os, time
from robofeed.feed.buffer.activity import Activity
from robofeed.profile import load_profile
buffer = load_profile(os.environ["ROBOFEED_PROFILE"]).buffer_folder
with Activity(buffer, "consumer", os.environ["ROBOFEED_RUN_DIR"]) as activity:
    while not os.path.exists("end"):
        time.sleep(0.1)
        activity.counts["waited_ms"] += 100
        activity.save()
"""


@pytest.fixture
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", received
        server.shutdown()


def spoil(file, number):
    write_episode(file, number, action=np.full((40, 14), np.nan, "f4"))


def test_ingest_leaves_out_what_fails_and_the_documented_automation_tells_of_it(lab, webhook):
    url, received = webhook
    source = (REPOSITORY / "docs/prefect.md").read_text().split("```python\n")[1].split("```")[0]
    (lab.folder / "notify.py").write_text(source)
    lab.run("python", "notify.py", env={"WEBHOOK_URL": url})
    try:
        write_dataset(data := lab.folder / "data")
        spoil(data / "episode_3.hdf5", 3)
        profile = lab.profile("checked", ingest={"check": True, "settle": 0}, feed="store")
        lab.run("robofeed", "ingest", "--profile", profile)
        eventually(lambda: any("1 error in data" in call["text"] for call in received), "the call")
    finally:
        for automation in lab.ask("automations/filter"):
            lab.delete(f"automations/{automation['id']}")
    assert len(robofeed.open_dataset(lab.folder / "runs/checked/store/data")) == 3
    assert (
        "episode_3.hdf5 | error"
        in lab.artifacts(lab.ended("check-data"))["checks-checked-findings"]
    )
    listed = json.loads(lab.run("robofeed", "episodes", "--profile", profile, "--json").stdout)
    reason = listed["episodes"][3]["reason"]
    assert reason.startswith("failed `ingest.check`: 'action'") and "NaN" in reason
    done = lab.run("robofeed", "check", "--profile", profile, status=1)
    assert "4 episodes checked: 1 error" in done.stdout

    write_episode(
        data / "episode_3.hdf5", 3, action=np.random.default_rng(0).normal(9, 1, (40, 14))
    )
    lab.run("robofeed", "ingest", "--profile", profile)
    assert len(robofeed.open_dataset(lab.folder / "runs/checked/store/data")) == 4
    (drift,) = eventually(lambda: lab.events("statistics.drifted", profile), "the drift")
    assert "data action[0]" in drift["dimensions"] and "data state[0]" not in drift["dimensions"]


def test_only_new_episodes_are_checked_and_beside_enough_others_to_show_a_wrong_width(tmp_path):
    write_dataset(tmp_path / "data", [8] * 4, cameras=())
    file = write_profile(tmp_path, ingest={"check": True, "settle": 0})

    def check():
        (report,) = run_checks(CheckRequest(str(file), only_new=True), Runner())[1]
        return report.episodes, {finding.episode for finding in report.errors}

    assert check() == (4, set())
    write_episode(tmp_path / "data/episode_4.hdf5", 4, 8, cameras=(), width=7)
    assert check() == (1, {"episode_4.hdf5"})
    assert check() == (0, set())
    assert len(robofeed.open_mixture(file)["data"]) == 4


def test_a_job_that_waits_for_its_buffer_raises_the_alarms(lab):
    write_dataset(lab.folder / "data")
    profile = lab.profile("hungry", feed="buffer")
    with lab.start("robofeed", "train", "--profile", profile, *job(lab, _WAITING)) as train:
        eventually(lambda: lab.events("buffer.dry", profile), "the dry buffer")
        (lab.folder / "end").touch()
        assert train.wait() == 0, train.output
    assert "starved" in eventually(lambda: lab.events("job.starved", profile), "it")[0]["message"]
    (ended,) = eventually(lambda: lab.events("job.ended", profile), "the end")
    assert (ended["state"], ended["status"]) == ("completed", 0)


def test_a_consumer_that_does_not_wait_raises_none(tmp_path, monkeypatch):
    monkeypatch.setattr(starvation, "_LOOK_SECONDS", 0)
    with Activity(tmp_path, "consumer") as activity:
        activity.counts["drawn"] = 100
        activity.save()
        starvation.DryWatch(tmp_path, pytest.fail).tick()
