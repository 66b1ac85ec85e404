"""IMPALA (Espeholt et al., 2018): A2C on rollouts that an older policy played.

    gradient = mean( rho * A * grad log pi(a|s) ),   rho = min(1, pi(a|s) / pi_old(a|s))

Workers never wait for the learner, so their policy lags behind. V-trace corrects for that: it counts
each step only as far as today's policy would have taken it too.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rlcourse.algorithms import a2c
from rlcourse.algorithms.batch import Batch, Objective, rows_of, state_values
from rlcourse.algorithms.rollout import Collector, Rollout
from rlcourse.base.arrays import Array
from rlcourse.networks.agent import Agent


@dataclass(frozen=True)
class Settings(a2c.Settings):
    num_steps: int = 32


def vtrace(
    rewards: Array, values: Array, next_values: Array, discounts: Array, ended: Array, ratios: Array, gae_lambda: float
) -> tuple[Array, Array]:
    """The advantages and the critic's targets, on arrays [time, env]. The discount is 0 after a death.

        advantage[t] = rho[t] * (reward[t] + gamma * V(next state) - V(state) + gamma * lambda * advantage[t + 1])
        target[t]    = V(state) + advantage[t]

    With both of the paper's bounds at 1, this is GAE with each step weighted by its rho.
    """
    rho, surprises = np.minimum(ratios, 1), rewards + discounts * next_values - values
    advantages, carried = np.zeros((len(rewards) + 1, rewards.shape[1]), np.float32), discounts * gae_lambda * ~ended
    for t in reversed(range(len(rewards))):
        advantages[t] = rho[t] * (surprises[t] + carried[t] * advantages[t + 1])
    return advantages[:-1], advantages[:-1] + values


def make_batch(rollout: Rollout, agent: Agent, settings: Settings) -> Batch:
    observations, actions = rows_of(rollout.observations[:-1]), rows_of(rollout.actions)
    then = agent.distribution.log_prob(rows_of(rollout.outputs), actions)
    now = agent.distribution.log_prob(agent.network.actor(len(actions)).forward(observations), actions)
    discounts = settings.gamma * ~(rollout.terminated | rollout.life_lost)
    ratios = np.exp(np.minimum(now - then, 0)).reshape(discounts.shape)
    values, next_values = state_values(rollout, agent)
    advantages, targets = vtrace(
        rollout.rewards, values, next_values, discounts, rollout.truncated, ratios, settings.gae_lambda
    )
    return Batch(observations, actions, then, advantages.ravel(), targets.ravel())


objective = a2c.objective


def learn(agent: Agent, collector: Collector, settings: Settings, objective: Objective = objective) -> Iterator[Batch]:
    network = agent.network
    for rollout in collector:
        batch = make_batch(rollout, agent, settings)
        outputs, values = network.forward(batch.observations)
        network.backward(*objective(agent.distribution, outputs, values, batch, settings))
        network.step(settings.learning_rate_at(collector.progress))
        yield batch
