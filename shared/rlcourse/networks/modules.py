"""Our PyTorch networks. Like a learner's own, each maps observations to [rows, outputs].

The last output is the critic's value; the others are the actor's logits or means.
"""

import itertools
import math

import torch
from torch import nn

from rlcourse.networks.convolution import Convolution, new_convolution
from rlcourse.networks.cpu_convolutions import Convolutions, FrozenCNN
from rlcourse.networks.network import NetworkSettings


class MLP(nn.Module):
    """The compiled network's architecture, for a GPU."""

    def __init__(self, features: int, outputs: int, settings: NetworkSettings, critic: bool, view: int) -> None:
        super().__init__()
        self._own, self._view = features - view, view or features
        self.actor = _tower([self._own, *settings.hidden_sizes, outputs - 1], settings)
        self.critic = _tower([self._view, *settings.hidden_sizes, 1], settings) if critic else None

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        values = (
            self.critic(observations[:, -self._view :]) if self.critic else observations.new_zeros(len(observations), 1)
        )
        return torch.cat([self.actor(observations[:, : self._own]), values], dim=1)


class CNN(nn.Module):
    """Convolutions and some dense layers, shared by the actor and the critic.

    `cnn` is the two small ones of Mnih et al. (2013), and `nature` the three of their 2015 paper.
    It takes frames as bytes [rows, height, width, channels], and scales them on the device.
    """

    def __init__(self, shape: tuple[int, ...], outputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        self._pixels, self.convolutions, self._compiled = settings.pixels, nn.Sequential(), list[Convolution]()
        widths = settings.channels if settings.network == "nature" else (16, 32)
        for filters, (size, stride) in zip(widths, [(8, 4), (4, 2), (3, 1)], strict=False):
            inputs = (0, 1) if self._compiled else self._pixels
            self._compiled.append(new_convolution(shape, size, stride, settings.activation == "relu", inputs))
            self.convolutions.extend([nn.Conv2d(shape[2], filters, size, stride), _activation(settings)])
            shape = (shape[0] - size) // stride + 1, (shape[1] - size) // stride + 1, filters
        sizes = [math.prod(shape), *settings.hidden_sizes]
        self.dense = _tower([*sizes, outputs], settings)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.orthogonal_(layer.weight, gain=0.01 if layer is self.dense[-1] else 2**0.5)
                nn.init.zeros_(layer.bias)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.dense(
            Convolutions.apply(self._compiled, frames, *self.convolutions.parameters())  # the same numbers, sooner
            if frames.is_cpu
            else self.plain_features(frames)
        )
        return outputs

    def plain_features(self, frames: torch.Tensor) -> torch.Tensor:
        zero, one = self._pixels
        features: torch.Tensor = self.convolutions((frames.permute(0, 3, 1, 2).float() - zero) / (one - zero))
        return features.flatten(1)

    def frozen(self) -> FrozenCNN:
        return FrozenCNN(self._compiled, self.parameters())


def _activation(settings: NetworkSettings) -> nn.Module:
    return nn.ReLU() if settings.activation == "relu" else nn.Tanh()


def _tower(sizes: list[int], settings: NetworkSettings) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nn.Linear(inputs, outputs), _activation(settings)]
    return nn.Sequential(*layers[:-1])
