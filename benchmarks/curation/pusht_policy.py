"""A small policy for Push-T: an MLP from the last two states to the next eight targets."""

from importlib import import_module

import numpy as np
import torch

from robofeed.images.frames import Array

HISTORY, CHUNK = 2, 8
_EXECUTED = 4
_WIDTH, _BATCH = 256, 256
_ROLLOUT_STEPS = 300
_GOAL = 256 + 256j


def _seen(states: Array) -> tuple[torch.Tensor, Array, Array]:
    """Describe [N, 2, 5] as the block sees it. Also give the pusher, and the block's turn."""
    pusher, block = states[..., :2] @ [1, 1j], states[..., 2:4] @ [1, 1j]
    turn = np.exp(1j * states[..., 4])
    near, goal = (pusher - block) / turn, (_GOAL - block) / turn
    askew = np.exp(1j * np.pi / 4) / turn[:, -1]
    parts = [near[:, -1] / 60, goal[:, -1] / 60, askew, (askew - 1) * 5 / (1 + 4 * abs(askew - 1))]
    parts += [goal[:, -1] / (15 + abs(goal[:, -1])), np.diff(pusher)[:, 0] / turn[:, -1] / 10]
    features = np.stack(parts, axis=1).view(np.float64)
    return torch.tensor(features, dtype=torch.float32), pusher[:, -1:], turn[:, -1:]


def train(states: Array, actions: Array, seed: int, steps: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    inputs, pusher, turn = _seen(states)
    moves = (actions @ [1, 1j] - pusher) / turn / 40
    targets = torch.tensor(moves.view(np.float64), dtype=torch.float32)
    layers: list[torch.nn.Module] = []
    for width in (inputs.shape[1], _WIDTH, _WIDTH):
        layers += [torch.nn.Linear(width, _WIDTH), torch.nn.ReLU()]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(_WIDTH, 2 * CHUNK))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(inputs), (_BATCH,))
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.l1_loss(model(inputs[batch]), targets[batch]))
        optimizer.step()
        schedule.step()
    return model


def score(model: torch.nn.Module, starts: range) -> float:
    """Give the mean of each rollout's best reward: the goal's coverage, with 95% counting as 1."""
    environments = [import_module("gym_pusht.envs").PushTEnv(obs_type="state") for _ in starts]
    firsts = [env.reset(seed=seed)[0] for env, seed in zip(environments, starts, strict=True)]
    states, best = np.repeat(np.array(firsts)[:, None], HISTORY, axis=1), np.zeros(len(starts))
    for _ in range(_ROLLOUT_STEPS // _EXECUTED):
        inputs, pusher, turn = _seen(states)
        with torch.no_grad():
            targets = model(inputs).double().numpy().view(complex) * 40 * turn + pusher
        actions = np.stack([targets.real, targets.imag], axis=2).clip(0, 512)
        for number in np.flatnonzero(best < 1):
            for action in actions[number, :_EXECUTED]:
                state, reward, *_ = environments[number].step(action)
                states[number], best[number] = (
                    (states[number, -1], state),
                    max(best[number], reward),
                )
    return float(best.mean())
