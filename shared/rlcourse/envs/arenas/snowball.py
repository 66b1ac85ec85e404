"""SnowballTarget: +1 for each target hit, with a throw every half second, for 1,000 ticks.

Unity's game has no public source. This one shares its rules and its shapes, and nothing else.
Actions: stay, forward or back; straight, right or left; hold or throw.
"""

import math
from typing import NamedTuple

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel
from rlcourse.envs.arenas import TICKS_PER_DECISION, rays
from rlcourse.envs.arenas.drawing import Canvas
from rlcourse.envs.twister import uniform

HALF_ROOM, BODY, TARGET_RADIUS, BALL_RADIUS, NUM_TARGETS = 12.0, 0.5, 0.8, 0.2, 6
STRIDE, TURN, BALL_SPEED, RELOAD_TICKS, SIGHT = 0.15, math.radians(2), 1.0, 25, 35.0

# The state. A ball flies while the arm reloads, unless it has hit.
X, Z, YAW, RELOADING, HITS, FLYING, BALL_X, BALL_Z, BALL_YAW, TARGETS = range(10)
SENSORS = TARGETS + 2 * NUM_TARGETS

TARGET, WALL = range(2)  # tags
_CORNERS = [(x * HALF_ROOM, z * HALF_ROOM) for x, z in [(-1, -1), (-1, 1), (1, 1), (1, -1)]]
WALLS = np.array([rays.wall(_CORNERS[i - 1], _CORNERS[i], 0, WALL) for i in range(4)])
BEHIND, NARROW, MIDDLE, WIDE = rays.fan(1, 45, facing=180), rays.fan(5, 12), rays.fan(5, 45), rays.fan(5, 100)


class SnowballTarget(NamedTuple):
    state_size: int = SENSORS + 360
    features: int = 360

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        state[:] = 0
        state[X], state[Z] = uniform(stream, -6.0, 6.0), uniform(stream, -6.0, 6.0)
        state[YAW] = uniform(stream, 0.0, math.tau)
        for target in range(TARGETS, SENSORS, 2):
            _place(state, target, stream)
        _sense(state)

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        stride = STRIDE * ((action[0] == 1) - (action[0] == 2))
        before, reach = state[HITS], HALF_ROOM - BODY
        for _ in range(TICKS_PER_DECISION):
            if action[2] == 1 and state[RELOADING] == 0:
                state[BALL_X], state[BALL_Z], state[BALL_YAW] = state[X], state[Z], state[YAW]
                state[RELOADING], state[FLYING] = RELOAD_TICKS, 1
            state[YAW] += TURN * ((action[1] == 1) - (action[1] == 2))
            state[X] = min(max(state[X] + stride * math.sin(state[YAW]), -reach), reach)
            state[Z] = min(max(state[Z] + stride * math.cos(state[YAW]), -reach), reach)
            state[RELOADING] = max(state[RELOADING] - 1, 0)
            if state[FLYING]:
                _fly(state, stream)
        _sense(state)
        return state[HITS] - before, False

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        rays.copy(state[SENSORS:], observation)


@kernel
def _place(state: Array, target: int, stream: Array) -> None:
    """Anywhere but next to the thrower."""
    state[target], state[target + 1] = state[X], state[Z]
    while math.hypot(state[target] - state[X], state[target + 1] - state[Z]) < 4:
        for axis in range(2):
            state[target + axis] = uniform(stream, 1 - HALF_ROOM, HALF_ROOM - 1)


@kernel
def _fly(state: Array, stream: Array) -> None:
    state[BALL_X] += BALL_SPEED * math.sin(state[BALL_YAW])
    state[BALL_Z] += BALL_SPEED * math.cos(state[BALL_YAW])
    state[FLYING] = state[RELOADING] > 0 and max(abs(state[BALL_X]), abs(state[BALL_Z])) < HALF_ROOM
    for target in range(TARGETS, SENSORS, 2):
        apart = (state[target] - state[BALL_X]) ** 2 + (state[target + 1] - state[BALL_Z]) ** 2
        if apart < (TARGET_RADIUS + BALL_RADIUS) ** 2:
            state[HITS], state[FLYING] = state[HITS] + 1, 0
            _place(state, target, stream)
            return


@kernel
def _sense(state: Array) -> None:
    sensors = state[SENSORS:]
    _look(state, BEHIND, 1, sensors[:27])
    _look(state, NARROW, 1, sensors[27:126])
    _look(state, MIDDLE, 1, sensors[126:225])
    rays.next_frame(sensors[225:228])[0] = state[RELOADING] == 0
    _look(state, WIDE, 2, sensors[228:])


@kernel
def _look(state: Array, fan: Array, tags: int, stack: Array) -> None:
    frame, sine, cosine = rays.next_frame(stack), math.sin(state[YAW]), math.cos(state[YAW])
    for ray in range(len(fan)):
        dx, dz = rays.aim(fan, ray, sine, cosine)
        nearest, tag = rays.to_wall(WALLS, state[X], state[Z], dx, dz)
        for target in range(TARGETS, SENSORS, 2):
            x, z = state[target] - state[X], state[target + 1] - state[Z]
            distance = rays.to_disc(x, z, TARGET_RADIUS + rays.RADIUS, dx, dz)
            if distance < nearest:
                nearest, tag = distance, TARGET
        rays.report(frame, ray, tags, tag, nearest / SIGHT)


def draw(state: Array) -> Array:
    canvas = Canvas(2 * HALF_ROOM + 3, 2 * HALF_ROOM + 3, 480, "#33475b")
    canvas.box(0, 0, HALF_ROOM, HALF_ROOM, "#cfe3f0")
    for x, z in state[TARGETS:SENSORS].reshape(-1, 2):
        for ring, colour in [(1, "#d7263d"), (0.65, "white"), (0.3, "#d7263d")]:
            canvas.disc(x, z, TARGET_RADIUS * ring, colour)
    if state[FLYING]:
        canvas.disc(state[BALL_X], state[BALL_Z], 2 * BALL_RADIUS, "white", outline="#33475b")
    canvas.agent(state[X], state[Z], state[YAW], BODY, "#7a4a1e")
    canvas.caption(f"{state[HITS]:.0f} hit")
    return canvas.picture()
