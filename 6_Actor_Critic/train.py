"""Unit 6: A2C on AntBullet and PandaReach. The settings are in each task's folder.

python train.py --help
"""

import rlcourse
from rlcourse.cli import run_unit


def steps(job):
    run = rlcourse.learn(job)  # shared/rlcourse/algorithms/a2c.py
    rlcourse.score(run)  # 100 episodes of the unmodified environment
    rlcourse.export(run)  # a model that Stable-Baselines3 loads
    rlcourse.film(run)  # replay.mp4
    rlcourse.write_card(run)  # README.md, as the Hub shows it
    return run  # published next, if --push or RLCOURSE_PUSH asks for that


if __name__ == "__main__":
    run_unit("unit6", steps)
