"""Two ways to learn more from each step, where a game offers them. Neither changes what a player sees or earns."""

from typing import Any

from rlcourse.algorithms.batch import Batch, Objective
from rlcourse.base.arrays import Array, State
from rlcourse.envs.teams import Mirror, Team
from rlcourse.networks.distributions import Distribution
from rlcourse.networks.network import Network


def with_guesses(objective: Objective, team: Team, weight: float) -> Objective:
    """The actor also guesses parts of the critic's view, such as where the ball is, under a squared error.

    A goal is rare and says little. This error comes at every step, and teaches the actor to read its senses.
    """
    columns = [team.inputs + index for index in team.guessable]

    def extended(
        distribution: Distribution, outputs: Array, values: Array, batch: Batch, settings: Any
    ) -> tuple[Array, Array]:
        at_outputs, at_values = objective(distribution, outputs, values, batch, settings)
        errors = outputs[:, -len(columns) :] - batch.observations[:, columns]
        at_outputs[:, -len(columns) :] = errors * (weight / len(outputs))
        return at_outputs, at_values

    return extended


class Mirrored:
    """A network that plays the mirror image of a position with the mirror image of its move.

    Each weight has a twin, and both get the mean of their gradients. So a step on the left teaches the right too.
    """

    def __init__(self, network: Network, team: Team) -> None:
        self._network, self._team = network, team
        weights = network.weights()
        # The mean of two random weights is smaller than either by this factor.
        network.load_weights({name: 2**0.5 * mean for name, mean in self._with_twins(weights).items()})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._network, name)

    def step(self, learning_rate: float) -> None:
        self._network.load_gradient(self._with_twins(self._network.gradient()))
        self._network.step(learning_rate)

    def _with_twins(self, arrays: State) -> State:
        last = max(int(name.split(".")[1]) for name in arrays)
        return {name: (array + self._twin(name, array, last)) / 2 for name, array in arrays.items()}

    def _twin(self, name: str, array: Array, last: int) -> Array:
        """A hidden unit's twin is as far from the end of its layer as it is from the start."""
        tower, layer, kind = name.split(".")
        mirror: Mirror = self._team.mirror  # type: ignore[assignment]
        if int(layer) < last:
            array = array[::-1]
        elif tower == "actor":
            choices, array = len(mirror.actions), array.copy()
            array[:choices] = array[mirror.actions]
            array[choices:].T[...] *= mirror.view[list(self._team.guessable)][: len(array) - choices]
        if kind == "bias":
            return array
        return array[:, ::-1] if int(layer) else array[:, mirror.inputs] if tower == "actor" else array * mirror.view
