"""What the learner has, whatever the strategy: the agent that is saved, and the count of what was played."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from rlcourse.algorithms.batch import Batch, Objective
from rlcourse.algorithms.rewards import Episodes
from rlcourse.algorithms.rollout import Rollout
from rlcourse.base.arrays import State, nested, part
from rlcourse.cluster import rules
from rlcourse.networks.agent import Agent
from rlcourse.networks.normalizer import new_normalizer


class Messenger(Protocol):
    def send(self, worker: int, order: State) -> None: ...

    def receive(self) -> tuple[int, State | None]:
        """The next reply, with its worker. None says that the worker died, and that a new one has its place."""


class Learner:
    def __init__(
        self, agent: Agent, crew: Messenger, settings: Any, objective: Objective, seed: int, steps: int
    ) -> None:
        self.agent, self.network, self.settings, self._objective = agent, agent.network, settings, objective
        self._crew, self.workers = crew, range(settings.workers)
        self.rng, self.steps = np.random.default_rng([seed, 1, steps]), steps
        self.progress = 0.0  # the share of the budget spent before the latest update's steps
        self.episodes, self.diagnosis = Episodes(np.zeros((2, 0)), np.zeros(3)), dict[str, float]()
        self.statistics = {"observations": agent.normalizer.statistics, "returns": new_normalizer(1, True).statistics}

    def learn(self, algorithm: Any, rollouts: Iterator[Rollout]) -> Iterator[Batch]:
        """An algorithm's own loop, with this as its collector."""
        self._rollouts = rollouts
        yield from algorithm.learn(self.agent, self, self.settings, self._objective)

    def __iter__(self) -> Iterator[Rollout]:
        return self._rollouts

    def has_budget(self) -> bool:
        """Asked before each update."""
        self.progress = self.steps / self.settings.total_timesteps
        return bool(self.progress < 1)

    def send(self, worker: int, **parts: State) -> None:
        steps = np.array(min(self.steps, self.settings.total_timesteps - 1))  # an order always gets some work
        self._crew.send(worker, nested(statistics=self.statistics, **parts) | {"steps": steps})

    def send_weights(self, *workers: int) -> None:
        weights = self.network.weights()
        for worker in workers:
            self.send(worker, weights=weights)

    def receive(self) -> tuple[int, State]:
        worker, reply = self._crew.receive()
        while reply is None:
            self.send_weights(worker)
            worker, reply = self._crew.receive()
        self.steps += int(reply["steps"])
        self.episodes.finished[:] += reply["episodes"]
        self.diagnosis |= {name: float(value) for name, value in part(reply, "diagnosis").items()}
        for name, statistics in self.statistics.items():
            statistics[:] = rules.from_sums(rules.as_sums(statistics) + reply[f"seen/{name}"])
        return worker, reply
