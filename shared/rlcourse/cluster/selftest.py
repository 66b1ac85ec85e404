"""What each node of a cluster can do."""

import socket
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from rlcourse.base import extras
from rlcourse.base.errors import Failure
from rlcourse.cluster import session
from rlcourse.cluster.placement import Placement
from rlcourse.envs.making import Environment


class Node(NamedTuple):
    address: str
    cpus: float
    host: str = "-"
    extras: str = "-"
    milliseconds: str = "-"  # for a call and its answer
    problem: str | None = None


def nodes(placement: Placement) -> Iterator[Node]:
    redis = None
    if placement.transport == "redis":
        from rlcourse.cluster.pubsub import Server

        redis = Server.named_by_variables()
    with session.connected(placement.address, cpus=1) as ray:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

        living = [node for node in ray.nodes() if node["Alive"]]
        probes = [
            ray.remote(num_cpus=0, scheduling_strategy=OnNode(node["NodeID"], soft=False))(_Probe).remote()
            for node in living
        ]
        for node, probe in zip(living, probes, strict=True):
            found = Node(node["NodeManagerAddress"], node["Resources"].get("CPU", 0))
            try:
                host, installed = _answer(probe.examine.remote(session.code(), redis))
                start = time.perf_counter()
                for _ in range(10):
                    _answer(probe.echo.remote())
                yield found._replace(
                    host=host, extras=installed, milliseconds=f"{(time.perf_counter() - start) * 100:.1f}"
                )
            except (ray.exceptions.RayError, Failure) as error:
                yield found._replace(problem=str(getattr(error, "cause", error)).strip().splitlines()[-1])
            ray.kill(probe)


def _answer(call: Any) -> Any:
    return session.finished([call.future()], "its answer").pop().result()


class _Probe:
    def examine(self, code: str, redis: Any) -> tuple[str, str]:
        session.require_fit(code, redis)
        envs = Environment.named("CartPole-v1").batch(1, seed=0)  # which needs the compiler and its cache
        envs.close()
        return socket.gethostname(), " ".join(filter(extras.installed, extras.MODULES))

    def echo(self) -> None:
        pass
