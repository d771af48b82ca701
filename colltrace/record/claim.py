"""The name under which a process writes, and the file that holds it."""

import ctypes
import faulthandler
import fcntl
import itertools
import os
import re
import signal
import weakref
import zlib

from colltrace.format.paths import JOURNAL, PROCESSES, claim_path
from colltrace.record.config import Config
from colltrace.record.descriptors import Descriptor
from colltrace.record.guard import ignoring

_MAX_NAME_LENGTH = 48
_handler_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)


def reserve_name(config: Config, job: str, rank: int) -> tuple[str, int]:
    """A name that no other process has, and how many times this rank has started here before.

    The second start of rank 3 of job "n1:29500" gets ("n1_29500-1-r3", 1).
    """
    config.folder.parent.mkdir(parents=True, exist_ok=True)
    for folder in (config.folder, config.folder / PROCESSES, config.folder / JOURNAL):
        folder.mkdir(config.folder_mode, exist_ok=True)
    for attempt in itertools.count():
        name = f"{_file_name(job)}-{attempt}-r{rank}"
        with ignoring(FileExistsError):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            os.close(os.open(claim_path(config.folder, name), flags, config.file_mode))
            break
    return name, attempt


def _file_name(job: str) -> str:
    """A job's id as the start of a file name."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", job)
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{name[:_MAX_NAME_LENGTH]}-{zlib.crc32(job.encode(errors='replace')):08x}"


class ProcessFile:
    """The open file `processes/NAME`: locked while the process lives, and its SIGTERM dump."""

    def __init__(self, config: Config, name: str) -> None:
        self._path = claim_path(config.folder, name)
        self._descriptor: Descriptor | None = None
        self._dump = _SigtermDump()
        os.register_at_fork(after_in_child=self._dump.stop)
        with ignoring(OSError):  # an object store opens no file twice
            self._descriptor = Descriptor(self._open(), self._open, self._dump.move)
            self._dump.start(self._descriptor.number)

    def _open(self) -> int:
        """Open and lock the file."""
        fd = os.open(self._path, os.O_WRONLY | os.O_APPEND)
        with ignoring(OSError):  # some file systems have no locks
            fcntl.flock(fd, fcntl.LOCK_EX)
        return fd

    def release(self) -> None:
        """Stop dumping, and give up the lock."""
        self._dump.stop()
        if self._descriptor:
            self._descriptor.close()


class _DumpTarget:
    """A descriptor in the form of a file object, which faulthandler holds while it uses it."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def fileno(self) -> int:
        """The descriptor."""
        return self._fd


class _SigtermDump:
    """faulthandler's dump of the stacks on SIGTERM, which gives way to the job's own handlers."""

    def __init__(self) -> None:
        self._target: weakref.ref[_DumpTarget] | None = None
        self._address: int | None = None  # of faulthandler's handler
        self._all_threads = True

    def start(self, fd: int) -> None:
        """Dump to a descriptor, unless the signal is ignored or C code handles it."""
        address = _handler_address(signal.SIGTERM)
        in_python = callable(signal.getsignal(signal.SIGTERM))
        if in_python and address != _handler_address(signal.SIGINT):
            return  # C code stands before the Python handler, perhaps the job's own faulthandler
        if not in_python and address != signal.SIG_DFL:
            return
        # Reading other threads' stacks can crash, which matters if the job means to live on.
        self._all_threads = not in_python
        self._register(fd)
        if _handler_address(signal.SIGTERM) == address:
            return  # the job displaced an earlier registration, which faulthandler does not know
        self._address = _handler_address(signal.SIGTERM)

    def move(self, fd: int) -> None:
        """Dump to another descriptor from here on."""
        if self._is_registered():
            self._register(fd)

    def stop(self) -> None:
        """Take the handler out, unless the job has put another in its place."""
        if self._is_registered() and _handler_address(signal.SIGTERM) == self._address:
            faulthandler.unregister(signal.SIGTERM)

    def _register(self, fd: int) -> None:
        """Have faulthandler dump to a descriptor, and then do what it would have done."""
        target = _DumpTarget(fd)
        self._target = weakref.ref(target)
        faulthandler.register(signal.SIGTERM, target, all_threads=self._all_threads, chain=True)

    def _is_registered(self) -> bool:
        """Whether faulthandler still holds our target, and not one that the job gave it."""
        return self._target is not None and self._target() is not None
