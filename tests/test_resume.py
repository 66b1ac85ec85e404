"""Stops, kills and faults: nothing is lost, nothing hangs, and nothing is left running."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlcourse
from helpers import (
    ROOT,
    all_gone,
    assert_same_arrays,
    cli,
    contents,
    descendants,
    model,
    python,
    saved_steps,
    training,
    wait_until,
)
from rlcourse.base import machine
from rlcourse.base.errors import Failure
from rlcourse.engines.native import NativeTrainer
from rlcourse.engines.q_learning import DQNTrainer
from rlcourse.engines.teams import TeamTrainer
from rlcourse.envs.gym import GymEnvs
from rlcourse.envs.making import Environment
from rlcourse.runs import metrics
from rlcourse.runs.folder import Run

needs_workers = pytest.mark.skipif(machine.cores() < 2, reason="one core runs no worker")
ENDLESS = ["--total-timesteps", "1e10", "--out", "run"]


def interrupted(job, after, monkeypatch):
    """Stop a run in the middle of a rollout, and return it."""
    kind = {"mappo": TeamTrainer, "dqn": DQNTrainer}.get(job.algorithm, NativeTrainer)
    updates = kind.updates

    def some_updates(trainer):
        for count, _ in enumerate(updates(trainer)):
            if count == after:
                raise KeyboardInterrupt
            yield

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kind, "updates", some_updates)
        patch.setattr("rlcourse.pipeline.training.SNAPSHOT_SECONDS", 0)
        rlcourse.learn(job)
    return Run(job.folder())


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("cartpole", {"algo": "reinforce"}),
        ("pixelcopter", {"algo": "a2c"}),
        ("Pendulum-v1", {"algo": "ppo", "anneal_clip": True}),
        ("Pendulum-v1", {"algo": "a2c", "network": "own_code:network", "optimizer": "adam"}),
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(task, options, monkeypatch):
    options |= {"total_timesteps": 4000, "num_envs": 4, "num_steps": 100}
    job = rlcourse.plan(task, out="stopped", **options)
    assert saved_steps(interrupted(job, 3, monkeypatch)) == 1200
    assert_same_arrays(
        model(rlcourse.learn(job)), model(rlcourse.learn(rlcourse.plan(task, out="unbroken", **options)))
    )


@pytest.mark.end_to_end
def test_signals_and_kills_change_neither_the_weights_nor_the_curves():
    arguments = ["cartpole", "--total-timesteps", 4_000_000, "--eval-episodes", 2]
    for number in (signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL):
        before = saved_steps("run")
        with training(*arguments, "--out", "run") as process:
            wait_until(lambda before=before: saved_steps("run") > before)
            time.sleep(0.3)
            os.killpg(process.pid, number)
            assert process.wait() == (-number if number == signal.SIGKILL else 128 + number)
        assert number == signal.SIGKILL or f"Saved at step {saved_steps('run'):,}" in Path("train.log").read_text()
    assert "Resuming from step" in cli("train", *arguments, "--out", "run").stderr
    cli("train", *arguments, "--out", "unbroken")
    assert_same_arrays(model("run"), model("unbroken"))
    rows = metrics.read(Run("run"))
    assert (np.diff([[row["steps"], row["seconds"]] for row in rows], axis=0) > 0).all()
    events = EventAccumulator("run/logs").Reload().Scalars("train/entropy")
    assert [event.step for event in events] == [row["steps"] for row in rows]


def test_a_stop_does_not_wait_for_a_long_rollout():
    # The first rollout alone would take hours.
    with training("toys:Slow-v0", "--num-steps", 1_000_000, "--num-envs", 8, "--hidden-sizes", 4, *ENDLESS) as process:
        wait_until(Path("run/metrics.jsonl").exists)
        children = descendants(process)
        process.terminate()
        assert process.wait() == 143
    assert all_gone(children)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], lambda b: b""]
)
def test_a_damaged_checkpoint_is_an_error_and_not_a_fresh_start(damage, monkeypatch):
    job = rlcourse.plan("cartpole", out="run")
    checkpoint = interrupted(job, 2, monkeypatch) / "checkpoint.safetensors"
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    before = contents("run")
    with pytest.raises(Failure, match=r"checkpoint\.safetensors is damaged"):
        rlcourse.learn(job)
    assert contents("run") == before


def test_a_full_disk_keeps_the_last_checkpoint(monkeypatch):
    job = rlcourse.plan("cartpole", out="run", total_timesteps=20_000)
    run = interrupted(job, 2, monkeypatch)
    write = Path.write_bytes

    def write_half(path, content):
        write(path, content[: len(content) // 2] if path.suffix == ".safetensors" else content)
        if path.suffix == ".safetensors":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(Failure, match="No space left"):
        patch.setattr(Path, "write_bytes", write_half)
        rlcourse.learn(job)
    assert saved_steps(run) == 2048
    assert rlcourse.learn(job).finished


def test_a_nan_stops_the_run_and_keeps_a_finite_checkpoint():
    assert "NaN" in cli("train", "toys:TurnsNaN-v0", *ENDLESS, status=1).stderr
    assert saved_steps("run") > 0
    assert np.isfinite(rlcourse.load_policy("run")(np.zeros(1)))
    assert not Run("run").finished


@needs_workers
def test_a_dead_worker_is_a_clear_failure_with_a_checkpoint():
    with training("toys:Slow-v0", "--num-steps", 8, *ENDLESS) as process:
        wait_until(lambda: saved_steps("run"))
        workers = descendants(process)
        workers[0].kill()
        assert process.wait() == 1
    assert "simulator process died" in Path("train.log").read_text()
    assert all_gone(workers)


@needs_workers
@pytest.mark.end_to_end
def test_workers_do_not_outlive_a_killed_run_and_its_lock_is_released():
    with training("toys:Slow-v0", "--num-steps", 8, *ENDLESS) as process:
        wait_until(lambda: saved_steps("run"))
        assert "Another process" in cli("train", "toys:Slow-v0", "--num-steps", 8, *ENDLESS, status=2).stderr
        workers = descendants(process)
    assert workers
    assert all_gone(workers)
    steps = saved_steps("run")
    with training("toys:Slow-v0", "--num-steps", 8, *ENDLESS):
        wait_until(lambda: saved_steps("run") > steps)


def test_an_error_in_a_worker_reaches_the_parent():
    envs = GymEnvs(Environment.named("toys:Raises-v0").reference, 2, 0, processes=2, join_in=False)
    with pytest.raises(Failure, match="the simulator broke"):
        envs.step(np.zeros((2, 1), int))
    envs.close()


def test_an_edit_to_a_kernel_in_another_file_takes_effect(tmp_path):
    shutil.copytree(ROOT / "shared" / "rlcourse", "copy/rlcourse", ignore=shutil.ignore_patterns("__pycache__"))
    code = """
import numpy as np
from rlcourse.envs import classic, twister
state = np.zeros(4)
classic.CartPole().reset(state, twister.new_stream(0))
print(state[0], bool(classic.CartPole.reset.stats.cache_hits))
"""
    variables = {"PYTHONPATH": "copy", "RLCOURSE_CACHE": str(tmp_path / "cache")}
    first, second = python(code, **variables).split(), python(code, **variables).split()
    assert (first, second) == ([first[0], "False"], [first[0], "True"])
    source = Path("copy/rlcourse/envs/twister.py")
    source.write_text(source.read_text().replace("return low + (high - low) *", "return 7 + 0 *"))
    assert python(code, **variables).split() == ["7.0", "False"]


def test_an_edit_to_the_learning_code_is_not_answered_with_the_old_result():
    source = Path("edited_network.py")
    source.write_text("import torch\ndef build(shape, outputs): return torch.nn.Linear(shape[0], outputs)\n")
    job = rlcourse.plan("toys:Counter-v0", network="edited_network:build", total_timesteps=1, update_epochs=1)
    first = rlcourse.learn(job).folder
    assert job.folder() == first
    source.write_text(source.read_text().replace("outputs)\n", "outputs, bias=False)\n"))
    assert job.folder() != first


def test_the_same_command_resumes_a_run_from_before_a_setting_was_added():
    job = rlcourse.plan("Pendulum-v1", total_timesteps=1)
    older = rlcourse.learn(job).folder.rename(job.folder().with_name("Pendulum-v1-ppo-seed0-0123abcd"))
    stored = json.loads((older / "settings.json").read_text())
    del stored["settings"]["pixel_range"]
    (older / "settings.json").write_text(json.dumps(stored))
    (older / "model.safetensors").unlink()
    assert rlcourse.learn(job).folder == older
    assert rlcourse.plan("Pendulum-v1", total_timesteps=2).folder() != older
