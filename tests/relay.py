"""A PettingZoo game with unequal teams, whose agents leave one by one.

Each agent sees a sign and earns 1 for naming it. Runner i falls after 2 + i steps; the keeper is cut off after 6.
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class parallel_env(ParallelEnv):
    metadata = {"name": "relay"}  # noqa: RUF012
    possible_agents = ("runner_0", "runner_1", "runner_2", "keeper")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "keeper" else spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if agent == "keeper" else spaces.Discrete(3, start=5)

    def reset(self, seed=None, options=None):
        self.agents, self.age, self.rng = list(self.possible_agents), 0, np.random.default_rng(seed)
        return self._signs(), {}

    def step(self, actions):
        assert set(actions) == set(self.agents)
        assert all(self.action_space(agent).contains(action) for agent, action in actions.items())
        self.age += 1
        rewards = {
            agent: float(action[0] * self.signs[agent][0] > 0 if agent == "keeper" else action - 5 == self.signs[agent])
            for agent, action in actions.items()
        }
        fell = {agent: agent == f"runner_{self.age - 2}" for agent in self.agents}
        cut, signs = dict.fromkeys(self.agents, self.age == 6), self._signs()
        self.agents = [agent for agent in self.agents if not (fell[agent] or cut[agent])]
        return signs, rewards, fell, cut, {}

    def _signs(self):
        self.signs = {agent: self.rng.integers(3) for agent in self.agents}
        self.signs["keeper"] = self.rng.choice([-1, 1], 1).astype(np.float32)
        return self.signs
