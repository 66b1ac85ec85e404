"""The compiled convolutions as one step of PyTorch's autograd. On a CPU, its own are slow with so few channels."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from rlcourse.base import machine
from rlcourse.base.arrays import Array
from rlcourse.networks.convolution import Convolution
from rlcourse.networks.mlp import MLP

ROWS_PER_THREAD = 4  # fewer are done before another thread wakes
_helpers = ThreadPoolExecutor(machine.cores())


class Convolutions(torch.autograd.Function):
    """(layers, frames, each layer's weight and bias) -> what PyTorch's layers would give, flattened."""

    @staticmethod
    def forward(context: Any, layers: list[Convolution], frames: torch.Tensor, *parameters: torch.Tensor) -> Any:
        weights = _as_dense(parameters)
        images = _images(layers, weights, frames.numpy())
        _shared_out(lambda rows: _convolve(layers, weights, [image[rows] for image in images]), len(frames))
        context.saved = layers, weights, images, [weight.shape for weight in parameters[::2]]
        return torch.from_numpy(_transposed(images[-1], weights[-1].shape[1]))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        layers, weights, images, shapes = context.saved

        def work(rows: slice) -> list[Array]:
            at_weights = [np.zeros_like(own) for own in weights]
            above = _transposed(gradient.numpy()[rows], len(layers[-1].corners))
            for index, layer in reversed(list(enumerate(layers))):
                layer.backward(images[index][rows], images[index + 1][rows], above, at_weights[index])
                if index:
                    below = np.zeros_like(images[index][rows])
                    layer.spread(above, weights[index][:-1].T.copy(), below)
                    above = below
            return at_weights

        found = []
        for (filters, channels, *window), *shares in zip(shapes, *_shared_out(work, len(gradient)), strict=True):
            total = np.sum(shares, axis=0)
            found += [total[:-1].reshape(*window, channels, filters).transpose(3, 2, 0, 1).copy(), total[-1]]
        return None, None, *map(torch.from_numpy, found)


class FrozenCNN:
    """A copy that cannot learn, for any thread. For a few rows, a call to PyTorch costs more than the arithmetic."""

    def __init__(self, layers: list[Convolution], parameters: Iterable[torch.Tensor]) -> None:
        weights = _as_dense(parameters)
        self._layers, self._weights, dense = layers, weights[: len(layers)], weights[len(layers) :]
        by_channel = dense[0][:-1].reshape(self._weights[-1].shape[1], len(layers[-1].corners), -1)
        dense[0][:-1] = by_channel.swapaxes(0, 1).reshape(len(dense[0]) - 1, -1)
        self._sizes = np.array([len(dense[0]) - 1, *(layer.shape[1] for layer in dense)])
        self._parameters = np.concatenate(dense, axis=None)

    def forward(self, observations: Array) -> Array:
        _convolve(self._layers, self._weights, images := _images(self._layers, self._weights, observations))
        memory = np.empty((len(self._sizes), len(observations) * max(self._sizes[1:])), np.float32)
        return MLP(self._sizes, self._layers[0].relu, 0, self._parameters, self._parameters, memory).forward(images[-1])


def _as_dense(parameters: Iterable[torch.Tensor]) -> list[Array]:
    """Each of PyTorch's weights [outputs, channels, ...] with the bias that follows it, as [inputs + 1, outputs]."""
    arrays = [parameter.detach().numpy() for parameter in parameters]
    return [
        np.ascontiguousarray(np.vstack([np.moveaxis(weight, [1, 0], [-2, -1]).reshape(-1, len(bias)), bias]))
        for weight, bias in zip(arrays[::2], arrays[1::2], strict=True)
    ]


def _images(layers: list[Convolution], weights: list[Array], frames: Array) -> list[Array]:
    """The frames as flat rows, and room for what each layer makes of them."""
    sizes = (len(layer.corners) * own.shape[1] for layer, own in zip(layers, weights, strict=True))
    rows = np.ascontiguousarray(frames).reshape(len(frames), -1)
    return [rows, *(np.empty((len(frames), size), np.float32) for size in sizes)]


def _convolve(layers: list[Convolution], weights: list[Array], images: list[Array]) -> None:
    for index, layer in enumerate(layers):
        layer.forward(images[index], weights[index], images[index + 1])


def _transposed(rows: Array, columns: int) -> Array:
    """Each row, read as a matrix. PyTorch flattens an image channel by channel, and the kernels pixel by pixel."""
    return rows.reshape(len(rows), -1, columns).transpose(0, 2, 1).copy().reshape(len(rows), -1)


def _shared_out(work: Callable[[slice], Any], rows: int) -> list[Any]:
    """Call `work` on a share of the rows in each of as many threads as PyTorch may use."""
    count = max(1, min(torch.get_num_threads(), rows // ROWS_PER_THREAD))
    own, *others = (slice(rows * share // count, rows * (share + 1) // count) for share in range(count))
    started = [_helpers.submit(work, share) for share in others]
    return [work(own), *(each.result() for each in started)]
