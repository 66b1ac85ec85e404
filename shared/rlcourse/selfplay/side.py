"""Matches as one team sees them: an ordinary batch of environments, with the rivals inside."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rlcourse.algorithms.rewards import Episodes
from rlcourse.algorithms.rollout import Collector, Rollout
from rlcourse.base.arrays import Array, State, nested
from rlcourse.envs.teams import NEWS, PLAYING, REWARD, TERMINATED, Roster
from rlcourse.envs.vector import Envs, new_step
from rlcourse.networks.products import multiply
from rlcourse.selfplay.league import Selves


class Side:
    """A row for each member in each match: its observation, then its critic's view."""

    def __init__(self, matches: Envs, roster: Roster, team: int, selves: list[Selves], fixtures: Array) -> None:
        """`selves` has an entry for each team."""
        self._matches, self._roster, self._team, self._selves, self._fixtures = matches, roster, team, selves, fixtures
        self._rivals = [other for other in range(len(roster.teams)) if other != team]
        slots, starts = np.unique(fixtures, return_index=True)
        self._groups = list(zip(slots, map(slice, starts, [*starts[1:], None]), strict=True))
        own = roster.teams[team]
        self._size, self.has_rivals = len(own.members), bool(self._rivals)
        self.latest = new_step(len(fixtures) * self._size, own.inputs + own.view)
        self.rng = np.random.default_rng(0)
        self.absences: list[Array] = []  # for each step, the rows whose agents were out of the game
        self.episodes = Episodes(np.zeros((2, len(fixtures))), np.zeros(3))
        self._lead = np.zeros(len(fixtures))  # over the rivals, in the match so far
        self._absent = np.zeros(len(self.latest.rewards), np.bool_)
        self._observe()

    def step(self, actions: Array) -> None:
        roster, joint, latest = self._roster, self._matches.latest, self.latest
        chosen = [actions if team == self._team else self._rival_actions(team) for team in range(len(roster.teams))]
        self._matches.step(roster.join(chosen))
        self.absences.append(absent := self._absent.copy())
        ended = joint.terminated | joint.truncated
        news = roster.news(joint, self._team).reshape(-1, NEWS)
        latest.rewards[:] = latest.scores[:] = news[:, REWARD] * ~absent
        latest.terminated[:] = absent | (news[:, TERMINATED] != 0)
        latest.truncated[:] = ~latest.terminated & (ended.repeat(self._size) | (news[:, PLAYING] == 0))
        for row in np.flatnonzero(latest.truncated):
            match, member = divmod(row, self._size)
            rows = joint.final_observations if ended[match] else joint.observations
            self._prepare(
                roster.seats(rows, self._team)[match, member : member + 1], latest.final_observations[row : row + 1]
            )
        self._observe()
        self._keep_score(roster.rewards(joint), ended)

    def state(self) -> State:
        if not (matches := self._matches.state()):
            return {}
        own = {"running": self.episodes.running, "lead": self._lead, "absent": self._absent}
        return nested(matches=matches) | own | {"observations": self.latest.observations}

    def close(self) -> None:
        self._matches.close()

    def _rival_actions(self, team: int) -> Array:
        rows, agents = self._matches.latest.observations, self._selves[team].agents
        return np.vstack(
            [agents[slot].act(self._roster.observations(rows[group], team), self.rng) for slot, group in self._groups]
        )

    def _observe(self) -> None:
        seats, rows = self._roster.seats(self._matches.latest.observations, self._team), self.latest.observations
        self._prepare(seats.reshape(len(rows), -1), rows)
        self._absent[:] = absent = seats[..., PLAYING].ravel() == 0
        if absent.any() and not absent.all():  # copies of real rows do not drag the normaliser towards zero
            rows[absent] = rows[np.resize(np.flatnonzero(~absent), absent.sum())]

    def _prepare(self, seats: Array, out: Array) -> None:
        team = self._roster.teams[self._team]
        if team.products is None:
            out[:] = seats[:, :-NEWS]
        else:
            multiply(np.ascontiguousarray(seats), team.products, out)
            out[:, team.inputs :] = seats[:, team.features : -NEWS]

    def _keep_score(self, rewards: Array, ended: Array) -> None:
        own = np.ascontiguousarray(rewards[:, self._team], float)
        self.episodes.tally(own[None], ended[None])
        if self.has_rivals:
            self._lead += own - rewards[:, self._rivals].mean(axis=1)
            if (rated := ended & (self._fixtures > 0)).any():
                ratings = np.mean([self._selves[team].ratings[self._fixtures[rated]] for team in self._rivals], axis=0)
                self._selves[self._team].rate((np.sign(self._lead[rated]) + 1) / 2, ratings)
            self._lead[ended] = 0


class TeamCollector(Collector):
    """Marks the steps of agents that were out of the game, so that they are neither counted nor learned from."""

    def __iter__(self) -> Iterator[Rollout]:
        side: Any = self.envs
        side.rng = self.rng
        for rollout in super().__iter__():
            rollout.absent[:], side.absences = side.absences, []
            self.steps -= int(rollout.absent.sum())
            if not rollout.absent.all():
                yield rollout
