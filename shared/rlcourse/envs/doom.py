"""ViZDoom's single-player scenarios, with the buttons, rewards and view that Sample Factory gives them.

Importing this registers them with Gymnasium, as `doom_basic` and so on.
"""

import functools
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import vizdoom

from rlcourse.base import janitor
from rlcourse.base.arrays import Array
from rlcourse.base.errors import BadInput, Failure

FRAME_SKIP, TICS_PER_SECOND = 4, 35
WIDTH, HEIGHT = 160, 120  # the smallest that Doom draws
SHARED_BYTES = 11e6  # that each game maps in /dev/shm
CRASHES = (
    vizdoom.ViZDoomErrorException,
    vizdoom.ViZDoomUnexpectedExitException,
    vizdoom.ViZDoomIsNotRunningException,
    vizdoom.MessageQueueException,
)


class Scenario(NamedTuple):
    choices: list[str]  # from each group of buttons, an action presses one or none
    hud: bool = False
    weapon: bool = True
    gathering: bool = False


TURN, WALK, STRAFE = "TURN_LEFT TURN_RIGHT", "MOVE_FORWARD MOVE_BACKWARD", "MOVE_LEFT MOVE_RIGHT"
SCENARIOS = {
    "basic": Scenario([f"{STRAFE} ATTACK"], hud=True),
    "deadly_corridor": Scenario([TURN, WALK, STRAFE, "ATTACK"], hud=True),
    "defend_the_center": Scenario([TURN, "ATTACK"], hud=True),
    "defend_the_line": Scenario([TURN, "ATTACK"], hud=True),
    "health_gathering": Scenario([f"{TURN} {WALK}"], weapon=False, gathering=True),
    "health_gathering_supreme": Scenario([f"{TURN} {WALK}"], weapon=False, gathering=True),
    "my_way_home": Scenario([TURN, WALK]),
    "predict_position": Scenario([TURN, "ATTACK"]),
    "take_cover": Scenario([STRAFE]),
}
for _name in SCENARIOS:
    gymnasium.register(f"doom_{_name}", f"{__name__}:DoomEnv", kwargs={"name": _name})


class DoomEnv(gymnasium.Env[Array, Any]):
    """Observations are RGB bytes [height, width, 3]. The game starts at the first reset."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": TICS_PER_SECOND / FRAME_SKIP}  # noqa: RUF012

    def __init__(self, name: str, resolution: tuple[int, int] = (64, 48), render_mode: str | None = None) -> None:
        self.render_mode, self.scenario = render_mode, SCENARIOS[name]
        width, height = resolution
        self.observation_space = gymnasium.spaces.Box(0, 255, (height, width, 3), np.uint8)
        self._options = [len(buttons.split()) + 1 for buttons in self.scenario.choices]
        one_choice = len(self._options) == 1
        self.action_space = (
            gymnasium.spaces.Discrete(self._options[0]) if one_choice else gymnasium.spaces.MultiDiscrete(self._options)
        )
        buttons = [(choice, option) for choice, size in enumerate(self._options) for option in range(1, size)]
        self._pressed = {
            action: [action[choice] == option for choice, option in buttons] for action in np.ndindex(*self._options)
        }
        self._kept = _kept_bytes(width, height)
        self.game = _new_game(name, vizdoom.ScreenResolution.RES_160X120)
        # For a film, a second game plays the same moves at a size fit to watch.
        self._large = _new_game(name, vizdoom.ScreenResolution.RES_640X480) if render_mode else None
        self._pictures: list[Array] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        game_seed = int(self.np_random.integers(2**31))
        try:
            for game in filter(None, (self.game, self._large)):
                if not game.is_running():
                    janitor.start_doom(game)
                game.set_seed(game_seed)
                game.new_episode()
            if self._large:
                self._pictures = [self._large.get_state().screen_buffer]
            return self._observe(), {}
        except CRASHES as error:
            raise _crash(error) from None

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        pressed = self._pressed[(int(action),) if len(self._options) == 1 else tuple(action)]
        try:
            reward = self.game.make_action(pressed, FRAME_SKIP)
            if self._large:
                self._film(self._large, pressed)
            if not self.game.is_episode_finished():
                return self._observe(), reward, False, False, {}
            timed_out = self.game.is_episode_timeout_reached()
        except CRASHES as error:
            raise _crash(error) from None
        return self._observation, reward, not timed_out, timed_out, {}  # Doom draws no last frame

    def render(self) -> Any:
        return self._pictures[-1]

    def tic_pictures(self) -> list[Array]:
        """Every frame since the last action, for a smooth film."""
        return self._pictures

    def close(self) -> None:
        for game in filter(None, (self.game, self._large)):
            game.close()

    def _observe(self) -> Any:
        self._observation = self.game.get_state().screen_buffer.take(self._kept)
        return self._observation

    def _film(self, game: Any, pressed: list[bool]) -> None:
        pictures = []
        for _ in range(FRAME_SKIP):
            game.make_action(pressed)
            if game.is_episode_finished():
                break
            pictures.append(game.get_state().screen_buffer)
        self._pictures = pictures or self._pictures[-1:]


class HealthShaping(gymnasium.Wrapper[Array, Any, Array, Any]):
    """For training only: +1 for a medikit, -1 for poison or death. Living alone teaches too slowly."""

    ACID = 20  # the floor takes less health than this in a step, and poison takes more

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        doom: Any = self.env.unwrapped
        self._health, self._game = 100.0, doom.game
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        observation, score, died, timed_out, _ = self.env.step(action)
        before, self._health = self._health, self._game.get_game_variable(vizdoom.GameVariable.HEALTH)
        reward = -1.0 if died or self._health < before - self.ACID else float(self._health > before)
        return observation, reward, died, timed_out, {"unshaped_reward": score}


def shaped(env: gymnasium.Env) -> gymnasium.Env:
    doom: Any = env.unwrapped
    return HealthShaping(env) if doom.scenario.gathering else env


def require_shared_memory(games: int, extra_bytes: float = 0) -> None:
    """Doom dies of a bus error, with no message, when /dev/shm is full."""
    needed = games * SHARED_BYTES + extra_bytes
    if Path("/dev/shm").is_dir() and (free := shutil.disk_usage("/dev/shm").free) < needed:
        raise BadInput(
            f"{games} Doom games need {needed / 1e6:.0f} MB of shared memory; /dev/shm has {free / 1e6:.0f} MB free. "
            "Use the unit8_2 service, or give `docker run` --shm-size=4g."
        )


@functools.cache
def _kept_bytes(width: int, height: int) -> Array:
    """Shrinking keeps the nearest pixel, rounded as OpenCV rounds it for Sample Factory."""
    rows, columns = (
        (np.arange(new) * (1 / (new / old))).astype(int) for new, old in [(height, HEIGHT), (width, WIDTH)]
    )
    return np.asarray(3 * (rows[:, None] * WIDTH + columns)[..., None] + np.arange(3))


def _new_game(name: str, resolution: Any) -> Any:
    scenario, game = SCENARIOS[name], vizdoom.DoomGame()
    game.load_config(str(Path(vizdoom.scenarios_path, f"{name}.cfg")))
    game.set_available_buttons([getattr(vizdoom.Button, button) for button in " ".join(scenario.choices).split()])
    if scenario.gathering:  # a point for each 100 tics alive, so 21 at most
        game.set_living_reward(0.01)
        game.set_death_penalty(0)
    game.set_window_visible(False)
    game.set_screen_resolution(resolution)
    game.set_screen_format(vizdoom.ScreenFormat.RGB24)
    game.set_render_hud(scenario.hud)
    game.set_render_weapon(scenario.weapon)
    game.set_render_screen_flashes(True)
    for effect in (game.set_render_crosshair, game.set_render_decals, game.set_render_particles):
        effect(False)
    return game


def _crash(error: Exception) -> Failure:
    return Failure(f"A Doom process crashed or was killed: {error}")
