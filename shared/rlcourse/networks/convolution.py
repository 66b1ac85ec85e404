"""A convolution with its activation, and its backpropagation, compiled.

A convolution is a dense layer that is applied to each window of an image. An image is a flat row, in the
order [height, width, channels], and weights are [window + 1, filters] with the bias last, as in `mlp.py`.
"""

from typing import NamedTuple

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import borrowed, vector_kernel
from rlcourse.networks.matmul import Windows, as_matrix, matmul
from rlcourse.networks.mlp import activate, times_slope


class Convolution(NamedTuple):
    corners: Array  # where each window begins in the image
    offsets: Array  # of a window's numbers from its corner
    run: int  # of those numbers that lie side by side
    relu: bool  # else tanh
    zero: float  # the inputs that count as 0 and as 1
    one: float

    @vector_kernel
    def forward(self, images: Array, weights: Array, outputs: Array) -> None:
        image = np.empty(images.shape[1], np.float32)
        self, images, weights, outputs = borrowed((self, images, weights, outputs))
        for n in range(len(images)):
            self.scale(images[n], image)
            out = as_matrix(outputs[n], len(self.corners), weights.shape[1])
            matmul(Windows(image, self.corners, self.offsets), weights[:-1], out, weights[-1:])
            activate(outputs[n], self.relu)

    @vector_kernel
    def backward(self, images: Array, outputs: Array, at_outputs: Array, at_weights: Array) -> None:
        """Take `at_outputs` back through the activation, in place, and add to the gradient at the weights."""
        image, at_biases = np.empty(images.shape[1], np.float32), np.zeros(outputs.shape[1], np.float32)
        self, images, outputs, at_outputs, at_weights = borrowed((self, images, outputs, at_outputs, at_weights))
        for n in range(len(images)):
            self.scale(images[n], image)
            times_slope(at_outputs[n], outputs[n], self.relu)
            above = as_matrix(at_outputs[n], len(self.corners), at_weights.shape[1])
            matmul(Windows(image, self.offsets, self.corners), above, at_weights[:-1], at_weights[:-1])
            _add(at_outputs[n], at_biases)
        for start in range(0, len(at_biases), at_weights.shape[1]):
            _add(at_biases[start:], at_weights[-1])

    @vector_kernel
    def spread(self, at_outputs: Array, transposed_weights: Array, at_images: Array) -> None:
        """After `backward`: add to the gradient at the images, where each window owns its own numbers' share."""
        at_windows = np.empty((len(self.corners), len(self.offsets)), np.float32)
        self, at_outputs, at_images = borrowed((self, at_outputs, at_images))
        for n in range(len(at_images)):
            above = as_matrix(at_outputs[n], len(self.corners), len(transposed_weights))
            matmul(above, transposed_weights, at_windows, at_windows[:0])
            for window, corner in enumerate(self.corners):
                for first in range(0, len(self.offsets), self.run):
                    start = corner + self.offsets[first]
                    for j in range(self.run):
                        at_images[n, np.uintp(start + j)] += at_windows[window, np.uintp(first + j)]

    @vector_kernel
    def scale(self, numbers: Array, image: Array) -> None:
        zero, factor = np.float32(self.zero), np.float32(1 / (self.one - self.zero))
        for i in range(len(image)):
            image[i] = (np.float32(numbers[i]) - zero) * factor


def new_convolution(
    shape: tuple[int, ...], size: int, stride: int, relu: bool, inputs: tuple[float, float] = (0, 1)
) -> Convolution:
    """For images of `shape`, and square windows that are `stride` apart."""
    places = np.arange(np.prod(shape)).reshape(shape)
    corners = places[: shape[0] - size + 1 : stride, : shape[1] - size + 1 : stride, 0]
    return Convolution(corners.flatten(), places[:size, :size].flatten(), size * shape[2], relu, *map(float, inputs))


@vector_kernel
def _add(numbers: Array, totals: Array) -> None:
    for i in range(len(totals)):
        totals[i] += numbers[i]
