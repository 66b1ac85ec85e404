"""The adapter that makes any `torch.nn.Module` a network. Nothing else moves data to a device."""

import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from rlcourse.base import machine, plugins
from rlcourse.base.arrays import Array, State, copy_into
from rlcourse.base.errors import BadInput
from rlcourse.networks import modules, optimizers
from rlcourse.networks.distributions import Distribution, Gaussian
from rlcourse.networks.network import Actor, NetworkSettings, require_finite

CRITIC_ROWS = 2048  # evaluated at a time, which bounds the memory


class TorchNetwork:
    def __init__(
        self,
        shape: tuple[int, ...],
        distribution: Distribution,
        settings: NetworkSettings,
        seed: int,
        device: str,
        critic: bool,
        view: int = 0,
    ) -> None:
        self._settings, self._device, self._critic = settings, device, critic
        # PyTorch would count the host's cores, not a container's. Only a large network gains from all of them.
        torch.set_num_threads(max(1, machine.cores() // (1 if settings.network == "nature" else 2)))
        torch.manual_seed(seed)
        self._whole = _Whole(shape, distribution, settings, critic, view).to(device)
        self._actor = TorchActor(self._whole, device)
        self._parameters = {name: value for name, value in self._whole.module.named_parameters() if value.requires_grad}
        parameters = self._parameters.values()
        rmsprop: Any = optimizers.CENTERED if settings.optimizer == "centered-rmsprop" else {"eps": optimizers.EPSILON}
        self._optimizer = (
            torch.optim.Adam(parameters, eps=optimizers.EPSILON, fused=True)
            if settings.optimizer == "adam"
            else torch.optim.RMSprop(parameters, **rmsprop)
        )

    def actor(self, rows: int) -> "TorchActor":
        return self._actor

    def frozen(self) -> Actor:
        """A copy as it is now, for other threads. Its outputs end with the critic's value."""
        module = self._whole.module
        if isinstance(module, modules.CNN) and self._device == "cpu" and not hasattr(module, "log_std"):
            return module.frozen()
        return SimpleNamespace(forward=TorchActor(copy.deepcopy(self._whole).eval(), self._device).predict)

    def values(self, observations: Array) -> Array:
        values = np.zeros(len(observations), np.float32)
        for start in range(0, len(values) if self._critic else 0, CRITIC_ROWS):
            values[start : start + CRITIC_ROWS] = self._actor.predict(observations[start : start + CRITIC_ROWS])[:, -1]
        return values

    def predict(self, observations: Array) -> tuple[Array, Array]:
        return self._split(self._actor.predict(observations))

    def forward(self, observations: Array) -> tuple[Array, Array]:
        self._result = self._whole.in_mode(training=True)(torch.from_numpy(observations).to(self._device))
        return self._split(self._result.detach().cpu().numpy())

    def _split(self, result: Array) -> tuple[Array, Array]:
        return np.ascontiguousarray(result[:, :-1]), result[:, -1] * np.float32(self._critic)

    def backward(self, output_gradient: Array, value_gradient: Array) -> None:
        gradient = np.column_stack([output_gradient, value_gradient * self._critic]).astype(np.float32)
        self._optimizer.zero_grad()
        self._result.backward(torch.from_numpy(gradient).to(self._device))

    def step(self, learning_rate: float) -> None:
        require_finite(float(nn.utils.clip_grad_norm_(self._parameters.values(), self._settings.max_grad_norm)))
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()

    def weights(self) -> State:
        return {name: tensor.cpu().numpy() for name, tensor in self._whole.module.state_dict().items()}

    def load_weights(self, weights: State) -> None:
        fitting = self.weights()
        copy_into(fitting, weights)
        self._whole.module.load_state_dict({name: torch.from_numpy(array) for name, array in fitting.items()})

    def gradient(self) -> State:
        return {name: each.grad.cpu().numpy() for name, each in self._parameters.items() if each.grad is not None}

    def load_gradient(self, gradient: State) -> None:
        for name, array in gradient.items():
            self._parameters[name].grad = torch.tensor(array, device=self._device).contiguous()

    def optimizer_state(self) -> State:
        state = {"step": np.array(0)}
        for name, parameter in self._parameters.items():
            for key, tensor in self._optimizer.state.get(parameter, {}).items():
                state["step" if key == "step" else f"{key}/{name}"] = tensor.cpu().numpy()
        return state | {"step": state["step"].astype(np.int64)}

    def load_optimizer_state(self, state: State) -> None:
        keys, step = optimizers.MOMENTS[self._settings.optimizer], float(state["step"])
        saved = {
            index: {key: torch.tensor(state[f"{key}/{name}"]).contiguous() for key in keys}
            | {"step": torch.tensor(step)}
            for index, name in enumerate(self._parameters)
            if f"{keys[0]}/{name}" in state  # a parameter that never had a gradient has no moments
        }
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": saved})  # moves them to the device


class TorchActor:
    def __init__(self, whole: "_Whole", device: str) -> None:
        self.whole, self._device = whole, device

    def forward(self, observations: Array) -> Array:
        return np.ascontiguousarray(self.predict(observations)[:, :-1])

    def predict(self, observations: Array) -> Array:
        with torch.no_grad():
            result: Array = (
                self.whole.in_mode(training=False)(torch.from_numpy(observations).to(self._device)).cpu().numpy()
            )
        return result


class _Whole(nn.Module):
    """Flat rows -> [rows, the distribution's outputs and then the value].

    The module inside gives logits or means, and the value. A Gaussian's log std is added here.
    """

    def __init__(
        self, shape: tuple[int, ...], distribution: Distribution, settings: NetworkSettings, critic: bool, view: int
    ) -> None:
        super().__init__()
        self._shape, self._gaussian = shape, isinstance(distribution, Gaussian)
        self._outputs = distribution.num_outputs // (1 + self._gaussian) + 1
        self.module: nn.Module
        if settings.network == "mlp":
            self.module = modules.MLP(shape[0], self._outputs, settings, critic, view)
        elif settings.network in ("cnn", "nature"):
            self.module = modules.CNN(shape, self._outputs, settings)
        else:
            self.module = plugins.load(settings.network)(shape, self._outputs)
        if self._gaussian:
            self.module.log_std = nn.Parameter(torch.full((self._outputs - 1,), settings.log_std_init))

    def in_mode(self, training: bool) -> "_Whole":
        return self if self.training == training else self.train(training)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.module(rows.reshape(-1, *self._shape))
        if getattr(result, "shape", None) != (len(rows), self._outputs):
            raise BadInput(
                f"The network must return one tensor of shape [rows, {self._outputs}]: "
                "the actor's outputs, then the critic's value."
            )
        if not self._gaussian:
            return result
        log_std = self.module.get_parameter("log_std").expand(len(rows), -1)
        return torch.cat([result[:, :-1], log_std, result[:, -1:]], dim=1)
