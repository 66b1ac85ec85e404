"""From a rollout to what a policy gradient needs: for each action, how good it turned out."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rlcourse.algorithms.rollout import Rollout
from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel
from rlcourse.networks.agent import Agent
from rlcourse.networks.distributions import Distribution


class Batch(NamedTuple):
    """A row for each step."""

    observations: Array
    actions: Array
    log_probs: Array  # of the actions, under the policy that took them
    advantages: Array  # how much better than the critic expected
    returns: Array  # what the critic should have expected

    def minibatches(self, count: int, rng: np.random.Generator) -> Iterator["Batch"]:
        """Every row once, in random order, in `count` parts of nearly equal size."""
        size = len(self.actions)
        observations, actions, log_probs, advantages, returns = self.rows(_shuffled(rng.random(size)))
        for own in _equal_parts(size, min(count, size)):
            yield Batch(observations[own], actions[own], log_probs[own], advantages[own], returns[own])

    def rows(self, chosen: Array) -> "Batch":
        return Batch._make([field.take(chosen, 0) for field in self])


# (distribution, outputs, values, batch, settings) -> the loss's gradient at the outputs and the values
Objective = Callable[[Distribution, Array, Array, Batch, Any], tuple[Array, Array]]


def make_batch(rollout: Rollout, agent: Agent, gamma: float, gae_lambda: float) -> Batch:
    observations, actions = rows_of(rollout.observations[:-1]), rows_of(rollout.actions)
    values, next_values = state_values(rollout, agent)
    deaths = rollout.terminated | rollout.life_lost
    advantages = gae(rollout.rewards, values, next_values, deaths, rollout.truncated, gamma, gae_lambda)
    log_probs = agent.distribution.log_prob(rows_of(rollout.outputs), actions)
    batch = Batch(observations, actions, log_probs, advantages.ravel(), (advantages + values).ravel())
    return batch.rows(np.flatnonzero(~rollout.absent)) if rollout.absent.any() else batch


def state_values(rollout: Rollout, agent: Agent) -> tuple[Array, Array]:
    """What the critic makes of each step's state and of the one after it, as [time, env]."""
    if rollout.outputs.shape[2] > agent.distribution.num_outputs:
        values = np.vstack([rollout.outputs[:, :, -1], agent.network.values(rollout.observations[-1])])
    else:
        values = agent.network.values(rows_of(rollout.observations)).reshape(rollout.observations.shape[:2])
    next_values = values[1:].copy()
    if rollout.truncated.any():
        # A time limit is not a death: the future is worth what the episode's last state was.
        next_values[rollout.truncated] = agent.network.values(rollout.final_observations[rollout.truncated])
    return values[:-1], next_values


@kernel
def gae(
    rewards: Array,
    values: Array,
    next_values: Array,
    terminated: Array,
    truncated: Array,
    gamma: float,
    gae_lambda: float,
) -> Array:
    """Generalised advantage estimation (Schulman et al., 2016), on arrays [time, env].

        surprise[t]  = reward[t] + gamma * V(next state) - V(state)
        advantage[t] = surprise[t] + gamma * lambda * advantage[t + 1]      within one episode

    With lambda 0 this is the one-step TD error; with lambda 1, the return minus V(state).
    """
    advantages = np.empty(rewards.shape, np.float32)
    for i in range(rewards.shape[1]):
        advantage = 0.0
        for t in range(len(rewards) - 1, -1, -1):
            future = 0.0 if terminated[t, i] else next_values[t, i]
            if terminated[t, i] or truncated[t, i]:
                advantage = 0.0
            advantage = rewards[t, i] + gamma * future - values[t, i] + gamma * gae_lambda * advantage
            advantages[t, i] = advantage
    return advantages


@kernel
def standardized(values: Array) -> Array:
    """Mean 0 and std 1 across the whole batch. Per episode, it would hide which one was better."""
    if len(values) == 1:
        return values
    mean, squares = values.mean(), 0.0
    for value in values:
        squares += (value - mean) ** 2
    return (values - np.float32(mean)) / np.float32(math.sqrt(squares / (len(values) - 1)) + 1e-8)


@kernel
def squared_error_gradient(values: Array, targets: Array, weight: float) -> Array:
    """The gradient at `values` of weight * mean((values - targets)^2)."""
    if values.shape != targets.shape:
        raise ValueError("values and targets of different shapes would broadcast")
    return (values - targets) * np.float32(2 * weight / len(values))  # type: ignore[no-any-return]


@kernel
def _shuffled(draws: Array) -> Array:
    """Fisher and Yates's shuffle of 0, 1, 2..., in a fifth of NumPy's time."""
    order = np.zeros(len(draws), np.int64)
    for i in range(len(draws)):
        j = int(draws[i] * (i + 1))
        order[i], order[j] = order[j], i
    return order


@functools.lru_cache(4)
def _equal_parts(size: int, count: int) -> list[slice]:
    return [slice(size * part // count, size * (part + 1) // count) for part in range(count)]


def rows_of(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])
