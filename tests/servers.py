"""Real servers on loopback, and a network namespace that has nothing else in it."""

import contextlib
import fcntl
import functools
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, wait_until

PASSWORD, S3_KEY, S3_SECRET = "a password for tests", "tests", "a-secret-for-tests"
SET_FLAGS, SET_ADDRESS, UP = 0x8914, 0x8916, 0x41


def isolated(test):
    """Runs the test again in namespaces of its own: Ray can reach no other address, and a mount is its alone."""

    @functools.wraps(test)
    def wrapper(*arguments, **options):
        if os.environ.get("ISOLATED_TEST"):
            with socket.socket() as control:
                fcntl.ioctl(control, SET_FLAGS, struct.pack("16sH14x", b"lo", UP))
            return test(*arguments, **options)
        if not shutil.which("unshare") or subprocess.run(["unshare", "-rnm", "true"]).returncode:
            pytest.skip("no network namespaces")
        name = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0].partition("@")[0]
        command = ["unshare", "-rnm", sys.executable, "-m", "pytest", "-qrs", "-m", "", "-p", "no:cacheprovider", name]
        done = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"ISOLATED_TEST": "1"}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]
        return pytest.skip(done.stdout) if " skipped" in done.stdout else None

    return wrapper


def add_address(address):
    """Inside `isolated` only: loopback answers at this address too."""
    assert os.environ["ISOLATED_TEST"]
    with socket.socket() as control:
        request = struct.pack("16sH2x4s8x", b"lo:1", socket.AF_INET, socket.inet_aton(address))
        fcntl.ioctl(control, SET_ADDRESS, request)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Server(contextlib.AbstractContextManager):
    """It can be killed and started again, on the same port."""

    def __init__(self, command, port, **variables):
        if not shutil.which(command[0]):
            pytest.skip(f"no {command[0]} on the PATH")
        self.command, self.port, self.variables = list(map(str, command)), port, variables
        self.start()

    def start(self):
        with Path(f"{self.command[0]}.log").open("a") as log:
            self.process = subprocess.Popen(self.command, env=os.environ | self.variables, stdout=log, stderr=log)
        wait_until(self._listening)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _listening(self):
        assert self.process.poll() is None, Path(f"{self.command[0]}.log").read_text()[-2000:]
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __exit__(self, *_):
        self.kill()


def redis_server(monkeypatch):
    port = free_port()
    monkeypatch.setenv("RLCOURSE_REDIS_URL", f"redis://127.0.0.1:{port}")
    monkeypatch.setenv("REDIS_PASSWORD", PASSWORD)
    return Server(
        ["redis-server", "--bind", "127.0.0.1", "--port", port, "--requirepass", PASSWORD, "--save", ""], port
    )


def s3_server(monkeypatch):
    """With the bucket `runs`."""
    pytest.importorskip("botocore")
    port = free_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", S3_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", S3_SECRET)
    Path("s3/runs").mkdir(parents=True)
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "HOME": str(Path.cwd())}
    command = ["minio", "server", "--address", f"127.0.0.1:{port}", Path("s3").absolute()]
    return Server(command, port, MINIO_ROOT_USER=S3_KEY, MINIO_ROOT_PASSWORD=S3_SECRET, **quiet)
