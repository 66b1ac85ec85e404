"""The soccer arena as a PettingZoo parallel environment: `soccer_twos.parallel_env()`."""

from typing import Any

import gymnasium
import numpy as np
from pettingzoo import ParallelEnv

from rlcourse.base.arrays import Array
from rlcourse.envs.arenas.soccer import FEATURES, ROSTER
from rlcourse.envs.teams import REWARD


class SoccerTwos(ParallelEnv):
    metadata = {"name": "soccer_twos", "render_modes": ["rgb_array"], "render_fps": 12, "symmetric": True}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self._field = gymnasium.make("SoccerTwos", render_mode=render_mode, disable_env_checker=True)
        self.possible_agents = [member for team in ROSTER.teams for member in team.members]
        self.agents: list[str] = []
        self.observation_spaces = {agent: gymnasium.spaces.Box(0, 1, (FEATURES,)) for agent in self.possible_agents}
        self.action_spaces = {agent: gymnasium.spaces.MultiDiscrete([3, 3, 3]) for agent in self.possible_agents}

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Array], dict[str, Any]]:
        self.agents = list(self.possible_agents)
        seats = self._field.reset(seed=seed)[0].reshape(4, -1)
        return self._by_agent(seats[:, :FEATURES]), {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        row, _, scored, timed_out, _ = self._field.step(np.concatenate([actions[agent] for agent in self.agents]))
        seats = row.reshape(4, -1)
        if scored or timed_out:
            self.agents = []
        news = seats[:, :FEATURES], seats[:, REWARD].tolist(), [scored] * 4, [timed_out] * 4
        return (*map(self._by_agent, news), {agent: {} for agent in self.possible_agents})

    def render(self) -> Any:
        return self._field.render()

    def _by_agent(self, values: Any) -> dict[str, Any]:
        return dict(zip(self.possible_agents, values, strict=True))


parallel_env = SoccerTwos
