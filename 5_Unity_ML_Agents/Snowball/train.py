"""Unit 5: SnowballTarget. The settings are in SnowballTarget.yaml and snowball.toml.

python train.py --help
"""

import rlcourse
from rlcourse.cli import run_unit


def steps(job):
    run = rlcourse.learn(job)  # ML-Agents on Unity's player, or our own PPO in the arena
    rlcourse.score(run)  # 100 episodes, beside random play
    rlcourse.export(run)  # an ONNX file in ML-Agents' format
    rlcourse.film(run)  # replay.mp4
    rlcourse.write_card(run)  # README.md, as the Hub shows it
    return run  # published next, if --push or RLCOURSE_PUSH asks for that


if __name__ == "__main__":
    run_unit("snowball", steps)
