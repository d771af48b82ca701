"""The definitions and notes that a followed process's kept calls need."""

from functools import lru_cache
from typing import NamedTuple

from colltrace.analyzers.divergence.splits import balance
from colltrace.analyzers.model.signatures import aspect_codes, site_code, thread_code
from colltrace.format.ops import ANY, Lane, lane_of
from colltrace.format.records import Group, Process, Record, Sample, Signature, Stack
from colltrace.format.segment import parse_line

_MAX_SAMPLES = 256  # of each process, beside each thread's newest
_MAX_NOTES = 64  # the first and the newest so many

# A lane as all its members name it: the group's id, the kind, and for messages sender and receiver.
SharedLane = tuple[str, Lane] | tuple[str, Lane, int, int]


class Comparison(NamedTuple):
    """How the calls of one signature are compared with their partners on other ranks."""

    lane: SharedLane
    members: int
    token: int  # equal on partners that surely agree
    balance: int  # those of uneven shares add up to 0 if all pairs agree
    by_sizes: bool  # the numbers in each call's SIZES slots must be equal too


@lru_cache(maxsize=1 << 13)
def _shared(line: bytes) -> bytes:
    """One copy of a line that many ranks write."""
    return line


@lru_cache(maxsize=1 << 12)
def _site(stack_line: bytes) -> int:
    """The code of the user's lines in a stack's record."""
    stack = parse_line(stack_line)
    assert isinstance(stack, Stack)
    return site_code(stack.frames)


class Records:
    """One process's lines of JSON, of which only a bounded number stay."""

    def __init__(self) -> None:
        self.unreadable = 0
        self.creations: set[int] = set()  # the refs of the signatures that create groups
        self._definitions: dict[tuple[type, int], bytes] = {}
        self._samples: list[bytes] = []
        self._newest_samples: dict[str, bytes] = {}  # by thread
        self._notes: list[bytes] = []

    def add(self, line: bytes) -> Record | None:
        """Keep a line, and give its record if it is readable."""
        try:
            record = parse_line(line)
        except ValueError:
            self.unreadable += 1
            return None
        if isinstance(record, Signature) and lane_of(record.op) is Lane.CREATION:
            self.creations.add(record.ref)
        if isinstance(record, Group | Stack | Signature):
            self._definitions[type(record), record.ref] = _shared(line)
        elif isinstance(record, Sample):
            self._samples.append(line)
            self._newest_samples[record.thread] = line
        elif not isinstance(record, Process):
            self._notes.append(line)
        return record

    def lines(self) -> list[bytes]:
        """All that is kept."""
        return [*self._definitions.values(), *self._samples, *self._notes]

    def signature(self, ref: int) -> Signature | None:
        """The signature with this ref, unless its line was lost."""
        record = self._parsed(Signature, ref)
        return record if isinstance(record, Signature) else None

    def comparison(self, ref: int, rank: int) -> Comparison | None:
        """How a signature's calls are compared; None for calls without numbered partners."""
        signature = self.signature(ref)
        if signature is None:
            return None
        group, lane = self._parsed(Group, signature.group), lane_of(signature.op)
        if not isinstance(group, Group) or lane is Lane.NONE:
            return None
        if lane >= Lane.SEND:
            return _message_comparison(signature, group, rank)
        site = 0  # barriers carry no data, so it does not matter which meets which
        stack = self._definitions.get((Stack, signature.stack))
        if stack and signature.op != "barrier":
            site = _site(stack) ^ thread_code(signature)
        token = hash((aspect_codes(signature, group.inter), site))
        members = sum(len(range(*part)) for part in group.members)
        own_balance = 0 if signature.layout else balance(signature, group, rank)
        return Comparison((group.id, lane), members, token, own_balance or 0, not signature.uneven)

    def drop_old_notes(self, keep: int) -> None:
        """Keep only the newest samples, at most `keep`, and the first and newest other notes."""
        recent = self._samples[-min(keep, _MAX_SAMPLES) :]
        older = [line for line in self._newest_samples.values() if line not in recent]
        self._samples = older + recent
        del self._notes[_MAX_NOTES:-_MAX_NOTES]

    def keep_only(self, signatures: set[int], stacks: set[int]) -> None:
        """Drop the signatures and stacks that neither these refs nor a note needs."""
        needed = {(Signature, ref) for ref in signatures} | {(Stack, ref) for ref in stacks}
        users = [self.signature(ref) for ref in signatures]
        for record in (*users, *map(parse_line, self._samples + self._notes)):
            needed.add((Stack, getattr(record, "stack", 0)))
        for key in self._definitions.keys() - needed:
            if key[0] is not Group:
                del self._definitions[key]

    def _parsed(self, cls: type, ref: int) -> Record | None:
        """The definition of a type with this ref."""
        line = self._definitions.get((cls, ref))
        return parse_line(line) if line else None


def _message_comparison(signature: Signature, group: Group, rank: int) -> Comparison | None:
    """How a send or a receive is compared with the one at the same place in its channel."""
    if signature.peer is None or signature.peer == ANY:
        return None
    ends = (rank, signature.peer)
    if signature.op != "send":
        ends = (signature.peer, rank)
    token = hash((signature.nbytes, signature.dtype, signature.tag))
    return Comparison((group.id, Lane.SEND, *ends), 2, token, 0, by_sizes=True)
