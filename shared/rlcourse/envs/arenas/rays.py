"""Unity's ray sensors. A ray is a swept sphere, so every shape looks thicker by its radius.

Seen from above, x points right and z up. Yaw 0 faces +z, and a positive yaw turns clockwise.
"""

import math

import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.base.jit import kernel, vector_kernel

RADIUS = 0.5
FAR = 1e9
STACK = 3  # frames in a stacked sensor


def fan(per_side: int, half_angle: float, facing: float = 0) -> Array:
    """The sine and cosine of each ray's angle, in Unity's order: centre, right, left, right..."""
    turns = [0, *(side * step for step in range(1, per_side + 1) for side in (1, -1))]
    angles = np.radians(facing + half_angle / per_side * np.array(turns))
    return np.column_stack([np.sin(angles), np.cos(angles)])


def wall(start: tuple[float, float], end: tuple[float, float], thickness: float, tag: int) -> list[float]:
    """A row for `to_wall`: the start, the direction, the length, the depth that a ray meets, and the tag."""
    length = math.dist(start, end)
    return [*start, (end[0] - start[0]) / length, (end[1] - start[1]) / length, length, thickness / 2 + RADIUS, tag]


@kernel
def aim(rays: Array, ray: int, sine: float, cosine: float) -> tuple[float, float]:
    """A ray's direction, for a body whose yaw has this sine and cosine."""
    return sine * rays[ray, 1] + cosine * rays[ray, 0], cosine * rays[ray, 1] - sine * rays[ray, 0]


@kernel
def to_wall(walls: Array, x: float, z: float, dx: float, dz: float) -> tuple[float, int]:
    """The distance to the nearest of these walls, and its tag."""
    nearest, tag = FAR, -1
    for i in range(len(walls)):
        px, pz, ux, uz = x - walls[i, 0], z - walls[i, 1], walls[i, 2], walls[i, 3]
        aside, closing = px * uz - pz * ux, dx * uz - dz * ux
        distance = max(abs(aside) - walls[i, 5], 0.0) / abs(closing)
        along = (px + distance * dx) * ux + (pz + distance * dz) * uz
        hit = (aside * closing < 0) & (along >= 0) & (along <= walls[i, 4]) & (distance < nearest)
        nearest, tag = (distance, int(walls[i, 6])) if hit else (nearest, tag)
    return nearest, tag


@kernel
def to_disc(x: float, z: float, radius: float, dx: float, dz: float) -> float:
    """The distance to a disc at (x, z) from the ray's origin."""
    ahead = x * dx + z * dz
    depth = radius * radius - (x * x + z * z - ahead * ahead)
    return max(ahead - math.sqrt(depth), 0.0) if depth > 0 and ahead > 0 else FAR


@vector_kernel
def to_box(boxes: Array, x: float, y: float, z: float, dx: float, dy: float, dz: float) -> tuple[float, int]:
    """The share of the ray (dx, dy, dz) before the nearest box, and that box's tag.

    The rows of `boxes` are the centres (x, y, z), the half-sizes (x, y, z) and the tags.
    """
    per_x, per_y, per_z = 1 / (dx + 1e-9), 1 / (dy + 1e-9), 1 / (dz + 1e-9)
    nearest = 1 << 40  # the share and the tag in one integer, whose minimum vectorises
    for i in range(boxes.shape[1]):
        mid_x, span_x = (boxes[0, i] - x) * per_x, (boxes[3, i] + RADIUS) * abs(per_x)
        mid_y, span_y = (boxes[1, i] - y) * per_y, (boxes[4, i] + RADIUS) * abs(per_y)
        mid_z, span_z = (boxes[2, i] - z) * per_z, (boxes[5, i] + RADIUS) * abs(per_z)
        enter = max(mid_x - span_x, mid_y - span_y, mid_z - span_z)
        leave = min(mid_x + span_x, mid_y + span_y, mid_z + span_z)
        share = enter if (enter >= 0) & (enter <= leave) & (enter <= 1) else 2.0
        nearest = min(nearest, int(share * 2**24) * 8 + int(boxes[6, i]))
    return (nearest >> 3) / 2**24, nearest & 7


@kernel
def report(frame: Array, ray: int, tags: int, tag: int, share: float) -> None:
    """One ray's numbers: which tag it hit, whether it hit nothing, and the share of its length that is clear."""
    at, hit = ray * (tags + 2), share <= 1
    for each in range(tags):
        frame[at + each] = hit and each == tag
    frame[at + tags], frame[at + tags + 1] = not hit, min(share, 1.0)


@kernel
def next_frame(stack: Array) -> Array:
    """Drop a sensor's oldest frame, which comes first, and return the room for its newest."""
    size = len(stack) // STACK
    for frame in range(STACK - 1):
        copy(stack[(frame + 1) * size : (frame + 2) * size], stack[frame * size :])
    return stack[len(stack) - size :]


@kernel
def copy(source: Array, out: Array) -> None:
    for i in range(len(source)):
        out[i] = source[i]
