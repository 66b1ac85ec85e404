"""Collect the next rollout while the network learns from this one.

The rollout is played, and valued, by a copy of the network from one update earlier. PPO's ratio is taken
against the policy that really acted, so it allows for that lag; DQN learns from older steps anyway.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from rlcourse.algorithms.rollout import Collector, Rollout, new_rollout
from rlcourse.envs.vector import Envs


class OverlappingCollector(Collector):
    """For PyTorch networks on simulators, both of which work without Python's lock.

    Each half of the games has a thread, so that one half plays while the network chooses for the other.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        envs: Any = self.envs
        self._halves = [(ThreadPoolExecutor(1, initializer=half.move_in), half, rows) for rows, half in envs.halves()]
        self._rollout = self._room_for(envs)
        self._rooms = itertools.cycle([[self._room_for(half) for _, half, _ in self._halves] for _ in range(2)])

    def __iter__(self) -> Iterator[Rollout]:
        total = self.settings.total_timesteps
        playing = self._start()
        while self.steps < total:
            self.progress = self.steps / total
            halves = playing
            if self.steps + self._rollout.rewards.size < total:
                playing = self._start()  # ordered early, so that neither half waits for the other
            for whole, *parts in zip(self._rollout, *(half.result() for half in halves), strict=True):
                np.concatenate(parts, axis=1, out=whole)
            yield self._account(self._rollout)

    def close(self) -> None:
        super().close()
        for thread, *_ in self._halves:
            thread.shutdown(cancel_futures=True)

    def _start(self) -> list[Future[Rollout]]:
        network: Any = self.agent.network
        actor, noise = network.frozen(), self.noise(self.rng, self.settings.num_steps)
        return [
            thread.submit(self._play, half, actor, noise[:, rows].copy(), room)
            for (thread, half, rows), room in zip(self._halves, next(self._rooms), strict=True)
        ]

    def _room_for(self, envs: Envs) -> Rollout:
        return new_rollout(self.agent, envs.latest.observations, self.settings.num_steps, values=True)
