"""The five strategies on Ray, over several seeds: a table, and a plot in strategies.png.

./rl python benchmarks/strategies.py [--seeds N] [--workers N] [--address HOST:PORT] [TASK...]
"""

import argparse
import collections
import contextlib
import itertools
import logging
import statistics
import sys
import time

import numpy as np
from matplotlib.figure import Figure

import rlcourse
from rlcourse.cli.output import table
from rlcourse.cluster import session
from rlcourse.cluster.strategies import STRATEGIES

# The mean return of 100 training episodes in a row that counts as a score, and the steps allowed for it.
TASKS = {"cartpole": (475, 500_000), "Acrobot-v1": (-100, 300_000), "lunarlander": (200, 800_000)}
MEASURES = {"seconds": "seconds to the score", "steps": "steps to the score", "bytes_exchanged": "bytes to the score"}


def train(task, strategy, seed, workers):
    """Its totals when it reached the score, or None; and its cost per step. Seconds are at its steady rate."""
    mark, steps = TASKS[task]
    job = rlcourse.plan(task, strategy=strategy, workers=workers, seed=seed, total_timesteps=steps)
    returns, rows = collections.deque(maxlen=100), []
    with contextlib.closing(job.start({})) as trainer:
        for _ in itertools.islice(trainer.updates(), 10, None):  # by when every worker has loaded its kernels
            if not rows or trainer.steps >= rows[-1]["steps"] + 2048:
                rows.append(row := trainer.report() | {"steps": trainer.steps, "seconds": time.perf_counter()})
                returns.extend([row.get("episode_return")] * int(row.get("episodes", 0)))
                if reached := len(returns) == 100 and statistics.mean(returns) >= mark:
                    break
    spent = {
        name: rows[-1][name] - rows[0][name] for name in ("bytes_exchanged", "learner_seconds", "seconds", "steps")
    }
    per_step = {name: total / spent["steps"] for name, total in spent.items() if name != "steps"}
    return rows[-1] | {"seconds": per_step["seconds"] * rows[-1]["steps"]} if reached else None, per_step


def line(task, strategy, runs):
    """A seed that never reached the score counts as infinitely slow."""
    seconds, steps, sent = (statistics.median(row[name] if row else np.inf for row, _ in runs) for name in MEASURES)
    size, learner, wall = (statistics.median(cost[name] for _, cost in runs) for name in runs[0][1])
    reached = f"{sum(row is not None for row, _ in runs)}/{len(runs)}"
    figures = (
        f"{seconds:.1f}",
        f"{steps:,.0f}",
        f"{sent / 1e6:.0f}",
        f"{size:.0f}",
        f"{learner * 1e6:.1f}",
        f"{1 / wall:,.0f}",
    )
    return task, strategy, reached, *figures


def plot(results, tasks):
    figure = Figure(figsize=(11, 2.6 * len(tasks)), layout="constrained")
    for task, row in zip(tasks, figure.subplots(len(tasks), len(MEASURES), squeeze=False, sharey=True), strict=True):
        for (name, label), axes in zip(MEASURES.items(), row, strict=True):
            for place, strategy in enumerate(STRATEGIES):
                found = [reached[name] for reached, _ in results[task, strategy] if reached]
                axes.plot(found, [place] * len(found), "o", alpha=0.7)
            axes.set(title=f"{task}: {label}", yticks=range(len(STRATEGIES)), yticklabels=STRATEGIES, xlim=(0, None))
            axes.grid(axis="x", alpha=0.3)
    figure.suptitle("A dot for each seed that reached the score")
    figure.savefig("strategies.png", dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--address")
    given = parser.parse_args()
    if unknown := set(given.tasks) - set(TASKS):
        parser.error(f"no such task: {', '.join(unknown)}")
    logging.getLogger("rlcourse").setLevel("WARNING")
    tasks, seeds = given.tasks or list(TASKS), range(1, given.seeds + 1)
    with session.connected(given.address, given.workers):
        results = {}
        for task, strategy in itertools.product(tasks, STRATEGIES):
            results[task, strategy] = [train(task, strategy, seed, given.workers) for seed in seeds]
            print(*line(task, strategy, results[task, strategy]), file=sys.stderr, flush=True)
    head = "task", "strategy", "reached", "seconds", "steps", "MB", "bytes/step", "learner us/step", "steps/s"
    print(table([head, *(line(*key, runs) for key, runs in results.items())]))
    plot(results, tasks)
