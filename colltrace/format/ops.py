"""The vocabulary of operations that torch and MPI calls share."""

from enum import IntEnum

ANY = -1  # as a peer or a tag


class Lane(IntEnum):
    """Which of a group's counters gives a call its `seq`."""

    COLLECTIVE = 0  # one counter for the group
    CREATION = 1  # one counter for the group; these calls keep no order with its collectives
    SEND = 2  # one counter for each peer
    RECV = 3  # one counter for each peer; a receive from any source has no seq
    NONE = 4


LANES = {
    "all_gather": Lane.COLLECTIVE,
    "all_reduce": Lane.COLLECTIVE,
    "all_to_all": Lane.COLLECTIVE,
    "barrier": Lane.COLLECTIVE,
    "broadcast": Lane.COLLECTIVE,
    "exscan": Lane.COLLECTIVE,
    "gather": Lane.COLLECTIVE,
    "neighbor_exchange": Lane.COLLECTIVE,
    "reduce": Lane.COLLECTIVE,
    "reduce_scatter": Lane.COLLECTIVE,
    "scan": Lane.COLLECTIVE,
    "scatter": Lane.COLLECTIVE,
    "split_group": Lane.COLLECTIVE,  # makes groups by communicating on their parent, as MPI does
    "init": Lane.CREATION,
    "new_group": Lane.CREATION,
    "send": Lane.SEND,
    "recv": Lane.RECV,
    "probe": Lane.NONE,
    "destroy": Lane.NONE,  # of one group
    "finalize": Lane.NONE,  # of all groups
    "abort": Lane.NONE,
}

# Collectives that no member can finish before every member has begun.
MEETINGS = frozenset({"all_gather", "all_reduce", "barrier", "reduce_scatter"})


def lane_of(op: str) -> Lane:
    """An operation that is not in the table is taken for a collective."""
    return LANES.get(op, Lane.COLLECTIVE)
