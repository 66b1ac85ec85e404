"""The expected ways for a command to end early. Each message names the cause and the mend."""

import difflib
from collections.abc import Iterable


class Failure(Exception):
    """The work could not be finished."""

    exit_status = 1


class BadInput(Failure):
    """The request itself is wrong, and nothing was changed."""

    exit_status = 2


class Withheld(BadInput):
    """Nothing went wrong, but publishing this run needs `--force`."""


class Stopped(BaseException):
    """A signal asked us to stop. Like KeyboardInterrupt, `except Exception` does not catch it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_status = 128 + signal_number


def suggestion(word: str, choices: Iterable[str]) -> str:
    """' Did you mean X?' for the choice nearest to a misspelt word, or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
