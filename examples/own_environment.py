"""Your own Gymnasium environment:  ./rl python examples/own_environment.py"""

import gymnasium
import numpy as np

import rlcourse


class Corridor(gymnasium.Env):
    """Walk left (0) or right (1) to the door, which is at a random end."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)  # the position, and the door's
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.door = 0, self.np_random.choice([-5, 5])
        return self.observe(), {}

    def step(self, action):
        self.position = np.clip(self.position + (1 if action else -1), -5, 5)
        return self.observe(), -1.0, bool(self.position == self.door), False, {}

    def observe(self):
        return np.array([self.position, self.door], np.float32) / 5


gymnasium.register("Corridor-v0", Corridor, max_episode_steps=50)

if __name__ == "__main__":
    print(rlcourse.train("Corridor-v0", total_timesteps=20_000).results.score)
