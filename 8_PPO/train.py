"""Unit 8: PPO on LunarLander. The settings are in lunarlander.toml.

python train.py --help
"""

import rlcourse
from rlcourse.cli import run_unit


def steps(job):
    run = rlcourse.learn(job)  # shared/rlcourse/algorithms/ppo.py
    rlcourse.score(run)  # 100 episodes that training never saw
    rlcourse.film(run)  # replay.mp4
    rlcourse.write_card(run)  # README.md, as the Hub shows it
    return run  # published next, if --push or RLCOURSE_PUSH asks for that


if __name__ == "__main__":
    run_unit("unit8", steps)
