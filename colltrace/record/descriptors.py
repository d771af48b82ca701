"""File descriptors that stay the recorder's, although a job may close all and open its own.

Each is moved to a high number, which the job's own files reach last, and carries a mark that is
checked before it is used. One that the job has closed is opened again.
"""

import ctypes
import fcntl
import mmap
import os
import resource
import threading
from collections.abc import Callable

from colltrace.record.guard import ignoring
from colltrace.record.wrapping import follow

# The signal for asynchronous I/O, which is never turned on. Unlike fstat, asking for it does not
# reach the file system, where NFS would first flush. The native writer checks it too.
MARK = 63
_HIGHEST = 4096  # the kernel's table grows to the highest number in use
_ROOM = 32
_MAP_FIXED = 0x10

_libc = ctypes.PyDLL(None, use_errno=True)  # keeps the GIL, which is slow to get back
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_owners: dict[int, "Descriptor"] = {}
_lock = threading.RLock()


class Descriptor:
    """One of the recorder's descriptors. It takes over `fd`, and forked children do not keep it.

    `reopen` gives a new descriptor after the job has closed this one. `on_move` is for one whose
    number a signal handler holds: it is then restored unasked, and told if its number has changed.
    """

    def __init__(
        self,
        fd: int,
        reopen: Callable[[], int] | None = None,
        on_move: Callable[[int], None] | None = None,
    ) -> None:
        self._reopen, self.on_move = reopen, on_move
        soft_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.number = -1
        self._adopt(fd, max(min(soft_limit, _HIGHEST) - _ROOM, 3))

    def _adopt(self, fd: int, wanted: int) -> None:
        """Move a descriptor to the first free number from `wanted` on, and mark it."""
        with _lock:
            try:
                number = _duplicate(fd, wanted)
            finally:
                os.close(fd)
            fcntl.fcntl(number, fcntl.F_SETSIG, MARK)
            if _owners.get(self.number) is self:
                del _owners[self.number]
            self.number, _owners[number] = number, self

    @property
    def is_intact(self) -> bool:
        """Whether the number still names the recorder's file."""
        return _owners.get(self.number) is self and is_marked(self.number)

    def fileno(self) -> int:
        """The number, after opening the file again if the job has closed it."""
        with _lock:
            if not self.is_intact:
                self._restore()
            return self.number

    def _restore(self) -> None:
        """Open the file again, under the same number if that is free."""
        if self._reopen is None:
            raise OSError("the job closed a descriptor of the recorder's")
        before = self.number
        self._adopt(self._reopen(), before)
        if self.on_move and self.number != before:
            self.on_move(self.number)

    def close(self) -> None:
        """Close it for good, unless the number has become the job's."""
        with _lock:
            was_intact, self._reopen = self.is_intact, None
            if _owners.get(self.number) is self:
                del _owners[self.number]
        if was_intact:
            os.close(self.number)


def is_marked(fd: int) -> bool:
    """Whether a number names one of the recorder's files."""
    mark: int = _libc.fcntl(fd, fcntl.F_GETSIG)
    return mark == MARK


def _duplicate(fd: int, wanted: int) -> int:
    """A copy of a descriptor, at a high number unless the job's limit leaves none."""
    with ignoring(OSError):
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, wanted)
    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)


def restore_all() -> None:
    """Restore the descriptors to which signal handlers write without looking."""
    for descriptor in list(_owners.values()):
        if descriptor.on_move:
            with ignoring(OSError):
                descriptor.fileno()


def open_pipe() -> int:
    """A pipe that never blocks, as one descriptor for both ends, so that no SIGPIPE can come."""
    reading, writing = os.pipe()
    try:
        return os.open(f"/proc/self/fd/{reading}", os.O_RDWR | os.O_NONBLOCK)
    finally:
        os.close(reading)
        os.close(writing)


def map_file(fd: int, offset: int, length: int) -> mmap.mmap:
    """A shared mapping of part of a file, which holds no descriptor.

    Python's own would keep a copy of `fd` at a low number, and later close whatever has it then.
    """
    window = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(window))
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED
    if _libc.mmap(address, length, access, flags, fd, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return window


def _close_in_child() -> None:
    """Close all in a forked child, which must hold neither the rank's lock nor its pipes."""
    global _lock
    _lock = threading.RLock()
    for descriptor in list(_owners.values()):
        with ignoring(OSError):
            descriptor.close()


follow(os, "closerange", restore_all)
os.register_at_fork(after_in_child=_close_in_child)
