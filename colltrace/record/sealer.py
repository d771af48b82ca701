"""A helper process that seals finished segments while the job runs, and is no child of the job.

It lends the job neither the GIL nor memory. The job's `os.wait()` never returns it, and the job
gets no SIGCHLD for it.
"""

import os
import select
import shlex
import sys
from pathlib import Path

from colltrace.record.descriptors import Descriptor, open_pipe
from colltrace.record.guard import ignoring
from colltrace.record.unseen import adopts_orphans, run_unseen


class Sealer:
    """The job's end of the helper: a pipe for lines of segment numbers, and one for answers."""

    def __init__(self, folder: Path, name: str) -> None:
        if adopts_orphans():
            raise OSError("the helper would become this process's child")
        self._is_busy = False
        self._requests = Descriptor(open_pipe())
        reading, writing = os.pipe()
        os.close(writing)
        self._answers = Descriptor(reading)
        loop = Path(__file__).with_name("sealer_loop.py")
        command = shlex.join([sys.executable, "-I", "-S", str(loop), str(folder), name])
        own_files = f"/proc/{os.getpid()}/fd"
        try:
            requests, answers = self._requests.fileno(), self._answers.fileno()
            inodes = f"{os.fstat(requests).st_ino} {os.fstat(answers).st_ino}"
            run_unseen(
                f"exec 2>/dev/null 3<{own_files}/{requests} 4>>{own_files}/{answers}; "
                f"unset COLLTRACE_DIR LD_PRELOAD; {command} {inodes} <&3 >&4 &"
            )
        except OSError:
            self.close()
            raise

    def seal(self, numbers: range) -> None:
        """Ask for these segments to be sealed."""
        os.write(self._requests.fileno(), f"{numbers.start} {numbers.stop}\n".encode())
        self._is_busy = True

    def is_idle(self, wait_s: float = 0) -> bool:
        """Whether the last request is done. Raises OSError if the helper cannot be reached."""
        if not self._is_busy:
            return True
        answers = select.poll()
        answers.register(self._answers.fileno(), select.POLLIN)
        if not answers.poll(wait_s * 1000):
            return False
        if not os.read(self._answers.fileno(), 1):
            raise OSError("the helper has ended")
        self._is_busy = False
        return True

    def close(self) -> None:
        """Let the helper end, once it has done what it was asked."""
        for descriptor in (self._requests, self._answers):
            with ignoring(OSError):
                descriptor.close()
