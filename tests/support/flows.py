"""A lab's folder, in which commands run as a user types them, and a real Prefect server."""

import json
import os
import random
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.forking import fork_server

REPOSITORY = Path(__file__).resolve().parents[2]
PATIENCE = 240

_READ_AT_START = re.compile("LD_|PYTHON|PREFECT_LOGGING_")
_SHARED_SERVER = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # Under 1, the server spins.
    # No flow uses a block, and registering them imports every Prefect integration.
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}
_port_claims = []


def eventually(probe, what):
    """Wait until `probe` gives something true, and give that."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return found


def free_port():
    """Give a port that stays free: below those that the kernel hands out, and no other test's."""
    while True:
        port, claim = random.SystemRandom().randrange(20_000, 32_000), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0robofeed-tests/port/{port}")
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
        else:
            _port_claims.append(claim)
            return port


@cache
def _http():
    return httpx.Client(timeout=PATIENCE, trust_env=False, headers={"Connection": "close"})


def wait_until_gone(processes):
    eventually(lambda: all(map(_is_gone, processes)), f"the end of {processes}")


def _is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Running:
    """A command in the background, with both of its outputs in one file."""

    def __init__(self, process, file):
        self.process = process
        self._file = file

    @property
    def output(self):
        return Path(self._file.name).read_text()

    def wait_for(self, text):
        def seen():
            ended = self.process.poll() is not None
            assert text in self.output or not ended, f"it ended before {text!r}:\n{self.output}"
            return text in self.output

        eventually(seen, repr(text))

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def ask_family(self, question):
        """Give the answer of each descendant that lives long enough to give one."""
        answers = []
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                answers.append(question(process))
        return answers

    def has_own_server(self):
        commands = self.ask_family(psutil.Process.cmdline)
        return any("robofeed.tasks.server_process" in words for words in commands)

    def wait(self):
        return self.process.wait(PATIENCE)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)


class Lab:
    """A working directory. Its runs go to the server at `api`, where it sees no older ones.

    With `fork`, `robofeed` starts with Prefect imported. Set it to None to test a cold start.
    """

    def __init__(self, folder, home, api=None, fork=None):
        self.folder = folder
        self.fork = fork
        self.api = api
        self._since = datetime.now(UTC).isoformat()
        self.env = {
            **os.environ,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PREFECT_HOME": str(home),
            **({"PREFECT_API_URL": api} if api else {}),
        }

    def profile(self, name="lab", **settings):
        """Write a profile over ./data with a small buffer, and give its name."""
        usual = {
            "root": "data",
            "sample": {"action_chunk": 4, "state_history": 2, "image_history": 1},
            "buffer": {"num_chunks": 2, "chunk_size": 32},
        }
        (self.folder / f"{name}.yaml").write_text(json.dumps({**usual, **settings}))
        return name

    def run(self, *command, status=0, env=None):
        """Run a command, and check its exit status and that it shows no traceback."""
        with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
            process = self._spawn(command, env, out, err)
            try:
                process.wait(2 * PATIENCE)
            finally:
                process.kill()
            shown = (Path(file.name).read_text() for file in (out, err))
            done = subprocess.CompletedProcess(command, process.returncode, *shown)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
        return done

    @contextmanager
    def start(self, *command, env=None):
        with tempfile.NamedTemporaryFile() as file:
            process = self._spawn(command, env, file, file)
            try:
                yield Running(process, file)
            finally:
                process.terminate()
                try:
                    process.wait(PATIENCE)
                except subprocess.TimeoutExpired:
                    process.kill()
                    raise

    def _spawn(self, command, env, stdout, stderr):
        words = list(map(str, command))
        place = {"cwd": self.folder, "env": {**self.env, **(env or {})}}
        changed = [name for name, text in place["env"].items() if os.environ.get(name) != text]
        if self.fork and words[0] == "robofeed" and not any(map(_READ_AT_START.match, changed)):
            return self.fork(words[1:], **place, stdout=stdout, stderr=stderr)
        files = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        return subprocess.Popen(words, **place, **files, start_new_session=True)

    def ask(self, path, body=None):
        return _http().post(f"{self.api}/{path}", json=body or {}).raise_for_status().json()

    def delete(self, path):
        _http().delete(f"{self.api}/{path}").raise_for_status()

    def flow_runs(self, flow):
        """Give a flow's runs, newest first."""
        query = {
            "flows": {"name": {"any_": [flow]}},
            "flow_runs": {"expected_start_time": {"after_": self._since}},
            "sort": "EXPECTED_START_TIME_DESC",
        }
        return self.ask("flow_runs/filter", query)

    def ended(self, flow):
        """Wait for a flow's newest run to end, and give it."""
        final = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        return eventually(
            lambda: next((r for r in self.flow_runs(flow)[:1] if r["state_type"] in final), None),
            f"the end of {flow}",
        )

    def task_runs(self, flow_run, expecting):
        """Give a flow run's task runs by name, once those expected have ended."""

        def recorded():
            query = {"flow_runs": {"id": {"any_": [flow_run["id"]]}}}
            runs = {run["name"]: run for run in self.ask("task_runs/filter", query)}
            ended = {n for n, run in runs.items() if run["state_type"] in ("COMPLETED", "FAILED")}
            return runs if ended >= set(expecting) else None

        return eventually(recorded, f"the task runs {expecting}")

    def logs(self, flow_run):
        query = {"logs": {"flow_run_id": {"any_": [flow_run["id"]]}}}
        return [entry["message"] for entry in self.ask("logs/filter", query)]

    def artifacts(self, flow_run):
        """Give each artifact's text: a title, and a table's rows as `| a | b |`."""
        query = {"artifacts": {"flow_run_id": {"any_": [flow_run["id"]]}}}
        return {found["key"]: _as_text(found) for found in self.ask("artifacts/filter", query)}

    def events(self, name, profile):
        """Give the payloads of one kind of event."""
        query = {
            "occurred": {"since": self._since},
            "event": {"name": [f"robofeed.{name}"]},
            "resource": {"id": [f"robofeed.profile.{profile}"]},
        }
        return [e["payload"] for e in self.ask("events/filter", {"filter": query})["events"]]

    def cancel(self, flow_run):
        """Do what the UI's Cancel button does."""
        self.ask(f"flow_runs/{flow_run['id']}/set_state", {"state": {"type": "CANCELLING"}})


def _as_text(artifact):
    if artifact["type"] != "table":
        return str(artifact["data"])
    rows = json.loads(artifact["data"])
    lines = (f"| {' | '.join(cells)} |" for cells in (rows[0], *(row.values() for row in rows)))
    return "\n".join([artifact["description"], *lines])


def _shared_by_workers(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def _serving(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("prefect"))
    lab.run("robofeed", "init")
    port, settings = free_port(), lab.folder / "prefect.toml"
    settings.write_text(settings.read_text().replace("4200", str(port)))
    lab.api = f"http://127.0.0.1:{port}/api"
    home = Path(lab.env["PREFECT_HOME"])
    lab.fresh_database = _shared_by_workers(tmp_path_factory) / "prefect.db"
    with suppress(FileNotFoundError):  # Only the first server migrates a database.
        shutil.copy(lab.fresh_database, home)
    with lab.start("robofeed", "serve", env=_SHARED_SERVER) as serve:
        serve.wait_for("Stop with Ctrl-C")
        lab.greeting = serve.output
        with closing(sqlite3.connect(home / "prefect.db", PATIENCE)) as live:
            live.execute("VACUUM INTO ?", [str(home / "fresh.db")])
        (home / "fresh.db").replace(lab.fresh_database)
        yield lab


@pytest.fixture
def served(_serving):
    """The folder, set up by `robofeed init`, in which the tests' shared `robofeed serve` runs."""
    lab = Lab(_serving.folder, _serving.env["PREFECT_HOME"])
    lab.api, lab.greeting = _serving.api, _serving.greeting
    return lab


@pytest.fixture(scope="session")
def _fork(tmp_path_factory):
    with fork_server(tmp_path_factory.mktemp("forks")) as fork:
        yield fork


@pytest.fixture
def lab(_fork, _serving, tmp_path):
    """An empty folder whose runs go to the tests' shared server."""
    return Lab(tmp_path, _serving.env["PREFECT_HOME"], _serving.api, _fork)


@pytest.fixture
def lone_lab(_serving, tmp_path):
    """An empty folder with no server, and a database that need not be migrated first."""
    (home := tmp_path / "home").mkdir()
    shutil.copy(_serving.fresh_database, home)
    return Lab(tmp_path, home)


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    """The demo's episodes, generated once for all of pytest's workers. Only to be read."""
    from robofeed.demo.episodes import ensure_episodes

    folder = _shared_by_workers(tmp_path_factory) / "demo-data"
    ensure_episodes(folder)
    return folder


@pytest.fixture
def demo_lab(lab, demo_data):
    """A lab in which the shipped profiles find their episodes already generated."""
    shutil.copytree(demo_data, lab.folder / "runs/demo-data")
    return lab
