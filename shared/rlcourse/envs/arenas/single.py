"""One game of an arena as a Gymnasium environment, for scores and replays."""

import importlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlcourse.base.arrays import Array
from rlcourse.envs.arenas import BEHAVIOURS
from rlcourse.envs.twister import new_stream


def arena(name: str) -> Any:
    """The module with a behaviour's game, under its name, with `draw`, and the `ROSTER` of a game for teams."""
    return importlib.import_module(f"rlcourse.envs.arenas.{BEHAVIOURS[name].module}")


class ArenaEnv(gymnasium.Env[Array, Any]):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, name: str, render_mode: str | None = None) -> None:
        self.render_mode, self._arena = render_mode, arena(name)
        self._game, self.roster = getattr(self._arena, name)(), getattr(self._arena, "ROSTER", None)
        self.observation_space = spaces.Box(-np.inf, np.inf, (self._game.features,))
        self.action_space = (
            self.roster.joint_actions if self.roster else spaces.MultiDiscrete([*BEHAVIOURS[name].branches])
        )
        self.state = np.zeros(self._game.state_size)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._stream = new_stream(int(self.np_random.integers(2**32)))
        self._game.reset(self.state, self._stream)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        row = np.asarray(action, self.action_space.dtype).reshape(self.action_space.shape or ())
        reward, over = self._game.advance(self.state, row, self._stream)
        return self._observation(), reward, over, False, {}

    def render(self) -> Any:
        return self._arena.draw(self.state)

    def _observation(self) -> Array:
        observation = np.empty(self._game.features, np.float32)
        self._game.observe(self.state, observation)
        return observation
