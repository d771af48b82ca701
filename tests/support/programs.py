"""Traces of imagined programs: each rank's calls are played until they end or all are blocked."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import colltrace
from colltrace.format.journal import Done, Failure, Kind, Pending
from colltrace.format.ops import ANY
from colltrace.format.ranks import to_ranges
from colltrace.format.records import End, Error, Frame, Process, Sample
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.runs import find_runs
from colltrace.trace.trace import Trace

MS, SECOND = 1_000_000, 1_000_000_000


@dataclass(frozen=True)
class Op:
    op: str
    line: int = 1
    group: tuple | None = None  # its members; None for all ranks
    fields: dict = field(default_factory=dict)
    more_in_graph: bool = False  # the next one is part of the same replay

    def but(self, **fields):
        return replace(self, fields=self.fields | fields)


def collective(op, line, size=4, group=None, **fields):
    payload = {"dtype": "float32", "nbytes": size * 4, "shapes": ((size,),)}
    return Op(op, line, group, ({} if op == "barrier" else payload) | fields)


def all_reduce(line, size=4, group=None, **fields):
    return collective("all_reduce", line, size, group, **{"reduce_op": "sum"} | fields)


def barrier(line=99, group=None):
    return collective("barrier", line, group=group)


def send(line, peer, size=4, tag=0, **fields):
    return collective("send", line, size, peer=peer, tag=tag, **fields)


def recv(line, peer, size=4, tag=0, **fields):
    return collective("recv", line, size, peer=peer, tag=tag, **fields)


def replay(*ops):
    """The calls of one replay of a graph, for a backend that queues."""
    *first, last = (op if op == KERNEL_HANGS else op.but(replayed=True) for op in ops)
    return [*(replace(op, more_in_graph=True) for op in first), last]


def new_group(line, members):
    return Op("new_group", line, fields={"members": to_ranges(members)})


def stuck(line):
    return Op("stuck", line)


def raises(line):
    return Op("raises", line)


STEP, FORWARD, BACKWARD, DIES = Op("step"), Op("forward"), Op("backward"), Op("dies")
KERNEL_HANGS = Op("kernel")
_MARKS = {"step": Kind.STEP, "forward": Kind.FORWARD, "backward": Kind.BACKWARD}


def frames_at(line):
    return (Frame("job.py", line, "main"),)


def builder_for(rank, world_size, **fields):
    names = {"name": f"job-r{rank}", "framework": "torch", "run": "job", "job": "job"}
    times = {"started_wall_ns": 0, "started_ns": 0, "clock": "boot", "pid": 1}
    return SegmentBuilder(Process(**names | times | fields, rank=rank, world_size=world_size))


def trace_of(builders):
    sources = [builder.source() for builder in builders]
    return Trace(Path("imagined"), find_runs(sources)[0])


@dataclass(frozen=True)
class Queued:
    """A backend like NCCL: a call returns once it is enqueued, and a device runs the queue."""

    run_ahead: int = 4  # the host stops for a result once so many calls are unfinished
    asks_device: bool = True  # otherwise the trace has completions, but no PENDING events
    completions: bool = True


class _Rank:
    def __init__(self, rank, world_size, ops, settings, queued):
        self.rank, self.world, self.ops = rank, tuple(range(world_size)), list(ops)
        self.builder = builder_for(rank, world_size, settings=settings)
        self.queued = queued
        self.open = []  # the unfinished calls with their indices, oldest first
        self.stopped = None
        self.passed = []  # those of a replay under way that are done, which nothing shows yet

    @property
    def blocked(self):
        """The call that its thread or its device is in."""
        return self.open[0][0] if self.open else Op("")

    def advance(self, now):
        room = self.queued.run_ahead if self.queued else 1
        while self.ops and not self.stopped:
            if len(self.open) >= room and not self.open[-1][0].more_in_graph:
                return
            op = self.ops.pop(0)
            now += 2
            if op.op in _MARKS:
                self.builder.event(_MARKS[op.op], now, value=self.builder.step + 1)
            elif op.op in ("stuck", "raises", "dies"):
                self.stopped = op, now
            elif op.op == KERNEL_HANGS.op:
                self.open.append((op, None))
            else:
                self._issue(op, now + 1)

    def _issue(self, op, now):
        members, builder = op.group or self.world, self.builder
        name = "default" if op.group is None else "g" + "-".join(map(str, members))
        group, stack = builder.group(name, members), builder.stack(frames_at(op.line))
        on_device = self.queued and op.op != "new_group"
        fields = op.fields | {"queued": True, "stream": 0} if on_device else op.fields
        index = builder.call(builder.signature(op.op, group=group, stack=stack, **fields), now)
        if op.op == "new_group":
            builder.event(Kind.DONE, now, index)
            return
        if on_device:
            builder.event(Kind.DONE, now, index, detail=Done.ENQUEUED)
        if op.fields.get("mode") != "managed":  # these are left in flight
            self.open.append((op, index))

    def release(self, now, **fields):
        op, index = self.open.pop(0)
        self.passed.append((op, index))
        if op.more_in_graph:
            return
        if not self.queued:
            self.builder.event(Kind.DONE, now, index, detail=Done.OBSERVED, **fields)
        elif self.queued.completions:
            for last in _last_of_each_lane(self.passed).values():
                self.builder.event(Kind.DONE, now, last, detail=Done.UPPER_BOUND)
        self.passed = []

    def ask_device(self, now):
        """As the recorder does in a stall, for the oldest unfinished call of each lane."""
        lanes, unit, detail = set(), list(self.passed), Pending.REACHED
        for op, index in self.open:
            unit.append((op, index))
            if op.more_in_graph:
                continue
            for lane, last in _last_of_each_lane(unit).items():
                if lane not in lanes:
                    lanes.add(lane)
                    self.builder.event(Kind.PENDING, now, last, detail=detail)
            unit, detail = [], Pending.UNREACHED


def _last_of_each_lane(calls):
    """Of one call or of a replay's calls, the indices that the recorder follows on the device."""
    lasts = {}
    for op, index in calls:
        if index is not None:
            lasts[op.group, op.fields.get("peer"), op.op == "send"] = index
    return lasts


def _meet(ranks, one, now):
    """Complete the call that a rank is in, if its partners are there. Sizes must fit."""
    op = one.blocked
    if op.op == "recv":
        for other in (rank for rank in ranks if rank.blocked.op == "send"):
            sent = other.blocked.fields
            addressed = sent["peer"] == one.rank and op.fields["peer"] in (ANY, other.rank)
            if addressed and op.fields["tag"] in (ANY, sent["tag"]):
                one.release(now, value=other.rank + 1, ref=sent["tag"])
                other.release(now)
                return True
        return False
    members = [ranks[rank] for rank in op.group or one.world]
    wanted = (op.op, op.group, op.fields.get("nbytes"))
    calls = [rank.blocked for rank in members]
    uneven = op.fields.get("uneven")
    fits = all(
        (c.op, c.group, wanted[2] if uneven else c.fields.get("nbytes")) == wanted for c in calls
    )
    if op.op in ("send", KERNEL_HANGS.op) or not fits:
        return False
    for rank in members:
        rank.release(now)
    return True


def play(programs, *, ending="timeout", rounds=None, settings=None, queued=None):
    """`ending` says what becomes of blocked ranks: "timeout", "broken", or seconds until a kill."""
    size, settings = len(programs), settings or {}
    ranks = [_Rank(n, size, ops, settings.get(n, {}), queued) for n, ops in enumerate(programs)]
    now, moved = MS, True
    while moved and (rounds is None or now <= rounds * MS):
        for rank in ranks:
            rank.advance(now)
        now += MS
        met = [_meet(ranks, rank, now - MS // 2) for rank in ranks if rank.open]
        moved = any(met)
    for rank in ranks:
        _end(rank, now, ending)
    return [rank.builder for rank in ranks]


def _end(rank, now, ending):
    builder = rank.builder
    until = now + int({"timeout": 30, "broken": 0.01}.get(ending, ending) * SECOND)
    op, since = rank.stopped or (Op(""), now)
    calls = [index for _, index in rank.open if index is not None]
    if op.op == "dies":
        return
    if op.op == "raises":
        stack = builder.stack(frames_at(op.line))
        builder.note(End(since, "exception", "ValueError", "bad batch", stack=stack))
        return
    if op.op == "stuck":
        builder.note(Sample(since + MS, "", builder.stack(frames_at(op.line))))
    if rank.queued and rank.queued.asks_device and until > now + SECOND:
        rank.ask_device(now + SECOND)
    if calls and isinstance(ending, str):
        builder.event(Kind.FAILED, until, calls[0], detail=Failure[ending.upper()])
        builder.note(Error(until, calls[0], ending))
        if not rank.queued:  # NCCL's watchdog aborts, which leaves no word
            builder.note(End(until + MS, "exception", "RuntimeError", ending))
    elif rank.open or rank.ops or rank.stopped:
        builder.event(Kind.HEARTBEAT, until)
    else:
        builder.note(End(now, "exit"))


def analyzed(programs, *, options=None, **how):
    return colltrace.analyze(trace_of(play(programs, **how)), **(options or {}))


def only_alarm(report):
    assert len(report.alarms) == 1, [finding.summary for finding in report.alarms]
    return report.alarms[0]


def lines_of(finding):
    return {frame.line for side in finding.sides for frame in side.stack}


def sides_of(finding):
    return sorted(list(side.ranks) for side in finding.sides)
