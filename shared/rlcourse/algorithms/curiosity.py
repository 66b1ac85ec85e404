"""Random network distillation (Burda et al., 2019): a reward for seeing something new.

A predictor learns to imitate a fixed random network. It errs most on what it has seen least, so
its error measures novelty. That gives a sparse game something to learn from before its first prize.
"""

from typing import Any

import numpy as np

from rlcourse.algorithms.rollout import Collector, Rollout
from rlcourse.base.arrays import State, nested, part
from rlcourse.networks.compiled import CompiledNetwork, initialize
from rlcourse.networks.distributions import Categorical
from rlcourse.networks.network import NetworkSettings

OUTPUTS, LEARNING_RATE = 16, 1e-3
NETWORK = NetworkSettings(hidden_sizes=(64,), activation="relu")


class CuriousCollector(Collector):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._target, self._predictor = self._new_network(), self._new_network()

    def _shape(self, rollout: Rollout) -> None:
        errors = np.empty(rollout.rewards.shape)
        for t, seen in enumerate(rollout.observations[1:]):
            miss = self._predictor.forward(seen)[0] - 100 * self._target.forward(seen)[0]  # its outputs start small
            errors[t] = np.einsum("ij,ij->i", miss, miss)
            if t % 16 == 0:  # a slow predictor keeps things novel for long enough to be sought
                self._predictor.backward(miss / len(miss), np.zeros(len(miss), np.float32))
                self._predictor.step(LEARNING_RATE)
        settings: Any = self.settings
        rollout.rewards[:] += settings.curiosity * (1 - self.progress) * errors / (errors.mean() + 1e-12)
        super()._shape(rollout)

    def state(self) -> State:
        return super().state() | nested(predictor=self._predictor.weights(), moments=self._predictor.optimizer_state())

    def restore(self, state: State) -> None:
        super().restore(state)
        self._predictor.load_weights(part(state, "predictor"))
        self._predictor.load_optimizer_state(part(state, "moments"))

    def _new_network(self) -> CompiledNetwork:
        features = self.envs.latest.observations.shape[1]
        network = CompiledNetwork(features, Categorical(np.array([0, OUTPUTS])), NETWORK, critic=False)
        network.load_weights(initialize(network.weights(), NETWORK, self.rng))
        return network
