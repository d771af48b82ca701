"""The little that a monitor keeps of one process, advanced from its new records alone."""

from dataclasses import dataclass, replace

import numpy as np

from colltrace.format.journal import SLOT_SIZE, TEXT_SIZE, Kind, Release
from colltrace.format.ops import lane_of
from colltrace.format.records import End, Group, Process, Sample, Signature, Stack
from colltrace.format.segment import SLOT, decode
from colltrace.format.sharing import share_signatures
from colltrace.live import trimming
from colltrace.live.agreement import Agreement, Row
from colltrace.live.news import Cursor, News, Vitals
from colltrace.live.records import Records
from colltrace.live.slots import kinds_of
from colltrace.trace.assemble import assemble
from colltrace.trace.liveness import Liveness, LockState, Probe
from colltrace.trace.log import RankLog
from colltrace.trace.sources import add_liveness, add_sigterm, has_ended_well, has_exited_with_0

UNREACHED = Vitals(Probe(LockState.UNAVAILABLE, is_gone=False))
_USUAL_RECORDS = (Process, Group, Stack, Signature, Sample)
_PROGRESS = (int(Kind.CALL), int(Kind.DONE), int(Kind.STEP))
_CALL, _FAILED, _RELEASE = int(Kind.CALL), int(Kind.FAILED), int(Kind.RELEASE)
_HEARTBEAT = (int(Kind.HEARTBEAT),)
_CLOSE, _SIZES, _TEXT = int(Kind.CLOSE), int(Kind.SIZES), int(Kind.TEXT)
MIN_GROWTH_BYTES = 1 << 15  # between trimmings, each of which costs as much as reading that
_TURNS = 16
_TIME_BYTES = 8
_SLOTS_PER_CALL = 2  # at the least: the call, and its completion


@dataclass(frozen=True)
class Window:
    """What a tail held at one moment, as a source for the checks."""

    process: Process
    chunks: tuple[bytes, ...]
    lines: list[bytes]
    vitals: Vitals
    read_wall_ns: int
    closed: bool
    problems: tuple[str, ...]
    unheard_ns: int  # for how long its host has not answered; 0 if it does

    def read(self) -> RankLog:
        """The log of the calls that are kept."""
        segment = replace(decode(b"".join(self.chunks)), lines=self.lines, truncated=False)
        log = assemble(self.process, [share_signatures(segment)])
        log.problems += self.problems
        if not has_ended_well(log):
            add_sigterm(log, self.vitals.sigterm)
            self._add_liveness(log)
        if self.vitals.reaped and not has_exited_with_0(log):
            log.add_reaped(self.vitals.reaped)
        return log

    def _add_liveness(self, log: RankLog) -> None:
        """Say whether the process lives, as far as its host has told."""
        if self.vitals.probe.is_gone or (self.closed and log.notes_of(End)):
            return
        if not self.unheard_ns:
            last_wall_ns = self.process.started_wall_ns + log.last_ns - self.process.started_ns
            add_liveness(log, self.vitals.probe, max(0, self.read_wall_ns - last_wall_ns))
            return
        add_liveness(log, UNREACHED.probe, self.unheard_ns)
        log.liveness = Liveness.UNKNOWN
        log.lost_end = True  # it may have gone on, so it is never blamed for being absent
        log.problems.append("its host does not answer")


class Tail:
    """One process's newest calls, its older ones that still matter, and where to read on.

    With a `window` of 64, a rank that has made a million calls is 64 to 600 of them, some 20 kB.
    """

    def __init__(self, process: Process, agreement: Agreement) -> None:
        self.process = process
        self.cursor = Cursor()
        self.calls = 0  # all that it has made
        self.dropped_calls = 0
        self.lacks_calls = False  # some segment was gone, or unreadable, before its end was read
        self.size = 0  # of the slots that are kept, in bytes
        self.vitals = UNREACHED
        self._restated: Process | None = None  # its newest record of itself, if that differs
        self._agreement = agreement
        self._records = Records()
        self._rows: dict[int, Row] = {}
        self._chunks: list[bytes] = []
        self._text = b""  # the start of a line whose end has not been read
        self._read_wall_ns = 0
        self._progress_ns = self._heard_ns = process.started_ns
        self._closed = False
        self._problem = ""
        self._lost: list[str] = []  # the problems of segments that it has moved on from
        self._trimmed_size = 0
        self._gapless_from = 0  # the index of the call since which none has been dropped
        self._longest_pause_ns = 0  # before that call
        self._has_dropped_handle = False

    def advance(self, news: News) -> bool:
        """Take in new slots. True if they show anything but calls that go their usual way."""
        vitals = news.vitals or self.vitals
        is_unusual = vitals != self.vitals or news.problem != self._problem
        if news.segment != self.cursor.segment:
            self.lacks_calls = True
            self._begin(news.segment)
        self.vitals, self._read_wall_ns = vitals, news.read_wall_ns
        self._problem = news.problem
        if news.sealed:
            self._text = b""
        if news.slots:
            is_unusual |= self._take(news.slots)
        if news.ends_segment and not news.problem:
            self._begin(news.segment + 1)
        return is_unusual

    @property
    def idle_ns(self) -> int:
        """How long it had made no progress when it was read; 0 once it has ended."""
        if self._closed or self.vitals.probe.is_gone:
            return 0
        read_ns = self._read_wall_ns - self.process.started_wall_ns + self.process.started_ns
        return max(read_ns, self._heard_ns) - self._progress_ns

    def row(self, ref: int) -> Row:
        """How the calls of one of its signatures are compared."""
        if ref not in self._rows:
            comparison = self._records.comparison(ref, self.process.rank or 0)
            self._rows[ref] = self._agreement.row(comparison)
        return self._rows[ref]

    def is_due_for_trimming(self, window: int) -> bool:
        """Whether it has grown enough. Ranks take turns, so that no look trims them all."""
        growth = max(window * _SLOTS_PER_CALL * SLOT_SIZE, MIN_GROWTH_BYTES)
        if not self._trimmed_size:
            growth = growth * ((self.process.rank or 0) % _TURNS + 1) // _TURNS
        return self.size > self._trimmed_size + growth

    def trim(self, window: int) -> None:
        """Drop the calls before the newest `window`, unless they still matter."""
        slots = np.frombuffer(b"".join(self._chunks), SLOT)
        self._longest_pause_ns = self._pause_ns(slots)
        lanes: dict[object, int] = {}
        keep = trimming.needed(slots, window, lambda ref: self._call_kind(ref, lanes))
        dropped = slots.compress(~keep & (slots["kind"] == _CALL))
        newest = dict(zip(dropped["ref"].tolist(), dropped["value"].tolist(), strict=True))
        for ref, value in newest.items():
            self._agreement.note_dropped(self.row(ref)[0], value - 1)
        self.dropped_calls += len(dropped)
        self._gapless_from = max(self._gapless_from, int(dropped["call"].max(initial=-1)) + 1)
        self._chunks = [slots.compress(keep).tobytes()]
        self.size = self._trimmed_size = len(self._chunks[0])
        self._records.drop_old_notes(window)

    def longest_pause_ns(self) -> int:
        """The longest time between two of its calls, the dropped ones too."""
        return self._pause_ns(np.frombuffer(b"".join(self._chunks), SLOT))

    def window(self, unheard_ns: int = 0) -> Window:
        """What it holds now. `unheard_ns` is for how long its host has not answered."""
        if not self._read_wall_ns:
            unheard_ns = max(unheard_ns, 1)
        problems = [*self._lost, *filter(None, [self._problem])]
        if self._records.unreadable:
            problems.append("some lines are damaged and were skipped")
        held = tuple(self._chunks), self._records.lines(), self.vitals, self._read_wall_ns
        return Window(
            self._restated or self.process, *held, self._closed, tuple(problems), unheard_ns
        )

    def _begin(self, segment: int) -> None:
        """Move on to a segment, which defines again all that it refers to."""
        self._lost += filter(None, [self._problem])
        self.cursor, self._text, self._problem = Cursor(segment), b"", ""

    def _take(self, slots: bytes) -> bool:
        """Keep slots that follow the cursor. True if some are unusual."""
        if self.cursor.segment and not self.cursor.offset:
            self._drop_unused_definitions()
        kinds = kinds_of(slots)
        calls, texts = kinds.count(_CALL), kinds.count(_TEXT)
        events = len(kinds) - calls - texts - kinds.count(_SIZES)
        lines = self._whole_lines(slots) if texts else []
        segment, offset, *counts = self.cursor
        counts = [counts[0] + calls, counts[1] + events, counts[2] + len(lines)]
        self.cursor = Cursor(segment, offset + len(slots), *counts)
        self.calls += calls
        self._closed = _CLOSE in kinds
        self._progress_ns = max(self._progress_ns, _newest_ns(slots, kinds, _PROGRESS))
        self._heard_ns = _newest_ns(slots, kinds, _HEARTBEAT) or self._heard_ns
        is_unusual = _FAILED in kinds
        if _RELEASE in kinds:
            is_unusual |= self._drops_first_handle(slots)
        for line in lines:
            is_unusual |= self._take_line(line)
        if texts:
            rows = np.frombuffer(slots, SLOT)
            slots = rows.compress(rows["kind"] != _TEXT).tobytes()
        self._chunks.append(slots)
        self.size += len(slots)
        return is_unusual

    def _take_line(self, line: bytes) -> bool:
        """Keep one record. True if it is of an unusual type."""
        record = self._records.add(line)
        if isinstance(record, Process) and record.rank == self.process.rank:
            self._restated = None if record == self.process else record
        return not isinstance(record, _USUAL_RECORDS)

    def _whole_lines(self, slots: bytes) -> list[bytes]:
        """The lines that end in these slots."""
        rows = np.frombuffer(slots, np.uint8).reshape(-1, SLOT_SIZE)
        text = self._text + rows[rows[:, TEXT_SIZE] == _TEXT, :TEXT_SIZE].tobytes()
        *lines, self._text = text.split(b"\n")
        return list(filter(None, lines))

    def _drops_first_handle(self, slots: bytes) -> bool:
        """Whether the process gives up a handle in these slots, and never did before."""
        if self._has_dropped_handle:
            return False
        rows = np.frombuffer(slots, SLOT)
        releases = rows["detail"][rows["kind"] == _RELEASE]
        self._has_dropped_handle = bool((releases != Release.HANDED_OVER).any())
        return self._has_dropped_handle

    def _drop_unused_definitions(self) -> None:
        """Keep only the signatures and stacks that the kept slots refer to."""
        slots = np.frombuffer(b"".join(self._chunks), SLOT)
        is_call = slots["kind"] == _CALL
        signatures, stacks = (set(slots["ref"][rows].tolist()) for rows in (is_call, ~is_call))
        self._records.keep_only(signatures, stacks)
        self._rows.clear()

    def _call_kind(self, ref: int, lanes: dict[object, int]) -> trimming.SignatureFacts:
        """What trimming needs to know of a signature. `lanes` numbers those seen so far."""
        signature = self._records.signature(ref) or Signature(ref, "unknown")
        key = signature.group, lane_of(signature.op), signature.peer
        oldest_open = self._agreement.oldest_open(self.row(ref)[0])
        return trimming.SignatureFacts(
            lanes.setdefault(key, len(lanes)), oldest_open, signature.queued
        )

    def _pause_ns(self, slots: trimming.Slots) -> int:
        """The longest time between two calls so far. Start-up says nothing of a job's habits."""
        is_usual = (slots["kind"] == _CALL) & (slots["call"] >= self._gapless_from)
        for ref in self._records.creations:
            is_usual &= slots["ref"] != ref
        return int(np.diff(slots["time_ns"][is_usual]).max(initial=self._longest_pause_ns))


def _newest_ns(slots: bytes, kinds: bytes, wanted: tuple[int, ...]) -> int:
    """The time of the last slot of one of these kinds; 0 if there is none."""
    position = max(map(kinds.rfind, wanted))
    if position < 0:
        return 0
    start = position * SLOT_SIZE
    return int.from_bytes(slots[start : start + _TIME_BYTES], "little")
