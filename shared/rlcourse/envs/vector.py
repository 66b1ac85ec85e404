"""The convention that every batch of environments follows.

An environment whose episode ends is reset within the same step, so there are no dummy steps.
Observations are flat rows. Actions are rows too, unclipped: the environment clips them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from rlcourse.base.arrays import Array, State


class Step(NamedTuple):
    """What the latest step gave, a row for each environment. The next step overwrites it."""

    observations: Array  # what to act on next; after an episode's end, the new episode's first
    rewards: Array  # to learn from
    scores: Array  # the game's own rewards, which differ where training shapes them
    terminated: Array  # the game ended: there is no future reward
    truncated: Array  # the time limit cut it short, and it had not ended
    life_lost: Array  # the game goes on, but what follows is no reward for what came before
    final_observations: Array  # where an episode ended, its last observation
    successes: Array  # where an episode ended: 1 or 0 if the task has a goal, else NaN


def new_step(
    num_envs: int, features: int, dtype: Any = np.float32, zeros: Callable[[Any, Any], Array] = np.zeros
) -> Step:
    rows = (num_envs, features)
    return Step(
        observations=zeros(rows, dtype),
        rewards=zeros(num_envs, np.float64),
        scores=zeros(num_envs, np.float64),
        terminated=zeros(num_envs, np.bool_),
        truncated=zeros(num_envs, np.bool_),
        life_lost=zeros(num_envs, np.bool_),
        final_observations=zeros(rows, dtype),
        successes=zeros(num_envs, np.float64),
    )


class Envs(Protocol):
    @property
    def latest(self) -> Step: ...

    def step(self, actions: Array) -> None:
        """Advance every environment, and write the outcome into `latest`."""

    def state(self) -> State:
        """Live arrays that hold the episodes in progress; empty where those cannot be saved."""

    def close(self) -> None: ...
