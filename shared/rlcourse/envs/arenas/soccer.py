"""SoccerTwos: two against two. Scorers get 1 - ticks / 5000, the others get -1, and the game ends.

The field, the bodies, the kick and the sensors are Unity's. The ball does not spin.
Blue (players 0 and 1) attacks +x. Each player's actions: stay, forward or back; stay, right or left,
in place of that; straight, turn left or turn right. A row holds all four, as `envs/teams.py` lays out.
"""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel
from rlcourse.envs.arenas import TICK, TICKS_PER_DECISION, rays
from rlcourse.envs.arenas.drawing import Canvas
from rlcourse.envs.teams import NEWS, Mirror, Roster, Team
from rlcourse.envs.twister import uniform

PLAYER_RADIUS, BALL_RADIUS, BALL_SHARE, BOUNCE, KICK = 0.5, 0.624, 50 / 53, 0.8, 2000 * TICK / 3
SIDE, CORNER, POST, NET, GOAL_LINE, THICKNESS = 7.74, (13.3, 8.49), (15.7, 4.33), 17.5, 15.13, 0.46
SUBSTEPS = 2  # in a tick, so that a fast ball passes through nothing
BALL_TAG, OWN_GOAL, OTHER_GOAL, WALL, MATE, OPPONENT, TAGS = range(7)
FRONT, REAR, SIGHT = rays.fan(5, 60), rays.fan(1, 45, facing=180), 20.0
# Rays fly half a unit above the bodies' centres, where they meet less than a body's full width.
PLAYER_SEEN, BALL_SEEN = (math.sqrt((radius + rays.RADIUS) ** 2 - 0.25) for radius in (PLAYER_RADIUS, BALL_RADIUS))

# The state: five bodies of which the last is the ball, the clock, the result, and each player's sensors.
X, Z, VX, VZ, YAW, TOUCHING, BODY = range(7)
BALL, TICKS, RESULT, SENSORS = 4 * BODY, 5 * BODY, 5 * BODY + 1, 5 * BODY + 2
FEATURES, VIEW = 336, 45
SEAT = FEATURES + VIEW + NEWS


def _products() -> Array:
    """What our own teams make of their rays. A tag times a distance says where that thing is. -1 stands for 1."""
    pairs = []
    for ray in range(FEATURES // 8):
        start, distance, newest = 8 * ray, 8 * ray + 7, 22 <= ray < 33 or ray >= 39
        for tag in range(TAGS) if newest else [BALL_TAG]:
            pairs += [(start + tag, -1), (start + tag, distance)]
        pairs += [] if newest else [(distance, -1)]
    return np.array(pairs)


def _mirror() -> Mirror:
    twins = [start + ray + (ray and 2 * (ray % 2) - 1) for start, size in _FRAMES for ray in range(size)]  # of the rays
    pairs = _products().tolist()
    inputs = [
        pairs.index([index if index < 0 else 8 * twins[index // 8] + index % 8 for index in pair]) for pair in pairs
    ]
    view = np.ones(VIEW, np.float32)
    view[[10 * place + index for place in range(4) for index in (1, 3, 5, 9)] + [41, 43]] = -1
    return Mirror(np.array(inputs), np.array([0, 1, 2, 3, 5, 4, 6, 8, 7]), view)


_FRAMES = [(0, 11), (11, 11), (22, 11), (33, 3), (36, 3), (39, 3)]  # each one's first ray, and how many it has
_SELF_AND_BALL = (*range(10), *range(40, VIEW))
_SPACES = spaces.Box(0, 1, (FEATURES,)), spaces.MultiDiscrete([3, 3, 3])
ROSTER = Roster(
    [
        Team(name, (f"{name}_0", f"{name}_1"), *_SPACES, VIEW, _products(), _mirror(), _SELF_AND_BALL)
        for name in ("blue", "purple")
    ],
    symmetric=True,
)


def _walls() -> Array:
    """With the goals tagged as blue sees them."""
    walls = [rays.wall((-CORNER[0] - 1, z), (CORNER[0] + 1, z), THICKNESS, WALL) for z in (-SIDE, SIDE)]
    for end, goal in [(-1, OWN_GOAL), (1, OTHER_GOAL)]:
        walls.append(rays.wall((end * NET, -POST[1]), (end * NET, POST[1]), 0, goal))
        for side in (-1, 1):
            post = end * POST[0], side * POST[1]
            walls.append(rays.wall((end * CORNER[0], side * CORNER[1]), post, THICKNESS, WALL))
            walls.append(rays.wall(post, (end * NET, post[1]), THICKNESS, goal))
    return np.array(walls)


WALLS = _walls()
_, _, CORNER_X, CORNER_Z, CORNER_LENGTH, _, _ = rays.wall(CORNER, POST, 0, WALL)


class SoccerTwos(NamedTuple):
    state_size: int = SENSORS + 4 * FEATURES
    features: int = 4 * SEAT

    @kernel
    def reset(self, state: Array, stream: Array) -> None:
        state[:] = 0
        for player in range(4):
            body, attacks = player * BODY, 1 if player < 2 else -1
            state[body + X] = -attacks * 8.19 + uniform(stream, -5.0, 5.0)
            state[body + Z] = attacks * (1.2 if player % 2 else -1.2)
            state[body + YAW] = math.radians(attacks * 90 + uniform(stream, -10.0, 10.0))
        state[BALL + X], state[BALL + Z] = uniform(stream, -2.5, 2.5), uniform(stream, -2.5, 2.5)
        _sense(state)

    @kernel
    def advance(self, state: Array, action: Array, stream: Array) -> tuple[float, bool]:
        """The reward is blue's."""
        for _ in range(TICKS_PER_DECISION):
            for player in range(4):
                _drive(state[player * BODY :], action[3 * player], action[3 * player + 1], action[3 * player + 2])
            state[BALL + VX] *= 1 - TICK
            state[BALL + VZ] *= 1 - TICK
            for _ in range(SUBSTEPS):
                _move(state, action)
            if abs(state[BALL + X]) > GOAL_LINE:
                state[RESULT] = math.copysign(1, state[BALL + X])
                break
            state[TICKS] += 1
        _sense(state)
        return _reward(state, 1), state[RESULT] != 0

    @kernel
    def observe(self, state: Array, observation: Array) -> None:
        for player in range(4):
            seat = observation[player * SEAT : (player + 1) * SEAT]
            rays.copy(state[SENSORS + player * FEATURES : SENSORS + (player + 1) * FEATURES], seat)
            _view(state, player, seat[FEATURES:])
            seat[-3], seat[-2], seat[-1] = _reward(state, 1 if player < 2 else -1), state[RESULT] != 0, True


@kernel
def _reward(state: Array, attacks: int) -> float:
    return 0.0 if state[RESULT] == 0 else 1 - state[TICKS] / 5000 if state[RESULT] == attacks else -1.0


@kernel
def _drive(body: Array, walk: float, strafe: float, turn: float) -> None:
    ahead = 0.0 if strafe else 2.0 * ((walk == 1) - (walk == 2))
    right = 0.6 * ((strafe == 1) - (strafe == 2))
    sine, cosine = math.sin(body[YAW]), math.cos(body[YAW])
    body[VX] = (body[VX] + ahead * sine + right * cosine) * (1 - 3 * TICK)
    body[VZ] = (body[VZ] + ahead * cosine - right * sine) * (1 - 3 * TICK)
    body[YAW] += math.radians(2) * ((turn == 2) - (turn == 1))


@kernel
def _move(state: Array, action: Array) -> None:
    ball = state[BALL:]
    for at in range(0, BALL + 1, BODY):
        state[at + X] += state[at + VX] * (TICK / SUBSTEPS)
        state[at + Z] += state[at + VZ] * (TICK / SUBSTEPS)
    first = 2 * (int(state[TICKS]) % 2)  # the last to touch the ball has an edge, so the teams take turns
    for place in range(4):
        player = place ^ first
        body = state[player * BODY :]
        for other in range(place):
            _collide(body, state[(other ^ first) * BODY :], 2 * PLAYER_RADIUS, 0.5, 0.0, 0.0)
        kick = KICK if action[3 * player] == 1 and not body[TOUCHING] else 0.0
        body[TOUCHING] = _collide(body, ball, PLAYER_RADIUS + BALL_RADIUS, BALL_SHARE, BOUNCE, kick)
    pinned = _confine(ball, BALL_RADIUS, BOUNCE)
    for player in range(4):
        if pinned:  # a ball against a wall stops the player
            _collide(state[player * BODY :], ball, PLAYER_RADIUS + BALL_RADIUS, 0.0, 0.0, 0.0)
        _confine(state[player * BODY :], PLAYER_RADIUS, 0.0)


@kernel
def _collide(body: Array, other: Array, reach: float, share: float, bounce: float, kick: float) -> bool:
    """Part two bodies if they touch. `other` takes `share` of the change, and the kick."""
    x, z = other[X] - body[X], other[Z] - body[Z]
    if x * x + z * z >= reach * reach:
        return False
    distance = math.sqrt(x * x + z * z) + 1e-12
    x, z = x / distance, z / distance
    impulse = (1 + bounce) * max((body[VX] - other[VX]) * x + (body[VZ] - other[VZ]) * z, 0.0)
    _shove(other, x, z, share * (reach - distance), share * impulse + kick)
    _shove(body, -x, -z, (1 - share) * (reach - distance), (1 - share) * impulse)
    return True


@kernel
def _confine(body: Array, radius: float, bounce: float) -> bool:
    """Keep a body on the field, and say whether a wall pushed it. The four quarters are mirror images."""
    x, z, reach = abs(body[X]), abs(body[Z]), radius + THICKNESS / 2
    pushed = _repel(body, 0.0, -1.0, z + reach - SIDE, bounce)
    if x < CORNER[0] - 1:
        return pushed
    if (x - CORNER[0]) * CORNER_X + (z - CORNER[1]) * CORNER_Z < CORNER_LENGTH:
        inside = (x - CORNER[0]) * CORNER_Z - (z - CORNER[1]) * CORNER_X
        return _repel(body, CORNER_Z, -CORNER_X, reach - inside, bounce) or pushed
    if x < POST[0]:
        distance = math.hypot(x - POST[0], z - POST[1])
        return _repel(body, (x - POST[0]) / distance, (z - POST[1]) / distance, reach - distance, bounce)
    _repel(body, -1.0, 0.0, x + radius - NET, bounce)
    return _repel(body, 0.0, -1.0, z + reach - POST[1], bounce)


@kernel
def _repel(body: Array, x: float, z: float, depth: float, bounce: float) -> bool:
    """(x, z) is the wall's normal in the quarter where both are positive."""
    if depth <= 0:
        return False
    x, z = x * math.copysign(1, body[X]), z * math.copysign(1, body[Z])
    _shove(body, x, z, depth, (1 + bounce) * max(-body[VX] * x - body[VZ] * z, 0.0))
    return True


@kernel
def _shove(body: Array, x: float, z: float, distance: float, speed: float) -> None:
    body[X], body[Z] = body[X] + distance * x, body[Z] + distance * z
    body[VX], body[VZ] = body[VX] + speed * x, body[VZ] + speed * z


@kernel
def _sense(state: Array) -> None:
    for player in range(4):
        sensors = state[SENSORS + player * FEATURES : SENSORS + (player + 1) * FEATURES]
        for rear in range(2):
            _look(state, player, REAR if rear else FRONT, rays.next_frame(sensors[264:] if rear else sensors[:264]))


@kernel
def _look(state: Array, player: int, fan: Array, frame: Array) -> None:
    body = state[player * BODY :]
    x, z, sine, cosine = body[X], body[Z], math.sin(body[YAW]), math.cos(body[YAW])
    for ray in range(len(fan)):
        dx, dz = rays.aim(fan, ray, sine, cosine)
        nearest, tag = rays.to_wall(WALLS, x, z, dx, dz)
        if player >= 2 and tag != WALL:
            tag = OWN_GOAL + OTHER_GOAL - tag
        post_x, post_z = math.copysign(POST[0], dx) - x, POST[1]
        for side in (-post_z - z, post_z - z):
            distance = rays.to_disc(post_x, side, THICKNESS / 2 + rays.RADIUS, dx, dz)
            if distance < nearest:
                nearest, tag = distance, WALL
        for other in range(5):
            seen = BALL_SEEN if other == 4 else PLAYER_SEEN
            distance = rays.to_disc(state[other * BODY + X] - x, state[other * BODY + Z] - z, seen, dx, dz)
            if distance < nearest:
                nearest, tag = distance, BALL_TAG if other == 4 else MATE if other // 2 == player // 2 else OPPONENT
        rays.report(frame, ray, TAGS, tag, nearest / SIGHT)


@kernel
def _view(state: Array, player: int, view: Array) -> None:
    """For the critic: the whole team, the opponents and the ball, turned so that this player attacks +x."""
    attacks, ball = 1 if player < 2 else -1, state[BALL:]
    for place in range(5):
        body, out = state[(player ^ place if place < 4 else 4) * BODY :], view[10 * place :]
        out[0], out[1], out[2], out[3] = attacks * body[X], attacks * body[Z], attacks * body[VX], attacks * body[VZ]
        if place < 4:  # its heading, and where the ball is from there
            sine, cosine, x, z = math.sin(body[YAW]), math.cos(body[YAW]), ball[X] - body[X], ball[Z] - body[Z]
            near = 1 / math.sqrt(x * x + z * z + 1)
            out[4], out[5], out[6], out[7] = attacks * sine, attacks * cosine, near, attacks * x * near
            out[8], out[9] = (x * sine + z * cosine) * near, (x * cosine - z * sine) * near
    # A ball rolls as far as its speed. Will it reach a goal line, and between the posts?
    reach = math.copysign(GOAL_LINE, ball[VX]) - ball[X]
    on_target = abs(reach) < abs(ball[VX]) and abs(ball[Z] + ball[VZ] * reach / ball[VX]) < POST[1] - BALL_RADIUS
    view[44] = attacks * math.copysign(1 - abs(reach / ball[VX]), ball[VX]) if on_target else 0.0


def draw(state: Array) -> Array:
    blue, purple, chalk = "#3d9bff", "#c65cff", "#a9dcae"
    canvas = Canvas(37, 18, 740, "#2d7d3f")
    canvas.line(0, -SIDE, 0, SIDE, 0.1, chalk)
    canvas.disc(0, 0, 2.5, None, outline=chalk)
    for x in (-GOAL_LINE - BALL_RADIUS, GOAL_LINE + BALL_RADIUS):
        canvas.line(x, -POST[1], x, POST[1], 0.1, chalk)
    for x, z, along_x, along_z, length, _, tag in WALLS:
        colour = {OWN_GOAL: blue, OTHER_GOAL: purple, WALL: "#e6e6e6"}[int(tag)]
        canvas.line(x, z, x + length * along_x, z + length * along_z, THICKNESS, colour)
    for player, body in enumerate(state[:BALL].reshape(4, BODY)):
        canvas.agent(body[X], body[Z], body[YAW], PLAYER_RADIUS, blue if player < 2 else purple)
    canvas.disc(state[BALL + X], state[BALL + Z], BALL_RADIUS, "white", outline="black")
    canvas.caption({0: "", 1: "Blue scores", -1: "Purple scores"}[int(state[RESULT])])
    return canvas.picture()
