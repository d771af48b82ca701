"""Starting a helper process that is no child of the job, which neither waits for it nor hears."""

import ctypes
import os

_CLONE_VM, _CLONE_VFORK, _WAIT_ALL, _PR_GET_CHILD_SUBREAPER = 0x100, 0x4000, 0x40000000, 37
_STACK_BYTES = 1 << 18
_libc = ctypes.CDLL(None, use_errno=True)


def adopts_orphans() -> bool:
    """Whether this process is a container's first, or has asked for its descendants' orphans."""
    is_subreaper = ctypes.c_int(0)
    _libc.prctl(_PR_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper), 0, 0, 0)
    return os.getpid() == 1 or bool(is_subreaper.value)


def run_unseen(command: str) -> None:
    """Run a short shell command under a go-between that an ordinary wait does not see.

    A child that is cloned without an exit signal is hidden so, but only until it calls exec. So the
    go-between calls system() instead. As in posix_spawn, it borrows this thread while it runs.
    """
    stack = ctypes.create_string_buffer(_STACK_BYTES)
    top = ctypes.c_void_p((ctypes.addressof(stack) + _STACK_BYTES) & ~63)
    pid = _libc.clone(_libc.system, top, _CLONE_VM | _CLONE_VFORK, os.fsencode(command))
    if pid < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    os.waitpid(pid, _WAIT_ALL)
