"""Whom a call on an MPI window waits for: a lock's holder, or the other side of an epoch.

MPI may return from a lock or a start at once, and wait in a later transfer, flush, unlock or
completion instead. So the rank's locks and epochs decide, and not which of these calls it is in.
"""

from collections import defaultdict

from colltrace.analyzers.model.open_calls import Wait
from colltrace.analyzers.model.rank_state import RankState, States
from colltrace.analyzers.model.windows import HeldLock, WindowState
from colltrace.format.ops import ANY

_UNUSED = WindowState()


class WindowWaits:
    """The locks and epochs of all ranks whose state is known."""

    def __init__(self, states: States) -> None:
        self._states = states
        self._holders: defaultdict[str, list[tuple[int, int, HeldLock]]] = defaultdict(list)
        self._sought: set[tuple[str, int]] = set()  # windows' targets, for an exclusive lock
        for rank, state in states.items():
            for window, own in state.windows.items():
                for target, lock in own.locks.items():
                    if not _waits_on(state, window, target):
                        self._holders[window].append((rank, target, lock))
                    elif lock.exclusive:
                        self._sought.add((window, target))

    def awaited(self, wait: Wait) -> tuple[int, ...]:
        """The ranks that must act before a call can return."""
        ranks = {*self.locks_in_the_way(wait), *self.epoch_peers(wait)}
        return tuple(sorted(ranks or self._idle_target(wait)))

    def locks_in_the_way(self, wait: Wait) -> dict[int, tuple[int, HeldLock]]:
        """By rank, the target and the lock that keep the waiter from one that it has asked for."""
        window, found = wait.key.group, {}
        for wanted, own in self._window(wait.call.rank, wait).locks.items():
            if not _overlap(wanted, wait.key.peer):
                continue
            for rank, target, lock in self._holders[window]:
                # A shared lock may have to queue behind an exclusive one that is not granted.
                queues = not self._sought.isdisjoint([(window, wanted), (window, target)])
                conflicts = own.exclusive or lock.exclusive or queues
                if conflicts and rank != wait.call.rank and _overlap(wanted, target):
                    found[rank] = (target, lock)
        return found

    def epoch_peers(self, wait: Wait) -> list[int]:
        """The origins that have not completed what it posted, or the targets that owe a post."""
        rank, op, peers = wait.call.rank, wait.call.signature.op, []
        for peer, own in self._window(rank, wait).epochs.items():
            if peer not in self._states or op == "win_post":
                continue
            theirs = self._window(peer, wait).epochs_with(rank)
            if op == "win_wait":
                owes = theirs.completed < own.posted
            else:
                owes = own.started > max(own.completed, theirs.posted)
            if owes:
                peers.append(peer)
        return peers

    def is_in_epoch(self, rank: int, window: str) -> bool:
        """Whether a rank has started an epoch on a window, and not completed it."""
        own = self._states[rank].windows.get(window, _UNUSED)
        return any(epochs.started > epochs.completed for epochs in own.epochs.values())

    def _idle_target(self, wait: Wait) -> list[int]:
        """The call's target, if it is outside MPI: most libraries serve requests only inside."""
        target = self._states.get(ANY if wait.key.peer is None else wait.key.peer)
        if target is None or target.waits or target.finalize or target.inside:
            return []
        return [target.rank]

    def _window(self, rank: int, wait: Wait) -> WindowState:
        """A rank's part in the window of a wait."""
        return self._states[rank].windows.get(wait.key.group, _UNUSED)


def _overlap(target: int, other: int | None) -> bool:
    """Whether two targets, either of which may be all members, have one in common."""
    return target == other or ANY in (target, other)


def _waits_on(state: RankState, window: str, target: int) -> bool:
    """Whether a rank is in a call that may still be waiting for its lock on a target."""
    for wait in state.waits:
        if wait.is_on_window and wait.key.group == window and _overlap(target, wait.key.peer):
            return True
    return False
