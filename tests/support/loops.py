"""Traces of loops in which all ranks meet, timed call by call, in each style of recording."""

from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.options import Options
from colltrace.analyzers.stragglers import find as stragglers
from colltrace.format.journal import Done, Kind
from colltrace.format.records import Frame, Sample
from support.programs import MS, builder_for, trace_of

TRANSFER_MS = 1


def slowness_in(trace, **options):
    return judge(Evidence(trace, Options(**options)), [stragglers.ANALYZER]).findings


class Loop:
    """`now` holds each rank's time in milliseconds."""

    def __init__(self, ranks, **process):
        self.ranks = range(ranks)
        self.builders = [builder_for(rank, ranks, **process) for rank in self.ranks]
        self.now = [1.0] * ranks

    def work(self, usual, **by_rank):
        """Such as `work(10, r2=50)`."""
        for rank in self.ranks:
            self.now[rank] += by_rank.get(f"r{rank}", usual)

    def issue(self, rank, op, line, frames=None, **fields):
        builder = self.builders[rank]
        group = builder.group("default", self.ranks)
        stack = builder.stack(frames or (Frame("job.py", line, "main"),))
        fields = {"nbytes": None if op == "barrier" else 4096} | fields
        return builder.call(
            builder.signature(op, group=group, stack=stack, **fields), self.ns(rank)
        )

    def event(self, rank, kind, call=0, **fields):
        self.builders[rank].event(kind, self.ns(rank), call, **fields)

    def ns(self, rank):
        return round(self.now[rank] * MS)

    def meet(self, op="all_reduce", line=10, style="blocking", transfer=TRANSFER_MS, **fields):
        end = max(self.now) + transfer
        for rank in self.ranks:
            call = self.issue(rank, op, line, **_FIELDS.get(style, {}), **fields)
            if style in _BEGINNINGS:
                self.event(rank, _BEGINNINGS[style], call)
            if style != "enqueued":
                self.now[rank] = end
            if style != "future":
                self.event(rank, Kind.DONE, call, detail=_ENDINGS.get(style, Done.OBSERVED))

    def sample(self, rank, line, source, after_ms=5):
        stack = self.builders[rank].stack((Frame("job.py", line, "main", source),))
        self.builders[rank].note(Sample(self.ns(rank) + after_ms * MS, "", stack))

    def steps(self, count):
        for step in range(count):
            yield step
            for rank in self.ranks:
                self.event(rank, Kind.STEP, value=step + 1)

    def trace(self):
        return trace_of(self.builders)


_FIELDS = {
    "waited": {"mode": "handle"},
    "polled": {"mode": "handle"},
    "future": {"mode": "handle"},
    "managed": {"mode": "managed"},
    "enqueued": {"queued": True},
    "device": {"queued": True},
    "device_bucket": {"queued": True, "mode": "managed"},
}
_BEGINNINGS = {
    "waited": Kind.WAIT,
    "polled": Kind.POLL,
    "device": Kind.DEVICE_START,
    "device_bucket": Kind.DEVICE_START,
}
_ENDINGS = {
    "managed": Done.UPPER_BOUND,
    "enqueued": Done.ENQUEUED,
    "device": Done.DEVICE,
    "device_bucket": Done.UPPER_BOUND,
}
