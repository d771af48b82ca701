"""The locks and epochs that a rank has on its MPI windows when its log ends."""

from dataclasses import dataclass, field

from colltrace.format.ops import ANY
from colltrace.format.records import Epochs, Frame, WindowSync
from colltrace.trace.log import RankLog


@dataclass(frozen=True)
class HeldLock:
    """A lock that a rank has asked for, and not given back."""

    exclusive: bool
    frames: tuple[Frame, ...]


@dataclass(frozen=True)
class WindowState:
    """One rank's part in one window."""

    locks: dict[int, HeldLock] = field(default_factory=dict)  # by target, or ANY for all
    epochs: dict[int, Epochs] = field(default_factory=dict)  # by peer

    def lock_on(self, target: int) -> HeldLock | None:
        """Its lock on a member's part of the window."""
        return self.locks.get(target) or self.locks.get(ANY)

    def epochs_with(self, peer: int) -> Epochs:
        """How many epochs it has had with a peer."""
        return self.epochs.get(peer) or Epochs(peer)


def window_states(log: RankLog) -> dict[str, WindowState]:
    """The state of each window that has had a lock or an epoch, by the id of its group."""
    newest = {window.group: window for window in log.notes_of(WindowSync)}
    states = {}
    for ref in newest.keys() & log.groups.keys():
        window = newest[ref]
        locks = {one.target: HeldLock(one.exclusive, log.frames(one.stack)) for one in window.locks}
        states[log.groups[ref].id] = WindowState(locks, {one.peer: one for one in window.epochs})
    return states
