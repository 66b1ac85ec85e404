"""Games for several agents, under the same convention as all others: a match is one environment.

Its row of observations has a seat for each agent, team after team. A seat holds the agent's own
observation, then the view that its critic gets, then three items of news. Its row of actions holds
every agent's action in the same order, as floats.
"""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rlcourse.base.arrays import Array
from rlcourse.envs.vector import Step

NEWS = 3
REWARD, TERMINATED, PLAYING = range(-NEWS, 0)  # PLAYING: the agent takes the next action, if the match goes on


class Mirror(NamedTuple):
    """What changes when left and right are swapped."""

    inputs: Array  # each input's twin
    actions: Array  # each option's twin, choice after choice
    view: Array  # -1 for each number that changes its sign, else 1


class Team(NamedTuple):
    """Agents that share a policy."""

    name: str
    members: tuple[str, ...]
    observation_space: spaces.Space
    action_space: spaces.Space
    view: int
    products: Array | None = None  # as in `Agent`
    mirror: Mirror | None = None
    guessable: tuple[int, ...] = ()  # the parts of the view that an agent's own senses tell it most about

    @property
    def inputs(self) -> int:
        return self.features if self.products is None else len(self.products)

    @property
    def features(self) -> int:
        return spaces.flatdim(self.observation_space)

    @property
    def action_bounds(self) -> Array:
        """[2, numbers in one agent's action]."""
        space = self.action_space
        if isinstance(space, spaces.Box):
            return np.stack([space.low.ravel(), space.high.ravel()])
        options = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)  # type: ignore[attr-defined]
        return np.stack([0 * options, options - 1])


class Roster:
    def __init__(self, teams: list[Team], symmetric: bool = False) -> None:
        """In a symmetric game, one policy can play for any team."""
        self.teams, self.symmetric = teams, symmetric
        self._edges = np.cumsum([0, *(len(team.members) * (team.features + team.view + NEWS) for team in teams)])
        bounds = np.hstack([team.action_bounds for team in teams for _ in team.members]).astype(np.float32)
        self.joint_actions = spaces.Box(*bounds)
        self.joint_observations = spaces.Box(-np.inf, np.inf, (self._edges[-1],))

    @property
    def learners(self) -> list[Team]:
        """The teams that each need a policy."""
        return self.teams[:1] if self.symmetric else self.teams

    def seats(self, rows: Array, team: int) -> Array:
        """A view [match, member, numbers] of one team's part of the rows."""
        return rows[:, self._edges[team] : self._edges[team + 1]].reshape(len(rows), len(self.teams[team].members), -1)

    def observations(self, rows: Array, team: int) -> Array:
        """[match * member, features]."""
        features = self.teams[team].features
        return np.ascontiguousarray(self.seats(rows, team)[..., :features]).reshape(-1, features)

    def news(self, latest: Step, team: int) -> Array:
        """[match, member, NEWS] of the latest step. Where a match ended, they are in its final row."""
        ended = (latest.terminated | latest.truncated)[:, None, None]
        final, current = (
            self.seats(rows, team)[..., -NEWS:] for rows in (latest.final_observations, latest.observations)
        )
        return np.where(ended, final, current)

    def rewards(self, latest: Step) -> Array:
        """[match, team]: the mean over a team's members."""
        return np.column_stack([self.news(latest, team)[..., REWARD].mean(axis=1) for team in range(len(self.teams))])

    def join(self, actions: list[Array]) -> Array:
        """Each team's rows of actions -> a row for each match."""
        matches = len(actions[0]) // len(self.teams[0].members)
        return np.hstack([rows.reshape(matches, -1) for rows in actions], dtype=np.float32)
