"""Notices and progress go to standard error, which leaves standard output for results."""

import logging
import sys

_logger = logging.getLogger("rlcourse")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # `sys.stderr` is looked up each time, since the live display replaces it.
        print(record.getMessage(), file=sys.stderr, flush=True)


_logger.addHandler(_Printer())
_logger.setLevel(_logger.level or logging.INFO)
_logger.propagate = False
say = _logger.info


def talking() -> bool:
    """False after `logging.getLogger("rlcourse").setLevel("WARNING")`."""
    return _logger.isEnabledFor(logging.INFO)
