"""The default network: two compiled MLPs, an actor and a critic, under one optimiser."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from rlcourse.base import machine
from rlcourse.base.arrays import Array, State, aligned_zeros, copy_into, nested
from rlcourse.base.jit import bound
from rlcourse.networks import optimizers, second_core
from rlcourse.networks.distributions import Distribution, Gaussian
from rlcourse.networks.mlp import MLP, layer_of
from rlcourse.networks.network import NetworkSettings, require_finite
from rlcourse.networks.second_core import BACKWARD, FORWARD, HELP, STEP, Desk

WORK_FOR_TWO_CORES = 1e6  # multiplications since the last rollout; a shorter update is over before help comes
CRITIC_ROWS = 256  # evaluated at a time, so that the activations stay in the cache


class Slots(NamedTuple):
    """Views of the towers' memory, for one number of rows."""

    inputs: Array
    critic_inputs: Array
    outputs: Array
    values: Array
    output_gradient: Array
    value_gradient: Array


class CompiledNetwork:
    def __init__(
        self, features: int, distribution: Distribution, settings: NetworkSettings, critic: bool, view: int = 0
    ) -> None:
        self._settings, self._has_critic, self._features, self._view = settings, critic, features, view
        self._log_stds = distribution.dimensions if isinstance(distribution, Gaussian) else 0
        self._sizes = {"actor": np.array([features, *settings.hidden_sizes, distribution.num_outputs])}
        if critic:
            self._sizes["critic"] = np.array([view or features, *settings.hidden_sizes, 1])
        counts = [sum((a + 1) * b for a, b in itertools.pairwise(sizes)) for sizes in self._sizes.values()]
        self._length = _whole_cache_lines(max(counts))
        self._parameters, self._gradient = (aligned_zeros(len(counts), self._length) for _ in range(2))
        self._moments = aligned_zeros(len(counts), len(optimizers.MOMENTS[settings.optimizer]), self._length)
        self._squares, self._updates, self._capacity = np.zeros(2), 0, 0
        self._helped, self._slots = False, dict[int, Slots]()
        self._work, self._work_for_two = 0, WORK_FOR_TWO_CORES if machine.cores() > 1 and critic else math.inf
        self._reserve(CRITIC_ROWS)

    def actor(self, rows: int) -> MLP:
        self._reserve(rows)
        self._work = 0
        return self._desk.towers[0]

    def values(self, observations: Array) -> Array:
        """Each core takes half of the rows, a batch at a time."""
        values = np.zeros(len(observations), np.float32)
        batches = math.ceil(len(values) / (2 * CRITIC_ROWS))
        for batch in range(batches * self._has_critic):
            start, end = len(values) * batch // batches, len(values) * (batch + 1) // batches
            seen, rows = observations[start:end, -(self._view or self._features) :], (end - start + 1) // 2
            (first_in, first_out), (second_in, second_out) = self._halves
            first_in[:rows], second_in[:rows] = seen[:rows], seen[-rows:]
            self._attend(self._two_critics, FORWARD, rows, 0.0, 0, 0.0)
            values[start : start + rows], values[end - rows : end] = first_out[:rows], second_out[:rows]
        return values

    def forward(self, observations: Array) -> tuple[Array, Array]:
        if observations.shape[1:] != (self._features + self._view,):
            raise ValueError(f"observations must have the shape [rows, {self._features + self._view}]")
        rows = len(observations)
        self._latest = slots = self._slots.get(rows) or self._new_slots(rows)
        slots.inputs[...] = observations[:, : self._features] if self._view else observations
        if self._has_critic:
            slots.critic_inputs[...] = observations[:, self._features :] if self._view else observations
        self._work += rows * self._length
        if self._work > self._work_for_two and not self._helped:
            self._helped = True
            second_core.helpers.submit(self._help, self._attend)  # which is compiled in this thread
        self._attend(self._desk, FORWARD, rows, 0.0, 0, 0.0)
        return slots.outputs, slots.values

    predict = forward

    def backward(self, output_gradient: Array, value_gradient: Array) -> None:
        slots = self._latest
        if output_gradient.shape != slots.outputs.shape or value_gradient.shape != slots.values.shape:
            raise ValueError("the gradients must have the shapes of forward's results")
        slots.output_gradient[...], slots.value_gradient[...] = output_gradient, value_gradient
        self._attend(self._desk, BACKWARD, len(value_gradient), 0.0, 0, 0.0)

    def step(self, learning_rate: float) -> None:
        require_finite(norm := math.sqrt(sum(self._squares.tolist())))
        self._updates += 1
        scale = min(1.0, self._settings.max_grad_norm / (norm + 1e-6))
        self._attend(self._desk, STEP, 0, scale, self._updates, learning_rate)

    def weights(self) -> State:
        return self._named(self._parameters)

    def load_weights(self, weights: State) -> None:
        copy_into(self.weights(), weights)

    def gradient(self) -> State:
        return self._named(self._gradient)

    def load_gradient(self, gradient: State) -> None:
        copy_into(self.gradient(), gradient)
        self._squares[: len(self._gradient)] = np.einsum("ij,ij->i", self._gradient, self._gradient)

    def optimizer_state(self) -> State:
        names = optimizers.MOMENTS[self._settings.optimizer]
        moments = {name: self._named(moment) for name, moment in zip(names, self._moments.swapaxes(0, 1), strict=True)}
        return nested(**moments) | {"step": np.array(self._updates)}

    def load_optimizer_state(self, state: State) -> None:
        copy_into(self.optimizer_state(), state)
        self._updates = int(state["step"])

    def _named(self, flat: Array) -> State:
        """Views into a flat vector for each tower, named and shaped like the parameters of `modules.MLP`."""
        views = {}
        for (tower, sizes), values in zip(self._sizes.items(), flat, strict=True):
            for index in range(len(sizes) - 1):
                layer = layer_of(values, sizes, index)
                if tower == "actor" and index == len(sizes) - 2 and self._log_stds:
                    layer, views["log_std"] = layer[:, : self._log_stds], layer[-1, self._log_stds :]
                views[f"{tower}.{2 * index}.weight"], views[f"{tower}.{2 * index}.bias"] = (layer[:-1].T, layer[-1])
        return views

    @functools.cached_property
    def _attend(self) -> Any:
        return bound(second_core.attend, self._desk, HELP, 0, 0.0, 0, 0.0)

    def _help(self, attend: Any) -> None:
        attend(self._desk, HELP, 0, 0.0, 0, 0.0)
        self._helped = False

    def _new_slots(self, rows: int) -> Slots:
        self._reserve(rows)
        actor, critic = self._desk.towers
        values, at_values = np.zeros((2, rows), np.float32)
        if self._has_critic:
            values, at_values = critic.outputs(rows)[:, 0], critic.output_gradient(rows)[:, 0]
        slots = Slots(
            actor.inbox(rows), critic.inbox(rows), actor.outputs(rows), values, actor.output_gradient(rows), at_values
        )
        self._slots = dict(list(self._slots.items())[-3:]) | {rows: slots}
        return slots

    def _reserve(self, rows: int) -> None:
        if rows > self._capacity:
            towers = [self._tower(index, sizes, rows) for index, sizes in enumerate(self._sizes.values())]
            optimizer = list(optimizers.MOMENTS).index(self._settings.optimizer)
            state = self._moments, self._squares, np.zeros(3, np.int64), np.zeros(3)
            self._desk = Desk((towers[0], towers[-1]), self._has_critic, optimizer, *state)
            self._capacity, self._slots = rows, {}
            critics = self._tower(len(towers) - 1, towers[-1].sizes, CRITIC_ROWS), towers[-1]
            self._two_critics = self._desk._replace(towers=critics)
            self._halves = [(each.inbox(CRITIC_ROWS), each.outputs(CRITIC_ROWS)[:, 0]) for each in critics]

    def _tower(self, index: int, sizes: Array, rows: int) -> MLP:
        # The rows' spacing is odd, in cache lines, so that they do not compete for the same few places there.
        length = _whole_cache_lines(int(sizes.max()) * max(rows, int(sizes[1:].max()))) | 16
        memory, relu = aligned_zeros(len(sizes) + 4, length), self._settings.activation == "relu"
        return MLP(sizes, relu, 0 if index else self._log_stds, self._parameters[index], self._gradient[index], memory)


def _whole_cache_lines(floats: int) -> int:
    return math.ceil(floats / 16) * 16


def initialize(weights: State, settings: NetworkSettings, rng: np.random.Generator) -> State:
    """Orthogonal weights, small at the actor's end so that the first policy is near uniform."""
    last = 2 * len(settings.hidden_sizes)
    gains = {f"actor.{last}.weight": 0.01, f"critic.{last}.weight": 1.0}
    fresh = {}
    for name in sorted(weights):
        shape = weights[name].shape
        if name.endswith("weight"):
            q, r = np.linalg.qr(rng.standard_normal((max(shape), min(shape))))
            q *= np.sign(np.diag(r)) * gains.get(name, math.sqrt(2))
            fresh[name] = q if shape[0] >= shape[1] else q.T
        else:
            fresh[name] = np.full(shape, settings.log_std_init if name == "log_std" else 0.0)
    return fresh
