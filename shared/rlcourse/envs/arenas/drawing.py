"""The arenas from above, for replays."""

import math

import numpy as np
from PIL import Image, ImageDraw

from rlcourse.base.arrays import Array

OVERSAMPLING = 2  # for smooth edges


class Canvas:
    """Takes the arena's own units, with the origin in the middle."""

    def __init__(self, width: float, height: float, pixels: int, colour: str) -> None:
        self._scale = OVERSAMPLING * pixels / width
        self._image = Image.new("RGB", (OVERSAMPLING * pixels, round(height * self._scale)), colour)
        self._pen = ImageDraw.Draw(self._image)

    def disc(self, x: float, z: float, radius: float, colour: str | None, outline: str | None = None) -> None:
        self._pen.circle(self._pixel(x, z), radius * self._scale, colour, outline, width=2 * OVERSAMPLING)

    def box(self, x: float, z: float, half_x: float, half_z: float, colour: str) -> None:
        self._pen.rectangle([self._pixel(x - half_x, z + half_z), self._pixel(x + half_x, z - half_z)], colour)

    def line(self, x: float, z: float, to_x: float, to_z: float, thickness: float, colour: str) -> None:
        self._pen.line([self._pixel(x, z), self._pixel(to_x, to_z)], colour, round(thickness * self._scale))

    def agent(self, x: float, z: float, yaw: float, radius: float, colour: str) -> None:
        """A disc with a nose."""
        self.line(x, z, x + 1.9 * radius * math.sin(yaw), z + 1.9 * radius * math.cos(yaw), radius / 2, colour)
        self.disc(x, z, radius, colour)

    def caption(self, text: str) -> None:
        self._pen.text(
            (self._image.width / 2, 4 * OVERSAMPLING), text, "white", anchor="ma", font_size=16 * OVERSAMPLING
        )

    def picture(self) -> Array:
        return np.asarray(self._image.reduce(OVERSAMPLING))

    def _pixel(self, x: float, z: float) -> tuple[float, float]:
        return self._image.width / 2 + x * self._scale, self._image.height / 2 - z * self._scale
