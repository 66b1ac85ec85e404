"""Workers in this process, with the real messages and no Ray. Who answers next is drawn from a seed."""

import numpy as np

from rlcourse.cluster import wire
from rlcourse.cluster.worker import Worker
from rlcourse.engines.on_ray import RayTrainer


class NearCrew:
    def __init__(self, brief, count, speeds=None):
        self.brief, self.workers = brief, [Worker(brief(worker)) for worker in range(count)]
        self.orders, self.bytes, self.doomed, self.log = {}, 0, set(), []
        self.rng, self.speeds = np.random.default_rng(0), np.array(speeds or [1.0] * count)

    def send(self, worker, order):
        assert worker not in self.orders
        self.orders[worker] = wire.encode(order)

    def receive(self):
        busy = list(self.orders)
        worker = int(self.rng.choice(busy, p=self.speeds[busy] / self.speeds[busy].sum()))
        order = self.orders.pop(worker)
        if worker in self.doomed:
            self.doomed.remove(worker)
            self.workers[worker] = Worker(self.brief(worker))
            return worker, None
        reply = wire.encode(self.workers[worker].work(wire.decode(order)))
        self.bytes += len(order) + len(reply)
        self.log = [*self.log[-999:], (worker, wire.decode(reply))]
        return worker, self.log[-1][1]


def without_ray(monkeypatch, speeds=None):
    """Returns a list that gets each crew that is made."""
    crews = []

    def hire(trainer, *_):
        crews.append(NearCrew(trainer._brief, trainer._settings.workers, speeds))
        return crews[-1]

    monkeypatch.setattr(RayTrainer, "_hire", hire)
    monkeypatch.setattr("rlcourse.base.extras.require", lambda _: None)
    return crews
