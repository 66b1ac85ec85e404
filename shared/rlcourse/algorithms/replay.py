"""A replay buffer that stores each frame once: a ring for each environment, in the order of play.

An observation is rebuilt from its frame and those before it, and the next observation is simply the
next slot. Where a time limit cuts an episode, its last observation takes a slot with no action.
"""

from typing import Any, NamedTuple

import numpy as np

from rlcourse.algorithms.rollout import Rollout
from rlcourse.base.arrays import Array
from rlcourse.base.jit import borrowed, kernel

NO_ACTION = -1


class Transitions(NamedTuple):
    observations: Array
    actions: Array
    rewards: Array  # discounted and summed over up to n steps
    discounts: Array  # on the value of what follows them: 0 after a death
    next_observations: Array


class Replay(NamedTuple):
    stack: int  # frames in an observation, interleaved pixel by pixel
    frames: Array  # [env, slot, pixels]; the rest are [env, slot]
    ages: Array  # frames before this one in its episode, up to `stack`
    actions: Array
    rewards: Array
    alive: Array  # after the action
    counts: Array  # [env]: slots ever filled. The next one holds the latest frame, with no action yet

    @property
    def size(self) -> int:
        return int(np.minimum(self.counts, self.frames.shape[1]).sum())

    def add(self, rollout: Rollout) -> None:
        _add(self, rollout.observations, rollout.actions, rollout.rewards, rollout.terminated, rollout.truncated,
             rollout.life_lost, rollout.final_observations)  # fmt: skip

    def sample(self, rows: int, steps: int, gamma: float, rng: np.random.Generator) -> Transitions:
        shape, kind, real = (rows, self.stack * self.frames.shape[2]), self.frames.dtype, np.float32
        out = Transitions(
            np.empty(shape, kind),
            np.empty(rows, np.int64),
            np.empty(rows, real),
            np.empty(rows, real),
            np.empty(shape, kind),
        )
        filled = 0
        while filled < rows:
            filled = _fill(self, rng.random((rows - filled, 2)), steps, gamma, filled, out)
        return out


def new_replay(capacity: int, num_envs: int, features: int, dtype: Any, stack: int) -> Replay:
    shape = num_envs, max(capacity // num_envs, 2) + stack
    ages, actions, rewards, alive = (np.zeros(shape, kind) for kind in (np.int8, np.int32, np.float32, np.bool_))
    return Replay(
        stack, np.zeros((*shape, features // stack), dtype), ages, actions, rewards, alive, np.zeros(num_envs, np.int64)
    )


@kernel
def _add(
    replay: Replay,
    observations: Array,
    actions: Array,
    rewards: Array,
    terminated: Array,
    truncated: Array,
    life_lost: Array,
    final_observations: Array,
) -> None:
    for i in range(len(replay.counts)):
        if replay.counts[i] == 0:
            _put(replay, i, observations[0, i], 0)
        for t in range(len(actions)):
            slot = replay.counts[i] % replay.frames.shape[1]
            replay.actions[i, slot], replay.rewards[i, slot] = actions[t, i, 0], rewards[t, i]
            replay.alive[i, slot] = not (terminated[t, i] or life_lost[t, i])
            age = replay.ages[i, slot] + 1
            replay.counts[i] += 1
            if truncated[t, i]:
                _put(replay, i, final_observations[t, i], age)
                replay.counts[i] += 1
            _put(replay, i, observations[t + 1, i], 0 if terminated[t, i] or truncated[t, i] else age)


@kernel
def _put(replay: Replay, i: int, observation: Array, age: int) -> None:
    slot = replay.counts[i] % replay.frames.shape[1]
    replay.ages[i, slot], replay.actions[i, slot] = min(age, replay.stack), NO_ACTION
    frame, newest = replay.frames[i, slot], observation[replay.stack - 1 :: replay.stack]
    for pixel in range(len(frame)):
        frame[pixel] = newest[pixel]


@kernel
def _fill(replay: Replay, draws: Array, steps: int, gamma: float, row: int, out: Transitions) -> int:
    """A row for each draw that lands on an action. Returns the next row to fill."""
    replay, draws, out = borrowed((replay, draws, out))
    slots = replay.frames.shape[1]
    for draw in draws:
        i = int(draw[0] * len(replay.counts))
        oldest = max(0, replay.counts[i] - slots + replay.stack)  # whose earlier frames are still there
        start = end = oldest + int(draw[1] * (replay.counts[i] - oldest))
        reward, discount = 0.0, 1.0
        while end - start < steps and discount > 0 and replay.actions[i, end % slots] != NO_ACTION:
            reward += discount * replay.rewards[i, end % slots]
            discount *= gamma * replay.alive[i, end % slots]
            end += 1
        if end > start:
            out.actions[row], out.rewards[row], out.discounts[row] = replay.actions[i, start % slots], reward, discount
            _rebuild(replay, i, start, out.observations[row])
            _rebuild(replay, i, end, out.next_observations[row])
            row += 1
    return row


@kernel
def _rebuild(replay: Replay, i: int, position: int, out: Array) -> None:
    """Frames from before the episode are black."""
    slots, stack = replay.frames.shape[1], replay.stack
    for back in range(stack):
        frame, seen = replay.frames[i, (position - back) % slots], back <= replay.ages[i, position % slots]
        for pixel in range(len(frame)):
            out[np.uintp(stack * pixel + stack - 1 - back)] = frame[pixel] if seen else 0
