"""Plant an operator's faults in Push-T's demonstrations.

A state is the pusher's x and y, and the block's x, y and angle. An action is the pusher's target.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from robofeed.demo.writers import DemoEpisode

SHARES = {
    "idle_start": 0.10,
    "idle_end": 0.05,
    "pause": 0.10,
    "elsewhere": 0.10,
    "short": 0.05,
    "jerky": 0.10,
    "copied": 0.05,
}
_MIDDLE = 256 + 256j


def spoilt(episodes: Sequence[DemoEpisode], seed: int) -> Iterator[tuple[str, DemoEpisode]]:
    """Yield each episode, and then the copies, with the name of its fault or with ""."""
    rng = np.random.default_rng(seed)
    faults = [name for name, share in SHARES.items() for _ in range(round(share * len(episodes)))]
    faults = rng.permutation(faults + [""] * (len(episodes) - len(faults))).tolist()
    for fault, episode in zip(faults, episodes, strict=True):
        yield ("", episode) if fault in ("", "copied") else (fault, _plant(rng, fault, episode))
    for fault, episode in zip(faults, episodes, strict=True):
        if fault == "copied":
            yield fault, _plant(rng, fault, episode)


def _plant(rng: np.random.Generator, fault: str, episode: DemoEpisode) -> DemoEpisode:
    state, action, steps = episode.state.copy(), episode.action.copy(), len(episode.state)
    if fault in ("idle_start", "idle_end", "pause"):  # For 2 to 5 s, the target is the pusher.
        at = {"idle_start": 0, "idle_end": steps}.get(fault, int(steps * rng.uniform(0.2, 0.8)))
        held, rows = state[min(at, steps - 1)], [at] * rng.integers(20, 50)
        state, action = np.insert(state, rows, held, 0), np.insert(action, rows, held[:2], 0)
    elif fault == "elsewhere":  # The table is square, so this is a true push to a wrong goal.
        turn = 1j ** rng.integers(1, 4)
        for points in (state[:, :2], state[:, 2:4], action):
            turned = (points @ [1, 1j] - _MIDDLE) * turn + _MIDDLE
            points[:] = np.column_stack([turned.real, turned.imag])
        state[:, 4] = (state[:, 4] + np.angle(turn)) % (2 * np.pi)
    elif fault == "short":
        stop = int(steps * rng.uniform(0.25, 0.5))
        state, action = state[:stop], action[:stop]
    elif fault == "jerky":  # The pusher follows a shaking target halfway, a step later.
        action += (shake := rng.normal(0, rng.uniform(10, 25), action.shape))
        state[1:, :2] += shake[:-1] / 2
    else:
        start = rng.integers(10)
        state[:, :4] += rng.normal(0, 0.5, (steps, 4))
        state, action = state[start:], action[start:]
    return episode._replace(state=state, action=action)
