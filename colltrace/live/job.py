"""The processes that colltrace launched, and all that they launch in turn."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

import psutil

from colltrace.errors import ColltraceError

_PASSED_ON = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 5
_KILL_ROUNDS = 5


class Job:
    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []
        # Workers whose launcher dies then become this process's children, and can still be found.
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def start(
        self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes] | None = None
    ) -> None:
        try:
            # Launchers hand their children descriptors, and this process's own are not inherited.
            child = subprocess.Popen(
                command, env=env, stdout=output, stderr=output, close_fds=False
            )
        except OSError as error:
            raise ColltraceError(f"cannot run {command[0]}: {error.strerror}") from None
        self._children.append(child)

    def wait(self, timeout_s: float) -> int | None:
        """The exit status as a shell gives it, or None if the job still runs."""
        deadline = time.monotonic() + timeout_s
        try:
            codes = [child.wait(max(0, deadline - time.monotonic())) for child in self._children]
        except subprocess.TimeoutExpired:
            return None
        return next((code if code > 0 else 128 - code for code in codes if code), 0)

    def end(self) -> None:
        """SIGTERM to every process, then SIGKILL. Workers may be in sessions of their own."""
        for signum in (signal.SIGTERM, *[signal.SIGKILL] * _KILL_ROUNDS):
            processes = psutil.Process().children(recursive=True)
            for process in processes:
                with suppress(psutil.Error):
                    process.send_signal(signum)
                    process.resume()
            psutil.wait_procs(processes, _GRACE_S)

    @contextmanager
    def passing_on_signals(self) -> Iterator[None]:
        wanted = [signum for signum in _PASSED_ON if signal.getsignal(signum) != signal.SIG_IGN]
        previous = {signum: signal.signal(signum, self._pass_on) for signum in wanted}
        try:
            yield
        finally:
            for signum, handler in previous.items():
                signal.signal(signum, handler)

    def _pass_on(self, signum: int, frame: object) -> None:
        if signum not in _FROM_KEYBOARD or not _is_in_foreground():
            for child in self._children:
                child.send_signal(signum)


def _is_in_foreground() -> bool:
    """There the terminal signals the job itself, and a second Ctrl-C would cut its clean-up."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
