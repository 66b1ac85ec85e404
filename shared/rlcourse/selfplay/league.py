"""A team's opponents: its rivals as they are now, and as they were, with ELO ratings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta

from rlcourse.algorithms import ppo
from rlcourse.base.arrays import Array, State, copy_into, nested, part
from rlcourse.networks.agent import Agent

FIRST_RATING, K = 1200.0, 1.0  # as in ML-Agents, so that the curves can be compared


@dataclass(frozen=True)
class Settings(ppo.Settings):
    window: Annotated[int, Meta(ge=1, le=100, description="past selves to keep as opponents")] = 8
    save_steps: Annotated[int, Meta(ge=1, description="a team's steps between two past selves")] = 20_000
    latest_ratio: Annotated[float, Meta(ge=0, le=1, description="the share of matches against the latest self")] = 0.5
    mirror: Annotated[bool, Meta(description="soccer: tie the weights, so that left and right play alike")] = False
    guess_coef: Annotated[float, Meta(ge=0, le=100, description="soccer: the weight of guessing where things are")] = (
        0.0
    )

    total_timesteps: int = 400_000
    num_steps: int = 64
    num_minibatches: int = 4
    gamma: float = 0.95
    ent_coef: float = 0.01
    eval_greedy: bool = False  # a rival could learn what a predictable team will do


class Selves:
    """One team's policy through time. Slot 0 is the latest, and the others are a window on its past."""

    def __init__(self, learner: Agent, new_copy: Callable[[], Agent], settings: Settings) -> None:
        self._learner, self._settings = learner, settings
        self.agents = [new_copy() for _ in range(settings.window + 1)]
        self.ratings, self._saved = np.full(len(self.agents), FIRST_RATING), np.array(0)
        for agent in self.agents:
            agent.restore(learner.state())

    def keep_up(self, steps: int) -> None:
        """After an update: refresh the latest self, and now and then let it replace the oldest."""
        self.agents[0].restore(self._learner.state())
        if steps // self._settings.save_steps > self._saved:
            slot = 1 + int(self._saved) % self._settings.window
            self.agents[slot].restore(self._learner.state())
            self.ratings[slot] = self.ratings[0]
            self._saved += 1

    def rate(self, results: Array, opponent_ratings: Array) -> None:
        """`results` are 1 for a win, 1/2 for a draw and 0 for a loss. The ratings of past selves stay fixed."""
        self.ratings[0] += K * (results - expected_result(self.ratings[0], opponent_ratings)).sum()

    def state(self) -> State:
        agents = {str(slot): agent.state() for slot, agent in enumerate(self.agents)}
        return nested(**agents) | {"ratings": self.ratings, "saved": self._saved}

    def restore(self, state: State) -> None:
        for slot, agent in enumerate(self.agents):
            agent.restore(part(state, str(slot)))
        copy_into({"ratings": self.ratings, "saved": self._saved}, state)


def expected_result(rating: float | Array, opponent_rating: float | Array) -> Array:
    """Elo (1978): 400 points ahead is odds of ten to one."""
    return np.asarray(1 / (1 + 10 ** ((opponent_rating - rating) / 400)))


def fixtures(settings: Settings) -> Array:
    """The slot that each match plays against, in rising order. It is fixed, so a game has one opponent."""
    past = round(settings.num_envs * (1 - settings.latest_ratio))
    return np.concatenate(
        [np.zeros(settings.num_envs - past, int), 1 + np.arange(past) * settings.window // max(past, 1)]
    )
