"""The five strategies, with their workers in this process. test_ray.py puts them on Ray."""

import copy
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlcourse
from crews import without_ray
from helpers import assert_same_arrays, model
from rlcourse.algorithms import impala, ppo
from rlcourse.algorithms.rollout import Rollout
from rlcourse.base.arrays import part
from rlcourse.base.errors import BadInput
from rlcourse.cluster import rules, wire
from rlcourse.networks.agent import new_agent
from rlcourse.networks.normalizer import new_normalizer
from rlcourse.runs import metrics

STRATEGIES = ["ppo", "impala", "a3c", "asp", "easgd"]
seeds = st.integers(0, 2**32 - 1)


@pytest.fixture
def crews(monkeypatch):
    return without_ray(monkeypatch)


def started(strategy, task="cartpole", **options):
    return rlcourse.plan(task, strategy=strategy, **{"workers": 3} | options).start({})


def advance(trainer, updates):
    for _ in itertools.islice(trainer.updates(), updates):
        pass


@given(seeds, st.integers(1, 8))
def test_vtrace_is_the_n_step_return_on_policy(seed, steps):
    rng, gamma = np.random.default_rng(seed), 0.9
    rewards, values = rng.normal(size=(steps, 1)), rng.normal(size=(steps + 1, 1))
    everywhere = np.ones((steps, 1))
    _, targets = impala.vtrace(rewards, values[:-1], values[1:], gamma * everywhere, everywhere < 0, everywhere, 1.0)
    for t in range(steps):
        n_step = sum(gamma**k * reward for k, reward in enumerate(rewards[t:])) + gamma ** (steps - t) * values[-1]
        np.testing.assert_allclose(targets[t], n_step, atol=1e-5)


@given(seeds)
def test_vtrace_follows_the_papers_sum_off_policy_and_stops_where_episodes_end(seed):
    rng, shape = np.random.default_rng(seed), (6, 1)
    rewards, values, next_values = rng.normal(size=(3, *shape))
    ratios, dead, cut = rng.uniform(0, 2, shape), rng.random(shape) < 0.2, rng.random(shape) < 0.2
    advantages, targets = impala.vtrace(rewards, values, next_values, 0.9 * ~dead, cut, ratios, 1.0)
    rho = np.minimum(ratios, 1)
    for s in range(6):
        total, weight = values[s].copy(), 1.0
        for t in range(s, 6):
            total += weight * rho[t] * (rewards[t] + 0.9 * ~dead[t] * next_values[t] - values[t])
            weight *= 0.9 * rho[t] * ~(dead[t] | cut[t])
        np.testing.assert_allclose(targets[s], total, atol=1e-5)
    np.testing.assert_allclose(advantages, targets - values, atol=1e-5)


def test_the_filter_sends_only_tensors_that_changed_by_their_share():
    shared = {"large": np.array([100.0, 0]), "small": np.array([1.0, 0]), "still": np.zeros(2)}
    weights = rules.moved(shared, {"large": np.array([0, 0.5]), "small": np.array([0, 0.5])})
    assert_same_arrays(rules.significant(weights, shared, 0.01), {"small": np.array([0, 0.5])})
    assert rules.significant(weights, shared, 0).keys() == {"large", "small"}
    assert rules.within_staleness([3, 5, 6], 2) == {0, 1}


@given(seeds, st.floats(0, 0.5))
def test_an_elastic_pull_keeps_the_sum_and_narrows_the_gap(seed, rate):
    worker, centre = ({"w": row} for row in np.random.default_rng(seed).normal(size=(2, 5)))
    pull = rules.elastic_pull(worker, centre, rate)
    near, middle = rules.moved(worker, pull, -1)["w"], rules.moved(centre, pull)["w"]
    np.testing.assert_allclose(near + middle, worker["w"] + centre["w"], atol=1e-12)
    np.testing.assert_allclose(near - middle, (1 - 2 * rate) * (worker["w"] - centre["w"]), atol=1e-12)


@given(seeds)
def test_what_workers_saw_adds_up_to_one_normalisers_statistics(seed):
    batches = np.random.default_rng(seed).normal(1000, 3, (3, 20, 2))
    whole, first, second = (new_normalizer(2, True) for _ in range(3))
    for normalizer in (whole, first, second):
        normalizer.update(batches[0])
    before = rules.as_sums(whole.statistics)
    for normalizer, batch in [(first, batches[1]), (second, batches[2]), (whole, batches[1]), (whole, batches[2])]:
        normalizer.update(batch)
    merged = rules.from_sums(rules.as_sums(first.statistics) + rules.as_sums(second.statistics) - before)
    np.testing.assert_allclose(merged, whole.statistics, rtol=1e-7)


@pytest.mark.parametrize("task", ["cartpole", "Pendulum-v1"])
def test_ppo_with_workers_makes_the_update_of_one_process(crews, task):
    options = {"num_envs": 8, "num_steps": 64, "max_episode_steps": 25}
    trainer, job = started("ppo", task, **options), rlcourse.plan(task, algo="ppo", **options)
    agent = new_agent(*job.env.spaces, job.settings, job.seed)

    class SameExperience:
        progress, rng = 0.0, copy.deepcopy(trainer._learner.rng)

        def __iter__(self):
            shares = [wire.unpacked(reply) for _, reply in sorted(crews[0].log, key=lambda entry: entry[0])]
            assert [share.rewards.shape[1] for share in shares] == [3, 3, 2]
            assert len({share.observations[0].tobytes() for share in shares}) == 3
            rollout = Rollout(*(np.concatenate(field, axis=1) for field in zip(*shares, strict=True)))
            assert rollout.final_observations[rollout.truncated].any()
            acted = agent.network.actor(8).forward(rollout.observations[5])
            np.testing.assert_array_equal(acted, rollout.outputs[5])  # so the first ratio is 1
            yield rollout

    advance(trainer, 1)
    next(ppo.learn(agent, SameExperience(), job.settings))
    assert_same_arrays(part(trainer.state(), "agent/weights"), agent.network.weights())
    assert trainer.steps == 8 * 64


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_strategy_reaches_475_though_a_worker_dies_and_the_run_stops(crews, strategy):
    job = rlcourse.plan("cartpole", strategy=strategy, workers=3, eval_episodes=10, out="run")
    first = job.start({})
    crews[0].doomed.add(1)
    advance(first, 20)
    assert not crews[0].doomed
    second = job.start({name: array.copy() for name, array in first.state().items()})
    assert_same_arrays(first.state(), second.state())
    run = rlcourse.learn(job)
    assert rlcourse.score(run).mean_reward >= 475
    assert {"entropy", "episode_return", "bytes_exchanged", "learner_seconds"} <= set().union(*metrics.read(run))


def test_asp_sends_far_fewer_bytes_than_a3c_and_than_itself_with_no_filter(crews):
    for name, options in [("a3c", {"out": "a"}), ("asp", {"out": "b", "significance": 0}), ("asp", {"out": "c"})]:
        rlcourse.learn(rlcourse.plan("cartpole", strategy=name, workers=3, total_timesteps=100_000, **options))
    a3c, unfiltered, asp = (crew.bytes for crew in crews)
    assert asp < 0.6 * unfiltered < 0.6 * a3c


def test_asp_pauses_a_fast_worker_and_loses_no_change(monkeypatch):
    crews = without_ray(monkeypatch, speeds=[100, 1, 1])
    trainer = started("asp", max_staleness=10, exchange_period=2)
    centre = {name: array.copy() for name, array in part(trainer.state(), "agent/weights").items()}
    advance(trainer, 60)
    clocks = np.zeros(3)
    for worker, reply in crews[0].log:
        clocks[worker] += reply["updates"]
        centre = rules.moved(centre, part(reply, "changes"))
        assert np.ptp(clocks) <= 10 + 2
    assert np.ptp(clocks) >= 10
    assert_same_arrays(centre, part(trainer.state(), "agent/weights"))


def test_easgd_saves_the_centre(crews):
    job = rlcourse.plan("cartpole", strategy="easgd", workers=3, total_timesteps=5000, out="run")
    centre = new_agent(*job.env.spaces, job.settings, job.seed).network.weights()
    run = rlcourse.learn(job)
    for _, reply in crews[0].log:
        centre = rules.moved(centre, rules.elastic_pull(part(reply, "weights"), centre, 0.9 / 3))
    assert_same_arrays(part(model(run), "weights"), centre)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_pytorch_network_and_continuous_actions_work(crews, strategy):
    pytest.importorskip("torch")
    trainer = started(strategy, "Pendulum-v1", network="own_code:network", num_envs=3, num_steps=16)
    before = copy.deepcopy(part(trainer.state(), "agent/weights"))
    advance(trainer, 4)
    assert (part(trainer.state(), "agent/weights")["log_std"] != before["log_std"]).all()


def test_the_card_says_what_trained_it_and_its_command_gives_the_same_run(crews):
    run = rlcourse.train("cartpole", strategy="asp", workers=2, total_timesteps=2000, eval_episodes=2, out="run")
    assert "rlcourse's own ASP, with workers on Ray" in (run / "README.md").read_text()
    again = rlcourse.plan("cartpole", algo="asp", engine="ray", **run.spec.settings)
    assert again.spec.command() == run.spec.command()


@pytest.mark.parametrize(
    ("task", "options", "words"),
    [
        ("cartpole", {"strategy": "impalla"}, "Did you mean impala"),
        ("cartpole", {"workers": 0}, "workers must be"),
        ("cartpole", {"workers": 9}, "raise num_envs"),
        ("cartpole", {"workers": 2, "engine": "sb3"}, "no other --engine"),
        ("cartpole", {"workers": 2, "algo": "dqn"}, "is no strategy"),
        ("cartpole", {"workers": 2, "transport": "kafka"}, "ray or redis"),
        ("cartpole", {"strategy": "a3c", "significance": 0.1}, "not a setting of a3c"),
        ("soccer", {"workers": 2}, "one machine"),
    ],
)
def test_bad_requests_are_refused(crews, task, options, words):
    with pytest.raises(BadInput, match=words):
        rlcourse.plan(task, **options)
