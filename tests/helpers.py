import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import psutil
import pytest

from rlcourse.base.errors import Failure
from rlcourse.runs import snapshots

ROOT = Path(__file__).parents[1]
RLCOURSE = [sys.executable, "-m", "rlcourse"]


def cli(*arguments, status=0, **variables):
    command = [*RLCOURSE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def python(code, **variables):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@contextlib.contextmanager
def training(*arguments):
    """A `train` command in the background, with its standard error in `train.log`."""
    with Path("train.log").open("w") as log:
        process = subprocess.Popen([*RLCOURSE, "train", *map(str, arguments)], stderr=log, start_new_session=True)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_until(condition, seconds=300):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


def saved_steps(folder):
    with contextlib.suppress(FileNotFoundError, Failure):
        return snapshots.load(Path(folder, "checkpoint.safetensors")).training.steps
    return 0


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_gone(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return wait_until(lambda: not any(map(alive, processes)), seconds=60)


def model(folder):
    return snapshots.load(Path(folder, "model.safetensors")).arrays


def assert_same_arrays(first, second, **tolerance):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], err_msg=name, **({"rtol": 0} | tolerance))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def video(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    facts = next(reader)
    width, height = facts["size"]
    return facts, np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3)[::8, ::8] for frame in reader])


def snippets(card):
    return [block.split("```")[0] for block in Path(card).read_text().split("```python\n")[1:]]


def oracle(name):
    path = Path(os.environ.get("RLCOURSE_ORACLES", "nowhere"), name)
    if not path.exists():
        pytest.skip(f"RLCOURSE_ORACLES has no {name}")
    return path


def copy_checkout(target):
    """What a fresh clone would hold, with the edits that are not committed yet."""
    listed = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT, text=True)
    for name in filter(lambda name: (ROOT / name).is_file(), listed.split("\0")):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, target / name)
    return target
