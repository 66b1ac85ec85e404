"""Deep Q-learning (Mnih et al., 2015): learn what each action is worth, and take the best.

    minimise huber( Q(s, a) - target ),   target = r + gamma * max Q_old(s', a')

Two things keep this from chasing its own tail: it learns from a replay of old steps in random
order, and Q_old is a copy of the network that is refreshed only now and then.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from rlcourse.algorithms.replay import Replay, Transitions
from rlcourse.algorithms.rollout import Collector
from rlcourse.algorithms.settings import CommonSettings, Overlap
from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel
from rlcourse.networks.network import Network


@dataclass(frozen=True)
class Settings(CommonSettings):
    replay_capacity: Annotated[int, Meta(ge=2, le=10**10, description="steps that the replay keeps")] = 100_000
    min_replay_capacity_fraction: Annotated[float, Meta(ge=0, le=1, description="how full it is before learning")] = (
        0.02
    )
    batch_size: Annotated[int, Meta(ge=1, le=65_536, description="steps in each gradient step")] = 64
    gradient_steps: Annotated[int, Meta(ge=1, le=100_000, description="after each rollout")] = 16
    target_network_update_period: Annotated[int, Meta(ge=1, description="in frames: a step is 4 on Atari, else 1")] = (
        500
    )
    start_epsilon: Annotated[float, Meta(ge=0, le=1, description="the first share of random actions")] = 1.0
    end_epsilon: Annotated[float, Meta(ge=0, le=1, description="the last share of random actions")] = 0.02
    exploration_fraction: Annotated[float, Meta(gt=0, le=1, description="the share of training between them")] = 0.2
    double_q: Annotated[bool, Meta(description="the network picks the next action, and its old copy values it")] = True
    dueling: Annotated[bool, Meta(description="learn Q as the state's value plus each action's advantage")] = False
    n_step: Annotated[int, Meta(ge=1, le=1000, description="real rewards in a target")] = 3
    overlap: Overlap = False

    total_timesteps: int = 200_000
    num_envs: int = 4
    num_steps: int = 16
    activation: Literal["tanh", "relu"] = "relu"
    max_grad_norm: float = 10.0
    normalize_observations: bool = False
    normalize_rewards: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.normalize_observations or self.normalize_rewards:
            raise ValueError("DQN does not normalise: its replay would keep the scales of long ago")

    @property
    def has_critic(self) -> bool:
        return self.dueling  # the critic's output is then the state's value

    def epsilon_at(self, progress: float) -> float:
        return self.start_epsilon + min(progress / self.exploration_fraction, 1) * (
            self.end_epsilon - self.start_epsilon
        )


def epsilon_greedy(epsilon: float, rng: np.random.Generator, *shape: int) -> Array:
    """Noise to add to Q-values [..., actions]: none, or so much that it alone decides."""
    return 1e30 * rng.random(shape) * (rng.random((*shape[:-1], 1)) < epsilon)


class Explorer(Collector):
    def noise(self, rng: np.random.Generator, steps: int) -> Array:
        settings: Any = self.settings
        shape = steps, settings.num_envs, self.agent.distribution.num_outputs
        return epsilon_greedy(settings.epsilon_at(self.progress), rng, *shape)


def q_values(network: Network, observations: Array, dueling: bool, learning: bool = False) -> Array:
    """With a duelling head (Wang et al., 2016), Q = V + A - mean(A)."""
    outputs, values = network.forward(observations) if learning else network.predict(observations)
    return outputs + (values - outputs.mean(axis=1))[:, None] if dueling else outputs


def targets(network: Network, old: Network, batch: Transitions, settings: Settings) -> Array:
    """The largest of several noisy guesses is too large. Double Q-learning (van Hasselt et al., 2016) asks twice."""
    worth = q_values(old, batch.next_observations, settings.dueling)
    best = (network.predict(batch.next_observations)[0] if settings.double_q else worth).argmax(axis=1)
    return np.asarray(batch.rewards + batch.discounts * _picked(worth, best))


@kernel
def _picked(q: Array, actions: Array) -> Array:
    """Each row's Q-value for its own action."""
    values = np.empty(len(q), np.float32)
    for i in range(len(q)):
        values[i] = q[i, actions[i]]
    return values


@kernel
def objective(errors: Array, actions: Array, options: int, dueling: bool) -> tuple[Array, Array]:
    """The Huber loss's gradient at the network's outputs and at its values."""
    gradient, slopes = np.empty((len(errors), options), np.float32), np.empty(len(errors), np.float32)
    for i in range(len(errors)):
        slopes[i] = (1 if errors[i] > 1 else -1 if errors[i] < -1 else errors[i]) / len(errors)
        for action in range(options):
            gradient[i, action] = slopes[i] * ((action == actions[i]) - dueling / options)
    return gradient, slopes


def update(network: Network, old: Network, batch: Transitions, settings: Settings, rate: float) -> tuple[Array, Array]:
    """One gradient step. Returns the batch's Q-values and errors, for the curves."""
    wanted = targets(network, old, batch, settings)
    q = q_values(network, batch.observations, settings.dueling, learning=True)
    errors = _picked(q, batch.actions) - wanted
    network.backward(*objective(errors, batch.actions, q.shape[1], settings.dueling))
    network.step(rate)
    return q, errors


def learn(
    network: Network, old: Network, replay: Replay, collector: Explorer, settings: Settings, frames_per_step: int
) -> Iterator[tuple[Array, Array] | None]:
    period = max(1, settings.target_network_update_period // frames_per_step)
    for rollout in collector:
        replay.add(rollout)
        latest = None
        if replay.size >= settings.min_replay_capacity_fraction * settings.replay_capacity - settings.num_envs:
            for _ in range(settings.gradient_steps):
                batch = replay.sample(settings.batch_size, settings.n_step, settings.gamma, collector.rng)
                latest = update(network, old, batch, settings, settings.learning_rate_at(collector.progress))
        if collector.steps % period < rollout.rewards.size:
            old.load_weights(network.weights())
        yield latest
