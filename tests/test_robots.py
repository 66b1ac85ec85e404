"""PyBullet's robots, and their export to Stable-Baselines3."""

import zipfile
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rlcourse
from helpers import (
    ROOT,
    all_gone,
    assert_same_arrays,
    cli,
    descendants,
    model,
    saved_steps,
    training,
    video,
    wait_until,
)
from rlcourse.base import extras, machine
from rlcourse.envs.making import Environment
from test_sb3 import played_by_stable_baselines3

pytestmark = pytest.mark.skipif(not extras.installed("robots"), reason="./rl setup robots")


@pytest.mark.parametrize(
    ("env_id", "steps"),
    [
        ("AntBulletEnv-v0", 2500),
        ("HalfCheetahBulletEnv-v0", 1200),
        ("HopperBulletEnv-v0", 500),
        ("Walker2DBulletEnv-v0", 500),
        ("PandaReachDense-v3", 1500),
        ("PandaReach-v3", 200),
    ],
)
def test_the_lean_simulators_give_the_references_trajectories(env_id, steps):
    def trajectory(env):
        env.reset(seed=0)
        env.action_space.seed(0)
        for step in range(steps):
            observation, *outcome, _ = env.step(env.action_space.sample())
            yield [*gymnasium.spaces.flatten(env.observation_space, observation), *outcome]
            if any(outcome[1:]):
                env.reset(seed=step)
        env.close()

    env = Environment.named(env_id)
    lean, reference = (np.array(list(trajectory(each))) for each in (env.for_training(), env.reference()))
    np.testing.assert_allclose(lean, reference, atol=1e-6)  # the last bit of a float32
    assert reference[:, -2:].any()  # an episode ended, so resets were compared too


def test_scores_never_come_from_the_lean_simulator(monkeypatch):
    run = rlcourse.learn(rlcourse.plan("antbullet", total_timesteps=1, num_envs=1, out="run"))
    monkeypatch.delattr("rlcourse.envs.bullet.lean")
    assert rlcourse.evaluate(run, episodes=1).simulator == "pybullet"


@pytest.mark.slow
def test_pandareach_learns_and_stable_baselines3_plays_the_export():
    run = rlcourse.train("pandareach", eval_episodes=20, out="run")
    assert run.results.success_rate == 1
    score, actions = played_by_stable_baselines3(run, "panda_gym:PandaReachDense-v3")
    assert score == pytest.approx(run.results.mean_reward, rel=1e-3)
    policy, env = rlcourse.load_policy(run), gymnasium.make("PandaReachDense-v3")
    np.testing.assert_allclose(
        [policy(env.reset(seed=run.results.eval_seed + i)[0]) for i in range(20)], actions, atol=1e-4
    )
    card = (run / "README.md").read_text()
    assert all(text in card for text in ("library_name: stable-baselines3", "rlcourse's own A2C trained", "100%"))
    assert video(run / "replay.mp4")[1].std() > 10
    with zipfile.ZipFile(run / "a2c-PandaReachDense-v3.zip") as archive:
        inside = b"".join(map(archive.read, archive.namelist())) + (run / "vec_normalize.pkl").read_bytes()
    assert str(ROOT).encode() not in inside


@pytest.mark.end_to_end
def test_ppo_on_the_ant_exports_and_pushes_both_files(hub):
    run = rlcourse.learn(
        rlcourse.plan("antbullet", algo="ppo", total_timesteps=1, num_envs=2, eval_episodes=1, out="run")
    )
    rlcourse.write_card(run)
    score, (action,) = played_by_stable_baselines3(run, "pybullet_envs_gymnasium:AntBulletEnv-v0")
    assert score == pytest.approx(run.results.mean_reward, rel=0.1)  # a walker amplifies the last bit
    first = gymnasium.make("AntBulletEnv-v0").reset(seed=run.results.eval_seed)[0]
    np.testing.assert_allclose(rlcourse.load_policy(run)(first), action, atol=1e-5)
    rlcourse.push(run, force=True)
    assert {"ppo-AntBulletEnv-v0.zip", "vec_normalize.pkl"} <= hub.repos["learner/ppo-AntBulletEnv-v0"].files.keys()


@pytest.mark.end_to_end
def test_a_seed_repeats_a_panda_run_and_json_output_is_clean():
    runs = [rlcourse.learn(rlcourse.plan("pandareach", total_timesteps=300, num_envs=2, out=out)) for out in "ab"]
    assert_same_arrays(*map(model, runs))
    printed = cli("evaluate", "a", "--json", "--episodes", 1).stdout
    assert (printed[0], printed.count("\n")) == ("{", 1)


@pytest.mark.parametrize("task", ["antbullet", "pandareach"])
def test_the_courses_recipes_run_on_the_sb3_engine(task):
    run = rlcourse.learn(rlcourse.plan(task, engine="sb3", total_timesteps=64, num_envs=2, eval_episodes=1, out="run"))
    assert rlcourse.score(run).engine == "sb3"


@pytest.mark.skipif(machine.cores() < 2, reason="one core runs no worker")
def test_a_killed_simulator_is_a_clear_failure_with_a_checkpoint():
    with training("antbullet", "--out", "run") as process:
        wait_until(lambda: saved_steps("run"))
        workers = descendants(process)
        workers[0].kill()
        assert process.wait() == 1
    assert "simulator process died" in Path("train.log").read_text()
    assert all_gone(workers)
