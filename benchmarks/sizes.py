"""PPO against Stable-Baselines3 on tasks and sizes that nothing was tuned for, in steady steps per second.

./rl python benchmarks/sizes.py
"""

import contextlib
import logging
import tempfile

import contenders
from cases import NETWORK, PLAIN
from rlcourse.base import extras
from rlcourse.cli.output import table

# Task, environments, width. Each rollout is 2,048 steps, and gets four passes in minibatches of 256.
SIZES = [
    *[("Acrobot-v1", envs, 64) for envs in (1, 16, 1024)],
    *[("Acrobot-v1", 16, width) for width in (16, 512)],
    *[("MountainCarContinuous-v0", envs, 64) for envs in (1, 16, 1024)],
    ("BipedalWalker-v3", 16, 64),
    ("panda_gym:PandaPush-v3", 4, 64),
]


def compare(env_id, envs, width):
    settings = NETWORK | PLAIN | {"num_envs": envs, "num_steps": 2048 // envs, "hidden_sizes": [width, width]}
    settings |= {"num_minibatches": 8, "update_epochs": 4, "learning_rate": 3e-4, "gamma": 0.99, "gae_lambda": 0.95}
    steps = 2048 * (2 if "Panda" in env_id else 4)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        ours, peer = (
            contenders.rlcourse(env_id, "ppo", 3 * steps, settings),
            contenders.sb3(env_id, "ppo", steps, settings),
        )
    return env_id, envs, width, f"{ours:,.0f}", f"{peer:,.0f}", f"{ours / peer:.1f}x"


if __name__ == "__main__":
    logging.getLogger("rlcourse").setLevel("WARNING")
    extras.require("robots")
    print(table([("task", "envs", "width", "ours", "SB3", "ours is"), *(compare(*size) for size in SIZES)]))
