"""The rules by which workers and the learner share what they know. V-trace is in `algorithms/impala.py`."""

import numpy as np

from rlcourse.base.arrays import Array, State


def significant(weights: State, shared: State, threshold: float) -> State:
    """ASP's filter (Hsieh et al., 2017): the changes since `shared` that are large beside their tensor."""
    changes = {name: weights[name] - shared[name] for name in weights}
    return {name: change for name, change in changes.items() if _size(change) > threshold * _size(weights[name])}


def within_staleness(clocks: list[int], bound: int) -> set[int]:
    """The workers that may go on: those at most `bound` updates ahead of the slowest."""
    return {worker for worker, clock in enumerate(clocks) if clock - min(clocks) <= bound}


def elastic_pull(worker: State, centre: State, rate: float) -> State:
    """EASGD (Zhang et al., 2015): the centre adds this and the worker subtracts it, so their sum is kept."""
    return {name: rate * (worker[name] - centre[name]) for name in centre}


def moved(weights: State, changes: State, sign: int = 1) -> State:
    return weights | {name: weights[name] + sign * change for name, change in changes.items()}


def as_sums(statistics: Array) -> Array:
    """A normaliser's mean, variance and count, as sums. What several workers saw can then be added up."""
    mean, variance, count = statistics
    return np.array([count * mean, count * (variance + mean**2), count])


def from_sums(sums: Array) -> Array:
    total, squares, count = sums
    return np.array([total / count, np.maximum(squares / count - (total / count) ** 2, 0), count])


def _size(tensor: Array) -> float:
    return float(np.linalg.norm(tensor))
