"""Five ways to share the work. Each has a worker's half, from an order to a reply, and the learner's loop.

PPO and IMPALA send experience, A3C sends gradients, and ASP and EASGD send changes to weights.
Any worker's first order holds all the weights.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rlcourse.algorithms import a2c, impala, ppo
from rlcourse.algorithms.batch import Batch
from rlcourse.algorithms.rollout import Rollout
from rlcourse.base.arrays import State, nested, part
from rlcourse.cluster import rules, settings, wire
from rlcourse.cluster.learner import Learner
from rlcourse.cluster.worker import Worker


def play(worker: Worker, order: State) -> State:
    worker.network.load_weights(part(order, "weights"))
    return wire.packed(next(worker.rollouts))


def synchronous_ppo(learner: Learner) -> Iterator[Batch]:
    """All play the same policy, and their rollouts side by side are one rollout."""

    def rollouts() -> Iterator[Rollout]:
        while learner.has_budget():
            learner.send_weights(*learner.workers)
            replies = dict(learner.receive() for _ in learner.workers)
            shares = [wire.unpacked(replies[worker]) for worker in learner.workers]
            yield Rollout(*(np.concatenate(field, axis=1) for field in zip(*shares, strict=True)))

    return learner.learn(ppo, rollouts())


def asynchronous_impala(learner: Learner) -> Iterator[Batch]:
    """A worker plays on while the learner learns from its last rollout."""

    def rollouts() -> Iterator[Rollout]:
        learner.send_weights(*learner.workers)
        while learner.has_budget():
            worker, reply = learner.receive()
            learner.send_weights(worker)
            yield wire.unpacked(reply)

    return learner.learn(impala, rollouts())


def find_gradient(worker: Worker, order: State) -> State:
    worker.network.load_weights(part(order, "weights"))
    next(worker.updates)  # the next order overwrites this step, so only its gradient counts
    return nested(gradient=worker.network.gradient())


def a3c(learner: Learner) -> Iterator[None]:
    """Mnih et al. (2016): apply each gradient as it arrives, though the weights have moved since."""
    learner.send_weights(*learner.workers)
    while learner.has_budget():
        worker, reply = learner.receive()
        learner.network.load_gradient(part(reply, "gradient"))
        learner.network.step(learner.settings.learning_rate_at(learner.progress))
        learner.send_weights(worker)
        yield


def learn_and_filter(worker: Worker, order: State) -> State:
    network, news = worker.network, part(order, "weights")
    unsent = {name: own - worker.shared[name] for name, own in network.weights().items() if name in worker.shared}
    worker.shared |= news
    network.load_weights(rules.moved(worker.shared, unsent))
    updates, changes = 0, State()
    for _ in itertools.islice(worker.updates, worker.settings.exchange_period):
        updates += 1
        # The bar falls to zero, so that by the end the centre has all that was learned.
        bar = worker.settings.significance * (1 - worker.progress)
        if changes := rules.significant(network.weights(), worker.shared, bar):
            break
    worker.shared = rules.moved(worker.shared, changes)
    return nested(changes=changes) | {"updates": np.array(updates)}


def asp(learner: Learner) -> Iterator[None]:
    """Each worker trains its own copy. The centre adds up their significant changes, and passes them on."""
    clocks, idle = [0 for _ in learner.workers], set[int]()
    unheard = [set[str]() for _ in learner.workers]  # the tensors that others have changed
    learner.send_weights(*learner.workers)
    while learner.has_budget():
        worker, reply = learner.receive()
        centre = rules.moved(learner.network.weights(), changes := part(reply, "changes"))
        learner.network.load_weights(centre)
        clocks[worker] += int(reply["updates"])
        idle.add(worker)
        for other in set(learner.workers) - {worker}:
            unheard[other].update(changes)
        for free in idle & rules.within_staleness(clocks, learner.settings.max_staleness):
            learner.send(free, weights={name: centre[name] for name in unheard[free]})
            unheard[free].clear()
            idle.remove(free)
        yield


def learn_alone(worker: Worker, order: State) -> State:
    network = worker.network
    network.load_weights(rules.moved(network.weights() | part(order, "weights"), part(order, "pull"), sign=-1))
    for _ in itertools.islice(worker.updates, worker.settings.exchange_period):
        pass
    return nested(weights=network.weights())


def easgd(learner: Learner) -> Iterator[None]:
    """Each worker trains its own copy, on an elastic band to the centre. The centre is the model."""
    learner.send_weights(*learner.workers)
    while learner.has_budget():
        worker, reply = learner.receive()
        centre = learner.network.weights()
        pull = rules.elastic_pull(part(reply, "weights"), centre, learner.settings.elasticity / len(learner.workers))
        learner.network.load_weights(rules.moved(centre, pull))
        learner.send(worker, pull=pull)
        yield


class Strategy(NamedTuple):
    settings: type[Any]
    algorithm: Any  # the module whose objective it uses
    duty: Callable[[Worker, State], State]
    loop: Callable[[Learner], Iterator[Batch | None]]


STRATEGIES = {
    "ppo": Strategy(settings.PPO, ppo, play, synchronous_ppo),
    "impala": Strategy(settings.IMPALA, impala, play, asynchronous_impala),
    "a3c": Strategy(settings.Asynchronous, a2c, find_gradient, a3c),
    "asp": Strategy(settings.ASP, a2c, learn_and_filter, asp),
    "easgd": Strategy(settings.EASGD, a2c, learn_alone, easgd),
}
