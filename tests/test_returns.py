"""Rollouts, returns and batches: where on-policy code is most often silently wrong."""

import contextlib
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlcourse
from helpers import assert_same_arrays, model
from rlcourse.algorithms import a2c, diagnostics, ppo
from rlcourse.algorithms.batch import Batch, _shuffled, gae, make_batch, squared_error_gradient
from rlcourse.algorithms.rollout import Collector, play
from rlcourse.envs.gym import GymEnvs
from rlcourse.envs.making import Environment
from rlcourse.networks.agent import new_agent

RAW = {"normalize_observations": False, "normalize_rewards": False}


def collector(env_id, processes=None, **changes):
    settings = ppo.Settings(**{"num_envs": 2, "num_steps": 12, "num_minibatches": 1} | changes)
    env = Environment.named(env_id)
    envs = GymEnvs(env.reference, settings.num_envs, 0, processes) if processes else env.batch(settings.num_envs, 0)
    return Collector(new_agent(*env.spaces, settings, seed=0), envs, settings, seed=0)


def first_rollout(source):
    with contextlib.closing(source.envs):
        return next(iter(source))


def advantages(rewards, values, next_values, terminated, truncated, gamma, gae_lambda):
    types = float, np.float32, np.float32, bool, bool
    columns = [
        np.array(row, kind)[:, None]
        for row, kind in zip((rewards, values, next_values, terminated, truncated), types, strict=True)
    ]
    return gae(*columns, gamma, gae_lambda)[:, 0]


def test_gae_by_hand():
    # Surprises: 1 + 0.5 * 4 - 2 = 1;  2 - 4 = -2 (death);  3 + 0.5 * 10 - 6 = 2 (time limit);  1 + 0.5 * 2 - 0 = 2.
    found = advantages([1, 2, 3, 1], [2, 4, 6, 0], [4, 99, 10, 2], [0, 1, 0, 0], [0, 0, 1, 0], 0.5, 0.5)
    assert found.tolist() == [1 - 0.25 * 2, -2, 2, 2]


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=20), st.floats(0, 1))
def test_lambda_one_gives_the_monte_carlo_return_whatever_the_critic_says(rewards, gamma):
    values, ended = np.random.default_rng(0).normal(size=len(rewards) + 1), np.arange(len(rewards)) == len(rewards) - 1
    returns = advantages(rewards, values[:-1], values[1:], ended, ended & False, gamma, 1.0) + values[:-1]
    expected = [sum(gamma**k * reward for k, reward in enumerate(rewards[t:])) for t in range(len(rewards))]
    np.testing.assert_allclose(returns, expected, atol=1e-4)


@given(st.floats(-100, 100), st.booleans())
def test_advantages_do_not_cross_episodes(later_reward, by_time_limit):
    ends = [[0, not by_time_limit, 0], [0, by_time_limit, 0]]
    first, second = (advantages([1, 2, reward], [1, 1, 1], [1, 1, 1], *ends, 0.9, 0.9) for reward in (0, later_reward))
    assert first[:2].tolist() == second[:2].tolist()


def test_a_time_limit_is_not_a_death():
    source = collector("toys:Constant-v0", **RAW)
    settings = source.settings = a2c.Settings(
        total_timesteps=30_000, num_envs=2, num_steps=12, gamma=0.9, learning_rate=0.01, **RAW
    )
    for _ in a2c.learn(source.agent, source, settings):
        pass
    assert source.agent.network.values(np.ones((1, 1), np.float32))[0] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(("env_id", "last_target"), [("toys:Counter-v0", 1 + 0.5 * 5), ("toys:EndsAtTheLimit-v0", 1)])
def test_the_last_target_uses_the_final_observation_unless_the_game_ended(env_id, last_target):
    source = collector(env_id, hidden_sizes=(), **RAW)
    weights = source.agent.network.weights()
    weights["critic.0.weight"][:], weights["critic.0.bias"][:] = 1, 0  # V(s) = s
    returns = make_batch(first_rollout(source), source.agent, 0.5, 0.0).returns.reshape(12, 2)
    assert returns[:6, 0].tolist() == [1.5, 2, 2.5, 3, last_target, 1.5]


@pytest.mark.parametrize(
    ("env_id", "processes"), [("toys:Counter-v0", 1), ("toys:Counter-v0", 2), ("toys:ReusedBuffer-v0", 1)]
)
def test_every_stored_step_is_a_real_transition(env_id, processes):
    source = collector(env_id, processes, **RAW)
    rollout = first_rollout(source)
    assert rollout.observations[:, 1, 0].tolist() == [0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1, 2]
    assert rollout.final_observations[rollout.truncated].ravel().tolist() == [5] * 4
    assert (rollout.rewards == 1).all()
    assert source.steps == 24


def test_statistics_count_real_steps_and_final_observations_are_normalised_alike():
    source = collector("toys:Counter-v0", num_steps=5)
    rollout = first_rollout(source)
    mean, variance, count = source.agent.normalizer.statistics[:, 0]
    assert (mean, count) == pytest.approx((np.mean([0, 1, 2, 3, 4, 0]), 12), abs=1e-3)
    assert rollout.observations[-1, 0, 0] == pytest.approx((0 - mean) / variance**0.5)
    assert rollout.final_observations[-1, 0, 0] == pytest.approx((5 - mean) / variance**0.5)


def test_the_rollout_is_the_same_compiled_and_as_python(monkeypatch):
    compiled = first_rollout(collector("Pendulum-v1", num_steps=300))
    interpreted = lambda *arguments: play.py_func(*arguments)  # noqa: E731
    monkeypatch.setattr("rlcourse.algorithms.rollout.play", interpreted)
    assert_same_arrays(compiled._asdict(), first_rollout(collector("Pendulum-v1", num_steps=300))._asdict())


def test_the_number_of_processes_does_not_change_a_rollout():
    one, three = (first_rollout(collector("Acrobot-v1", processes, num_envs=5, num_steps=600)) for processes in (1, 3))
    assert_same_arrays(one._asdict(), three._asdict())
    assert len({tuple(row) for row in one.observations[0]}) == 5  # each environment has its own seed


def test_the_environment_gets_bounded_actions_and_the_rollout_keeps_the_samples():
    assert np.abs(first_rollout(collector("toys:Bounded-v0", log_std_init=3)).actions).max() > 10


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_the_first_minibatch_has_ratio_one_though_the_normaliser_moved(env_id):
    source = collector(env_id, num_steps=100)
    batch = make_batch(first_rollout(source), source.agent, 0.99, 0.95)
    assert not diagnostics.log_ratios(source.agent, batch).any()


def test_standardising_advantages_leaves_the_critics_targets_alone():
    source = collector("CartPole-v1")
    batch = make_batch(first_rollout(source), source.agent, 0.99, 0.95)
    arguments = source.agent.distribution, *source.agent.network.forward(batch.observations), batch
    on, off = (ppo.objective(*arguments, ppo.Settings(norm_adv=choice)) for choice in (True, False))
    assert on[1].tolist() == off[1].tolist()
    assert on[0].tolist() != off[0].tolist()


def test_the_value_loss_does_not_broadcast():
    values = np.arange(4, dtype=np.float32)
    assert not squared_error_gradient(values, values, 0.5).any()
    with pytest.raises(ValueError, match="broadcast"):
        squared_error_gradient(values[:, None], values, 0.5)


@given(st.integers(1, 200), st.integers(1, 200))
def test_minibatches_hold_each_row_once_and_aligned(rows, count):
    tags, count = np.arange(rows), min(count, rows)
    parts = list(Batch(tags[:, None], tags[:, None], tags, tags, tags).minibatches(count, np.random.default_rng(0)))
    assert len(parts) == count
    assert np.ptp([len(part.actions) for part in parts]) <= 1
    assert sorted(np.concatenate([part.returns for part in parts])) == tags.tolist()
    assert all(field.ravel().tolist() == part.returns.tolist() for part in parts for field in part)


def test_reported_returns_are_raw_while_learning_sees_clipped_and_scaled_ones():
    source = collector("toys:OneOrTen-v0", num_steps=400, reward_bounds=(0, 2))
    rollout = first_rollout(source)
    tens = rollout.actions[::4].mean()
    assert source.episodes.report() == pytest.approx(
        {"episodes": 200, "episode_return": 1 + 9 * tens, "episode_length": 4}
    )
    late = rollout.rewards[-80:]
    assert late.max() / late[late > 0].min() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize("num_envs", [1, 16])
def test_schedules_count_agent_decisions_and_end_at_the_budget(num_envs):
    source = collector(
        "CartPole-v1", num_envs=num_envs, num_steps=160 // num_envs, total_timesteps=640, learning_rate=1.0
    )
    assert [source.settings.learning_rate_at(source.progress) for _ in source] == [1, 0.75, 0.5, 0.25]
    assert source.steps == 640


@pytest.mark.parametrize("baseline", [True, False])
def test_reinforce_can_tell_which_episode_was_better(baseline):
    options = {
        "algo": "reinforce",
        "baseline": baseline,
        "total_timesteps": 10_000,
        "num_steps": 32,
        "eval_greedy": False,
    }
    assert rlcourse.score(rlcourse.learn(rlcourse.plan("toys:OneOrTen-v0", **options))).mean_reward > 9.5


def test_diagnostics_do_not_disturb_training(monkeypatch):
    first = rlcourse.learn(rlcourse.plan("Pendulum-v1", total_timesteps=20_000, out="first"))
    monkeypatch.setattr(diagnostics, "diagnose", lambda *_: {})
    assert_same_arrays(
        model(first), model(rlcourse.learn(rlcourse.plan("Pendulum-v1", total_timesteps=20_000, out="second")))
    )


def test_every_order_of_a_shuffle_is_as_likely():
    orders = [tuple(_shuffled(np.array(draws))) for draws in itertools.product([0.5], [0.25, 0.75], [0.1, 0.5, 0.9])]
    assert sorted(orders) == list(itertools.permutations(range(3)))
