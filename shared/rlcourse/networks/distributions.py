"""How a network's outputs describe a distribution over actions, and its gradient.

Shapes: outputs [rows, size], actions and noise [rows, ...], everything else [rows].
Noise is drawn apart from sampling. With zero noise, `sample` gives the most likely action.
"""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel, large_kernel

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Categorical(NamedTuple):
    """One or more independent choices. The outputs are each choice's logits, side by side."""

    edges: Array  # choice c owns outputs[edges[c]:edges[c + 1]]
    spare: int = 0  # outputs after those, for a loss of another kind

    @property
    def num_outputs(self) -> int:
        return int(self.edges[-1]) + self.spare

    def empty_actions(self, *shape: int) -> Array:
        return np.zeros((*shape, len(self.edges) - 1), np.int64)

    def noise(self, rng: np.random.Generator | None, *shape: int) -> Array:
        size = (*shape, self.edges[-1])
        return -np.log(rng.standard_exponential(size)) if rng else np.zeros(size)

    @kernel
    def sample(self, outputs: Array, noise: Array, actions: Array) -> None:
        """The largest of logit + Gumbel noise is a draw from the softmax."""
        for i in range(len(outputs)):
            for choice in range(len(self.edges) - 1):
                best = first = self.edges[choice]
                for j in range(first + 1, self.edges[choice + 1]):
                    if outputs[i, j] + noise[i, j] > outputs[i, best] + noise[i, best]:
                        best = j
                actions[i, choice] = best - first

    @kernel
    def log_prob(self, outputs: Array, actions: Array) -> Array:
        log_p, total = _softmax(outputs, self.edges)[1], np.zeros(len(outputs))
        for choice in range(len(self.edges) - 1):
            for i in range(len(outputs)):
                total[i] += log_p[self.edges[choice] + actions[i, choice], i]
        return total.astype(np.float32)

    def entropy(self, outputs: Array) -> Array:
        p, log_p = _softmax(outputs, self.edges)
        return np.asarray(-(p * log_p).sum(axis=0))

    @kernel
    def gradient(self, outputs: Array, actions: Array, weights: Array, ent_coef: float) -> Array:
        """The gradient at the outputs of the loss -mean(weights * log_prob + ent_coef * entropy).

        d log_prob / d logit_j = [j is the action] - p_j
        d entropy  / d logit_j = -p_j (log p_j + entropy)
        """
        (p, log_p), rows = _softmax(outputs, self.edges), len(outputs)
        result = np.zeros(outputs.shape, np.float32)
        for choice in range(len(self.edges) - 1):
            first, end, entropy = self.edges[choice], self.edges[choice + 1], np.zeros(rows)
            for j in range(first, end):
                for i in range(rows):
                    entropy[i] -= p[j, i] * log_p[j, i]
            for j in range(first, end):
                for i in range(rows):
                    d_log_prob = (j == first + actions[i, choice]) - p[j, i]
                    d_entropy = -p[j, i] * (log_p[j, i] + entropy[i])
                    result[i, j] = -(weights[i] * d_log_prob + ent_coef * d_entropy) * (1 / rows)
        return result


@large_kernel
def _softmax(logits: Array, edges: Array) -> tuple[Array, Array]:
    """Each option's probability and its log, as [option, row]. The long loops, over rows, are the inner ones."""
    rows = len(logits)
    p, log_p = np.empty((edges[-1], rows), np.float32), np.empty((edges[-1], rows), np.float32)
    for choice in range(len(edges) - 1):
        first, end = edges[choice], edges[choice + 1]
        largest, total = np.full(rows, -np.inf, np.float32), np.zeros(rows, np.float32)
        for j in range(first, end):
            for i in range(rows):
                largest[i] = logits[i, j] if logits[i, j] > largest[i] else largest[i]
        for j in range(first, end):
            for i in range(rows):
                p[j, i] = np.exp(logits[i, j] - largest[i])
                total[i] += p[j, i]
        for i in range(rows):
            largest[i] += np.log(total[i])  # now log(sum(exp(logits)))
        for j in range(first, end):
            for i in range(rows):
                p[j, i], log_p[j, i] = p[j, i] / total[i], logits[i, j] - largest[i]
    return p, log_p


class Gaussian(NamedTuple):
    """Independent normal variables. The outputs are their means, then their log stds."""

    dimensions: int

    @property
    def num_outputs(self) -> int:
        return 2 * self.dimensions

    def empty_actions(self, *shape: int) -> Array:
        return np.zeros((*shape, self.dimensions), np.float32)

    def noise(self, rng: np.random.Generator | None, *shape: int) -> Array:
        size = (*shape, self.dimensions)
        return rng.standard_normal(size) if rng else np.zeros(size)

    @kernel
    def sample(self, outputs: Array, noise: Array, actions: Array) -> None:
        for i in range(len(outputs)):
            for j in range(self.dimensions):
                actions[i, j] = outputs[i, j] + math.exp(outputs[i, self.dimensions + j]) * noise[i, j]

    @kernel
    def log_prob(self, outputs: Array, actions: Array) -> Array:
        result = np.empty(len(outputs), np.float32)
        for i in range(len(outputs)):
            total = 0.0
            for j in range(self.dimensions):
                log_std = outputs[i, self.dimensions + j]
                z = (actions[i, j] - outputs[i, j]) * math.exp(-log_std)
                total -= 0.5 * z * z + log_std + HALF_LOG_2PI
            result[i] = total
        return result

    def entropy(self, outputs: Array) -> Array:
        return np.asarray((outputs[:, self.dimensions :] + 0.5 + HALF_LOG_2PI).sum(axis=1))

    @kernel
    def gradient(self, outputs: Array, actions: Array, weights: Array, ent_coef: float) -> Array:
        """The gradient at the outputs of the loss -mean(weights * log_prob + ent_coef * entropy).

        With z = (action - mean) / std:  d log_prob / d mean = z / std,
        d log_prob / d log std = z^2 - 1,  and d entropy / d log std = 1.
        """
        result = np.empty(outputs.shape, np.float32)
        for i in range(len(outputs)):
            for j in range(self.dimensions):
                precision = math.exp(-outputs[i, self.dimensions + j])
                z = (actions[i, j] - outputs[i, j]) * precision
                result[i, j] = -weights[i] * z * precision / len(outputs)
                result[i, self.dimensions + j] = -(weights[i] * (z * z - 1) + ent_coef) / len(outputs)
        return result


Distribution = Categorical | Gaussian


def distribution_for(space: spaces.Space, spare: int = 0) -> Distribution:
    if isinstance(space, spaces.Discrete):
        return Categorical(np.array([0, space.n]), spare)
    if isinstance(space, spaces.MultiDiscrete):
        return Categorical(np.cumsum([0, *space.nvec.flat]), spare)
    return Gaussian(spaces.flatdim(space))
