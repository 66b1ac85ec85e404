"""For `ray submit`, which runs a script on the head. It takes the arguments of `rlcourse train`."""

from rlcourse.cli.main import run_unit
from rlcourse.pipeline.steps import complete

run_unit("cartpole", complete, address="auto")
