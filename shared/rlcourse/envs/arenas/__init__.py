"""Stand-ins for the course's three Unity games: compiled, headless, and with Unity's layout."""

from typing import NamedTuple


class Behaviour(NamedTuple):
    """What ML-Agents calls a kind of agent, with the game that it plays."""

    name: str
    module: str  # of its arena, in this package
    sensors: tuple[int, ...]  # the length of each observation, in Unity's order
    branches: tuple[int, ...]  # the options in each choice
    time_limit: int  # in decisions
    copies: int  # of the game, in one player
    faithful: bool  # a policy from Unity's game can make sense of the arena


BEHAVIOURS = {
    behaviour.name: behaviour
    for behaviour in [
        Behaviour("SnowballTarget", "snowball", (27, 99, 99, 3, 132), (3, 3, 2), 200, 16, faithful=False),
        Behaviour("Pyramids", "pyramids", (56, 56, 56, 4), (5,), 1000, 16, faithful=True),
        Behaviour("SoccerTwos", "soccer", (264, 72), (3, 3, 3), 1000, 8, faithful=True),
    ]
}
TICK, TICKS_PER_DECISION = 0.02, 5
