"""Imagined programs as journals that grow, as a monitor meets them."""

import time
from dataclasses import replace

from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.layouts import split_sizes
from colltrace.format.lines import from_line, to_line
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Process, Signature

_HOUR_NS = 3600 * 10**9


class _Writer:
    def __init__(self, folder, builder, slowed, fields, shares_sizes):
        # Dated ahead, so that no rank counts as silent however slow the test is.
        process = replace(builder.process, started_wall_ns=time.time_ns() + _HOUR_NS, **fields)
        segment = builder.source().segment
        self.paths = SegmentPaths(folder, process.name, 0)
        self.head, self.due = journal.header() + journal.text(to_line(process)), []
        sizes = {}
        for record in map(from_line, segment.lines):
            if shares_sizes and isinstance(record, Signature) and record.op == "all_reduce":
                record, sizes[record.ref] = split_sizes(record)[0], split_sizes(record)[1]
            if hasattr(record, "time_ns"):
                record = replace(record, time_ns=record.time_ns * slowed)
                self.due.append((record.time_ns, journal.text(to_line(record))))
            elif not isinstance(record, Process):
                self.head += journal.text(to_line(record))
        for call, ref, seq, _, at in zip(*(c.tolist() for c in segment.calls[:5]), strict=True):
            self.due.append((at * slowed, journal.sizes(call, sizes.get(ref, ()))))
            self.due.append(
                (at * slowed, journal.event(Kind.CALL, at * slowed, call, seq + 1, ref))
            )
        for kind, at, *rest in zip(*(c.tolist() for c in segment.events), strict=True):
            self.due.append((at * slowed, journal.event(kind, at * slowed, *rest)))
        self.due.sort(key=lambda slot: slot[0])
        self.written = self.head
        self.paths.journal.parent.mkdir(parents=True, exist_ok=True)

    def write(self, until_ns):
        while self.due and self.due[0][0] <= until_ns:
            self.written += self.due.pop(0)[1]
        self.paths.journal.touch()
        with open(self.paths.journal, "r+b") as file:  # in place: a reader may be at work
            file.write(self.written + bytes(4 * journal.SLOT_SIZE))


class GrowingTrace:
    """The builders of `programs.play` in a folder. `hosts` gives each rank a subfolder."""

    def __init__(self, folder, builders, *, slowed=1, hosts=None, shares_sizes=False):
        self.folder, self._now_ns, self._writers = folder, 0, []
        for rank, builder in enumerate(builders):
            own, fields = (folder / hosts[rank], {"host": hosts[rank]}) if hosts else (folder, {})
            self._writers.append(_Writer(own, builder, slowed, fields, shares_sizes))

    def grow(self, span_ns):
        """Write the next span of time in which anything happens. False if nothing was left."""
        times = [writer.due[0][0] for writer in self._writers if writer.due]
        if not times:
            return False
        self._now_ns = max(self._now_ns + span_ns, min(times))
        for writer in self._writers:
            writer.write(self._now_ns)
        return True

    def rotate(self, rank):
        """Close a rank's segment and begin its next. Gives the closed one."""
        writer = self._writers[rank]
        closed = writer.paths
        writer.written += journal.event(Kind.CLOSE, self._now_ns)
        writer.write(self._now_ns)
        writer.paths, writer.written = replace(closed, number=closed.number + 1), writer.head
        writer.write(self._now_ns)
        return closed
