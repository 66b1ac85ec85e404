"""Pyramids: touch the switch, topple the brick pyramid that appears, and touch its gold block.

A flat approximation of Unity's game. The rooms, the motion, the sensors and the rewards are the
original's. Its loose cubes are not: stone pyramids stand firm, and bricks vanish when rammed.
Actions: nothing, forward, back, turn right, turn left.
"""

import math
from typing import NamedTuple

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel
from rlcourse.envs.arenas import TICK, TICKS_PER_DECISION, rays
from rlcourse.envs.arenas.drawing import Canvas
from rlcourse.envs.twister import integer, uniform

BRICK, WALL, GOLD, SWITCH_OFF, SWITCH_ON, STONE, TAGS = range(7)
BODY, SIGHT, RAMMING_SPEED = 0.55, 35.0, 5.0
UNDERGROUND = -100.0  # where a box waits while it is out of play
FANS, RISES = np.stack([rays.fan(3, angle) for angle in (70, 65, 75)]), (0.0, 5.0, 10.0)
LAYERS = ((2.3, 1.0), (1.6, 2.0), (1.0, 4.0))  # of a pyramid: half the width, and the height


def _walls() -> Array:
    walls: list[tuple[float, ...]] = []  # x, z, half of each side, height
    for a in (-1, 1):
        walls += [(50 * a, 0, 0.5, 50.5, 5), (0, 50 * a, 50.5, 0.5, 5)]
        for b in (-1, 1):
            walls += [(16.5 * a, 16.6 * b, 7.5, 0.5, 4.5), (16.5 * a, 16.6 * b, 0.5, 7.5, 4.5)]
            walls += [(42.25 * a, 16.5 * b, 7.25, 0.5, 5), (16.5 * a, 42.25 * b, 0.5, 7.25, 5)]
    return np.array(walls)


WALLS = _walls()
# The state: the agent, then the boxes as `rays.to_box` takes them. These are the boxes' columns.
X, Z, YAW, VX, VZ, BOXES = range(6)
STONES = len(WALLS)
BRICKS, SWITCH, PRIZE, NUM_BOXES = STONES + 18, STONES + 21, STONES + 22, 48


class Pyramids(NamedTuple):
    state_size: int = BOXES + 7 * NUM_BOXES
    features: int = 172

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        boxes = _boxes(state)
        state[:] = 0
        boxes[1] = UNDERGROUND
        for i in range(len(WALLS)):
            _put(boxes, i, WALLS[i, 0], WALLS[i, 1], WALLS[i, 2], WALLS[i, 3], WALLS[i, 4], WALL)
        rooms = np.arange(9)
        for thing in range(9):  # each gets a room of its own
            drawn = integer(stream, thing, 9) if thing < 8 else 8
            room, rooms[drawn] = rooms[drawn], rooms[thing]
            x = 30.0 * (room % 3 - 1) + uniform(stream, -11.9, 11.9)
            z = 30.0 * (room // 3 - 1) + uniform(stream, -11.9, 11.9)
            if thing < 7:
                for layer in range(3):
                    half, height = LAYERS[layer]
                    _put(boxes, STONES + 3 * thing + layer, x, z, half, half, height, STONE if thing < 6 else BRICK)
            elif thing == 7:
                _put(boxes, SWITCH, x, z, 2.0, 2.0, 4.0, SWITCH_OFF)
            else:
                state[X], state[Z], state[YAW] = x, z, uniform(stream, 0.0, math.tau)
        _put(boxes, PRIZE, boxes[0, BRICKS], boxes[2, BRICKS], 1.0, 1.0, 2.0, GOLD)
        boxes[1, BRICKS:SWITCH] = boxes[1, PRIZE] = UNDERGROUND

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        boxes = _boxes(state)
        for _ in range(TICKS_PER_DECISION):
            accelerate(state, action[0])
            state[X] += state[VX] * TICK
            state[Z] += state[VZ] * TICK
            for i in range(PRIZE + 1):
                into_x = boxes[3, i] + BODY - abs(state[X] - boxes[0, i])
                into_z = boxes[5, i] + BODY - abs(state[Z] - boxes[2, i])
                if min(into_x, into_z) > 0 and boxes[1, i] == boxes[4, i]:  # it stands on the floor
                    if i == PRIZE:
                        return 2.0, True
                    _bump(state, boxes, i, into_x, into_z, stream)
        return -TICKS_PER_DECISION / 5000, False

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        boxes, sine, cosine = _boxes(state), math.sin(state[YAW]), math.cos(state[YAW])
        for sensor in range(3):
            for ray in range(7):
                dx, dz = rays.aim(FANS[sensor], ray, sine, cosine)
                share, tag = rays.to_box(boxes, state[X], 0.5, state[Z], SIGHT * dx, RISES[sensor], SIGHT * dz)
                rays.report(observation, 7 * sensor + ray, TAGS, tag, share)
        observation[168], observation[170] = boxes[6, SWITCH] == SWITCH_ON, 0
        observation[169] = state[VX] * cosine - state[VZ] * sine
        observation[171] = state[VX] * sine + state[VZ] * cosine


@kernel
def accelerate(state: Array, action: int) -> None:
    """One tick of turning, pushing, drag and friction."""
    state[YAW] += math.radians(4) * ((action == 3) - (action == 4))
    if action == 1 or action == 2:
        push = 2.0 if action == 1 else -2.0
        state[VX] += push * math.sin(state[YAW])
        state[VZ] += push * math.cos(state[YAW])
    kept = max(0.96 - 0.235 / math.sqrt(state[VX] ** 2 + state[VZ] ** 2 + 1e-12), 0.0)
    state[VX] *= kept
    state[VZ] *= kept


@kernel
def _bump(state: Array, boxes: Array, box: int, into_x: float, into_z: float, stream: Array) -> None:
    if boxes[6, box] == BRICK and math.hypot(state[VX], state[VZ]) > RAMMING_SPEED:
        boxes[1, BRICKS:SWITCH], boxes[1, PRIZE] = UNDERGROUND, boxes[4, PRIZE]
        boxes[0, PRIZE] += uniform(stream, -4.0, 4.0)
        boxes[2, PRIZE] += uniform(stream, -4.0, 4.0)
        state[VX], state[VZ] = state[VX] / 2, state[VZ] / 2
        return
    if boxes[6, box] == SWITCH_OFF:
        boxes[6, box], boxes[1, PRIZE] = SWITCH_ON, LAYERS[2][1] + 1
        for layer in range(BRICKS, SWITCH):
            boxes[1, layer] = boxes[4, layer]
    if into_x < into_z:
        state[X], state[VX] = state[X] + math.copysign(into_x, state[X] - boxes[0, box]), 0
    else:
        state[Z], state[VZ] = state[Z] + math.copysign(into_z, state[Z] - boxes[2, box]), 0


@kernel
def _boxes(state: Array) -> Array:
    return state[BOXES:].reshape((7, NUM_BOXES))


@kernel
def _put(boxes: Array, i: int, x: float, z: float, half_x: float, half_z: float, height: float, tag: int) -> None:
    boxes[0, i], boxes[1, i], boxes[2, i] = x, height / 2, z
    boxes[3, i], boxes[4, i], boxes[5, i], boxes[6, i] = half_x, height / 2, half_z, tag


def draw(state: Array) -> Array:
    colours = ["#c8553d", "#2f3640", "#ffd400", "#d7263d", "#2ec45a", "#8d939c"]  # by tag
    canvas = Canvas(103, 103, 520, colours[WALL])
    canvas.box(0, 0, 50, 50, "#e8dcc0")
    for x, y, z, half_x, _, half_z, tag in state[BOXES:].reshape(7, -1).T:
        if y != UNDERGROUND:
            canvas.box(x, z, half_x, half_z, colours[int(tag)])
    canvas.agent(state[X], state[Z], state[YAW], 2 * BODY, "#1f6fe0")
    return canvas.picture()
