"""The groups, stacks, signatures and other definitions of a followed process.

A large job has millions of them, nearly all alike. So ranks share the lines, and what a look needs
of a signature lies in a table that is searched for many calls at once.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colltrace.analyzers.divergence.splits import OPS_WITH_SHARES, balance
from colltrace.analyzers.model.channels import takes_unnumbered
from colltrace.analyzers.model.signatures import aspect_codes, site_code, thread_code
from colltrace.format.ops import ANY, Lane, lane_of
from colltrace.format.records import Group, Record, Signature, Stack
from colltrace.format.segment import Ints, parse_line
from colltrace.live.lanes import NO_LANE, Lanes

Traits = NDArray[Any]
TRAITS = np.dtype(
    [
        ("balance", np.uint64),  # those of uneven shares add up to 0 if all pairs agree
        ("ref", np.uint32),
        ("lane", np.int32),
        ("token", np.uint32),  # equal on partners that surely agree
        ("origin", np.uint16),  # a code for its thread and device
        ("by_sizes", bool),  # the numbers in each call's SIZES slots must be equal too
        ("queued", bool),
        ("creates_group", bool),
        ("takes_unnumbered", bool),  # then `seq` does not match its rank's other receives
    ]
)
_MAX_REF = 0xFFFFFFFF  # that a slot can hold
_SHARED_LINES = 1 << 13


@dataclass(frozen=True)
class Definitions:
    """One process's definitions as lines of JSON. It never changes, so windows may keep it."""

    groups: Mapping[int, bytes] = field(default_factory=dict)
    stacks: Mapping[int, bytes] = field(default_factory=dict)
    # A line and a row of TRAITS for each signature, by rising ref. Row 0 stands for lost ones.
    signatures: Sequence[bytes] = (b"",)
    table: bytes = bytes(TRAITS.itemsize)
    others: tuple[bytes, ...] = ()  # of any other type, which are few and all stay

    @property
    def traits(self) -> Traits:
        """The table as an array."""
        return np.frombuffer(self.table, TRAITS)

    def traits_of(self, refs: Ints) -> Traits:
        """The rows of the signatures with these refs."""
        traits = self.traits
        return traits.take(rows_among(traits["ref"], refs))

    def lacks_site_of(self, new: Iterable[Record]) -> bool:
        """Whether one of these is the signature of a call from a stack that is not yet known."""
        sites = {record.stack for record in new if isinstance(record, Signature)}
        return bool(sites - self.stacks.keys() - {0})

    def with_new(
        self, new: Iterable[tuple[Record, bytes]], rank: int, lanes: Lanes
    ) -> "Definitions":
        """These definitions and some more, each given with its line."""
        groups, stacks, signatures = dict(self.groups), dict(self.stacks), []
        others = dict.fromkeys(self.others)
        for record, line in new:
            if isinstance(record, Group):
                groups[record.ref] = _shared(line)
            elif isinstance(record, Stack):
                stacks[record.ref] = _shared(line)
            elif not isinstance(record, Signature):
                others[_shared(line)] = None
            elif 0 < record.ref <= _MAX_REF:
                signatures.append((record, _shared(line)))
        known = replace(self, groups=groups, stacks=stacks, others=tuple(others))
        if not signatures:
            return known
        rows = [known._traits(signature, line, rank, lanes) for signature, line in signatures]
        traits = np.frombuffer(self.table + np.array(rows, TRAITS).tobytes(), TRAITS)
        lines = [*self.signatures, *(line for _, line in signatures)]
        order = np.unique(traits["ref"], return_index=True)[1]
        in_order = tuple(map(lines.__getitem__, order.tolist()))
        return replace(known, signatures=in_order, table=traits.take(order).tobytes())

    def lines_for(self, refs: Ints) -> list[bytes]:
        """The lines that explain calls with these refs."""
        used = compress(self.signatures, self._used(refs).tolist())
        return [*self.groups.values(), *self.stacks.values(), *self.others, *filter(None, used)]

    def only_for(self, refs: Ints, stacks: set[int]) -> "Definitions":
        """The definitions that calls with these refs need, and these stacks."""
        used = self._used(refs)
        signatures = tuple(compress(self.signatures, used.tolist()))
        needed = stacks | {getattr(parse_line(line), "stack", 0) for line in signatures[1:]}
        kept = {ref: line for ref, line in self.stacks.items() if ref in needed}
        return replace(self, stacks=kept, signatures=signatures, table=self.traits[used].tobytes())

    def _used(self, refs: Ints) -> NDArray[np.bool_]:
        """The rows of these refs, the unnumbered takers, and each thread's and device's newest."""
        used: NDArray[np.bool_] = self.traits["takes_unnumbered"].copy()
        used[rows_among(self.traits["ref"], refs)] = True
        origins = self.traits["origin"].tolist()
        used[[0, *dict(zip(origins, range(len(origins)), strict=True)).values()]] = True
        return used

    def _traits(
        self, signature: Signature, line: bytes, rank: int, lanes: Lanes
    ) -> tuple[int, ...]:
        """A signature's row of TRAITS."""
        kind, group = lane_of(signature.op), _group(self.groups.get(signature.group))
        lane, token, share = NO_LANE, 0, None
        if group is not None and kind is not Lane.NONE:
            lane = _lane(signature, group, rank, lanes)
            token = _token(line, self.stacks.get(signature.stack), group.inter)
            if signature.op in OPS_WITH_SHARES and not signature.layout:
                share = balance(signature, group, rank)
        origin = hash((signature.thread, signature.device)) & 0xFFFF
        flags = (
            not signature.uneven,
            signature.queued,
            kind is Lane.CREATION,
            takes_unnumbered(signature),
        )
        return share or 0, signature.ref, lane, token, origin, *flags


def rows_among(known: NDArray[Any], wanted: NDArray[Any]) -> Ints:
    """Where each wanted number is among rising ones; 0 if it is not."""
    rows: Ints = known.searchsorted(wanted)
    rows[known.take(rows, mode="clip") != wanted] = 0
    return rows


@lru_cache(maxsize=_SHARED_LINES)
def _shared(line: bytes) -> bytes:
    """One copy of a line that many ranks write."""
    return line


def _group(line: bytes | None) -> Group | None:
    """The group on a line, unless that was lost."""
    record = parse_line(line) if line else None
    return record if isinstance(record, Group) else None


def _lane(signature: Signature, group: Group, rank: int, lanes: Lanes) -> int:
    """The lane in which a signature's calls meet their partners."""
    kind = lane_of(signature.op)
    if kind < Lane.SEND:
        return lanes.number((group.id, kind), len(group.ranks))
    if signature.peer is None or signature.peer == ANY:
        return NO_LANE
    if group.place is not None:  # then the peer is a place too
        rank = group.place
    if signature.op == "send":
        return lanes.number((group.id, Lane.SEND, rank, signature.peer), 2)
    return lanes.number((group.id, Lane.SEND, signature.peer, rank), 2)


@lru_cache(maxsize=_SHARED_LINES)
def _token(line: bytes, stack_line: bytes | None, is_inter: bool) -> int:
    """A number for all that a signature's partners are expected to have in common with it."""
    signature, stack = parse_line(line), parse_line(stack_line) if stack_line else None
    assert isinstance(signature, Signature)
    if lane_of(signature.op) >= Lane.SEND:
        return hash((signature.nbytes, signature.dtype, signature.tag)) & _MAX_REF
    site = 0  # barriers carry no data, so it does not matter which meets which
    if isinstance(stack, Stack) and signature.op != "barrier":
        site = site_code(stack.frames) ^ thread_code(signature)
    return hash((aspect_codes(signature, is_inter), site, signature.subject)) & _MAX_REF
