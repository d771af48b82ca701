"""The lanes of a followed run, numbered, with how far each has been compared and dropped."""

import numpy as np

from colltrace.format.ops import Lane
from colltrace.format.segment import Ints

NO_LANE = 0  # of calls without numbered partners
NOTHING_OPEN = np.iinfo(np.int64).max

# A lane as all its members name it: the group's id, the kind, and for messages sender and receiver.
SharedLane = tuple[str, Lane] | tuple[str, Lane, int, int]


class Lanes:
    """Columns with a row for each lane's number, and spare rows for lanes to come."""

    def __init__(self) -> None:
        self._numbers: dict[SharedLane, int] = {}
        self.members: Ints = np.zeros(1, np.int64)
        self.oldest_open: Ints = np.full(1, NOTHING_OPEN)  # a seq that a member has yet to reach
        self._dropped: Ints = np.full(1, -1)  # the highest seq

    def number(self, lane: SharedLane, members: int) -> int:
        """The number of a lane that has so many members."""
        if lane not in self._numbers:
            number = self._numbers[lane] = len(self._numbers) + 1
            if number == len(self.members):
                self.members = _doubled(self.members, 0)
                self.oldest_open = _doubled(self.oldest_open, NOTHING_OPEN)
                self._dropped = _doubled(self._dropped, -1)
            self.members[number] = members
        return self._numbers[lane]

    def note_dropped(self, lanes: Ints, seq: Ints) -> None:
        """Remember that some rank keeps no call at these places."""
        np.maximum.at(self._dropped, lanes, seq)

    def is_dropped(self, lane: SharedLane, seq: int) -> bool:
        """Whether some rank has dropped its call at this place, or at a later one."""
        return lane in self._numbers and seq <= self._dropped.item(self._numbers[lane])


def _doubled(column: Ints, blank: int) -> Ints:
    """A column with as many rows again."""
    return np.pad(column, (0, len(column)), constant_values=blank)
