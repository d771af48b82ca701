"""The lines that the recorder may print into a job's output."""

from __future__ import annotations

import os

_MAX_MESSAGE_LENGTH = 2000  # torch's longest say what matters in their first lines
_warned = False


def warn_once(message: str) -> None:
    """Print the first warning, past `warnings`, which a job may have turned into errors."""
    global _warned
    if not _warned:
        _warned = True
        say(message)


def say(message: str) -> None:
    """Print a line on standard error, if that can be done."""
    try:
        os.write(2, f"colltrace: {message}\n".encode(errors="replace"))
    except OSError as error:
        if error.errno is None:  # not the system's, so a signal handler's
            raise


def message_of(error: BaseException) -> str:
    """An exception's text, cut to a length that a record can hold."""
    try:
        return str(error)[:_MAX_MESSAGE_LENGTH]
    except Exception as failure:
        from colltrace.record.guard import is_the_jobs  # late, to keep Python's start quick

        if is_the_jobs(failure):
            raise
        return ""
