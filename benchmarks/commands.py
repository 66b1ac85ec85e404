"""How long a user waits for each command, through each interface; and the memory of a run ten times as long.

./rl python benchmarks/commands.py [TASK]

A push goes to the tests' stand-in for the Hub, on loopback.
"""

import contextlib
import logging
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rlcourse
from rlcourse.cli.output import table

ROOT = Path(__file__).resolve().parents[1]
PROGRAMS = {"launcher": [ROOT / "rl"], "installed": [Path(sys.prefix, "bin/rlcourse")]}


def measure(*command):
    """Seconds, and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def through(name, task):
    commands = [
        "--help",
        f"train {task} --no-push --out {name}",
        f"evaluate {name}",
        f"record {name}",
        f"report {name}",
        f"push {name} --repo-id {name} --force",
    ]
    return [measure(*PROGRAMS[name], *command.split())[0] for command in commands]


if __name__ == "__main__":
    task = sys.argv[1] if len(sys.argv) > 1 else "cartpole"
    logging.getLogger("rlcourse").setLevel("WARNING")
    stand_in = runpy.run_path(str(ROOT / "tests/stand_in_hub.py"))
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch), stand_in["Hub"]() as hub:
        os.environ |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": stand_in["TOKEN"]}
        # A child's peak memory starts from its parent's, so this process trains last.
        train = [*PROGRAMS["installed"], "train", task, "--no-push", "--total-timesteps"]
        measure(*train, 1, "--eval-episodes", 1, "--out", "compiled")
        usual = rlcourse.plan(task).settings.total_timesteps
        for times in (1, 10):
            found = measure(*train, times * usual, "--out", f"x{times}")
            print("{:,} steps: {:.1f} s, {:.0f} MB at most".format(times * usual, *found), flush=True)
        print(f"report on that run: {measure(*PROGRAMS['installed'], 'report', 'x10')[0]:.1f} s")
        seconds = {name: through(name, task) for name in PROGRAMS}
        rlcourse.train(task, total_timesteps=1, eval_episodes=1, out="warm")
        seconds["Python"] = [0, timed(rlcourse.train, task, out="api")]
        seconds["Python"] += [timed(step, "api") for step in (rlcourse.evaluate, rlcourse.record, rlcourse.report)]
        seconds["Python"] += [timed(rlcourse.push, "api", "api", force=True)]
        rows = [(name, *(f"{each:.1f}" for each in row)) for name, row in seconds.items()]
        print(table([("seconds", "--help", "train", "evaluate", "record", "report", "push"), *rows]))
