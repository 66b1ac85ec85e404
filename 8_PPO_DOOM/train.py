"""Unit 8.2: PPO on Doom, from pixels. The settings are in doom.toml.

python train.py --help
"""

import rlcourse
from rlcourse.cli import run_unit


def steps(job):
    run = rlcourse.learn(job)  # shared/rlcourse/algorithms/ppo.py, on networks/modules.py's CNN
    rlcourse.score(run)  # 100 episodes, on the unshaped score
    rlcourse.export(run)  # an experiment that Sample Factory plays
    rlcourse.film(run)  # replay.mp4
    rlcourse.write_card(run)  # README.md, as the Hub shows it
    return run  # published next, if --push or RLCOURSE_PUSH asks for that


if __name__ == "__main__":
    run_unit("unit8_2", steps)
