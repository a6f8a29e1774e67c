"""Generate a lab's recordings from a seed, with faults planted in some of them."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

import h5py
import numpy as np

from benchmarks.curation.robots import Rng, Robot, Task
from benchmarks.curation.scenes import Scene
from robofeed.demo.writers import DemoEpisode, write_aloha
from robofeed.images.frames import Array

OWN_FAULTS = (
    "idle_start",
    "idle_end",
    "pause",
    "unusual",
    "camera_swap",
    "camera_lag",
    "jerky",
    "near_duplicate",
)
KINDS = (*OWN_FAULTS, "shift")
TRUTH = "planted.json"


@dataclass
class Planted:
    """One fault: the episodes that have it, and where and how large it is."""

    kind: str
    episodes: list[int]
    variant: str = ""
    steps: tuple[int, int] | None = None
    detail: dict[str, int] = field(default_factory=dict)


def write_lab(
    folder: Path, seed: int, episodes: int | None = None, *, filmed: bool = True
) -> list[Planted]:
    """Write 5 to 60 episodes. Up to a third have a fault each; half the labs have a shift."""
    rng = np.random.default_rng(seed)
    lab = _Lab(rng, episodes or int(np.exp(rng.uniform(np.log(5), np.log(61)))), filmed)
    write_aloha(folder, map(lab.episode, range(lab.count)))
    for file in sorted(folder.glob("*.hdf5")) if rng.random() < 0.5 else ():
        with h5py.File(file, "r+") as root:  # The other labs' files do not give their rate.
            root.attrs["control_hz"] = lab.robot.hz
    (folder / TRUTH).write_text(json.dumps([vars(fault) for fault in lab.planted]))
    return lab.planted


def read_planted(folder: Path) -> list[Planted]:
    return [Planted(**fault) for fault in json.loads((folder / TRUTH).read_text())]


class _Lab:
    def __init__(self, rng: Rng, count: int, filmed: bool) -> None:
        self.rng, self.count, self.filmed = rng, count, filmed
        self.robot = Robot.draw(rng)
        self.scene = Scene.draw(rng, self.robot)
        tasks = [
            self.robot.task(rng, f"task {n}") for n in range(rng.integers(max(1, count // 15)) + 1)
        ]
        order = np.arange(count) % len(tasks)
        self.tasks = [tasks[n] for n in (np.sort(order) if rng.random() < 0.5 else order)]
        faulty = rng.choice(np.arange(1, count), min(12, max(2, count // 3)), replace=False)
        kinds = [kind for kind in rng.permutation(OWN_FAULTS) if filmed or "camera" not in kind]
        self.faults = dict(zip(faulty.tolist(), kinds * 2, strict=False))
        self.planted: list[Planted] = []
        self.shift: Planted | None = None
        if count >= 8 and rng.random() < 0.6:
            first = int(rng.integers(max(3, count // 4), count - max(2, count // 6)))
            variants = ["zero", *["camera"] * filmed, *["gripper"] * bool(self.robot.stroke)]
            self.shift = Planted("shift", list(range(first, count)), str(rng.choice(variants)))
            self.planted.append(self.shift)
        self.joint = rng.integers(self.robot.home.shape[1])
        self.zero = rng.uniform(0.1, 0.3) * rng.choice([-1, 1])
        self.stroke = rng.uniform(0.6, 0.8)
        self.bump = rng.uniform(0.03, 0.1) * np.exp(1j * rng.uniform(0, 6.3)), rng.normal(0, 0.03)
        self.sound: dict[int, DemoEpisode] = {}

    def episode(self, number: int) -> DemoEpisode:
        fault = Planted(str(self.faults.get(number, "")), [number])
        shift = self.shift.variant if self.shift and number in self.shift.episodes else ""
        # A copy of an episode from before a shift would undo it for one episode.
        peers = [n for n in self.sound if not (shift and self.shift and n < self.shift.episodes[0])]
        if fault.kind == "near_duplicate" and peers:
            self.planted.append(fault)
            fault.detail["twin"] = int(self.rng.choice(peers))
            return self._copy(self.sound[fault.detail["twin"]], fault)
        take = self._record(self._poses(self.tasks[number], fault), self.tasks[number], shift)
        if fault.kind in ("", "near_duplicate"):
            self.sound[number] = take
            return take
        self.planted.append(fault)
        return self._spoil_cameras(take, fault) if self.filmed else take

    def _poses(self, task: Task, fault: Planted) -> Array:
        rng, robot = self.rng, self.robot
        if fault.kind == "unusual":
            fault.variant = str(
                rng.choice(["short", "elsewhere", *["missed"] * bool(robot.stroke)])
            )
        astray = rng.uniform(0.5, 0.9) * (fault.variant == "elsewhere")
        poses = robot.demonstrate(rng, task, astray=astray, miss=fault.variant == "missed")
        if fault.variant == "short":
            return poses[: int(len(poses) * rng.uniform(0.3, 0.6))]
        if fault.kind in ("idle_start", "idle_end", "pause"):
            middle = int(len(poses) * rng.uniform(0.25, 0.75))
            at = {"idle_start": 0, "pause": middle, "idle_end": len(poses) - 1}[fault.kind]
            held = int(rng.uniform(1.2, 4) * robot.hz)
            fault.steps = at, at + held + 1
            return np.insert(poses, [at] * held, poses[at], axis=0)
        if fault.kind == "jerky":
            fault.variant = str(rng.choice(["noise", "tremor", "burst"]))
            size = max(5 * robot.noise, rng.uniform(0.015, 0.04))
            shake = rng.normal(0, size, poses.shape)
            if fault.variant == "tremor":
                cycles = np.arange(len(poses))[:, None, None] * rng.uniform(3, 4.5) / robot.hz
                shake = 1.5 * size * np.sin(2 * np.pi * cycles + rng.uniform(0, 7, poses[0].shape))
            if fault.variant == "burst":
                start = rng.integers(len(poses) * 2 // 3)
                shake[:start] = shake[start + len(poses) // 3 :] = 0
            poses[..., :-1] += shake[..., :-1] * (1.5 if fault.variant == "burst" else 1)
        return poses

    def _record(self, poses: Array, task: Task, shift: str) -> DemoEpisode:
        views, read = self.scene.views, poses.copy()
        if shift == "camera":
            move, turn = self.bump
            centre = complex(*views[0].centre) + move * views[0].span
            moved = replace(views[0], centre=(centre.real, centre.imag), turn=views[0].turn + turn)
            views = moved, *views[1:]
        read[:, 0, self.joint] += self.zero * (shift == "zero")
        read[:, 0, -1] *= self.stroke if shift == "gripper" else 1
        films = self.scene.film(self.rng, poses, views) if self.filmed else {}
        return DemoEpisode(*self.robot.record(self.rng, read), films, task.instruction)

    def _spoil_cameras(self, take: DemoEpisode, fault: Planted) -> DemoEpisode:
        frames = dict(take.frames)
        one, other = map(str, self.rng.permutation(list(frames))[:2])
        if fault.kind == "camera_swap":
            frames[one], frames[other] = frames[other], frames[one]
            fault.detail = {one: 0, other: 0}
        if fault.kind == "camera_lag":
            lag = max(2, round(self.rng.uniform(0.1, 0.4) * self.robot.hz))
            lag *= int(self.rng.choice([1, 1, -1]))
            rows = (np.arange(len(take.state)) - lag).clip(0, len(take.state) - 1)
            frames[one], fault.detail = [bytes(frames[one][row]) for row in rows], {one: lag}
        return take._replace(frames=frames)

    def _copy(self, take: DemoEpisode, fault: Planted) -> DemoEpisode:
        rng, steps = self.rng, len(take.state)
        fault.variant = str(rng.choice(["noise", "trim", "both"]))
        head, tail = (rng.uniform(0.02, 0.15, 2) * steps * (fault.variant != "noise")).astype(int)
        size = rng.uniform(0.001, 0.006) * (fault.variant != "trim")
        shape = steps, len(self.robot.home), self.robot.home.shape[1] + 1
        kept = slice(head, steps - tail)
        state, action = (
            (values + self.robot.columns(rng.normal(0, size, shape)))[kept] for values in take[:2]
        )
        frames = {name: film[kept] for name, film in take.frames.items()}
        return DemoEpisode(state, action, frames, take.instruction)
