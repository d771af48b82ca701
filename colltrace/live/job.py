"""Starting and ending a job's processes on this host."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import IO

import psutil

from colltrace.errors import ColltraceError
from colltrace.format.records import Process
from colltrace.trace.liveness import has_pid_here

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
_AFTER_SIGNAL = 128  # a shell adds the signal's number to this
_GRACE_S = 5  # after each signal
_POLL_S = 0.05
_BIRTH_SLACK_S = 2  # the kernel dates a process from its boot time, which it rounds to seconds
_KILL_ROUNDS = 5  # a launcher may start new processes while the old are being killed


class Job:
    """The commands that this process has started, and all their descendants."""

    def __init__(self) -> None:
        self._children: list[subprocess.Popen[bytes]] = []
        # Workers whose launcher dies then become this process's children, and can still be found.
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def start(
        self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes] | None = None
    ) -> None:
        """Start one more command. Its output goes to `output`, or where this process's goes."""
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
        for code in codes:
            if code < 0:
                return _AFTER_SIGNAL - code
            if code > 0:
                return code
        return 0

    def end(self) -> None:
        """SIGTERM to every process, then SIGKILL. Workers may be in sessions of their own."""
        for signum in (signal.SIGTERM, *[signal.SIGKILL] * _KILL_ROUNDS):
            processes = psutil.Process().children(recursive=True)
            _send(signum, processes)
            psutil.wait_procs(processes, _GRACE_S)

    @contextmanager
    def passing_on_signals(self) -> Iterator[None]:
        """Pass on to the commands the signals that this process gets, unless it ignores them."""
        previous = {}
        for signum in _PASSED_ON:
            if signal.getsignal(signum) != signal.SIG_IGN:
                previous[signum] = signal.signal(signum, self._pass_on)
        try:
            yield
        finally:
            for signum, handler in previous.items():
                signal.signal(signum, handler)

    def _pass_on(self, signum: int, frame: object) -> None:
        """Send a signal to each command."""
        # The terminal signals the job itself, and a second Ctrl-C would cut its clean-up short.
        if signum in _FROM_KEYBOARD and _is_in_foreground():
            return
        for child in self._children:
            child.send_signal(signum)


def end_recorded(recorded: Iterable[Process]) -> int:
    """SIGTERM to those of these processes that run here, then SIGKILL. Gives their number."""
    processes = list(filter(None, map(_find, recorded)))
    _send(signal.SIGTERM, processes)
    # Not wait_procs: reaping a worker would take its exit status from whoever launched it.
    deadline = time.monotonic() + _GRACE_S
    while any(map(_runs, processes)) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    _send(signal.SIGKILL, processes)
    return len(processes)


def has_living_launcher(recorded: Process) -> bool:
    """Whether a process was started by a torchrun that still runs here."""
    if not recorded.launch or len(recorded.lineage) < 2:
        return False
    pid = recorded.lineage[1].partition(".")[0]
    launcher = _find(replace(recorded, pid=int(pid[:9]))) if pid.isdecimal() else None
    return launcher is not None and _runs(launcher)


def _find(recorded: Process) -> psutil.Process | None:
    """The process that wrote a record, if it runs here. A later one with its pid is not it."""
    if recorded.pid <= 1 or not has_pid_here(recorded):
        return None
    try:
        process = psutil.Process(recorded.pid)
        born_s = process.create_time()
    except psutil.Error:
        return None
    if born_s > recorded.started_wall_ns / 1e9 + _BIRTH_SLACK_S:
        return None
    return process


def _runs(process: psutil.Process) -> bool:
    """Whether a process has yet to exit."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _send(signum: int, processes: Iterable[psutil.Process]) -> None:
    """Signal each process that is still there, and wake it if it is stopped."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(signum)
            process.resume()


def _is_in_foreground() -> bool:
    """Whether this process is in its terminal's foreground process group."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
