"""A stored trace, given to a monitor bit by bit as if its job were running."""

from pathlib import Path

import numpy as np

from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.segment import SLOT, parse_line
from colltrace.live import slots
from colltrace.live.folder import FolderFeed
from colltrace.live.following import FollowedJob
from colltrace.live.news import Cursor, News, Vitals
from colltrace.live.verdict import RunVerdict
from colltrace.trace.liveness import LockState, Probe

ALIVE = Vitals(Probe(LockState.HELD, is_gone=False))


def _dated_slots(source):
    """A process's slots, each with the date at which it was written."""
    dated, offset_ns = [], source.process.started_wall_ns - source.process.started_ns
    for paths, forms in source.segments.items():
        segment = source.reader.read(paths, forms)
        for line in segment.lines:
            at_ns = getattr(parse_line(line), "time_ns", None)
            dated.append((at_ns + offset_ns if at_ns else 0, journal.text(line)))
        rows = np.frombuffer(slots.after(segment, Cursor(lines=len(segment.lines))), SLOT)
        sizes, at_ns = {}, 0
        for row in rows:
            if row["kind"] == Kind.SIZES:
                sizes[row["ref"]] = sizes.get(row["ref"], b"") + row.tobytes()
            elif row["kind"] != Kind.CLOSE:
                at_ns = max(at_ns, int(row["time_ns"]) + offset_ns)
                own_sizes = sizes.pop(row["call"], b"") if row["kind"] == Kind.CALL else b""
                dated.append((at_ns, own_sizes + row.tobytes()))
    return sorted(dated, key=lambda slot: slot[0])


class _ReplayedFeed(FolderFeed):
    """Gives what was written up to `now_ns`, and how each process ended once it has."""

    def __init__(self, folder):
        super().__init__(folder)
        self.now_ns = 0
        self.due = {key: _dated_slots(self.whole(key)) for key in self.roster().processes}

    def news(self, cursors, limit):
        for key in cursors:
            due = self.due[key]
            count = sum(at_ns <= self.now_ns for at_ns, _ in due)
            written, self.due[key] = b"".join(slot for _, slot in due[:count]), due[count:]
            news = News(key, 0, written, ALIVE, self.now_ns)
            if not self.due[key]:
                [ending] = super().news({key: Cursor(segment=1 << 30)}, limit)
                news = ending._replace(segment=0, slots=written)
            yield news


def followed(folder, options, looks=40):
    """The last report of a monitor that has looked at the trace so many times."""
    feed = _ReplayedFeed(Path(folder))
    job, verdict = FollowedJob(feed, Path(folder), None), None
    dates = sorted(at_ns for due in feed.due.values() for at_ns, _ in due if at_ns)
    for feed.now_ns in [*dates[:: -(-len(dates) // looks)], dates[-1]]:
        is_suspicious = job.look()
        verdict = verdict or RunVerdict(job, options, clock=lambda: 0)
        verdict.update(0, is_suspicious=is_suspicious)
        if not verdict.is_suspicious:
            job.trim()
    return verdict.snapshot.report
