"""`sweep`."""

import argparse
import shlex

from rlcourse.base import workspace
from rlcourse.base.errors import BadInput
from rlcourse.cli import options, output
from rlcourse.experiments.sweep import sweep


def sweep_command(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    options.add_job_options(parser, "TASK", out="the sweep's folder")
    parser.add_argument("--trials", type=int, metavar="N", help="in all, with those done before; default: 24")
    parser.add_argument("--confirm", type=int, metavar="N", help="fresh seeds for the winner; default: 4")
    parser.add_argument("--search", nargs="+", metavar="NAME", help="the settings to vary; default: all that it can")
    given = options.parse(parser, arguments)
    if len(tasks := given.pop("tasks")) != 1:
        raise BadInput("Name one task.")
    outcome = sweep(tasks[0], **given)
    print("Best:", " ".join(f"{name}={value:g}" for name, value in outcome.found.items()) or "the settings as given")
    print("On fresh seeds,", output.group_summary(outcome.confirmation))
    print(f"To use it: rlcourse train {shlex.join([tasks[0], '--recipe', workspace.shown(outcome.recipe)])}")
