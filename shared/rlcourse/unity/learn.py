"""The `mlagents-learn` command: the real one, patched, on a free port unless it is given one."""

import socket
import sys

from rlcourse.unity.patches import patch_trainers


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def main(arguments: list[str]) -> None:
    patch_trainers()
    from mlagents.trainers import learn

    options = learn.parse_command_line(arguments)
    if options.env_settings.base_port == 5005:  # its default, on which two runs would collide
        options.env_settings.base_port = free_port()
    learn.run_cli(options)


if __name__ == "__mp_main__":  # where its workers start afresh
    patch_trainers()
if __name__ == "__main__":
    main(sys.argv[1:])
