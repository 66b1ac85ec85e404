"""The course's assignments, and how its checker reads a card.

The marks of units 3, 4, 6 and 8.2 are from the course's text. The checker's source is not public:
the tags, the other marks and the way that it reads a score are second-hand.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

NEEDED = 9  # assignments for the certificate


@dataclass(frozen=True)
class Assignment:
    unit: str
    env_ids: tuple[str, ...]
    library: str
    mark: float

    def counts(self, card: "Claim") -> bool:
        # Sample Factory's cards name their environment only as the dataset.
        named = {*card.tags, card.env_id} if self.library == "sample-factory" else set(card.tags)
        return {"reinforcement-learning", self.library} <= named and not named.isdisjoint(self.env_ids)


ASSIGNMENTS = [
    Assignment("1", ("LunarLander-v2",), "stable-baselines3", 200),
    Assignment("2", ("Taxi-v3",), "q-learning", 4.5),
    Assignment("3", ("SpaceInvadersNoFrameskip-v4",), "stable-baselines3", 200),
    Assignment("4", ("CartPole-v1",), "reinforce", 350),
    Assignment("4", ("Pixelcopter-PLE-v0",), "reinforce", 5),
    Assignment("5", ("ML-Agents-SnowballTarget",), "ml-agents", -100),
    Assignment("5", ("ML-Agents-Pyramids",), "ml-agents", -100),
    Assignment("6", ("PandaReachDense-v3", "PandaReachDense-v2"), "stable-baselines3", -3.5),
    Assignment("7", ("ML-Agents-SoccerTwos",), "ml-agents", -100),
    Assignment("8.1", ("LunarLander-v2",), "deep-rl-course", -500),
    Assignment("8.2", ("doom_health_gathering_supreme",), "sample-factory", 5),
]


class Claim(NamedTuple):
    """What a card says of its model."""

    tags: Collection[str]
    env_id: str | None
    result: float | None  # mean minus std


def read_card(content: bytes) -> Claim:
    import yaml

    _, _, rest = content.decode("utf-8-sig", errors="replace").lstrip().partition("---")
    try:
        metadata = yaml.safe_load(rest.partition("\n---")[0])
        tags = [str(tag) for tag in [*metadata.get("tags", []), metadata.get("library_name")]]
    except (yaml.YAMLError, AttributeError, TypeError):
        return Claim([], None, None)
    return Claim(tags, *_first_result(metadata))


def _first_result(metadata: Any) -> tuple[str | None, float | None]:
    try:
        first = metadata["model-index"][0]["results"][0]
        mean, _, std = str(first["metrics"][0]["value"]).partition("+/-")
        result = float(mean) - float(std or 0)
        return str(first["dataset"]["name"]), result if math.isfinite(result) else None
    except (LookupError, TypeError, ValueError):
        return None, None
