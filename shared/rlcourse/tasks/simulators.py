"""Which simulator a Unity game runs on: Unity's player, or our arena."""

from pathlib import Path

from rlcourse.base.console import say
from rlcourse.base.errors import BadInput, suggestion
from rlcourse.envs.arenas import BEHAVIOURS
from rlcourse.unity import connection, players

CHOICES = ("auto", "unity", "builtin")


def settle(game: str, wanted: str | None, player: str | Path | None) -> str:
    """Only `auto` falls back, and only when no player was named."""
    wanted = (wanted or "auto").lower()
    if wanted not in CHOICES:
        raise BadInput(f"{wanted!r} is no simulator.{suggestion(wanted, CHOICES)} Choose from: {', '.join(CHOICES)}.")
    players.choose(player)
    if wanted == "builtin":
        return wanted
    try:
        players.find(game)
    except BadInput as reason:
        if wanted == "unity" or player:
            raise
        say(f"{reason}\nSo {game} runs in the built-in arena, not in Unity.")
        return "builtin"
    return "unity"


def try_player(game: str) -> None:
    """Start Unity's player once, so that one that cannot run is refused before any training."""
    with connection.connected(players.find(game), BEHAVIOURS[game], seed=0):
        pass
