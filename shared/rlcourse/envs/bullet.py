"""PyBullet's robots with less Python around the physics. For training only.

Both wrappers leave the reference environment to build and reset the world, and both give its
trajectories. Scores never come from here.
"""

import math
from typing import Any

import gymnasium
import numpy as np
import pybullet

from rlcourse.base.arrays import Array

WALKERS = {"AntBulletEnv-v0", "HalfCheetahBulletEnv-v0", "HopperBulletEnv-v0", "Walker2DBulletEnv-v0"}
REACHERS = {"PandaReach-v3", "PandaReachDense-v3"}


def lean(env: gymnasium.Env) -> gymnasium.Env:
    """Any other robot is left as it is."""
    assert env.spec
    if env.spec.id not in WALKERS | REACHERS:
        return env
    wrapper = LeanWalker if env.spec.id in WALKERS else LeanReach
    return gymnasium.wrappers.TimeLimit(wrapper(env.unwrapped), env.spec.max_episode_steps or 0)


class LeanWalker(gymnasium.Wrapper[Array, Array, Array, Array]):
    """The reference makes about fifty calls to Bullet in each step, one joint at a time. This makes eight."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        task: Any = self.env
        first: tuple[Array, dict[str, Any]] = task.reset(seed=seed, options=options)
        self._task = task
        robot = self._robot = self._task.robot
        self._client, self._body = self._task.physicsClientId, robot.objects[0]
        self._joints = [joint.jointIndex for joint in robot.ordered_joints]
        self._powers = [robot.power * joint.power_coef for joint in robot.ordered_joints]
        self._ranges = [(joint.lowerLimit, joint.upperLimit - joint.lowerLimit) for joint in robot.ordered_joints]
        self._feet = [foot.bodyPartIndex for foot in robot.feet]
        own = [part.bodyPartIndex for part in robot.parts.values() if part.bodies[part.bodyIndex] == self._body]
        self._links, self._bases = [link for link in own if link >= 0], own.count(-1)
        self._torso, self._potential = robot.robot_body.bodyPartIndex, self._task.potential
        return first

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        task, robot, body, client = self._task, self._robot, self._body, self._client
        efforts = action.tolist()
        torques = [power * effort for power, effort in zip(self._powers, efforts, strict=True)]
        pybullet.setJointMotorControlArray(
            body, self._joints, pybullet.TORQUE_CONTROL, forces=torques, physicsClientId=client
        )
        pybullet.stepSimulation(client)

        joints: list[float] = []
        at_limit, electricity = 0, 0.0
        states = pybullet.getJointStates(body, self._joints, client)
        for state, (lower, span), effort in zip(states, self._ranges, efforts, strict=True):
            angle, speed = 2 * (state[0] - lower) / span - 1, 0.1 * state[1]
            joints += (angle, speed)
            at_limit += abs(angle) > 0.99
            electricity += task.electricity_cost * abs(effort * speed) + task.stall_torque_cost * effort * effort
        posture, distance = self._posture()
        # As in the reference, the observation has the contacts of the step before.
        observation = np.array([*posture, *joints, *robot.feet_contact], np.float32)
        task._alive = robot.alive_bonus(posture[0] + robot.initial_z, posture[-1])
        touching = {point[3] for point in pybullet.getContactPoints(body, physicsClientId=client) if point[2] != body}
        robot.feet_contact = [float(foot in touching) for foot in self._feet]

        before, self._potential = self._potential, -distance / task.scene.dt
        costs = electricity / len(efforts) + task.joints_at_limit_cost * at_limit
        reward = task._alive + self._potential - before + costs
        over = task._isDone() or not math.isfinite(reward)
        return np.minimum(np.maximum(observation, -5), 5), reward, over, False, {}

    def _posture(self) -> tuple[tuple[float, ...], float]:
        """The torso's height, heading, velocity, roll and pitch; and the distance left to walk."""
        robot, body, client = self._robot, self._body, self._client
        position, orientation = pybullet.getBasePositionAndOrientation(body, client)
        x, y = position[0] * self._bases, position[1] * self._bases
        for link in pybullet.getLinkStates(body, self._links, physicsClientId=client):
            x += link[0][0]
            y += link[0][1]
        if self._torso < 0:
            vx, vy, vz = pybullet.getBaseVelocity(body, client)[0]
        else:
            position, orientation, *_, (vx, vy, vz), _ = pybullet.getLinkState(
                body, self._torso, 1, physicsClientId=client
            )
        # The reference's centre is the mean of all parts, the floor at the origin included.
        dx, dy = robot.walk_target_x - x / len(robot.parts), robot.walk_target_y - y / len(robot.parts)
        roll, pitch, yaw = pybullet.getEulerFromQuaternion(orientation)
        bearing, sine, cosine = math.atan2(dy, dx) - yaw, math.sin(yaw), math.cos(yaw)
        velocity = 0.3 * (cosine * vx + sine * vy), 0.3 * (cosine * vy - sine * vx), 0.3 * vz
        return (
            position[2] - robot.initial_z,
            math.sin(bearing),
            math.cos(bearing),
            *velocity,
            roll,
            pitch,
        ), math.hypot(dx, dy)


class LeanReach(gymnasium.Wrapper[Any, Array, Any, Array]):
    """PandaReach, moved by its end effector, with plain floats in place of many tiny arrays."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._task, self._robot = env.task, env.robot
        self._client, self._arm = env.sim.physics_client._client, env.sim._bodies_idx["panda"]
        self._joints, self._forces = env.robot.joint_indices.tolist(), env.robot.joint_forces.tolist()
        # The arm's base is bolted to the table, yet Bullet tests the pair for contact in every substep.
        pybullet.setCollisionFilterPair(self._arm, env.sim._bodies_idx["table"], -1, -1, False, self._client)

    def step(self, action: Array) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        arm, hand, client, task = self._arm, self._robot.ee_link, self._client, self._task
        (x, y, z), (dx, dy, dz) = pybullet.getLinkState(arm, hand, 0, 0, client)[0], (action * 0.05).tolist()
        target, downward = (x + dx, y + dy, max(0, z + dz)), (1, 0, 0, 0)
        angles = pybullet.calculateInverseKinematics(arm, hand, target, downward, physicsClientId=client)
        closed_fingers = (*angles[:7], 0, 0)
        pybullet.setJointMotorControlArray(
            arm, self._joints, pybullet.POSITION_CONTROL, closed_fingers, forces=self._forces, physicsClientId=client
        )
        for _ in range(self._robot.sim.n_substeps):
            pybullet.stepSimulation(client)
        link = pybullet.getLinkState(arm, hand, 1, 0, client)
        motion = np.array((*link[0], *link[6]), np.float32)
        distance = math.dist(motion[:3].tolist(), task.goal.tolist())
        reached = distance < task.distance_threshold
        reward = -distance if task.reward_type == "dense" else reached - 1.0
        observation = {"observation": motion, "achieved_goal": motion[:3], "desired_goal": task.goal}
        return observation, reward, reached, False, {"is_success": reached}
