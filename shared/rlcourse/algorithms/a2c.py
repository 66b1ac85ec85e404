"""Advantage actor-critic (Mnih et al., 2016): let a critic judge, so as not to wait for returns.

    gradient = mean( A * grad log pi(a|s) )

The advantage A rests on a few real rewards and then on the critic's estimate of the rest. That
adds some bias and removes much variance, so rollouts can be short and updates frequent.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from rlcourse.algorithms.batch import Batch, Objective, make_batch, squared_error_gradient, standardized
from rlcourse.algorithms.rollout import Collector
from rlcourse.algorithms.settings import PolicyGradientSettings
from rlcourse.base.arrays import Array
from rlcourse.networks.agent import Agent
from rlcourse.networks.distributions import Distribution


@dataclass(frozen=True)
class Settings(PolicyGradientSettings):
    gae_lambda: Annotated[float, Meta(ge=0, le=1, description="0 trusts the critic; 1 trusts real rewards")] = 0.95

    num_steps: int = 8
    optimizer: Literal["adam", "rmsprop"] = "rmsprop"
    norm_adv: bool = False


def objective(
    distribution: Distribution, outputs: Array, values: Array, batch: Batch, settings: Settings
) -> tuple[Array, Array]:
    """The loss's gradient at the actor's outputs and at the critic's values."""
    weights = batch.advantages
    if settings.norm_adv:
        weights = standardized(weights)
    return (
        distribution.gradient(outputs, batch.actions, weights, settings.ent_coef),
        squared_error_gradient(values, batch.returns, settings.vf_coef),
    )


def learn(agent: Agent, collector: Collector, settings: Settings, objective: Objective = objective) -> Iterator[Batch]:
    network = agent.network
    for rollout in collector:
        batch = make_batch(rollout, agent, settings.gamma, settings.gae_lambda)
        outputs, values = network.forward(batch.observations)
        network.backward(*objective(agent.distribution, outputs, values, batch, settings))
        network.step(settings.learning_rate_at(collector.progress))
        yield batch
