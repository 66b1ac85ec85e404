"""Every hand-derived gradient and optimiser, against PyTorch's."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import example, given
from hypothesis import strategies as st
from stable_baselines3.common.running_mean_std import RunningMeanStd

from helpers import assert_same_arrays, python
from rlcourse.algorithms.autograd import torch_distribution
from rlcourse.networks.agent import new_agent
from rlcourse.networks.compiled import CompiledNetwork
from rlcourse.networks.distributions import distribution_for
from rlcourse.networks.matmul import matmul
from rlcourse.networks.modules import CNN
from rlcourse.networks.network import NetworkSettings
from rlcourse.networks.normalizer import new_normalizer
from rlcourse.networks.pytorch import TorchNetwork
from rlcourse.networks.transposing import transpose

ACTIONS = [spaces.Discrete(4), spaces.MultiDiscrete([3, 2, 5]), spaces.Box(-1, 1, (3,))]
sizes = st.integers(1, 150)


def floats(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


@given(sizes, sizes, sizes, st.booleans(), st.booleans())
@example(37, 200, 150, True, True)  # large enough to be packed
@example(70, 300, 65, False, False)
def test_matmul_is_numpys_and_stays_inside_its_result(rows, depth, columns, transposed, biased):
    rng = np.random.default_rng(0)
    left, right = floats(rng, depth, rows).T if transposed else floats(rng, rows, depth), floats(rng, depth, columns)
    fenced = np.full((rows + 2, columns), 7, np.float32)
    matmul(left, right, fenced[1:-1], right[: int(biased)])
    np.testing.assert_allclose(fenced[1:-1], left @ right + biased * right[0], atol=1e-4)
    assert (fenced[[0, -1]] == 7).all()


@given(st.integers(1, 30), st.integers(1, 30))
def test_transpose_is_numpys_and_stays_inside_its_result(rows, columns):
    matrix, fenced = floats(np.random.default_rng(0), rows, columns), np.full((columns + 2, rows), 7, np.float32)
    transpose(matrix, fenced[1:-1])
    assert (fenced[1:-1] == matrix.T).all()
    assert (fenced[[0, -1]] == 7).all()


@given(
    shape=st.tuples(st.integers(36, 70), st.integers(36, 70), st.integers(1, 4)),
    settings=st.builds(
        NetworkSettings,
        network=st.sampled_from(["cnn", "nature"]),
        hidden_sizes=st.sampled_from([(), (20,), (9, 17)]),
        activation=st.sampled_from(["tanh", "relu"]),
        channels=st.tuples(st.integers(1, 32), st.integers(1, 64), st.integers(1, 64)),
        pixel_range=st.sampled_from([None, (87, 151)]),
    ),
    rows=st.integers(1, 13),
    threads=st.integers(1, 3),
)
@example((84, 84, 4), NetworkSettings("nature", (512,), "relu"), 9, 2)
def test_the_compiled_convolutions_are_pytorchs(shape, settings, rows, threads):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    network, frames = CNN(shape, 5, settings), torch.randint(256, (rows, *shape), dtype=torch.uint8)
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)  # biases start at zero
    ours, theirs = network(frames), network.dense(network.plain_features(frames))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    np.testing.assert_allclose(network.frozen().forward(frames.numpy()), ours.detach(), atol=1e-4)
    above = torch.randn_like(ours)
    gradients = (torch.autograd.grad(result, list(network.parameters()), above) for result in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_matmul_on_a_processor_without_wide_vectors(tmp_path):
    code = """
import numpy as np
from rlcourse.networks import matmul
left, right = np.random.default_rng(0).random((2, 83, 83), np.float32)
out = np.empty_like(left)
matmul.matmul(left, right, out, right[:0])
print(matmul.WIDE, np.allclose(out, left @ right))
"""
    assert python(code, NUMBA_CPU_NAME="generic", RLCOURSE_CACHE=str(tmp_path)).split() == ["16", "True"]


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
@given(
    actions=st.sampled_from(ACTIONS),
    hidden=st.lists(st.integers(1, 80), max_size=3),
    activation=st.sampled_from(["tanh", "relu"]),
    rows=st.integers(1, 300),
    critic=st.booleans(),
    max_grad_norm=st.sampled_from([0.5, 1e6]),
)
def test_the_compiled_network_learns_as_pytorchs(optimizer, actions, hidden, activation, rows, critic, max_grad_norm):
    settings = NetworkSettings("mlp", tuple(hidden), activation, -0.5, optimizer, max_grad_norm)
    rng, distribution = np.random.default_rng(0), distribution_for(actions)
    ours, theirs = (
        CompiledNetwork(5, distribution, settings, critic),
        TorchNetwork((5,), distribution, settings, 0, "cpu", critic),
    )
    ours.load_weights(theirs.weights())
    for _ in range(4):
        observations = 2 * floats(rng, rows, 5)
        gradients = floats(rng, rows, distribution.num_outputs) / rows, floats(rng, rows) / rows
        np.testing.assert_allclose(ours.values(observations), theirs.values(observations), atol=1e-4)
        for mine, reference in zip(ours.forward(observations), theirs.forward(observations), strict=True):
            np.testing.assert_allclose(mine, reference, atol=1e-4)
        for network in (ours, theirs):
            network.backward(*gradients)
            network.step(1e-3)
    assert_same_arrays(ours.weights(), theirs.weights(), atol=3e-5)
    assert_same_arrays(ours.optimizer_state(), theirs.optimizer_state(), atol=1e-5, rtol=1e-3)


def test_tanh_is_accurate_and_keeps_a_nan():
    network = CompiledNetwork(1, distribution_for(spaces.Discrete(1)), NetworkSettings(hidden_sizes=(1,)), False)
    network.load_weights({name: np.full(array.shape, "weight" in name) for name, array in network.weights().items()})
    x = np.append(np.linspace(-30, 30, 20_001), [np.inf, np.nan]).astype(np.float32)
    np.testing.assert_allclose(network.forward(x[:, None])[0][:, 0], np.tanh(x), atol=5e-7)


@pytest.mark.parametrize("actions", ACTIONS)
@given(seed=st.integers(0, 99), rows=st.integers(1, 20), ent_coef=st.floats(0, 1))
def test_distributions_and_their_gradients_are_pytorchs(actions, seed, rows, ent_coef):
    rng, distribution = np.random.default_rng(seed), distribution_for(actions)
    outputs, weights, taken = (
        floats(rng, rows, distribution.num_outputs),
        floats(rng, rows),
        distribution.empty_actions(rows),
    )
    distribution.sample(outputs, distribution.noise(rng, rows), taken)
    leaf = torch.tensor(outputs, requires_grad=True)
    reference = torch_distribution(distribution, leaf)
    log_prob, entropy = reference.log_prob(torch.tensor(taken)), reference.entropy()
    (-(torch.tensor(weights) * log_prob + ent_coef * entropy).mean()).backward()
    np.testing.assert_allclose(distribution.log_prob(outputs, taken), log_prob.detach(), atol=1e-4)
    np.testing.assert_allclose(distribution.entropy(outputs), entropy.detach(), atol=1e-4)
    np.testing.assert_allclose(
        distribution.gradient(outputs, taken, weights, ent_coef), leaf.grad, atol=1e-4, rtol=1e-4
    )


def test_a_gaussian_sums_over_its_dimensions():
    rng, gaussian = np.random.default_rng(0), distribution_for(ACTIONS[2])
    outputs, actions = floats(rng, 6, 6), floats(rng, 6, 3)
    mean, log_std = torch.tensor(outputs).chunk(2, 1)
    joint = torch.distributions.MultivariateNormal(mean, scale_tril=log_std.exp().diag_embed())
    np.testing.assert_allclose(gaussian.log_prob(outputs, actions), joint.log_prob(torch.tensor(actions)), rtol=1e-5)
    np.testing.assert_allclose(gaussian.entropy(outputs), joint.entropy(), rtol=1e-5)


def test_samples_have_the_stated_distribution():
    rng, rows = np.random.default_rng(0), 100_000
    for space, outputs, measure, expected in [
        (spaces.Discrete(3), np.log([0.2, 0.5, 0.3]), lambda a: np.bincount(a[:, 0]) / rows, [0.2, 0.5, 0.3]),
        (spaces.Box(-1, 1, (1,)), [3, np.log(0.5)], lambda a: [a.mean(), a.std()], [3, 0.5]),
    ]:
        distribution = distribution_for(space)
        actions = distribution.empty_actions(rows)
        distribution.sample(np.tile(np.float32(outputs), (rows, 1)), distribution.noise(rng, rows), actions)
        np.testing.assert_allclose(measure(actions), expected, atol=0.01)


def test_the_policy_gradient_leaves_the_critic_alone_and_shapes_are_checked():
    network = new_agent(spaces.Box(-1, 1, (4,)), ACTIONS[0], NetworkSettings(), seed=0).network
    before = {name: array.copy() for name, array in network.weights().items()}
    outputs, values = network.forward(floats(np.random.default_rng(0), 8, 4))
    with pytest.raises(ValueError, match="shapes"):
        network.backward(outputs, values[:, None])
    network.backward(np.ones_like(outputs), np.zeros_like(values))
    network.step(0.1)
    changed = {name.split(".")[0] for name, array in network.weights().items() if (array != before[name]).any()}
    assert changed == {"actor"}


@given(st.lists(st.integers(1, 20), min_size=1, max_size=10), st.floats(-1e4, 1e4))
def test_the_normalizer_is_stable_baselines3s(batches, offset):
    rng, ours, theirs = np.random.default_rng(0), new_normalizer(3, True), RunningMeanStd(shape=(3,))
    for rows in batches:
        batch = floats(rng, rows, 3) + np.float32(offset)
        ours.update(batch)
        theirs.update(batch.astype(float))
    np.testing.assert_allclose(ours.statistics[:2], [theirs.mean, theirs.var], rtol=1e-6, atol=1e-9)


def test_the_second_core_changes_no_number(monkeypatch):
    def trained(cores):
        monkeypatch.setattr("rlcourse.base.machine.cores", lambda: cores)
        network = new_agent(spaces.Box(-1, 1, (4,)), ACTIONS[2], NetworkSettings(), seed=0).network
        rng = np.random.default_rng(0)
        helped = False
        for rows in rng.integers(1, 400, size=2000).tolist():
            outputs, values = network.forward(floats(rng, rows, 4))
            helped |= network._helped
            network.backward(outputs - 1, values - 1)
            network.step(1e-3)
        assert helped == (cores > 1)
        return network.weights()

    assert_same_arrays(trained(1), trained(2))
