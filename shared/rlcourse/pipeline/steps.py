"""All the steps, in order. Each skips what the run folder already holds."""

from typing import Any

from rlcourse.pipeline.exporting import export, exported_names
from rlcourse.pipeline.publishing import write_card
from rlcourse.pipeline.replay import film
from rlcourse.pipeline.scoring import score
from rlcourse.pipeline.training import learn
from rlcourse.runs.folder import Run
from rlcourse.tasks.job import Job
from rlcourse.tasks.planning import plan


def complete(job: Job) -> Run:
    run = learn(job)
    score(run)
    export(run)
    film(run)
    write_card(run)
    return run


def keep(job: Job, run: Run) -> Run:
    """Copy all that the run folder holds to the job's data store, if it has one."""
    if store := job.store(run):
        store.keep(exported_names(job))
    return run


def train(task: str, **options: Any) -> Run:
    """Train, score and film an agent, and write its card. `options` are those of `plan`."""
    job = plan(task, **options)
    return keep(job, complete(job))
