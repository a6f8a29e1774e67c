"""Producers and consumers on one buffer, killed at random, through a full disk.

Every value in the data tells its episode and step, so a consumer can check a sample by itself.
The disk is a small tmpfs in a mount namespace of the soak's own; where the system allows none,
the rest runs on the benchmark's disk, and the table says so.
"""

import json
import math
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import psutil

from benchmarks.harness import Bench, Row
from robofeed.data.discovery import find_recordings
from robofeed.demo.writers import DemoEpisode, write_aloha
from robofeed.errors import UsageError
from robofeed.feed.buffer.activity import DISK_FULL, Activity, participants, total
from robofeed.feed.buffer.consumer import Consumer
from robofeed.feed.buffer.manifest import Manifest
from robofeed.feed.buffer.refill import Refill
from robofeed.images.frames import Array
from robofeed.profile import Profile, load_profile

_STEPS, _WIDTH, _CHUNK = 500, 14, 64
_NAMESPACE = ("unshare", "--user", "--map-root-user", "--mount")
_MOUNT = ("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs")
_SELF = (sys.executable, "-m", "benchmarks.suites.soak")
_REPOSITORY = Path(__file__).parents[2]
_FULL_SECONDS = 3.0
_WARM_SECONDS = 5.0
_STALLED_SECONDS = 180.0


@dataclass(frozen=True)
class Trial:
    """It goes on until it has both its samples and its kills."""

    samples: int
    kills: int = 0
    producers: int = 2
    consumers: int = 8
    chunks: int = 64
    kill_seconds: float = 1.0
    seed: int = 0


@dataclass
class Outcome:
    samples: int = 0
    seconds: float = 0
    kills: int = 0
    duplicates: int = 0
    torn: int = 0
    """Delivered with a wrong value, or found damaged."""
    crashes: int = 0
    extra_files: int = 0
    """The most samples that a chunk ever had beyond its slots."""
    unfilled: int = 0
    """Slots that one last pass left without a sample."""
    growth_mb: float = 0
    disk_full: int | None = None
    """Writes that met the full disk; None if there was no disk to fill."""


def run(bench: Bench) -> Iterator[Row]:
    seen = soak(bench.scratch, Trial(round(200_000 * bench.scale), kills=round(60 * bench.scale)))
    yield Row("samples delivered", "", seen.samples)
    yield Row("time", "s", seen.seconds)
    yield Row("processes killed", "", seen.kills)
    label = "writes that met a full disk" + (" (no tmpfs allowed)" * (seen.disk_full is None))
    yield Row(label, "", seen.disk_full or 0, at_least=1)
    yield Row("duplicates", "", seen.duplicates, at_most=0)
    yield Row("torn samples", "", seen.torn, at_most=0)
    yield Row("samples beyond the slots", "", seen.extra_files, at_most=0)
    yield Row("slots lost", "", seen.unfilled, at_most=0)
    yield Row("processes that failed by themselves", "", seen.crashes, at_most=0)
    yield Row("most that a process grew", "MB", seen.growth_mb, at_most=10)


def can_mount(folder: Path) -> bool:
    if not shutil.which(_NAMESPACE[0]):
        return False
    return not subprocess.run([*_NAMESPACE, *_MOUNT, folder], capture_output=True).returncode


def soak(folder: Path, trial: Trial, *, own_disk: bool = True) -> Outcome:
    (folder / "disk").mkdir()
    episodes = range(max(40, 2 * trial.samples // _STEPS))
    write_aloha(
        folder / "data", (DemoEpisode(_values(n), -_values(n), {}, _words(n)) for n in episodes)
    )
    settings = {
        "root": "data",
        "sample": {"state_history": 8, "action_chunk": 48},
        "buffer": {"path": "disk/buffer", "num_chunks": trial.chunks, "chunk_size": _CHUNK},
    }
    (folder / "profile.yaml").write_text(json.dumps(settings))
    own_disk = own_disk and can_mount(folder / "disk")
    role = "direct-on-own-disk" if own_disk else "direct"
    command = [*_NAMESPACE * own_disk, *_SELF, role, str(folder), json.dumps(asdict(trial))]
    done = subprocess.run(command, cwd=_REPOSITORY, stdout=subprocess.PIPE, check=True)
    return Outcome(**json.loads(done.stdout))


def _values(episode: int) -> Array:
    steps = episode * _STEPS + np.arange(_STEPS)
    return np.array(steps[:, None] + np.arange(_WIDTH), np.float32)


def _words(episode: int) -> str:
    """Make samples differ in size, as only one that grows needs room on the disk."""
    return f"{episode} " * (1 + episode * 7919 % 1500)


def _produce(profile: Profile, *, one_pass: bool) -> None:
    with Refill(profile, n_workers=1) as refill:
        refill.add(find_recordings(profile)[0])
        refill.open()
        refill.round(one_pass=one_pass)


def _consume(folder: Path, profile: Profile) -> None:
    buffer = profile.buffer_folder
    with Activity(buffer, "consumer") as activity, open(folder / "drawn", "ab", 0) as log:
        for draw, sample in Consumer(Manifest.read(buffer).open(buffer), profile.buffer, activity):
            episode = int(sample.episode.removeprefix("episode_").partition(".")[0])
            rows = np.arange(sample.step - 7, sample.step + 48).clip(0, _STEPS - 1)
            values = (episode * _STEPS + rows)[:, None] + np.arange(_WIDTH)
            whole = (
                np.array_equal(sample.state, values[:8])
                and np.array_equal(sample.action, -values[7:])
                and sample.instruction.strip() == _words(episode).strip()
            )
            log.write(np.array([draw, episode * _STEPS + sample.step, whole, 0], "<i8").tobytes())


class _Director:
    """Starts the processes, kills them, starts them again, and watches the buffer meanwhile."""

    def __init__(self, folder: Path, profile: Profile, trial: Trial, own_disk: bool) -> None:
        self._folder, self._profile, self._trial = folder, profile, trial
        self._roles = ["produce"] * trial.producers + ["consume"] * trial.consumers
        self._running: list[subprocess.Popen[bytes]] = []
        self._random = random.Random(trial.seed)
        self._warm_sizes: dict[psutil.Process, int] = {}
        self._seen = Outcome(disk_full=0 if own_disk else None)

    def direct(self) -> Outcome:
        seen, buffer = self._seen, self._profile.buffer_folder
        (self._folder / "drawn").touch()
        _produce(self._profile, one_pass=True)
        try:
            self._running += map(self._start, self._roles)
            self._torment()
        finally:
            for process in self._running:
                _kill(process, family=True)
        _produce(self._profile, one_pass=True)
        draws, steps, whole, _ = np.fromfile(self._folder / "drawn", "<i8").reshape(-1, 4).T
        position = int.from_bytes((buffer / "position").read_bytes(), "little")
        passes = math.ceil(position / len(os.listdir(self._folder / "data")))
        too_often = (np.bincount(steps) - passes).clip(0).sum()
        counts = total(participants(buffer))
        seen.samples, seen.duplicates = len(draws), int(len(draws) - len({*draws}) + too_often)
        seen.torn = int((whole == 0).sum()) + counts["damaged"]
        seen.unfilled = self._profile.buffer.slots - len(list(buffer.glob("chunk_*/*.clean")))
        return seen

    def _torment(self) -> None:
        trial, seen = self._trial, self._seen
        started = killed = progressed = time.monotonic()
        drawn = drawn_at_kill = 0
        while drawn < trial.samples or seen.kills < trial.kills or seen.disk_full == 0:
            time.sleep(0.1)
            now, before = time.monotonic(), drawn
            drawn = (self._folder / "drawn").stat().st_size // 32
            progressed = now if drawn > before else progressed
            if now - progressed > _STALLED_SECONDS:
                raise TimeoutError("the consumers get no samples")
            if seen.disk_full == 0 and drawn > trial.samples / 2:
                self._fill_the_disk()
            # On a slow machine, kills by the clock alone would leave no time to work.
            gap = trial.samples // trial.kills if seen.kills >= trial.kills else 0
            if now - killed >= trial.kill_seconds and drawn > drawn_at_kill + gap:
                self._look()
                self._kill_one()
                killed, drawn_at_kill = now, drawn
        seen.seconds = time.monotonic() - started

    def _start(self, role: str) -> subprocess.Popen[bytes]:
        # A killed refill's helper process warns of the semaphores that it clears away.
        quiet = {**os.environ, "PYTHONWARNINGS": "ignore:resource_tracker"}
        command = [*_SELF, role, str(self._folder)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=quiet)

    def _kill_one(self) -> None:
        """The last consumer is spared, so that one process shows the memory of a whole run."""
        index = self._random.randrange(len(self._running) - 1)
        process, only_its_worker = self._running[index], self._random.random() < 0.5
        children = psutil.Process(process.pid).children() if only_its_worker else []
        self._seen.kills += 1
        if workers := [child for child in children if _is_worker(child)]:
            workers[0].kill()
        else:
            _kill(process)
            self._running[index] = self._start(self._roles[index])

    def _fill_the_disk(self) -> None:
        ballast, buffer = self._folder / "disk" / "ballast", self._profile.buffer_folder
        ends = time.monotonic() + _FULL_SECONDS
        with open(ballast, "ab", 0) as opened:
            while time.monotonic() < ends:
                try:
                    opened.write(bytes(1 << 20))
                except OSError as error:
                    if error.errno not in DISK_FULL:
                        raise
                    time.sleep(0.001)
        self._seen.disk_full = total(participants(buffer))["disk_full"]
        ballast.unlink()

    def _look(self) -> None:
        seen = self._seen
        for index, process in enumerate(self._running):
            if process.poll() is not None:
                seen.crashes += process.returncode != UsageError.exit_status
                self._running[index] = self._start(self._roles[index])
        for chunk in self._profile.buffer_folder.glob("chunk_*"):
            names = {name for name in os.listdir(chunk) if not name.startswith(".")}
            if len(names) > _CHUNK:  # A file that is being renamed may be listed under both names.
                extra = sum((chunk / name).exists() for name in names) - _CHUNK
                seen.extra_files = max(seen.extra_files, extra)
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if (
                    time.time() - child.create_time() > _WARM_SECONDS
                    and child.cpu_times().user > 1.5
                ):
                    size = child.memory_info().rss
                    growth = (size - self._warm_sizes.setdefault(child, size)) / 1e6
                    seen.growth_mb = max(seen.growth_mb, growth)


def _is_worker(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return "LokyProcess" in " ".join(process.cmdline())
    return False


def _kill(process: subprocess.Popen[bytes], *, family: bool = False) -> None:
    children = []
    with suppress(psutil.NoSuchProcess):
        children = list(filter(_is_worker, psutil.Process(process.pid).children())) * family
    process.kill()
    process.wait()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
            while child.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)


def _main(role: str, folder: Path, trial: str = "") -> None:
    profile = load_profile(folder / "profile.yaml")
    if role == "produce":
        try:
            _produce(profile, one_pass=False)
        except UsageError as refusal:  # It does not start on a full disk.
            sys.exit(refusal.exit_status)
    elif role == "consume":
        _consume(folder, profile)
    else:
        if own_disk := role == "direct-on-own-disk":
            subprocess.run([*_MOUNT, folder / "disk"], check=True)
        director = _Director(folder, profile, Trial(**json.loads(trial)), own_disk)
        print(json.dumps(asdict(director.direct())))


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
