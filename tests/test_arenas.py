"""The arenas' rules, held to Unity's own artefacts; and ONNX files."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlcourse
from helpers import cli, oracle, snippets, video
from rlcourse.base import extras
from rlcourse.base.errors import BadInput
from rlcourse.envs.arenas import BEHAVIOURS, pyramids, snowball, soccer
from rlcourse.envs.making import Environment
from rlcourse.networks.agent import new_agent
from rlcourse.networks.network import NetworkSettings
from rlcourse.unity import connection, onnx_writer
from rlcourse.unity.onnx_policy import OnnxPolicy


def arena(name, seed=0):
    env = Environment.named(name).reference()
    env.reset(seed=seed)
    return env, env.unwrapped.state


def random_actions(env, rng):
    options = np.tile(BEHAVIOURS[env.spec.id].branches, 4 if env.unwrapped.roster else 1)
    return rng.integers(options)


@pytest.mark.parametrize("name", BEHAVIOURS)
def test_a_batch_plays_the_single_games_rules(name):
    (env, state), rng = arena(name), np.random.default_rng(0)
    batch = Environment.named(name).batch(1, 0)
    batch.states[0], batch.streams[0] = state, env.unwrapped._stream
    for _ in range(150):
        action = random_actions(env, rng)
        observation, reward, over, *_ = env.step(action)
        batch.step(action[None].astype(env.action_space.dtype))
        assert (batch.latest.rewards[0], batch.latest.terminated[0]) == (reward, over)
        if over:
            break
        np.testing.assert_allclose(batch.latest.observations[0], observation, atol=1e-6)


@given(st.integers(0, 2**31))
def test_nothing_leaves_the_soccer_field_and_rays_stay_in_range(seed):
    (env, state), rng = arena("SoccerTwos", seed), np.random.default_rng(seed)
    for step in range(300):
        action = random_actions(env, rng)
        action[::3], action[1::3] = 1, step % 7 == 0  # running hits walls and the ball hardest
        row, _, over, *_ = env.step(action)
        bodies = state[: soccer.TICKS].reshape(5, -1)
        assert (np.abs(bodies[:, :2]) < [soccer.NET, soccer.SIDE]).all()
        rays = row.reshape(4, -1)[:, : soccer.FEATURES].reshape(-1, 8)
        assert ((rays >= 0) & (rays <= 1)).all()
        assert step < 2 or (rays[:, :7].sum(axis=1) == 1).all()  # a tag or a miss
        if over:
            assert abs(bodies[4, soccer.Z]) < soccer.POST[1]
            break


def test_a_goal_pays_the_scorers_less_for_each_tick():
    env, state = arena("SoccerTwos")
    state[soccer.BALL : soccer.BALL + 4], state[soccer.TICKS] = (-15, 0, -20, 0), 500
    row, reward, over, *_ = env.step(np.zeros(12))
    assert (reward, over) == (-1, True)
    np.testing.assert_allclose(row.reshape(4, -1)[:, -3], [-1, -1, 0.9, 0.9])


def test_a_snowball_flies_every_half_second_for_200_decisions():
    env, state = arena("SnowballTarget")
    state[[snowball.X, snowball.Z, snowball.YAW]] = 0
    rewards, cut = [], False
    while not cut:
        state[snowball.TARGETS : snowball.SENSORS] = [0, 5] + [-10, -10] * 5
        _, reward, _, cut, _ = env.step([0, 0, 1])
        rewards.append(reward)
    assert (len(rewards), sum(rewards)) == (200, 40)


def test_the_gold_block_needs_the_switch_and_a_ram():
    env, state = arena("Pyramids", 1)
    boxes = state[pyramids.BOXES :].reshape(7, -1)

    def run_at(box, distance):
        state[: pyramids.BOXES] = boxes[0, box], boxes[2, box] - distance, 0, 0, 0
        return [env.step([1])[:3] for _ in range(2)][-1]

    assert run_at(pyramids.PRIZE, 2)[1:] == (-0.001, False)
    assert run_at(pyramids.SWITCH, 3)[0][168] == 1
    run_at(pyramids.BRICKS, 4)
    assert (boxes[1, pyramids.BRICKS : pyramids.SWITCH] == pyramids.UNDERGROUND).all()
    assert run_at(pyramids.PRIZE, 2)[1:] == (2, True)


def test_unitys_soccer_policy_beats_random_play():
    tally = rlcourse.versus(oracle("SoccerTwos.onnx"), "random", games=200)
    assert tally.wins >= 0.85 * (tally.wins + tally.losses) > 150


def test_unitys_pyramids_policy_finds_gold_in_the_arena():
    results = rlcourse.evaluate(oracle("Pyramids.onnx"), episodes=20, simulator="builtin")
    assert results.mean_reward > results.random_reward + 1


@pytest.mark.skipif(not extras.installed("mlagents"), reason="./rl setup mlagents")
def test_the_pyramids_recordings_motion_is_reproduced():
    content = oracle("ExpertPyramid.demo").read_bytes()
    connection.import_library()
    from google.protobuf.internal.decoder import _DecodeVarint32
    from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto

    messages, at = [], 33  # after its header
    while at < len(content):
        size, at = _DecodeVarint32(content, at)
        messages.append(content[at : (at := at + size)])
    rows = [AgentInfoActionPairProto.FromString(message) for message in messages[1:1752]]
    errors = []
    for before, after in itertools.pairwise(rows):
        (_, right, up, ahead), (_, *seen) = (row.agent_info.observations[3].float_data.data for row in (before, after))
        if not (before.agent_info.done or after.agent_info.done) and max(abs(up), abs(seen[1])) < 0.01:
            state = np.array([0, 0, 0, right, ahead])
            for _ in range(5):
                action = after.action_info
                pyramids.accelerate(state, int((action.discrete_actions or action.vector_actions_deprecated)[0]))
            sine, cosine, (vx, vz) = math.sin(state[2]), math.cos(state[2]), state[3:]
            errors.append(math.dist((vx * cosine - vz * sine, vx * sine + vz * cosine), seen[::2]))
    print(f"{np.mean(np.array(errors) < 0.05):.1%} of {len(errors)} steps")
    assert len(errors) > 1500
    assert np.mean(np.array(errors) < 0.05) > 0.85  # the others hit something


@pytest.mark.parametrize(("activation", "normalized"), [("relu", False), ("tanh", True)])
def test_an_export_acts_as_the_agent_does(activation, normalized):
    game, rng = BEHAVIOURS["SnowballTarget"], np.random.default_rng(0)
    settings = NetworkSettings(hidden_sizes=(16, 8), activation=activation, normalize_observations=normalized)
    agent, rows = new_agent(*Environment.named(game.name).spaces, settings, 0), rng.random((50, 360), np.float32)
    agent.normalizer.update(rows[:20])
    content = onnx_writer.write(agent.state(), activation, game)
    onnx.checker.check_model(content, full_check=True)
    inputs = {f"obs_{i}": part for i, part in enumerate(np.split(rows, np.cumsum(game.sensors)[:-1], axis=1))}
    names = ["version_number", "memory_size", "discrete_action_output_shape", "deterministic_discrete_actions"]
    session, masks = onnxruntime.InferenceSession(content), np.ones((50, 8), np.float32)
    *facts, likeliest = session.run(names, inputs | {"action_masks": masks})
    assert [fact.tolist() for fact in facts] == [[3], [0], [[3, 3, 2]]]
    assert (likeliest == agent.act(rows)).all()
    masks[:, [0, 1, 7]] = 0
    assert (session.run(["discrete_actions"], inputs | {"action_masks": masks})[0][:, ::2] == [2, 0]).all()
    sampled = [each.act(rows, np.random.default_rng(1)) for each in (agent, OnnxPolicy(content, "it"))]
    assert (sampled[0] == sampled[1]).all()


@pytest.mark.end_to_end
def test_a_run_in_the_arena_says_so_everywhere_and_its_file_is_checked_before_a_push(hub):
    done = cli("train", "snowball", "--total-timesteps", 20_000, "--eval-episodes", 4, "--out", "run")
    assert "Could not fetch" in done.stderr
    assert all("built-in arena" in text for text in (done.stdout, done.stderr, Path("run/README.md").read_text()))
    assert "random play scores" in done.stdout
    assert "ML-Agents-" not in Path("run/README.md").read_text()
    assert video("run/replay.mp4")[1].std(axis=0).any()
    results = json.loads(Path("run/results.json").read_text())
    assert (results["simulator"], results["engine"], results["passed"]) == ("builtin", "native", None)
    by_file = rlcourse.evaluate("run/SnowballTarget.onnx", 4, results["eval_seed"], simulator="builtin")
    assert by_file.mean_reward == results["mean_reward"]
    rlcourse.push("run")
    assert "SnowballTarget.onnx" in hub.repos["learner/ppo-SnowballTarget-arena"].files
    Path("run/SnowballTarget.onnx").write_bytes(Path("run/SnowballTarget.onnx").read_bytes()[:999])
    with pytest.raises(BadInput, match="not an ONNX file"):
        rlcourse.push("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("run")
        exec(snippets("README.md")[0], {})


def test_a_file_with_weights_elsewhere_is_refused():
    game = BEHAVIOURS["Pyramids"]
    agent = new_agent(*Environment.named(game.name).spaces, NetworkSettings(), 0)
    model = onnx.load_from_string(onnx_writer.write(agent.state(), "tanh", game))
    onnx.save(model, "split.onnx", save_as_external_data=True)
    with pytest.raises(BadInput, match="another file"):
        OnnxPolicy.load(Path("split.onnx"))


@pytest.mark.slow
def test_the_default_snowball_recipe_learns():
    results = rlcourse.score(rlcourse.learn(rlcourse.plan("snowball", out="run")))
    assert results.result > 2 * results.random_reward
