"""What the pipeline asks of an engine. An engine is a module with these names."""

import importlib
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, cast

import numpy as np

from rlcourse.base.arrays import Array, State
from rlcourse.envs.making import Environment

ENGINES = {
    "native": "native",
    "ray": "on_ray",
    "sb3": "sb3",
    "sample-factory": "sample_factory",
    "mlagents": "mlagents",
}
OURS = ("native", "ray")
FIRST_TRAINING_SEED = 2**31  # evaluation seeds are all below it, so the two never meet


class Trainer(Protocol):
    @property
    def steps(self) -> int: ...

    def updates(self) -> Iterator[object]:
        """Train until the budget is spent, pausing after each update."""

    def report(self) -> dict[str, float]:
        """Statistics since the last report."""

    def state(self) -> State:
        """All that a resume needs, with the model under `agent/`."""

    def close(self) -> None: ...


class Player(Protocol):
    def act(self, observations: Array, rng: np.random.Generator | None = None) -> Array:
        """Rows of actions for rows of raw observations: sampled with `rng`, else the most likely."""

    def forget(self, ended: Array) -> None:
        """The episodes of these rows are over."""


class Engine(Protocol):
    SETTINGS: Mapping[str, type[Any]]  # by algorithm

    def check(self, env: Environment, algorithm: str, settings: Any) -> None:
        """Refuse what cannot be trained, and install what is missing."""

    def player(self, env: Environment, settings: Any, device: str, model: State) -> Player:
        """Play from a saved model, with no pickle and no other library's trainer."""

    def start(self, env: Environment, algorithm: str, settings: Any, seed: int, device: str, saved: State) -> Trainer:
        """A trainer that goes on from `saved`, or begins if that is empty."""


def load(name: str) -> Engine:
    return cast(Engine, importlib.import_module(f"rlcourse.engines.{ENGINES[name]}"))


def training_seed(seed: int, steps: int) -> int:
    """The first environment's seed. It depends on `steps` so that a resume meets new episodes."""
    return FIRST_TRAINING_SEED + int(np.random.default_rng([seed, steps]).integers(2**30))
