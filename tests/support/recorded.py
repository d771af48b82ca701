"""What one process wrote, call by call, read with nothing but the format."""

from dataclasses import dataclass, field
from pathlib import Path

from colltrace.format.journal import Done, Failure, Kind, Pending, Reached, Release
from colltrace.format.layouts import places_of, with_sizes
from colltrace.format.parquet import read_segment
from colltrace.format.paths import parse_segment
from colltrace.format.records import Group, Process, Signature, Stack
from colltrace.format.segment import parse_lines, read_journal

_DETAILS = {Kind.DONE: Done, Kind.FAILED: Failure, Kind.RELEASE: Release, Kind.PENDING: Pending}


@dataclass
class Call:
    """Also has the fields of its signature."""

    index: int
    seq: int
    step: int
    issued_ns: int
    signature: Signature
    group: Group | None
    frames: tuple
    events: list = field(default_factory=list)  # (name, time_ns, value)

    def __getattr__(self, name):
        return getattr(self.signature, name)

    @property
    def story(self):
        """Such as ["WAIT", "DONE OBSERVED"]."""
        return [name for name, _, _ in self.events]

    @property
    def source(self):
        return next((frame.source for frame in self.frames if not frame.library), "")


class Recorded:
    def __init__(self, folder, rank=0, attempt=0):
        self.segments = _read(Path(folder), f"*-{attempt}-r{rank}.*")
        self.calls, self.records, self.marks, self.stacks = [], [], [], {}
        for segment in self.segments:
            self._add(segment)

    def _add(self, segment):
        """Fails unless the segment itself defines every ref that it uses."""
        records, bad = parse_lines(segment.lines)
        assert (bad, segment.damaged_slots, segment.truncated) == (0, 0, False)
        self.records += records
        defined = {(type(r), r.ref): r for r in records if hasattr(r, "ref")}
        self.stacks |= {r.ref: r.frames for r in records if isinstance(r, Stack)}
        numbers = iter(segment.sizes.numbers.tolist() if segment.sizes else ())
        for index, ref, seq, step, time_ns in _rows(segment.calls):
            signature = defined[Signature, ref]
            if signature.layout:
                width = places_of(signature.layout).width
                signature = with_sizes(signature, [next(numbers) for _ in range(width)])
            group = defined[Group, signature.group] if signature.group else None
            frames = defined[Stack, signature.stack].frames if signature.stack else ()
            self.calls.append(Call(index, seq, step, time_ns, signature, group, frames))
        by_index = {call.index: call for call in self.calls}
        for kind, time_ns, index, value, ref, detail in _rows(segment.events):
            assert kind != Kind.WAIT or (Stack, ref) in defined
            name = Kind(kind).name + (f" {_DETAILS[kind](detail).name}" if kind in _DETAILS else "")
            if (kind, detail) == (Kind.DEVICE_START, Reached.WAIT):
                name += " WAIT"
            if kind > Kind.DEVICE_START and kind != Kind.PENDING:
                self.marks.append((name, time_ns, value))
            elif index in by_index:
                by_index[index].events.append((name, time_ns, value))

    @property
    def process(self):
        return self.all(Process)[-1]

    def all(self, cls):
        return [record for record in self.records if isinstance(record, cls)]

    def count(self, kind):
        return sum(name == kind.name for name, _, _ in self.marks)

    def at(self, label):
        """The calls from the line that ends with `# label`."""
        calls = [call for call in self.calls if call.source.endswith(f"# {label}")]
        assert calls, f"no call is labelled {label!r}"
        return calls

    def one(self, label):
        [call] = self.at(label)
        return call


def _rows(columns):
    return zip(*(column.tolist() for column in columns), strict=True)


def _read(folder, pattern):
    files = [*folder.glob(f"journal/{pattern}"), *folder.glob(f"calls/{pattern}")]
    found = sorted({parse_segment(folder, file.name) for file in files} - {None})
    return [read_segment(p) if p.calls.exists() else read_journal(p.journal) for p in found]
