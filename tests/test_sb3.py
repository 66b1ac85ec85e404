"""Stable-Baselines3 as an engine."""

import json
import signal

import pytest

import rlcourse
from helpers import cli, python, saved_steps, snippets, training, wait_until
from rlcourse.base.errors import BadInput

SAME_ACTIONS = """
import json, sys, gymnasium, numpy as np, stable_baselines3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
model = stable_baselines3.{algo}.load("run/{name}.zip")
envs = VecNormalize.load("run/vec_normalize.pkl", DummyVecEnv([lambda: gymnasium.make("{env_id}")]))
env, returns, first_actions = gymnasium.make("{env_id}"), [], []
for episode in range({episodes}):
    (observation, _), total, over = env.reset(seed={seed} + episode), 0, False
    while not over:
        action, _ = model.predict(envs.normalize_obs(observation), deterministic=True)
        first_actions += [action.tolist()] * (len(first_actions) == episode)
        observation, reward, terminated, truncated, _ = env.step(action.item() if action.ndim == 0 else action)
        total, over = total + reward, terminated or truncated
    returns.append(total)
before = model.policy.parameters_to_vector()
model.set_env(envs)
model.learn(1, reset_num_timesteps=False)
assert (model.policy.parameters_to_vector() != before).any() and "rlcourse" not in sys.modules
json.dump([float(np.mean(returns)), first_actions], open("played.json", "w"))
"""


def played_by_stable_baselines3(run, env_id):
    """The mean return and each episode's first action, from a process that never imports rlcourse."""
    results, algo = run.results, run.spec.algorithm
    name = f"{algo}-{run.spec.env_id}"
    python(
        SAME_ACTIONS.format(
            algo=algo.upper(), name=name, env_id=env_id, episodes=results.n_eval_episodes, seed=results.eval_seed
        )
    )
    return json.loads((run.folder.parent / "played.json").read_text())


@pytest.mark.parametrize(
    ("env_id", "options"),
    [
        ("Pendulum-v1", {"algo": "a2c", "use_sde": True, "normalize_observations": True, "normalize_rewards": True}),
        ("FrozenLake-v1", {"algo": "ppo", "num_steps": 32, "num_minibatches": 2, "anneal_clip": True}),
    ],
)
def test_the_library_loads_what_it_trained_and_gets_our_score(env_id, options):
    run = rlcourse.train(env_id, engine="sb3", total_timesteps=600, eval_episodes=3, out="run", **options)
    assert played_by_stable_baselines3(run, env_id)[0] == pytest.approx(run.results.mean_reward, rel=1e-3)
    card = (run / "README.md").read_text()
    assert "library_name: stable-baselines3" in card
    assert "Stable-Baselines3's" in card
    assert "custom-implementation" not in card


@pytest.mark.slow
def test_it_stops_resumes_learns_and_pushes(hub):
    arguments = ["cartpole", "--engine", "sb3", "--total-timesteps", 12_000, "--num-steps", 256, "--num-minibatches", 4]
    arguments += ["--learning-rate", 0.002, "--eval-episodes", 5, "--out", "run"]
    with training(*arguments) as process:
        wait_until(lambda: saved_steps("run"))
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert "Resuming from step" in cli("train", *arguments, "--push", "--force").stderr
    run = rlcourse.pull("learner/ppo-CartPole-v1", "pulled")
    assert rlcourse.evaluate(run).mean_reward == run.results.mean_reward > 100
    assert not list(run.folder.glob("*.pkl"))
    assert (
        float(python(snippets(run / "README.md")[1]).replace("np.float64", "").strip("()\n").split(",")[0].strip("()"))
        > 100
    )


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("Blackjack-v1", {}),
        ("cartpole", {"use_sde": True}),
        ("cartpole", {"algo": "reinforce"}),
        ("toys:Pictures-v0", {}),
    ],
)
def test_what_it_cannot_do_is_refused(task, options):
    with pytest.raises(BadInput, match="sb3 engine"):
        rlcourse.plan(task, engine="sb3", **options)
