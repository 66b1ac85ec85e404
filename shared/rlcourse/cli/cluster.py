"""`rayjob` and `selftest`."""

import argparse

from rlcourse.base.errors import BadInput, Failure
from rlcourse.cli import output
from rlcourse.cli.options import add_job_options, add_placement_options, parse
from rlcourse.cluster import rayjob, selftest
from rlcourse.cluster.placement import place
from rlcourse.tasks.planning import plan


def rayjob_command(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_job_options(parser, "TASK --image IMAGE --data-store STORE", out="not used")
    add_placement_options(parser)
    parser.add_argument("--image", help="of the nodes, built from cluster/Dockerfile; default: Coach's")
    parser.add_argument("--claim", metavar="NAME", help="a persistent volume claim to mount at --data-store")
    given = parse(parser, arguments)
    tasks, image, claim = given.pop("tasks"), given.pop("image", None), given.pop("claim", None)
    if len(tasks) != 1 or given.keys() & {"out", "address", "device"}:
        raise BadInput("Name one task, with no --out, --address or --device.")
    job = plan(tasks[0], **{"engine": "ray"} | given)
    if job.engine != "ray" or not (image := image or job.placement.image):
        raise BadInput("A RayJob needs --image, and takes no other engine than ray.")
    print(rayjob.manifest(job.spec, job.folder().name, job.placement, image, claim), end="")


def selftest_command(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    add_placement_options(parser, store=False)
    nodes = list(selftest.nodes(place(**vars(parser.parse_args(arguments)))))
    rows = [(n.address, n.host, f"{n.cpus:g}", n.milliseconds, n.extras, n.problem or "ok") for n in nodes]
    print(output.table([("node", "host", "CPUs", "round trip ms", "extras", "status"), *rows]), flush=True)
    if unfit := sum(bool(node.problem) for node in nodes):
        raise Failure(f"{unfit} of {len(nodes)} nodes cannot work.")
