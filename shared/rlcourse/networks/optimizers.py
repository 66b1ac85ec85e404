"""Adam and RMSprop on flat parameters, step for step the same as PyTorch's."""

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import vector_kernel

EPSILON = 1e-5  # what Stable-Baselines3 and CleanRL give both optimisers
CENTERED = {"alpha": 0.95, "eps": 0.1 / 32, "centered": True}  # DQN Zoo's, whose epsilon is inside the root
ADAM, RMSPROP = 0, 1  # places in MOMENTS
_F = np.float32


@vector_kernel
def sum_of_squares(gradient: Array) -> float:
    squares = _F(0)
    for i in range(len(gradient)):
        squares += gradient[i] * gradient[i]
    return float(squares)


@vector_kernel
def step(kind: int, weights: Array, gradient: Array, moments: Array, scale: float, count: float, rate: float) -> None:
    """Step number `count`, along `scale` times the gradient. `moments` holds running means, as `MOMENTS` names them."""
    if kind == ADAM:  # Kingma & Ba (2015)
        mean, square = moments[0], moments[1]
        rate, unbias = rate / (1 - 0.9**count), _F(1 / (1 - 0.999**count))
        for i in range(len(weights)):
            slope = _F(scale) * gradient[i]
            mean[i], square[i] = _running(mean[i], slope, _F(0.1)), _running(square[i], slope * slope, _F(0.001))
            weights[i] -= _F(rate) * mean[i] / (np.sqrt(square[i] * unbias) + _F(EPSILON))
    elif kind == RMSPROP:  # Tieleman & Hinton (2012)
        square = moments[0]
        for i in range(len(weights)):
            slope = _F(scale) * gradient[i]
            square[i] = _running(square[i], slope * slope, _F(0.01))
            weights[i] -= _F(rate) * slope / (np.sqrt(square[i]) + _F(EPSILON))
    else:  # Graves (2013): divides by the gradient's spread, not its size
        square, mean = moments[0], moments[1]
        for i in range(len(weights)):
            slope = _F(scale) * gradient[i]
            square[i], mean[i] = _running(square[i], slope * slope, _F(0.05)), _running(mean[i], slope, _F(0.05))
            weights[i] -= _F(rate) * slope / (np.sqrt(abs(square[i] - mean[i] * mean[i])) + _F(0.1 / 32))


@vector_kernel
def _running(mean: np.float32, value: np.float32, share: np.float32) -> np.float32:
    mean += share * (value - mean)
    # A dead unit's moments decay into denormal numbers, which many processors handle 100x slower.
    return _F(0) if abs(mean) < _F(1e-30) else mean


MOMENTS = {
    "adam": ("exp_avg", "exp_avg_sq"),
    "rmsprop": ("square_avg",),
    "centered-rmsprop": ("square_avg", "grad_avg"),
}  # PyTorch's names
