"""Making this process meet a trace as it would on another host, or on another file system."""

import errno
import fcntl
import os

from colltrace.trace import liveness

BAD_LOCKS = ("missing", "lying")


def break_locks(monkeypatch, how):
    """Locks are "missing", as on Lustre, or "lying": always granted, as on an NFS server."""

    def flock(*_):
        if how == "missing":
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)


def move_to_another_host(monkeypatch):
    """Its locks are its own, as on GPFS, and it knows nothing of this host's processes."""
    break_locks(monkeypatch, "lying")
    monkeypatch.setattr(liveness, "_boot_id", lambda: "another host")


def refuse(monkeypatch, code, *names):
    """Make these functions of `os` fail."""

    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    for name in names:
        monkeypatch.setattr(os, name, fail)
