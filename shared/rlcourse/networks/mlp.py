"""A multilayer perceptron and its backpropagation, compiled."""

from typing import NamedTuple

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel, vector_kernel
from rlcourse.networks.matmul import as_matrix, matmul
from rlcourse.networks.transposing import transpose

FEW = 8
ZERO, ONE = np.float32(0), np.float32(1)


class MLP(NamedTuple):
    sizes: Array  # widths, from the input to the output
    relu: bool  # else tanh
    constant_outputs: int  # the last outputs that are a bias alone, such as a Gaussian's log std
    parameters: Array  # flat: each layer's weights [inputs, outputs], then its bias
    derivatives: Array  # of the loss, laid out like the parameters
    memory: Array  # a row for each layer's activations, then three of scratch, the inbox and the output gradient

    @kernel
    def forward(self, inputs: Array) -> Array:
        """[rows, inputs or more] -> [rows, outputs]. The result lives in `memory`, until the next call."""
        layers = len(self.sizes) - 1
        for layer in range(layers):
            if len(inputs) * self.sizes[layer + 1] > self.memory.shape[1]:
                raise ValueError("more rows than there is memory for")
            weights = layer_of(self.parameters, self.sizes, layer)
            outputs = as_matrix(self.memory[layer], len(inputs), self.sizes[layer + 1])
            matmul(inputs, weights[:-1], outputs, weights[-1:])
            if layer < layers - 1:
                activate(self.memory[layer, : outputs.size], self.relu)
            inputs = outputs
        return inputs

    @kernel
    def inbox(self, rows: int) -> Array:
        """A place for inputs, which another thread can find."""
        return as_matrix(self.memory[-2], rows, self.sizes[0])

    @kernel
    def output_gradient(self, rows: int) -> Array:
        return as_matrix(self.memory[-1], rows, self.sizes[-1])

    def outputs(self, rows: int) -> Array:
        """What the last `forward` returned."""
        return self.memory[len(self.sizes) - 2, : rows * self.sizes[-1]].reshape(rows, -1)

    @kernel
    def backward(self, inputs: Array, output_gradient: Array) -> None:
        """Fill `derivatives` from the gradient at the outputs of the last `forward(inputs)`."""
        layers, rows = len(self.sizes) - 1, len(inputs)
        above, no_bias = output_gradient, output_gradient[:0]
        for layer in range(layers - 1, -1, -1):
            width = self.sizes[layer]
            below = as_matrix(self.memory[layer - 1], rows, width) if layer else inputs
            gradient = layer_of(self.derivatives, self.sizes, layer)
            if above.shape[1] <= FEW:  # a result this narrow would leave most vector lanes empty
                flipped = as_matrix(self.memory[layers + 2], above.shape[1], width)
                matmul(above.T, below, flipped, no_bias)
                transpose(flipped, gradient[:-1])
            else:
                matmul(below.T, above, gradient[:-1], no_bias)
            _sum_rows(above, gradient[-1])
            if layer == layers - 1:
                gradient[:-1, above.shape[1] - self.constant_outputs :] = ZERO
            if layer:
                transposed = as_matrix(self.memory[layers + 2], above.shape[1], width)
                transpose(layer_of(self.parameters, self.sizes, layer)[:-1], transposed)
                scratch = self.memory[layers + layer % 2, : below.size]
                matmul(above, transposed, as_matrix(scratch, rows, width), no_bias)
                times_slope(scratch, self.memory[layer - 1], self.relu)
                above = as_matrix(scratch, rows, width)


@kernel
def layer_of(flat: Array, sizes: Array, layer: int) -> Array:
    """One layer of the flat parameters as [inputs + 1, outputs]: the last row is the bias."""
    start = 0
    for earlier in range(layer):
        start += (sizes[earlier] + 1) * sizes[earlier + 1]
    return as_matrix(flat[start:], sizes[layer] + 1, sizes[layer + 1])


@vector_kernel
def activate(values: Array, relu: bool) -> None:
    for i in range(len(values) * relu):
        values[i] *= ONE if values[i] > ZERO else ZERO
    for i in range(len(values) * (not relu)):
        values[i] = _tanh(values[i])


@vector_kernel
def times_slope(gradient: Array, activations: Array, relu: bool) -> None:
    """The chain rule through an activation, whose slope follows from its own output."""
    for i in range(len(gradient)):
        output = activations[i]
        gradient[i] *= (ONE if output > ZERO else ZERO) if relu else ONE - output * output


# A rational function fitted to tanh on [-9, 9], within 2e-8. Unlike the C library's, it vectorises.
_LIMIT = np.float32(9)
_P = tuple(np.array([1.338031439e-1, 3.494754515e-3, 2.059601731e-5, 1.333795914e-8], np.float32))
_Q = tuple(np.array([4.671363181e-1, 2.587377753e-2, 3.284298126e-4, 7.769419252e-7], np.float32))


@vector_kernel
def _tanh(x: np.float32) -> np.float32:
    x = _LIMIT if x > _LIMIT else -_LIMIT if x < -_LIMIT else x
    z = x * x
    numerator = ONE + z * (_P[0] + z * (_P[1] + z * (_P[2] + z * _P[3])))
    denominator = ONE + z * (_Q[0] + z * (_Q[1] + z * (_Q[2] + z * _Q[3])))
    return np.float32(x * numerator / denominator)


@vector_kernel
def _sum_rows(matrix: Array, total: Array) -> None:
    total[:] = ZERO
    for i in range(0, len(matrix) - 3, 4):  # four at a time, since each store waits for the one before
        for j in range(matrix.shape[1]):
            total[j] += matrix[i, j] + matrix[i + 1, j] + matrix[i + 2, j] + matrix[i + 3, j]
    for i in range(len(matrix) // 4 * 4, len(matrix)):
        for j in range(matrix.shape[1]):
            total[j] += matrix[i, j]
