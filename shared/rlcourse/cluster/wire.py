"""Orders and replies as bytes: named arrays in the safetensors format, so nothing in them is unpickled."""

import numpy as np
import safetensors.numpy

from rlcourse.algorithms.rollout import Rollout
from rlcourse.base.arrays import State, nested, part


def encode(message: State) -> bytes:
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in message.items()})


def decode(message: bytes) -> State:
    return safetensors.numpy.load(message)


def packed(rollout: Rollout) -> State:
    """Only the rows of `final_observations` that are filled travel."""
    return nested(rollout=rollout._replace(final_observations=rollout.final_observations[rollout.truncated])._asdict())


def unpacked(message: State) -> Rollout:
    rollout = Rollout(**part(message, "rollout"))
    finals = np.zeros(rollout.observations[1:].shape, rollout.observations.dtype)
    finals[rollout.truncated] = rollout.final_observations
    return rollout._replace(final_observations=finals)
