"""Gymnasium's LunarLander-v3 with less Python around Box2D. For training only.

The reference environment builds and resets the world, and the trajectories are its own, bit for
bit. Scores never come from here.
"""

import itertools
import math
from typing import Any

import gymnasium
from gymnasium.envs.box2d import lunar_lander as rules

from rlcourse.base.arrays import Array

IDLE, LEFT, MAIN, RIGHT = range(4)
SCALE, FPS = rules.SCALE, rules.FPS
HALF_WIDTH, HALF_HEIGHT = rules.VIEWPORT_W / SCALE / 2, rules.VIEWPORT_H / SCALE / 2


def lean(env: gymnasium.Env) -> gymnasium.Env:
    assert env.spec
    return gymnasium.wrappers.TimeLimit(LeanLander(env.unwrapped), env.spec.max_episode_steps or 0)


class LeanLander(gymnasium.Wrapper[Any, int, Array, int]):
    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        task: Any = self.env
        first: tuple[Array, dict[str, Any]] = task.reset(seed=seed, options=options)
        self._task, self._potential = task, float(task.prev_shaping)
        # Box2D keeps these two up to date in place, and fetching them costs more than reading them.
        self._position, self._velocity = task.lander.position, task.lander.linearVelocity
        self._x, self._y, self._angle = self._position.x, self._position.y, task.lander.angle
        blocks = ((task.np_random.uniform(-1, 1, (64, 2)) / SCALE).tolist() for _ in itertools.count())
        self._jitters = itertools.chain.from_iterable(blocks)
        return first

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        task, jitter = self._task, next(self._jitters)
        body, (left_leg, right_leg) = task.lander, task.legs
        fuel = self._fire(action, *jitter) if action != IDLE else 0.0
        task.world.Step(1 / FPS, 180, 60)

        self._x, self._y, self._angle = self._position.x, self._position.y, body.angle
        x, y = (self._x - HALF_WIDTH) / HALF_WIDTH, (self._y - (task.helipad_y + rules.LEG_DOWN / SCALE)) / HALF_HEIGHT
        vx, vy = self._velocity.x * HALF_WIDTH / FPS, self._velocity.y * HALF_HEIGHT / FPS
        left, right = left_leg.ground_contact, right_leg.ground_contact
        observation = x, y, vx, vy, self._angle, 20 * body.angularVelocity / FPS, left, right
        distance, speed = math.sqrt(x * x + y * y), math.sqrt(vx * vx + vy * vy)
        before = self._potential
        self._potential = -100 * distance - 100 * speed - 100 * abs(self._angle) + 10 * left + 10 * right
        if not body.awake:
            return observation, 100.0, True, False, {}
        if task.game_over or abs(x) >= 1:
            return observation, -100.0, True, False, {}
        return observation, self._potential - before - fuel, False, False, {}

    def _fire(self, engine: int, along: float, across: float) -> float:
        """Push the lander away from a jittering jet, and return the cost in fuel."""
        sine, cosine = math.sin(self._angle), math.cos(self._angle)
        if engine == MAIN:
            along, power, fuel = rules.MAIN_ENGINE_Y_LOCATION / SCALE + 2 * along, rules.MAIN_ENGINE_POWER, 0.3
            shift_x = shift_y = 0.0
        else:
            across, power, fuel = (
                3 * across + (engine - MAIN) * rules.SIDE_ENGINE_AWAY / SCALE,
                rules.SIDE_ENGINE_POWER,
                0.03,
            )
            shift_x, shift_y = -sine * 17 / SCALE, cosine * rules.SIDE_ENGINE_HEIGHT / SCALE
        jet_x, jet_y = sine * along - cosine * across, -cosine * along - sine * across
        nozzle = self._x + jet_x + shift_x, self._y + jet_y + shift_y
        self._task.lander.ApplyLinearImpulse((-jet_x * power, -jet_y * power), nozzle, True)
        return fuel
