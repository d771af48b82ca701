"""The program that builds in the background: `python -m colltrace.record.torch.builder ATTEMPT`.

It leaves the job's session, so that it can finish for the next job if this one is short.
"""

import contextlib
import os
import resource
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

from colltrace.record.torch import attempts

_NICENESS = 15
_DEADLINE_S = 1800  # a minute's work, at the share that a niced process gets of busy cores
_MAX_CPU_S = 900  # for each process, which also ends a compiler whose builder was killed


def main(attempt: Path) -> None:
    """Make the build of an attempt, or leave the reason why that failed."""
    _leave_the_job()
    threading.Thread(target=_show_life, args=(attempt,), daemon=True).start()
    scratch = attempt / "scratch"
    library = attempt.with_name(attempt.stem.removeprefix("."))
    try:
        attempts.remove_old(library)
        scratch.mkdir()
        from colltrace.record.torch import build  # late, since it imports torch

        if build.library_path().name != library.name:
            raise OSError("a new interpreter finds another torch or colltrace than the job did")
        if not library.exists():
            build.make_library(library, scratch)
    except Exception as error:
        shutil.rmtree(scratch, ignore_errors=True)
        attempts.fail(attempt, str(error))
    else:
        attempts.remove_all(library)


def _leave_the_job() -> None:
    """Let go of the job's descriptors and signals, and yield to it for cores and for memory."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2:
            os.closerange(fd, fd + 1)
    os.setsid()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, every child seems to succeed
    os.nice(_NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_CPU, (_MAX_CPU_S, _MAX_CPU_S))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _show_life(attempt: Path) -> None:
    """Touch the attempt until the deadline, and then end this process and its children."""
    deadline = time.monotonic() + _DEADLINE_S
    with contextlib.suppress(OSError):  # the attempt is gone, so the build is there or unwanted
        while time.monotonic() < deadline:
            os.utime(attempt)
            time.sleep(attempts.TOUCH_S)
        attempts.fail(attempt, f"the build took more than {_DEADLINE_S // 60} minutes")
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
