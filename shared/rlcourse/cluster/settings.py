"""Each strategy's settings: those of the algorithm under it, and those of its exchanges."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from rlcourse.algorithms import a2c, impala, ppo


@dataclass(frozen=True)
class Workers:
    workers: Annotated[int, Meta(ge=1, le=1024, description="train on Ray, with this many workers")] = 2


@dataclass(frozen=True)
class PPO(Workers, ppo.Settings):
    def __post_init__(self) -> None:
        super().__post_init__()
        if self.workers > self.num_envs:
            raise ValueError(f"PPO's workers share its {self.num_envs} environments, so raise num_envs to workers")
        if self.curiosity or self.overlap:
            raise ValueError("curiosity and overlap are for training without workers")


@dataclass(frozen=True)
class Asynchronous(Workers, a2c.Settings):
    total_timesteps: int = 1_000_000
    num_steps: int = 32
    learning_rate: float = 1e-3
    optimizer: Literal["adam", "rmsprop"] = "adam"
    ent_coef: float = 0.003


@dataclass(frozen=True)
class IMPALA(Asynchronous, impala.Settings):
    pass


@dataclass(frozen=True)
class LocalUpdates(Asynchronous):
    exchange_period: Annotated[int, Meta(ge=1, le=10_000, description="a worker's most updates between exchanges")] = 5


@dataclass(frozen=True)
class ASP(LocalUpdates):
    significance: Annotated[float, Meta(ge=0, le=10, description="a tensor is sent once it has changed this share")] = (
        0.01
    )
    max_staleness: Annotated[int, Meta(ge=0, description="updates by which a worker may lead the slowest")] = 50


@dataclass(frozen=True)
class EASGD(LocalUpdates):
    elasticity: Annotated[float, Meta(gt=0, le=1, description="the pull of all the workers on the centre")] = 0.9
