"""Many copies of a compiled game, stepped without a return to Python."""

from typing import NamedTuple, Protocol

import numpy as np

from rlcourse.base.arrays import Array, State
from rlcourse.base.jit import kernel
from rlcourse.envs.twister import new_stream
from rlcourse.envs.vector import Step, new_step


class Game(Protocol):
    """The rules of one game, as kernels on a NamedTuple. All that changes is in `state`.

    Numba confuses two such classes if they have the same name.
    """

    @property
    def state_size(self) -> int: ...

    @property
    def features(self) -> int: ...

    def reset(self, state: Array, stream: Array) -> None: ...

    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        """Play one step; return the reward and whether the game is over."""

    def observe(self, state: Array, observation: Array) -> None: ...


class CompiledEnvs(NamedTuple):
    game: Game
    time_limit: int
    states: Array
    streams: Array  # of random numbers
    ages: Array  # steps since each episode began
    latest: Step

    @kernel
    def step(self, actions: Array) -> None:
        game, latest = self.game, self.latest
        for i in range(len(actions)):
            state, stream = self.states[i], self.streams[i]
            reward, over = game.advance(state, actions[i], stream)
            latest.rewards[i] = latest.scores[i] = reward
            self.ages[i] += 1
            latest.terminated[i] = over
            latest.truncated[i] = not over and self.ages[i] >= self.time_limit
            if over or latest.truncated[i]:
                game.observe(state, latest.final_observations[i])
                game.reset(state, stream)
                self.ages[i] = 0
            game.observe(state, latest.observations[i])

    def state(self) -> State:
        return {"states": self.states, "streams": self.streams, "ages": self.ages, **self.latest._asdict()}

    def close(self) -> None:
        pass


def compiled_envs(game: Game, num_envs: int, seed: int, time_limit: int) -> CompiledEnvs:
    states = np.zeros((num_envs, game.state_size))
    streams = np.stack([new_stream(seed + i) for i in range(num_envs)])
    latest = new_step(num_envs, game.features)
    latest.successes[:] = np.nan
    for state, stream, observation in zip(states, streams, latest.observations, strict=True):
        game.reset(state, stream)
        game.observe(state, observation)
    return CompiledEnvs(game, time_limit, states, streams, np.zeros(num_envs, np.int64), latest)
