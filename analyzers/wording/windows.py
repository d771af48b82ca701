"""Locks on MPI windows in words."""

from collections.abc import Iterable

from colltrace.analyzers.model.rank_state import RankState
from colltrace.analyzers.model.sites import site
from colltrace.analyzers.model.windows import HeldLock
from colltrace.format.ops import ANY

_MAX_LINES = 3


def lock_line(rank: int, target: int, lock: HeldLock) -> str:
    """Such as "rank 1 took an exclusive lock on rank 0 at queue.c:20"."""
    kind = "an exclusive" if lock.exclusive else "a shared"
    whom = "every rank" if target == ANY else f"rank {target}"
    where = site(lock.frames)
    return f"rank {rank} took {kind} lock on {whom}" + (f" at {where}" if where else "")


def lock_lines(states: Iterable[RankState]) -> list[str]:
    """A line for each of the first few locks that these ranks hold."""
    held = []
    for state in states:
        sought = {(wait.key.group, wait.key.peer) for wait in state.waits if wait.is_on_window}
        for window, own in state.windows.items():
            for target, lock in own.locks.items():
                if (window, target) not in sought:
                    held.append((state.rank, target, lock))
    return [lock_line(*one) for one in held[:_MAX_LINES]]
