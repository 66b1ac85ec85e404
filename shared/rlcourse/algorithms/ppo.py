"""Proximal policy optimisation (Schulman et al., 2017): learn from each rollout many times over.

    maximise mean( min(ratio * A, clip(ratio, 1 - c, 1 + c) * A) ),   ratio = pi(a|s) / pi_old(a|s)

Since grad ratio = ratio * grad log pi, this is A2C's gradient with the weight ratio * A, and with
the weight 0 once the ratio has passed its bound in the direction that the advantage favours.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from msgspec import Meta

from rlcourse.algorithms.batch import Batch, Objective, make_batch, squared_error_gradient, standardized
from rlcourse.algorithms.diagnostics import approx_kl, log_ratios
from rlcourse.algorithms.rollout import Collector
from rlcourse.algorithms.settings import Overlap, PolicyGradientSettings
from rlcourse.base.arrays import Array
from rlcourse.networks.agent import Agent
from rlcourse.networks.distributions import Distribution


@dataclass(frozen=True)
class Settings(PolicyGradientSettings):
    gae_lambda: Annotated[float, Meta(ge=0, le=1, description="0 trusts the critic; 1 trusts real rewards")] = 0.95
    update_epochs: Annotated[int, Meta(ge=1, le=1000, description="passes over each rollout")] = 10
    num_minibatches: Annotated[int, Meta(ge=1, description="gradient steps in each pass")] = 16
    clip_coef: Annotated[float, Meta(gt=0, le=100, description="how far the ratio may move from 1")] = 0.2
    anneal_clip: Annotated[bool, Meta(description="lower clip_coef linearly to zero")] = False
    anneal_ent: Annotated[bool, Meta(description="lower ent_coef linearly to zero")] = False
    target_kl: Annotated[
        Annotated[float, Meta(gt=0)] | None, Meta(description="stop the passes once the policy has moved this far")
    ] = None

    curiosity: Annotated[float, Meta(ge=0, le=100, description="the first mean reward for novelty, fading to 0")] = 0.0
    overlap: Overlap = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_minibatches > self.num_envs * self.num_steps:
            raise ValueError(f"num_minibatches must be at most num_envs * num_steps = {self.num_envs * self.num_steps}")

    def at(self, progress: float) -> "Settings":
        if not (self.anneal_clip or self.anneal_ent):
            return self
        clip_coef = self.clip_coef * (1 - progress * self.anneal_clip)
        return replace(self, clip_coef=clip_coef, ent_coef=self.ent_coef * (1 - progress * self.anneal_ent))


def objective(
    distribution: Distribution, outputs: Array, values: Array, batch: Batch, settings: Settings
) -> tuple[Array, Array]:
    """The loss's gradient at the actor's outputs and at the critic's values."""
    advantages = standardized(batch.advantages) if settings.norm_adv else batch.advantages
    ratio = np.exp(distribution.log_prob(outputs, batch.actions) - batch.log_probs)
    within_bound = (ratio - 1) * np.sign(advantages) <= settings.clip_coef
    weights = ratio * advantages * within_bound
    return (
        distribution.gradient(outputs, batch.actions, weights, settings.ent_coef),
        squared_error_gradient(values, batch.returns, settings.vf_coef),
    )


def learn(agent: Agent, collector: Collector, settings: Settings, objective: Objective = objective) -> Iterator[Batch]:
    network = agent.network
    for rollout in collector:
        batch = make_batch(rollout, agent, settings.gamma, settings.gae_lambda)
        now, learning_rate = settings.at(collector.progress), settings.learning_rate_at(collector.progress)
        for _ in range(settings.update_epochs):
            for minibatch in batch.minibatches(settings.num_minibatches, collector.rng):
                outputs, values = network.forward(minibatch.observations)
                network.backward(*objective(agent.distribution, outputs, values, minibatch, now))
                network.step(learning_rate)
            if settings.target_kl and approx_kl(log_ratios(agent, minibatch)) > settings.target_kl:
                break
        yield batch
