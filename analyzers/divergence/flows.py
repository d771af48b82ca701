"""How many bytes a collective moves between each pair of ranks, by each rank's own account.

Checking all pairs would take the square of the group's size. Instead a rank adds what it sends
and subtracts what it expects, each under a weight for the pair. Over all ranks that comes to zero
if they agree, and otherwise to something else but for a chance of about one in 2**60.
"""

import hashlib
from collections.abc import Callable
from functools import lru_cache

from colltrace.format.ranks import Ranges, from_ranges
from colltrace.format.records import Group, Signature

MODULUS = 1 << 64

# The same for every member, one for each member in the group's order, or for some global ranks.
Share = int | tuple[int, ...] | dict[int, int]
_Account = Callable[[Signature, int, bool], tuple[Share | None, Share | None]]


def _divided(call: Signature, splits: Share | None, total: int | None, size: int) -> Share | None:
    if splits is not None:
        return splits if isinstance(splits, tuple) and len(splits) == size else None
    return None if call.uneven or total is None or total % size else total // size


def _inputs(call: Signature, size: int) -> Share | None:
    return _divided(call, call.in_splits, call.nbytes, size)


def _outputs(call: Signature, size: int) -> Share | None:
    return _divided(call, call.out_splits, call.out_nbytes, size)


def _root_only(call: Signature, nbytes: int | None) -> Share | None:
    return None if call.root is None or nbytes is None else {call.root: nbytes}


# What a rank sends and what it expects, from its call, the group's size and whether it is root.
_ACCOUNTS: dict[str, _Account] = {
    "all_to_all": lambda c, n, _: (_inputs(c, n), _outputs(c, n)),
    "all_gather": lambda c, n, _: (c.nbytes, _outputs(c, n)),
    "reduce_scatter": lambda c, n, _: (_inputs(c, n), c.out_nbytes),
    "gather": lambda c, n, root: (_root_only(c, c.nbytes), _outputs(c, n) if root else 0),
    "scatter": lambda c, n, root: (_inputs(c, n) if root else 0, _root_only(c, c.out_nbytes)),
}


def flows(call: Signature, group: Group, rank: int) -> tuple[Share, Share] | None:
    """What this rank sends to the others, and what it expects of them; None if not known."""
    if call.op not in _ACCOUNTS or group.inter or not group.members:
        return None
    sends, expects = _ACCOUNTS[call.op](call, len(group.ranks) or 1, rank == call.root)
    return None if sends is None or expects is None else (sends, expects)


def share_of(share: Share, position: int, rank: int) -> int:
    if isinstance(share, dict):
        return share.get(rank, 0)
    return share if isinstance(share, int) else share[position]


def balance(call: Signature, group: Group, rank: int) -> int | None:
    account = flows(call, group, rank)
    if account is None:
        return None
    sent = _weight(rank, True) * _weighted(account[0], group.members, False)
    expected = _weight(rank, False) * _weighted(account[1], group.members, True)
    return (sent - expected) % MODULUS


def _weighted(share: Share, members: Ranges, sender: bool) -> int:
    if isinstance(share, int):
        return share * _total_weight(members, sender)
    if isinstance(share, tuple):
        share = dict(zip(from_ranges(members), share, strict=True))
    return sum(nbytes * _weight(rank, sender) for rank, nbytes in share.items())


@lru_cache(maxsize=1 << 12)
def _total_weight(members: Ranges, sender: bool) -> int:
    return sum(_weight(rank, sender) for rank in from_ranges(members))


@lru_cache(maxsize=1 << 16)
def _weight(rank: int, sender: bool) -> int:
    digest = hashlib.blake2b(f"{rank} {sender}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") | 1
