"""Kills at random moments, a disk that really fills, awkward paths, and folders from an earlier release."""

import contextlib
import errno
import json
import os
import random
import shutil
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest

import rlcourse
from helpers import all_gone, cli, saved_steps, training, wait_until
from rlcourse.base import extras
from rlcourse.base.errors import BadInput
from rlcourse.runs import metrics, snapshots
from rlcourse.runs.folder import Run
from servers import isolated

# The command, its extra, the number of kills, and about the seconds that it takes: kills land in every step of it.
ENGINES = {
    "compiled": ("cartpole --total-timesteps 1e6", None, 14, 5),
    "workers": ("lunarlander --total-timesteps 1e5", None, 8, 7),
    "dqn": ("cartpole --algo dqn --total-timesteps 5e4", None, 5, 5),
    "teams": ("soccer --simulator builtin --total-timesteps 5e4", "onnx", 4, 9),
    "doom": ("doom --total-timesteps 5000", "doom", 4, 16),
    "sb3": ("cartpole --engine sb3 --total-timesteps 5000", "sb3", 5, 9),
    "sample-factory": ("doom --engine sample-factory --num-workers 1 --total-timesteps 2000", "sample-factory", 3, 30),
    "mlagents": ("snowball --engine mlagents --simulator builtin --total-timesteps 4000", "mlagents", 3, 20),
    "ray": ("cartpole --workers 2 --total-timesteps 1e5", "ray", 4, 16),
}


def tagged(tag):
    return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("KILL_TEST") == tag]


@pytest.mark.slow
@pytest.mark.parametrize("name", ENGINES)
@isolated
def test_kills_at_random_moments_lose_only_the_latest_steps(name, monkeypatch):
    command, extra, kills, seconds = ENGINES[name]
    if extra and not extras.installed(extra):
        pytest.skip(f"no {extra}")
    monkeypatch.setenv("KILL_TEST", tag := uuid.uuid4().hex)
    arguments, rng = [*command.split(), "--eval-episodes", 3, "--out", "run"], random.Random(name)
    while kills:
        before = saved_steps("run")
        with training(*arguments) as process, contextlib.suppress(subprocess.TimeoutExpired):
            assert process.wait(rng.uniform(0, seconds)) == 0, Path("train.log").read_text()
        all_gone(tagged(tag))
        for path in Path("run").glob("[!.]*.safetensors"):
            assert snapshots.load(path).training.steps >= before
        assert saved_steps("run") >= before
        kills -= process.returncode != 0
        if process.returncode == 0:
            shutil.rmtree("run")
    cli("train", *arguments)
    run, steps = Run("run"), [row["steps"] for row in metrics.read(Run("run"))]
    assert run.results.steps >= run.spec.settings["total_timesteps"]
    assert steps == sorted(steps)
    assert (run / "README.md").exists()


@isolated
@pytest.mark.end_to_end
def test_a_disk_that_fills_ends_the_run_and_room_lets_it_go_on():
    Path("disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", "disk"], check=True)
    arguments = ["cartpole", "--total-timesteps", 10**10, "--out", "disk/run"]
    with training(*arguments) as process:
        wait_until(lambda: saved_steps("disk/run"))
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            Path("disk/filler").write_bytes(bytes(5_000_000))
        assert process.wait() == 1
    assert "No space left" in Path("train.log").read_text().splitlines()[-1]
    assert "Traceback" not in Path("train.log").read_text()
    kept = saved_steps("disk/run")
    assert kept
    Path("disk/filler").unlink()
    with training(*arguments):
        wait_until(lambda: saved_steps("disk/run") > kept)
    assert f"Resuming from step {kept:,}" in Path("train.log").read_text()


def test_paths_with_spaces_and_accents(hub):
    Path(recipe := "ma récette.toml").write_text("[reinforce]\ntotal_timesteps = 2000\neval_episodes = 2\n")
    run = rlcourse.train("cartpole", recipe=recipe, out="mes essais/n° 1, l'été")
    assert rlcourse.evaluate(run) == run.results
    assert "l&#39;été" in rlcourse.report("mes essais", out="compte rendu é.html").read_text()
    rlcourse.push(run, "learner/ete", force=True)
    assert rlcourse.record(rlcourse.pull("learner/ete", out="télé chargé")).stat().st_size


def test_a_folder_from_before_a_setting_existed_opens_with_its_default():
    options = {"simulator": "builtin", "total_timesteps": 100, "num_envs": 4, "hidden_sizes": [8], "out": "run"}
    run = rlcourse.learn(rlcourse.plan("soccer", mirror=False, guess_coef=0, **options))
    fields = json.loads((run / "settings.json").read_text())
    del fields["settings"]["mirror"], fields["settings"]["guess_coef"]
    (run / "settings.json").write_text(json.dumps(fields))
    assert rlcourse.learn(rlcourse.plan("soccer", mirror=False, guess_coef=0, **options)).finished
    assert rlcourse.evaluate(run, episodes=1).steps >= 100
    with pytest.raises(BadInput, match="mirror False -> True"):
        rlcourse.learn(rlcourse.plan("soccer", **options))
