"""The numbers that explain why a policy-gradient run is failing. They never affect the weights."""

import numpy as np

from rlcourse.algorithms.batch import Batch
from rlcourse.base.arrays import Array
from rlcourse.networks.agent import Agent

FEWEST_ROWS, MOST_ROWS = 64, 256  # in a sample, which is otherwise an eighth of the batch


def log_ratios(agent: Agent, batch: Batch) -> Array:
    """log(pi / pi_old) of the batch's actions."""
    return agent.distribution.log_prob(_outputs(agent, batch), batch.actions) - batch.log_probs


def approx_kl(log_ratio: Array) -> float:
    """KL(old, new), by an estimate that is unbiased and never negative."""
    return _mean(np.expm1(log_ratio) - log_ratio)


def diagnose(agent: Agent, batch: Batch, clip_coef: float | None) -> dict[str, float]:
    """Measured after an update, on a sample of the batch that it learned from."""
    size = len(batch.actions)
    count = min(size, MOST_ROWS, max(FEWEST_ROWS, size // 8))
    sample = batch.rows(np.arange(count) * size // count)
    outputs = _outputs(agent, sample)
    log_ratio = agent.distribution.log_prob(outputs, sample.actions) - sample.log_probs
    found = {
        "entropy": _mean(agent.distribution.entropy(outputs)),
        "approx_kl": approx_kl(log_ratio),
        "value_loss": _mean(batch.advantages**2),
        "explained_variance": 1 - _variance(batch.advantages) / (_variance(batch.returns) + 1e-8),
    }
    if clip_coef:
        found["clip_fraction"] = _mean(np.abs(np.expm1(log_ratio)) > clip_coef)
    return found


def _mean(values: Array) -> float:
    return float(values.sum()) / len(values)  # NumPy's own takes several times as long on a small batch


def _variance(values: Array) -> float:
    return _mean((values - _mean(values)) ** 2)


def _outputs(agent: Agent, batch: Batch) -> Array:
    return agent.network.actor(len(batch.observations)).forward(batch.observations)
