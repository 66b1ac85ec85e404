"""Unit 3: DQN on Space Invaders. The settings are in spaceinvaders.toml.

python train.py --help
"""

import rlcourse
from rlcourse.cli import run_unit


def steps(job):
    run = rlcourse.learn(job)  # shared/rlcourse/algorithms/dqn.py
    rlcourse.score(run)  # whole games, on raw reward
    rlcourse.export(run)  # a model that Stable-Baselines3 loads
    rlcourse.film(run)  # replay.mp4
    rlcourse.write_card(run)  # README.md, as the Hub shows it
    return run  # published next, if --push or RLCOURSE_PUSH asks for that


if __name__ == "__main__":
    run_unit("unit3", steps)
