"""An arena as a Unity player: `mlagents-learn` launches this, and cannot tell the difference.

The trainer is the gRPC server. Each call that we make carries observations, and its reply actions.
"""

import contextlib
import sys
from typing import Any

import grpc
import numpy as np

from rlcourse.base.arrays import Array
from rlcourse.envs.arenas import BEHAVIOURS
from rlcourse.envs.making import Environment
from rlcourse.envs.teams import REWARD
from rlcourse.unity.connection import import_library

OK, STEP, RESET = 200, 0, 1


class Arenas:
    def __init__(self, game: str, seed: int) -> None:
        self._behaviour, self._env, self._seed = BEHAVIOURS[game], Environment.named(game), seed % 2**31
        self._roster = self._env.roster
        self._names = [f"{game}?team={team}" for team in range(len(self._roster.teams) if self._roster else 1)]
        self.reset()

    def reset(self) -> None:
        self._envs = self._env.batch(self._behaviour.copies, 2**31 + self._seed)
        self._seed = (self._seed + self._behaviour.copies) % 2**30

    def step(self, chosen: Any) -> None:
        rows = [np.array([agent.discrete_actions for agent in chosen[name].value]) for name in self._names]
        self._envs.step(self._roster.join(rows) if self._roster else rows[0])

    def describe(self, out: Any) -> None:
        for name in self._names:
            actions = out.brain_parameters.add(brain_name=name, is_training=True).action_spec
            actions.num_discrete_actions = len(self._behaviour.branches)
            actions.discrete_branch_sizes.extend(self._behaviour.branches)

    def report(self, out: Any) -> None:
        """An agent whose episode ended is listed twice: as it ended, and as it begins again."""
        latest = self._envs.latest
        for team, name in enumerate(self._names):
            agents = out.agentInfos[name].value
            for copy in range(self._behaviour.copies):
                reward = latest.rewards[copy]
                if latest.terminated[copy] or latest.truncated[copy]:
                    ending = {"done": True, "max_step_reached": bool(latest.truncated[copy])}
                    self._add(agents, team, copy, latest.final_observations, reward, **ending)
                    reward = 0
                self._add(agents, team, copy, latest.observations, reward)

    def _add(self, agents: Any, team: int, copy: int, rows: Array, reward: float, **ending: bool) -> None:
        group, sensors = copy * len(self._names) + team + 1, self._behaviour.sensors
        for member, seat in enumerate(self._roster.seats(rows, team)[copy] if self._roster else [rows[copy]]):
            news = {"group_id": group, "group_reward": seat[REWARD]} if self._roster else {"reward": reward}
            agent = agents.add(id=2 * group + member, **news, **ending)
            for size, end in zip(sensors, np.cumsum(sensors), strict=True):
                sensor = agent.observations.add(shape=[size], dimension_properties=[1])
                sensor.float_data.data.extend(seat[end - size : end].tolist())


def serve(game: str, port: int) -> None:
    import_library()
    from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
    from mlagents_envs.communicator_objects.unity_to_external_pb2_grpc import UnityToExternalProtoStub
    from mlagents_envs.environment import UnityEnvironment

    def message() -> Any:
        return UnityMessageProto(header={"status": OK})

    Arenas(game, 0)._envs.step(Environment.named(game).spaces[1].sample()[None])  # the trainer would not wait
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        exchange, hello = UnityToExternalProtoStub(channel).Exchange, message()
        about = hello.unity_output.rl_initialization_output
        about.name, about.package_version, about.communication_version = game, "rlcourse", UnityEnvironment.API_VERSION
        about.capabilities.CopyFrom(UnityEnvironment._get_capabilities_proto())
        arenas = Arenas(game, exchange(hello).unity_input.rl_initialization_input.seed)
        reply = exchange(message())
        while reply.header.status == OK and (order := reply.unity_input.rl_input).command in (STEP, RESET):
            news = message()
            if order.command == RESET:
                arenas.reset()
                arenas.describe(news.unity_output.rl_initialization_output)
            else:
                arenas.step(order.agent_actions)
            arenas.report(news.unity_output.rl_output)
            reply = exchange(news)


if __name__ == "__main__":
    with contextlib.suppress(grpc.RpcError):  # the trainer has gone
        serve(sys.argv[1], int(sys.argv[sys.argv.index("--mlagents-port") + 1]))
