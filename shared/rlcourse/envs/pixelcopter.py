"""Pixelcopter: fly through a cave, past floating blocks. Action 0 is thrust and 1 is nothing.

It follows the rules of the PyGame Learning Environment's game, which no longer installs.
The field is 48 x 48 pixels and y grows downward. The world moves; the copter stays at x = 16.
"""

import math
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel
from rlcourse.envs.twister import integer, new_stream, uniform

SIZE, COPTER_X, HALF_GAP, STRETCH = 48, 16, 12, 48
TICK, SPEED = 1000 / 30, 0.0004 * SIZE  # in milliseconds, and pixels per millisecond

# The state: the copter, then two queues, oldest first. A queue is a count and then (x, y) pairs:
# the centres of the blocks, and the centres of the gaps in the cave's columns.
Y, VELOCITY, BLOCKS, COLUMNS, STATE_SIZE = 0, 1, 2, 9, 9 + 1 + 2 * (STRETCH + 13)


class Pixelcopter(NamedTuple):
    state_size: int = STATE_SIZE
    features: int = 7
    thrust: float = -0.875
    gravity: float = 0.09

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        state[Y], state[VELOCITY], state[BLOCKS], state[COLUMNS] = SIZE / 2, 0, 0, 0
        _add_block(state[BLOCKS:], stream)
        _add_stretch(state[COLUMNS:], stream, 2.0)

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        blocks, columns = state[BLOCKS:], state[COLUMNS:]
        acceleration = SPEED * (self.thrust if action[0] == 0 else self.gravity)
        state[VELOCITY] = (state[VELOCITY] + acceleration * TICK) * 0.99
        state[Y] += state[VELOCITY]
        _scroll(blocks)
        _scroll(columns)
        crashed = _crashed(state[Y], blocks, columns)
        reward = -5.0 if crashed else 0.0
        if blocks[0] == 1 and blocks[1] <= COPTER_X:
            reward += 1
            _add_block(blocks, stream)
        _drop_passed(blocks)
        reward += _drop_passed(columns)
        if columns[0] <= 13:
            _add_stretch(columns, stream, 50.0)
        return reward, crashed

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        y, column, block = state[Y], COLUMNS + 1, BLOCKS + 1
        while not _at_copter(state[column]):
            column += 2
        while state[block] <= COPTER_X and block + 2 < BLOCKS + 2 * state[BLOCKS]:
            block += 2
        gap = state[column + 1]
        observation[0], observation[1] = y, state[VELOCITY]
        observation[2], observation[3] = y - (gap - HALF_GAP), gap + HALF_GAP - y
        observation[4], observation[5], observation[6] = (
            state[block] - COPTER_X,
            state[block + 1],
            state[block + 1] + 9,
        )


@kernel
def _crashed(y: float, blocks: Array, columns: Array) -> bool:
    for i in range(1, 2 * int(blocks[0]), 2):
        if _at_copter(blocks[i]) and blocks[i + 1] - 4 <= _pixel(y) <= blocks[i + 1] + 5:
            return True
    for i in range(1, 2 * min(int(columns[0]), 8), 2):  # later columns are still ahead
        gap = columns[i + 1]
        if _at_copter(columns[i]) and (y - SIZE * 0.05 <= gap - HALF_GAP or y >= gap + HALF_GAP):
            return True
    return y < 6 or y > SIZE - 6


@kernel
def _pixel(position: float) -> int:
    """To the nearest pixel, halves away from zero, as pygame 2.6's rectangles round."""
    return int(position + math.copysign(0.5, position))


@kernel
def _at_copter(x: float) -> bool:
    return COPTER_X - 2 <= _pixel(x) <= COPTER_X + 2


@kernel
def _add_block(blocks: Array, stream: Array) -> None:
    x = integer(stream, SIZE, SIZE * 3 // 2)
    _append(blocks, float(x), float(integer(stream, SIZE // 4, SIZE * 3 // 4)))


@kernel
def _add_stretch(columns: Array, stream: Array, start: float) -> None:
    frequency = 4.5 / SIZE + uniform(stream, -0.01, 0.01)
    for column in range(STRETCH):
        x = start + 4 * column
        _append(columns, x, float(int(SIZE / 2 + 6 * math.sin(frequency * x + uniform(stream, 0.0, 0.5)))))


@kernel
def _append(queue: Array, x: float, y: float) -> None:
    end = 1 + 2 * int(queue[0])
    queue[0], queue[end], queue[end + 1] = queue[0] + 1, x, y


@kernel
def _scroll(queue: Array) -> None:
    for i in range(int(queue[0])):
        queue[1 + 2 * i] -= SPEED * TICK


@kernel
def _drop_passed(queue: Array) -> bool:
    if queue[1] > -4:
        return False
    queue[0] -= 1
    for i in range(2 * int(queue[0])):
        queue[1 + i] = queue[3 + i]
    return True


class PixelcopterEnv(gymnasium.Env[Array, Any]):
    """The single game, as `gymnasium.make("rlcourse.envs:Pixelcopter-PLE-v0")` gives it."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (7,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)
        self._game, self._state, self._crashed = Pixelcopter(), np.zeros(STATE_SIZE), False
        self._stream = new_stream(int(self.np_random.integers(2**32)))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._stream = new_stream(seed)
            self._game.reset(self._state, self._stream)  # the original builds one level and discards it
        self._game.reset(self._state, self._stream)
        self._crashed = False
        return self._observation(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        if not self._crashed:
            reward, self._crashed = self._game.advance(self._state, np.array([action], np.int64), self._stream)
        return self._observation(), reward, self._crashed, False, {}

    def render(self) -> Any:
        frame = np.zeros((SIZE, SIZE, 3), np.uint8)

        def paint(left: int, top: int, width: int, height: int, colour: tuple[int, int, int]) -> None:
            frame[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)] = colour

        green = (120, 240, 80)
        paint(COPTER_X - 1, _pixel(self._state[Y]) - 1, 2, 2, (255, 255, 255))
        for x, y in self._queue(BLOCKS):
            paint(_pixel(x) - 2, int(y) - 4, 4, 9, green)
        for x, gap in self._queue(COLUMNS):
            paint(_pixel(x) - 2, 0, 4, int(gap) - HALF_GAP, green)
            paint(_pixel(x) - 2, int(gap) + HALF_GAP + 2, 4, SIZE, green)
        return frame

    def _queue(self, start: int) -> Array:
        return self._state[start + 1 : start + 1 + 2 * int(self._state[start])].reshape(-1, 2)

    def _observation(self) -> Array:
        observation = np.empty(7, np.float32)
        self._game.observe(self._state, observation)
        return observation
