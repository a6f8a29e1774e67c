"""Random robots, and the joint motions of their demonstrations."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.signal import lfilter

from robofeed.images.frames import Array

Rng = np.random.Generator


@dataclass(frozen=True)
class Task:
    instruction: str
    waypoints: Array
    """[waypoints, arms, joints] in radians, from home."""
    seconds: Array
    """From each waypoint to the next."""
    grasp: float
    """How far the object keeps the gripper open."""


@dataclass(frozen=True)
class Robot:
    """A pose is [arms, joints + 1]: radians, and then a gripper that is open at 1."""

    home: Array
    hz: int
    unit: float
    """Recorded units to the radian."""
    stroke: float
    """The gripper's recorded range; 0 for a robot with none."""
    noise: float
    noise_memory: float
    resolution: float
    style: str
    start_spread: float
    goal_spread: float
    pace_spread: float
    tremor: float
    settle: float
    """The most seconds for which a sound demonstration rests at either end."""
    delta_actions: bool

    @classmethod
    def draw(cls, rng: Rng) -> "Robot":
        return cls(
            home=rng.uniform(-0.8, 0.8, (rng.choice([1, 1, 2]), rng.choice([2, 3, 5, 6, 7]))),
            hz=int(rng.choice([10, 15, 20, 30, 50])),
            unit=rng.choice([1, 1, 180 / np.pi, 2048 / np.pi]),
            stroke=rng.choice([0, 0.08, 1, 1, 100]),
            noise=rng.choice([0, 0.0003, 0.001, 0.002, 0.004]),
            noise_memory=rng.choice([0, 0, 0.7]),
            resolution=rng.choice([0, 0, np.pi / 2048]),
            style=str(rng.choice(["stops", "stops", "spline", "servo"])),
            start_spread=rng.choice([0.005, 0.02, 0.05, 0.1]),
            goal_spread=rng.uniform(0.04, 0.16),
            pace_spread=rng.uniform(0.04, 0.16),
            tremor=rng.choice([0, 0.005, 0.015]),
            settle=rng.choice([0, 0.2, 0.4]),
            delta_actions=bool(rng.random() < 0.3),
        )

    def task(self, rng: Rng, instruction: str) -> Task:
        count = rng.integers(3, 6)
        waypoints = rng.normal(0, 0.45, (count, *self.home.shape))
        waypoints[-1] *= rng.choice([0, 1, 1])  # Some tasks end at home.
        if len(self.home) > 1 and rng.random() < 0.25:
            waypoints[:, 1] = 0  # One arm is not used.
        seconds = rng.uniform(0.8, 1.8, count) * (20 / self.hz) ** 0.5
        return Task(instruction, waypoints, seconds, rng.uniform(0.25, 0.5))

    def demonstrate(self, rng: Rng, task: Task, *, astray: float = 0, miss: bool = False) -> Array:
        """Give an attempt's poses. It may end `astray` radians off, or `miss` its grasp."""
        used = np.abs(task.waypoints).max(axis=(0, 2))[:, None] > 0
        goals = task.waypoints + rng.normal(0, self.goal_spread, task.waypoints.shape) * used
        goals[-1] += astray * rng.choice([-1, 1], self.home.shape) * used
        points = self.home + np.concatenate(
            [[rng.normal(0, self.start_spread, goals[0].shape)], goals]
        )
        points[1:] = np.where(used, points[1:], points[0])
        pace = rng.lognormal(0, self.pace_spread) * rng.lognormal(0, 0.1, len(task.seconds))
        knots = np.append(0, np.cumsum(task.seconds * pace))
        before, after = rng.uniform(0, self.settle, 2)
        times = np.arange(-before, knots[-1] + after, 1 / self.hz).clip(0, knots[-1])
        poses = np.ones((len(times), len(self.home), self.home.shape[1] + 1))
        for arm in np.arange(len(self.home)):
            own = (
                knots
                + np.pad(rng.uniform(-0.3, 0.3, len(knots) - 2), 1) * arm * np.diff(knots).min()
            )
            poses[:, arm, :-1] = self._path(times, own, points[:, arm])
            if used[arm]:
                cycles = np.outer(times, rng.uniform(0.3, 1.2, self.home.shape[1]))
                sway = np.sin(2 * np.pi * cycles + rng.uniform(0, 7, cycles.shape[1]))
                poses[:, arm, :-1] += (
                    self.tremor * sway * np.sin(np.pi * times / knots[-1])[:, None]
                )
                closed = 0 if miss else task.grasp + rng.normal(0, 0.015)
                grip = np.interp(
                    times, [own[1], own[1] + 0.3, own[-2], own[-2] + 0.3], [0, 1, 1, 0]
                )
                poses[:, arm, -1] = 1 - grip * (1 - closed) * bool(self.stroke)
        return poses

    def _path(self, times: Array, knots: Array, points: Array) -> Array:
        if self.style == "spline":
            return np.asarray(CubicSpline(knots, points, bc_type="clamped")(times))
        leg = (knots.searchsorted(times, "right") - 1).clip(max=len(knots) - 2)
        part = (times - knots[leg]) / np.diff(knots)[leg]
        if self.style == "stops":  # Minimum jerk.
            part = part**3 * (10 - 15 * part + 6 * part**2)
        path = points[leg] + part[:, None] * (points[leg + 1] - points[leg])
        if self.style == "servo":  # Straight commands, followed with a delay.
            keep = np.exp(-1 / (0.12 * self.hz))
            path = path[0] + lfilter([1 - keep], [1, -keep], path - path[0], axis=0)
        return np.asarray(path)

    def record(self, rng: Rng, poses: Array) -> tuple[Array, Array]:
        """Give the state and the action, in the robot's units and with its sensors' noise."""
        memory = self.noise_memory
        noise = rng.normal(0, self.noise, poses.shape)
        sensed = poses + lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=0)
        if self.resolution:
            sensed = np.round(sensed / self.resolution) * self.resolution
        target = np.concatenate([poses[1:], poses[-1:]])
        target += rng.normal(0, self.noise / 2, poses.shape)
        if self.delta_actions:
            target[..., :-1] -= poses[..., :-1]
            target[..., -1] = poses[..., -1] > 0.9
        return self.columns(sensed), self.columns(target)

    def columns(self, poses: Array) -> Array:
        scaled = poses * [*[self.unit] * self.home.shape[1], self.stroke]
        return np.array(scaled[..., : None if self.stroke else -1].reshape(len(poses), -1), "f4")
