"""REINFORCE (Williams, 1992): make each action likelier in proportion to the return after it.

    gradient = mean( (G - b(s)) * grad log pi(a|s) )

G is the discounted sum of the rewards that really followed. The optional baseline b(s) is a
learned guess at G: it leaves the gradient's mean alone and cuts its variance. Where a time limit
or the rollout's end cuts an episode, the baseline stands in for the rest of the sum.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from rlcourse.algorithms.batch import Batch, Objective, make_batch, squared_error_gradient, standardized
from rlcourse.algorithms.rollout import Collector
from rlcourse.algorithms.settings import PolicyGradientSettings
from rlcourse.base.arrays import Array
from rlcourse.networks.agent import Agent
from rlcourse.networks.distributions import Distribution


@dataclass(frozen=True)
class Settings(PolicyGradientSettings):
    baseline: Annotated[bool, Meta(description="subtract a learned estimate of the return")] = True

    total_timesteps: int = 2_000_000
    num_envs: int = 4
    num_steps: int = 512
    learning_rate: float = 5e-3

    @property
    def has_critic(self) -> bool:
        return self.baseline  # without a critic, every value is zero


def objective(
    distribution: Distribution, outputs: Array, values: Array, batch: Batch, settings: Settings
) -> tuple[Array, Array]:
    """The loss's gradient at the actor's outputs and at the baseline's values."""
    weights = batch.returns - values
    if settings.norm_adv:
        weights = standardized(weights)
    return (
        distribution.gradient(outputs, batch.actions, weights, settings.ent_coef),
        squared_error_gradient(values, batch.returns, settings.vf_coef),
    )


def learn(agent: Agent, collector: Collector, settings: Settings, objective: Objective = objective) -> Iterator[Batch]:
    network = agent.network
    for rollout in collector:
        batch = make_batch(rollout, agent, settings.gamma, gae_lambda=1.0)  # Monte Carlo returns
        outputs, values = network.forward(batch.observations)
        network.backward(*objective(agent.distribution, outputs, values, batch, settings))
        network.step(settings.learning_rate_at(collector.progress))
        yield batch
