"""`versus` and `player`."""

import argparse
import json

import msgspec

from rlcourse.base.errors import BadInput
from rlcourse.cli import output


def add_simulator_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--simulator", metavar="auto|unity|builtin", help="Unity games: its player, or our arena")
    parser.add_argument("--player", metavar="PATH", help="a Unity player of your own: a zip, a folder or an executable")


def versus_command(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("sides", nargs="+", metavar="SIDE", help="a run folder, an ONNX file, a Hub repo, or random")
    parser.add_argument("--games", type=int, default=100, metavar="N", help="for each pair; default: 100")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--film", metavar="FILE.mp4", help="also film some games, with the first side in blue")
    parser.add_argument("--json", action="store_true", help="print one object")
    given = parser.parse_intermixed_args(arguments)
    if len(given.sides) < 2 or (given.film and (len(given.sides) > 2 or not given.film.lower().endswith(".mp4"))):
        raise BadInput("Name two sides or more. --film takes exactly two, and a name that ends in .mp4.")
    (_two_sides if len(given.sides) == 2 else _round_robin)(given)


def _two_sides(given: argparse.Namespace) -> None:
    from rlcourse.pipeline.versus import versus

    tally = versus(given.sides[0], given.sides[1], given.games, given.seed, given.film)
    if given.json:
        print(json.dumps(msgspec.structs.asdict(tally) | {"interval": tally.interval}))
        return
    print(
        f"{' against '.join(given.sides)}, in the arena: {tally.wins} wins, {tally.draws} draws, {tally.losses} losses"
    )
    if decided := tally.wins + tally.losses:
        low, high = tally.interval
        print(f"It won {tally.wins / decided:.1%} of the decided games (95% interval: {low:.1%} to {high:.1%}).")


def _round_robin(given: argparse.Namespace) -> None:
    from rlcourse.pipeline.versus import ratings, round_robin

    tallies = round_robin(given.sides, given.games, given.seed)
    rows = [
        {"side": side, "rating": round(rating), "wins": 0, "draws": 0, "losses": 0}
        for side, rating in zip(given.sides, ratings(tallies), strict=True)
    ]
    for (a, b), tally in tallies.items():
        for ours, theirs in [("wins", "losses"), ("draws", "draws"), ("losses", "wins")]:
            rows[a][ours] += getattr(tally, ours)
            rows[b][theirs] += getattr(tally, ours)
    rows.sort(key=lambda row: -row["rating"])
    print(
        json.dumps({"table": rows})
        if given.json
        else output.table([list(rows[0]), *(list(row.values()) for row in rows)])
    )


def player_command(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("task", metavar="TASK", help="snowball, pyramids or soccer")
    add_simulator_options(parser)
    given = parser.parse_args(arguments)
    from rlcourse.base import extras
    from rlcourse.tasks import catalog, simulators
    from rlcourse.unity import players

    games = [task.env_id for task in catalog.named(given.task) if task.simulator == "builtin"]
    if len(games) != 1:
        raise BadInput("Name one of snowball, pyramids and soccer.")
    extras.require("mlagents")
    on_unity = simulators.settle(games[0], given.simulator, given.player) == "unity"
    print(players.find(games[0]) if on_unity else players.arena(games[0]))
