"""One rank's profile as calls: each operator joined to the kernels or the work that it began."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from colltrace.errors import DamagedFileError
from colltrace.format.ranks import MAX_RANKS
from colltrace.trace.importers.profiles.events import WANTED, Arguments, ProfileEvents, Span, whole
from colltrace.trace.importers.profiles.stream import EventStream
from colltrace.trace.importers.search import FoundFile
from colltrace.trace.importers.vocabulary import natural, text

_MALFORMED = (KeyError, IndexError, TypeError, AttributeError, ValueError, OverflowError)
_GLOO_CARRIES_AS = {"reduce_scatter": "all_reduce"}


class ProfiledCall(NamedTuple):
    """One call. Its times count from the profile's base."""

    issued_ns: int
    returned_ns: int
    arguments: Arguments
    on_device: bool
    ran_ns: tuple[int, int] | None  # the start and end of its kernels, or of gloo's work
    number: int | None = None  # torch's count of the group's calls, from 1


class ListedGroup(NamedTuple):
    """A group as a profile's head lists it."""

    name: str  # for people
    ranks: tuple[int, ...]
    has_gloo: bool


@dataclass
class Profile:
    """All that is kept of one file."""

    name: str
    rank: int
    world_size: int
    host: str
    base_ns: int
    groups: dict[str, ListedGroup]  # by torch's name
    calls: list[ProfiledCall]  # in the order of issue; there is at least one
    steps: list[tuple[int, int]]  # start and number
    has_other_kernels: bool  # of NCCL's, that belong to none of these calls

    @property
    def start_ns(self) -> int:
        """The date of its first call or step."""
        start_ns = self.calls[0].issued_ns
        if self.steps:
            start_ns = min(start_ns, self.steps[0][0])
        return self.base_ns + start_ns

    @property
    def end_ns(self) -> int:
        """The date at which its last call ended."""
        ends = [call.returned_ns for call in self.calls]
        ends += [call.ran_ns[1] for call in self.calls if call.ran_ns]
        return self.base_ns + max(ends)


def read_profile(file: FoundFile) -> Profile:
    """Read a profile. Raises DamagedFileError for one that cannot be used."""
    stream, events = EventStream(file.stream, WANTED), ProfileEvents(file.path)
    try:
        for event in stream:
            events.add(event)
        return _profile(file.name, stream, events)
    except DamagedFileError:
        raise
    except _MALFORMED as error:
        raise DamagedFileError(f"a field is missing or malformed: {error}") from None


def _profile(name: str, stream: EventStream, events: ProfileEvents) -> Profile:
    """A profile from its head and its events."""
    info = stream.distributed_info
    if info is None:
        raise DamagedFileError("it names no rank; start the profiler after init_process_group")
    rank, world_size = whole(info["rank"]), whole(info["world_size"])
    if not rank < world_size <= MAX_RANKS:
        raise DamagedFileError(f"it is of rank {rank} of {world_size}")
    calls = _calls(events)
    if not calls:
        raise DamagedFileError(
            "it holds no call on NCCL or gloo; profile with ProfilerActivity.CPU too"
        )
    return Profile(
        name=name,
        rank=rank,
        world_size=world_size,
        host=stream.host,
        base_ns=natural(stream.base_ns),
        groups=dict(_groups(info.get("pg_config", ()), world_size)),
        calls=calls,
        steps=sorted(events.steps),
        has_other_kernels=bool(events.kernels),
    )


def _groups(listed: list[dict[str, Any]], world_size: int) -> Iterator[tuple[str, ListedGroup]]:
    """The groups whose members are given. Those of a group of all ranks may be left out."""
    for group in listed:
        key, ranks = text(group["pg_name"]), tuple(map(whole, group.get("ranks") or ()))
        if not ranks and group.get("pg_size") == world_size:
            ranks = tuple(range(world_size))
        if not ranks or max(ranks) >= world_size:
            continue
        name = text(group.get("pg_desc") or key)
        name = {"default_pg": "default", "undefined": key}.get(name, name)
        yield key, ListedGroup(name, ranks, "gloo" in group.get("backend_config", ""))


def _calls(events: ProfileEvents) -> list[ProfiledCall]:
    """The calls on NCCL and on gloo. The kernels that are theirs are taken out of `events`."""
    calls, operators = [], []
    for nest in _nests(events.spans):
        records = [span for span in nest if span.arguments.group is not None]
        if not records:
            operators.append(nest[0])
            continue
        outer, record, ran_ns = nest[0], records[0], _take_kernels(nest, events.kernels)
        calls.append(
            ProfiledCall(
                outer.start_ns, outer.end_ns, record.arguments, True, ran_ns, record.number
            )
        )
    calls += _gloo_calls(operators, events.gloo_work)
    return sorted(calls, key=lambda call: call.issued_ns)


def _nests(spans: list[Span]) -> list[list[Span]]:
    """Each outermost span, followed by those within it: they are all one call."""
    nests: list[list[Span]] = []
    outer_end_ns: dict[str, int] = {}  # by thread
    for span in sorted(spans, key=lambda span: (span.thread, span.start_ns, -span.end_ns)):
        if span.start_ns >= outer_end_ns.get(span.thread, 0):
            nests.append([])
            outer_end_ns[span.thread] = span.end_ns
        nests[-1].append(span)
    return nests


def _take_kernels(nest: list[Span], kernels: dict[int, tuple[int, int]]) -> tuple[int, int] | None:
    """The start of a call's first kernel and the end of its last."""
    times: list[int] = []
    for span in nest:
        if span.link:
            times += kernels.pop(span.link, ())
    if not times:
        return None
    return min(times), max(times)


def _gloo_calls(operators: list[Span], work: list[Span]) -> Iterator[ProfiledCall]:
    """The operators that gloo carried out. Nothing links the two, but like calls keep their order.

    The operator gives a call's place, since gloo's threads may begin two calls in either order.
    """
    waiting: defaultdict[tuple[object, ...], deque[Span]] = defaultdict(deque)
    for operator in sorted(operators, key=lambda span: span.start_ns):
        op, shape = operator.arguments.op, operator.arguments.shape
        waiting[_GLOO_CARRIES_AS.get(op, op), shape].append(operator)
    for span in sorted(work, key=lambda span: span.start_ns):
        for key in ((span.arguments.op, span.arguments.shape), (span.arguments.op, None)):
            if waiting[key] and waiting[key][0].start_ns <= span.start_ns:
                operator = waiting[key].popleft()
                arguments = operator.arguments._replace(dtype=span.arguments.dtype)
                ran_ns = span.start_ns, span.end_ns
                yield ProfiledCall(operator.start_ns, operator.end_ns, arguments, False, ran_ns)
                break
