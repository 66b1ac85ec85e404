"""The command line: parse, call, print."""

from rlcourse.cli.main import run_unit

__all__ = ["run_unit"]
