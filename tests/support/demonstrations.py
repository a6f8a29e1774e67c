"""A small lab whose faults are known. It shares no code with the generator of the benchmarks.

A six-joint arm with an on/off gripper sways along one path. Each camera shows a spot on a pattern.
"""

import numpy as np

from tests.support.hdf5_layouts import write_file

CAMERAS = ("front", "side")
_Y, _X = np.mgrid[:36, :48]


def frames(state, camera, rng, moved=0):
    side = CAMERAS.index(camera)
    x, y = 24 + 14 * state[:, 2 * side], 18 + 10 * state[:, 2 * side + 1]
    spots = np.exp(-((_X - moved - x[:, None, None]) ** 2 + (_Y - y[:, None, None]) ** 2) / 14)
    tiles = np.random.default_rng(side).uniform(50, 130, (6, 12))[_Y // 7, (_X - moved + 14) // 7]
    grey = tiles + 110 * spots + rng.normal(0, 2, spots.shape)
    return np.repeat(grey.clip(0, 255).astype(np.uint8)[..., None], 3, axis=3)


def demonstration(number, seed=0, steps=80, moved=0):
    rng, lab = np.random.default_rng([seed, number]), np.random.default_rng(seed)
    part = np.linspace(0, 1, round(steps * rng.uniform(0.9, 1.1)))[:, None]
    state = 0.02 * rng.normal(size=6)
    for wave in (0.5, 1, 2, 3):
        size = lab.normal(0, 0.4, 6) + rng.normal(0, 0.05, 6)
        state = state + size / wave**0.7 * np.sin(np.pi * wave * (1 - np.cos(np.pi * part)) / 2)
    state = np.hstack([state, (part < 0.35) | (part > 0.8)])
    return {
        "observations/qpos": state + rng.normal(0, 0.001, state.shape) * (np.arange(7) < 6),
        "action": np.vstack([state[1:], state[-1:]]),
        **{
            f"observations/images/{camera}": frames(state, camera, rng, moved * (camera == "front"))
            for camera in CAMERAS
        },
    }


def take(episode, rows):
    episode.update({key: values[rows] for key, values in episode.items()})


def hold(episode, at, steps):
    """Stand still at a step, with the sensors' noise going on."""
    take(episode, np.sort([*range(len(episode["action"])), *[at] * steps]))
    noise = np.random.default_rng(at).normal(0, 0.001, (steps, 6))
    episode["observations/qpos"][at : at + steps, :6] += noise


def shake(episode, size):
    noise = np.random.default_rng(1).normal(0, size, (len(episode["action"]), 6))
    episode["observations/qpos"][:, :6] += noise
    episode["action"][:, :6] += noise


def swap(episode):
    one, other = (f"observations/images/{camera}" for camera in CAMERAS)
    episode[one], episode[other] = episode[other], episode[one]


def delay(episode, camera, steps):
    film = episode[key := f"observations/images/{camera}"]
    episode[key] = film.take(np.arange(len(film)) - steps, axis=0, mode="clip")


def write(folder, episodes, unit=1.0, tasks=("Sway.",)):
    """Write ALOHA files, with joints in `unit`s to the radian and the tasks in turn."""
    for number, episode in enumerate(episodes):
        units = np.array([*[unit] * 6, 1])
        scaled = {k: (v * units).astype("f4") if v.ndim == 2 else v for k, v in episode.items()}
        instruction = tasks[number % len(tasks)]
        write_file(folder / f"episode_{number}.hdf5", {**scaled, "instruction": instruction})
    return folder


def spoilt_lab(seed=0, steps=80, count=20):
    """Give episodes, and the kind of the one fault of each that has one."""
    lab = [demonstration(number, seed, steps) for number in range(count)]
    hold(lab[1], 0, steps // 3)
    hold(lab[3], len(lab[3]["action"]) - 1, steps // 3)
    hold(lab[4], steps // 2, steps // 3)
    take(lab[6], slice(steps * 2 // 5))
    for key in ("observations/qpos", "action"):
        lab[8][key][:, 6] = 1
    swap(lab[9])
    delay(lab[11], "side", 4)
    shake(lab[13], 0.03)
    lab[15] = {key: values[5:].copy() for key, values in lab[2].items()}
    shake(lab[15], 0.001)
    kinds = ("idle_start", "idle_end", "pause", "unusual", "unusual", "camera_swap", "camera_lag")
    return lab, dict(
        zip((1, 3, 4, 6, 8, 9, 11, 13, 15), (*kinds, "jerky", "near_duplicate"), strict=True)
    )
