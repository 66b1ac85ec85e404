"""Four of Gymnasium's classic control games, compiled. Scores still come from Gymnasium's own."""

import math
from typing import NamedTuple

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel
from rlcourse.envs.twister import uniform

Four = tuple[float, float, float, float]


class CartPole(NamedTuple):
    """Push a cart left (0) or right (1) to keep a pole upright (Barto, Sutton & Anderson, 1983)."""

    state_size: int = 4  # position, velocity, angle, spin
    features: int = 4
    gravity: float = 9.8
    cart_mass: float = 1.0
    pole_mass: float = 0.1
    half_length: float = 0.5
    force: float = 10.0
    tick: float = 0.02

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        for i in range(4):
            state[i] = uniform(stream, -0.05, 0.05)

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        velocity, angle, spin = state[1], state[2], state[3]
        sine, cosine = math.sin(angle), math.cos(angle)
        mass, lever = self.pole_mass + self.cart_mass, self.pole_mass * self.half_length
        push = ((self.force if action[0] == 1 else -self.force) + lever * spin**2 * sine) / mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cosine**2 / mass)
        spin_change = (self.gravity * sine - cosine * push) / inertia
        state[0] += self.tick * velocity
        state[1] += self.tick * (push - lever * spin_change * cosine / mass)
        state[2] += self.tick * spin
        state[3] += self.tick * spin_change
        return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > math.radians(12)

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        for i in range(4):
            observation[i] = state[i]


class Pendulum(NamedTuple):
    """Swing a weak motor's pendulum up and hold it there. Its mass and length are 1."""

    state_size: int = 2  # angle from upright, spin
    features: int = 3
    gravity: float = 10.0
    max_torque: float = 2.0
    max_spin: float = 8.0
    tick: float = 0.05

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        state[0] = uniform(stream, -math.pi, math.pi)
        state[1] = uniform(stream, -1.0, 1.0)

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        angle, spin = state[0], state[1]
        torque = min(max(action[0], -self.max_torque), self.max_torque)
        reward = -(_wrapped(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin += (1.5 * self.gravity * math.sin(angle) + 3 * torque) * self.tick
        state[1] = min(max(spin, -self.max_spin), self.max_spin)
        state[0] += state[1] * self.tick
        return reward, False

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        observation[0], observation[1], observation[2] = math.cos(state[0]), math.sin(state[0]), state[1]


class Acrobot(NamedTuple):
    """Swing two hanging links above a line, with a motor between them (Sutton, 1996). Masses and lengths are 1."""

    state_size: int = 4  # the two angles, and their spins
    features: int = 6
    gravity: float = 9.8
    tick: float = 0.2

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        for i in range(4):
            state[i] = uniform(stream, -0.1, 0.1)

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        slope = mean = (0.0, 0.0, 0.0, 0.0)
        start = state[0], state[1], state[2], state[3]
        for ahead, weight in ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)):  # Runge and Kutta's method
            slope = _acrobot_slope(_plus(start, ahead * self.tick, slope), action[0] - 1.0, self.gravity)
            mean = _plus(mean, weight, slope)
        upper, lower, upper_spin, lower_spin = _plus(start, self.tick, mean)
        state[0], state[1] = _wrapped(upper), _wrapped(lower)
        state[2] = min(max(upper_spin, -4 * math.pi), 4 * math.pi)
        state[3] = min(max(lower_spin, -9 * math.pi), 9 * math.pi)
        above = -math.cos(upper) - math.cos(upper + lower) > 1
        return 0.0 if above else -1.0, above

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        for i in range(2):
            observation[2 * i], observation[2 * i + 1] = math.cos(state[i]), math.sin(state[i])
            observation[4 + i] = state[2 + i]


class MountainCar(NamedTuple):
    """Rock a weak car out of a valley (Moore, 1990), with a throttle from -1 to 1."""

    state_size: int = 2  # position, velocity
    features: int = 2

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        state[0], state[1] = uniform(stream, -0.6, -0.4), 0.0

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        throttle = min(max(action[0], -1.0), 1.0)
        velocity = min(max(state[1] + 0.0015 * throttle - 0.0025 * math.cos(3 * state[0]), -0.07), 0.07)
        state[0] = min(max(state[0] + velocity, -1.2), 0.6)
        state[1] = max(velocity, 0.0) if state[0] == -1.2 else velocity
        arrived = state[0] >= 0.45 and state[1] >= 0
        return 100.0 * arrived - 0.1 * throttle**2, arrived

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        observation[0], observation[1] = state[0], state[1]


@kernel
def _wrapped(angle: float) -> float:
    """The same direction, from -pi to pi."""
    return float(angle - math.tau * np.floor(angle / math.tau + 0.5))


@kernel
def _plus(a: Four, times: float, b: Four) -> Four:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2], a[3] + times * b[3]


@kernel
def _acrobot_slope(state: Four, torque: float, gravity: float) -> Four:
    upper, lower, upper_spin, lower_spin = state
    sine, cosine = math.sin(lower), math.cos(lower)
    inertia, coupling = 3.5 + cosine, 1.25 + cosine / 2
    lower_load = gravity / 2 * math.sin(upper + lower)
    upper_load = 1.5 * gravity * math.sin(upper) + lower_load - sine * lower_spin * (lower_spin / 2 + upper_spin)
    push = torque + coupling / inertia * upper_load - sine * upper_spin**2 / 2 - lower_load
    lower_change = push / (1.25 - coupling**2 / inertia)
    return upper_spin, lower_spin, -(coupling * lower_change + upper_load) / inertia, lower_change
