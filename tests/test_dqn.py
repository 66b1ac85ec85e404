"""DQN's replay and targets on worked cases, and one update against Stable-Baselines3's."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import rlcourse
from helpers import assert_same_arrays, model
from rlcourse.algorithms import dqn
from rlcourse.algorithms.replay import Transitions, new_replay
from rlcourse.base.errors import BadInput
from rlcourse.engines import sb3_dqn
from rlcourse.networks.agent import new_agent
from test_resume import interrupted


def replayed(endings, capacity=100, stack=1, steps=1, chunk=1):
    """Step t sees the frame t + 1 and earns it. After it: `.` nothing, `d` death, `t` a time limit, `l` a lost life.

    Returns each transition that can be sampled, by its step. A time limit's last frame is 100 more than its step's.
    """
    replay, seen, finals = new_replay(capacity, 1, stack, np.uint8, stack), [[0] * (stack - 1) + [1]], []
    for t, ending in enumerate(endings):
        finals.append([*seen[-1][1:], t + 101])
        seen.append([*([0] * (stack - 1) if ending in "dt" else seen[-1][1:]), t + 2])
    for start in range(0, len(endings), chunk):
        times = np.arange(start, min(start + chunk, len(endings)))
        flags = {name: np.array([[endings[t] == mark] for t in times]) for name, mark in FLAGS.items()}
        observations, last = (
            np.array(rows, np.uint8)[:, None] for rows in (seen[start : times[-1] + 2], finals[start:])
        )
        numbers = {"actions": times[:, None, None].copy(), "rewards": times[:, None] + 1.0}
        replay.add(SimpleNamespace(observations=observations, final_observations=last, **numbers, **flags))
    rows = zip(*(field.tolist() for field in replay.sample(2000, steps, 0.5, np.random.default_rng(0))), strict=True)
    return {action: (before, *rest) for before, action, *rest in rows}


FLAGS = {"terminated": "d", "truncated": "t", "life_lost": "l"}


def test_a_death_has_no_future_and_a_time_limit_has_its_last_states():
    found = replayed(".d.t.")
    assert found[0] == ([1], 1, 0.5, [2])
    assert found[1][:3] == ([2], 2, 0)
    assert found[3] == ([4], 4, 0.5, [104])
    assert (found[4], len(found)) == (([5], 5, 0.5, [6]), 5)


def test_n_steps_stop_at_every_kind_of_end():
    found = replayed("....d.t.l..", steps=3)
    assert found[0] == ([1], 1 + 2 / 2 + 3 / 4, 1 / 8, [4])
    assert found[3][1:3] == (4 + 5 / 2, 0)
    assert found[5] == ([6], 6 + 7 / 2, 1 / 4, [107])
    assert found[7][1:3] == (8 + 9 / 2, 0)
    assert found[9] == ([10], 10 + 11 / 2, 1 / 4, [12])  # as far as play has got


def test_a_stack_spans_a_lost_life_and_no_other_end():
    found = replayed(".l.d.t.", stack=4)
    assert [found[t][0] for t in (0, 2, 3, 4, 6)] == [
        [0, 0, 0, 1],
        [0, 1, 2, 3],
        [1, 2, 3, 4],
        [0, 0, 0, 5],
        [0, 0, 0, 7],
    ]
    assert found[5][3] == [0, 5, 6, 106]


@given(st.text("....dtl", min_size=1, max_size=40), st.integers(2, 9), st.sampled_from([1, 4]), st.integers(1, 5))
def test_a_ring_that_wraps_keeps_the_newest_transitions_unchanged(endings, capacity, stack, chunk):
    whole, ring = replayed(endings, 100, stack, 2), replayed(endings, capacity, stack, 2, chunk)
    assert ring == {t: whole[t] for t in range(min(ring), len(endings))}
    assert len(ring) == min(capacity, len(endings)) or "t" in endings


def test_a_million_atari_steps_take_7_gb_and_more_than_fits_is_refused():
    replay = new_replay(1000, 1, 84 * 84 * 4, np.uint8, 4)
    assert sum(array.nbytes for array in replay[1:]) < 7.2e6
    with pytest.raises(BadInput, match="Lower --replay-capacity"):
        rlcourse.plan("cartpole", algo="dqn", replay_capacity=10**10)
    with pytest.raises(BadInput, match="one of a few actions"):
        rlcourse.plan("Pendulum-v1", algo="dqn")


def test_double_q_values_the_networks_choice_by_the_old_copy():
    network, old = (
        SimpleNamespace(predict=lambda _, q=q: (np.array([q]), np.array([7.0]))) for q in ([2, 1.0], [4, 8.0])
    )
    batch = Transitions(None, None, np.array([1.0]), np.array([0.5]), None)
    cases = [{"double_q": False}, {"double_q": True}, {"dueling": True}]
    assert [dqn.targets(network, old, batch, dqn.Settings(**case))[0] for case in cases] == [5, 3, 1 + (7 + 4 - 6) / 2]


def test_the_duelling_gradient_is_autograds():
    outputs, values = torch.randn(6, 3, generator=torch.manual_seed(0)).requires_grad_(), torch.ones(6).requires_grad_()
    actions, wanted = np.array([0, 1, 2, 0, 1, 2]), torch.linspace(-3, 3, 6)
    chosen = (outputs + (values - outputs.mean(1))[:, None])[range(6), actions]
    torch.nn.functional.smooth_l1_loss(chosen, wanted).backward()
    for ours, leaf in zip(
        dqn.objective((chosen - wanted).detach().numpy(), actions, 3, True), (outputs, values), strict=True
    ):
        np.testing.assert_allclose(ours, leaf.grad, atol=1e-7)


def test_updates_match_stable_baselines3s(monkeypatch):
    job = rlcourse.plan("cartpole", algo="dqn", engine="sb3", learning_rate=0.01, min_replay_capacity_fraction=0.1)
    with contextlib.closing(sb3_dqn.Trainer(job.env, job.settings, 0, "cpu", {})) as trainer:
        next(trainer.updates())  # it only fills its replay
        theirs, start = trainer._model, sb3_dqn._arrays(trainer._model.q_net, job.settings)
        theirs.policy.optimizer.param_groups[0]["eps"] = 1e-5
        network, old = (new_agent(*job.env.spaces, job.settings, 0, critic=False).network for _ in range(2))
        network.load_weights(start), old.load_weights(start)
        data = theirs.replay_buffer.sample(64)
        monkeypatch.setattr(theirs.replay_buffer, "sample", lambda *_, **__: data)
        theirs.train(3)
    discounts = 0.99 * (1 - data.dones.numpy().ravel())
    columns = data.actions.numpy().ravel(), data.rewards.numpy().ravel(), discounts
    assert 0 in discounts
    for _ in range(3):
        dqn.update(
            network,
            old,
            Transitions(data.observations.numpy(), *columns, data.next_observations.numpy()),
            job.settings,
            0.01,
        )
    assert_same_arrays(network.weights(), sb3_dqn._arrays(theirs.q_net, job.settings), atol=1e-4)


def test_exploration_is_uniform_at_its_rate():
    agent, rng = new_agent(spaces.Box(0, 1, (1,)), spaces.Discrete(4), dqn.Settings(), 0), np.random.default_rng(0)
    q, actions = np.tile(np.float32([0, 9, 0, 0]), (20_000, 1)), np.zeros((20_000, 1), int)
    agent.distribution.sample(q, dqn.epsilon_greedy(0.4, rng, *q.shape), actions)
    np.testing.assert_allclose(np.bincount(actions.ravel()) / 20_000, [0.1, 0.7, 0.1, 0.1], atol=0.01)


def test_a_resumed_run_on_a_compiled_game_is_unbroken(monkeypatch):
    options = {"algo": "dqn", "total_timesteps": 6000, "dueling": True}
    interrupted(rlcourse.plan("cartpole", out="pieced", **options), 50, monkeypatch)
    assert_same_arrays(
        *(model(rlcourse.learn(rlcourse.plan("cartpole", out=out, **options))) for out in ("pieced", "whole"))
    )


def test_dqn_passes_cartpole():
    assert rlcourse.score(rlcourse.learn(rlcourse.plan("cartpole", algo="dqn", eval_episodes=20, out="run"))).passed
