"""The little that a monitor keeps of one process, advanced from its new records alone."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from colltrace.format.journal import SLOT_SIZE, TEXT_SIZE, Kind, Release
from colltrace.format.records import Note, Process
from colltrace.format.segment import SLOT, parse_line
from colltrace.live import events, trimming
from colltrace.live.definitions import Definitions, Traits
from colltrace.live.lanes import Lanes
from colltrace.live.news import Cursor, News
from colltrace.live.notes import Notes
from colltrace.live.slots import kinds_of
from colltrace.live.window import UNREACHED, Chunk, Window, slots_in

_PROGRESS = (int(Kind.CALL), int(Kind.DONE), int(Kind.STEP))
_CALL, _RELEASE = int(Kind.CALL), int(Kind.RELEASE)
_HEARTBEAT = (int(Kind.HEARTBEAT),)
_CLOSE, _SIZES, _TEXT = int(Kind.CLOSE), int(Kind.SIZES), int(Kind.TEXT)
_CALL_BYTE, _PENDING = bytes([Kind.CALL]), int(Kind.PENDING)
_UNTELLING = bytes([Kind.DONE, Kind.MEMORY, Kind.PAUSE, Kind.DIGEST])  # of where a rank stands
MIN_GROWTH_BYTES = 3 << 14  # between trimmings, which cost several looks each
_TURNS = 16
_TIME_BYTES = 8
_SLOTS_PER_CALL = 2  # at the least: the call, and its completion


class Tail:
    """One process's newest calls, its older ones that still matter, and where to read on.

    With a `window` of 64, a rank that has made a million calls is 64 to 700 of them, some 10 kB.
    """

    def __init__(self, process: Process, lanes: Lanes) -> None:
        self.process = process
        self.cursor = Cursor()
        self.calls = 0  # all that it has made
        self.new_sites = 0  # how often its news held a call from a stack that was not known
        self.dropped_calls = 0
        self.dropped_pause_ns = 0  # the longest time between two calls, up to the last trimming
        self.lacks_calls = False  # some segment was gone, or unreadable, before its end was read
        self.size = 0  # of the slots that are kept, in bytes
        self.vitals = UNREACHED
        self.definitions = Definitions()
        self._restated: Process | None = None  # its newest record of itself, if that differs
        self._lanes = lanes
        self._notes = Notes()
        self._chunks: list[Chunk] = []
        self._has_bad_lines = False
        self._text = b""  # the start of a line whose end has not been read
        self._read_wall_ns = 0
        self._progress_ns = self._heard_ns = process.started_ns
        self._closed = False
        self._problem = ""
        self._lost: list[str] = []  # the problems of segments that it has moved on from
        self._trimmed_size = 0
        self._gapless_from = 0  # the index of the call since which none has been dropped
        self._has_dropped_handle = False
        self._kinds_since_call: frozenset[int] = frozenset()
        self._signs_of_fault = 0  # among all its slots and notes
        self._pending = b""  # what its device was last found to be at

    def advance(self, news: News) -> bool:
        """Take in new slots. True if they show anything but calls that go their usual way."""
        vitals = news.vitals or self.vitals
        is_unusual = news.problem != self._problem
        if self._read_wall_ns:
            is_unusual |= vitals != self.vitals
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

    @property
    def surplus(self) -> int:
        """The bytes of slots that it holds beyond those of any healthy tail."""
        return max(0, self.size - MIN_GROWTH_BYTES)

    @property
    def standing(self) -> Hashable:
        """What it has in common with the ranks that are where it is, and as well as it is."""
        return self.calls, self._kinds_since_call, self._pending, self.vitals, self._signs_of_fault

    def slots(self) -> bytes:
        """The slots that are kept."""
        return slots_in(self._chunks)

    def is_due_for_trimming(self, window: int) -> bool:
        """Whether it has grown enough. Ranks differ in that, so that no look trims them all."""
        growth = max(window * _SLOTS_PER_CALL * SLOT_SIZE, MIN_GROWTH_BYTES)
        growth -= growth * ((self.process.rank or 0) % _TURNS) // (2 * _TURNS)
        return self.size > self._trimmed_size + growth

    def trim(self, window: int) -> None:
        """Drop the calls before the newest `window`, unless they still matter."""
        slots = np.frombuffer(self.slots(), SLOT)
        at = (slots["kind"] == _CALL).nonzero()[0]
        calls = slots.take(at)
        traits = self.definitions.traits_of(calls["ref"])
        self._note_pauses(calls, traits)
        keep = trimming.needed(slots, window, traits, self._lanes)
        dropped = (~keep[at]).nonzero()[0]
        if len(dropped):
            self._lanes.note_dropped(traits["lane"][dropped], calls["value"][dropped] - 1)
            self.dropped_calls += len(dropped)
            self._gapless_from = max(self._gapless_from, int(calls["call"][dropped].max()) + 1)
        self._chunks = [Chunk.of(slots.compress(keep).tobytes())]
        self.size = self._trimmed_size = self._chunks[0].size
        self._notes.drop_old(window)

    def window(self, unheard_ns: int = 0) -> Window:
        """What it holds now. `unheard_ns` is for how long its host has not answered."""
        if not self._read_wall_ns:
            unheard_ns = max(unheard_ns, 1)
        problems = [*self._lost, *filter(None, [self._problem])]
        if self._has_bad_lines:
            problems.append("some lines are damaged and were skipped")
        return Window(
            process=self._restated or self.process,
            chunks=tuple(self._chunks),
            definitions=self.definitions,
            notes=self._notes.lines(),
            vitals=self.vitals,
            read_wall_ns=self._read_wall_ns,
            dropped_calls=self.dropped_calls,
            dropped_pause_ns=self.dropped_pause_ns,
            closed=self._closed,
            problems=tuple(problems),
            unheard_ns=unheard_ns,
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
        others = len(kinds) - calls - texts - kinds.count(_SIZES)
        lines = self._whole_lines(slots) if texts else []
        segment, offset, *counts = self.cursor
        counts = [counts[0] + calls, counts[1] + others, counts[2] + len(lines)]
        self.cursor = Cursor(segment, offset + len(slots), *counts)
        self.calls += calls
        self._closed = _CLOSE in kinds
        self._progress_ns = max(self._progress_ns, _newest_ns(slots, kinds, _PROGRESS))
        self._heard_ns = _newest_ns(slots, kinds, _HEARTBEAT) or self._heard_ns
        self._note_standing(slots, kinds)
        is_unusual = bool(events.unusual(kinds))
        if is_unusual:
            self._signs_of_fault += events.count_signs_of_fault(kinds)
        if _RELEASE in kinds:
            is_unusual |= self._drops_first_handle(slots)
        if texts:
            is_unusual |= self._take_lines(lines)
            rows = np.frombuffer(slots, SLOT)
            slots = rows.compress(rows["kind"] != _TEXT).tobytes()
        self._chunks.append(Chunk.of(slots))
        self.size += len(slots)
        return is_unusual

    def _note_standing(self, slots: bytes, kinds: bytes) -> None:
        """Note what has followed the newest call."""
        _, call, after = kinds.rpartition(_CALL_BYTE)
        if call:
            self._kinds_since_call, self._pending = frozenset(), b""
        if telling := after.translate(None, _UNTELLING):
            self._kinds_since_call = self._kinds_since_call.union(telling)
        if _PENDING in after:
            start = kinds.rfind(_PENDING) * SLOT_SIZE
            self._pending = slots[start + _TIME_BYTES : start + TEXT_SIZE]

    def _take_lines(self, lines: list[bytes]) -> bool:
        """Keep some records. True if one may show a fault."""
        definitions, is_unusual = [], False
        for line in lines:
            try:
                record = parse_line(line)
            except ValueError:
                self._has_bad_lines = is_unusual = True
                continue
            if isinstance(record, Process):
                is_unusual |= self._restate(record)
            elif isinstance(record, Note):
                is_sign = self._notes.add(record, line)
                self._signs_of_fault += is_sign
                is_unusual |= is_sign
            elif record is not None:
                definitions.append((record, line))
        if definitions:
            self.new_sites += self.definitions.lacks_site_of(record for record, _ in definitions)
            rank = self.process.rank or 0
            self.definitions = self.definitions.with_new(definitions, rank, self._lanes)
        return is_unusual

    def _restate(self, process: Process) -> bool:
        """Take in a later record of the process. True if it tells more than the step."""
        if process.rank != self.process.rank:
            return False
        before = self._restated or self.process
        self._restated = None if process == self.process else process
        return process != before and replace(process, step=before.step) != before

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
        slots = np.frombuffer(self.slots(), SLOT)
        is_call = slots["kind"] == _CALL
        stacks = self._notes.stacks().union(slots["ref"][~is_call].tolist())
        self.definitions = self.definitions.only_for(slots["ref"][is_call], stacks)

    def _note_pauses(self, calls: trimming.Slots, traits: Traits) -> None:
        """Note the times between these calls. Start-up says nothing of a job's habits."""
        times = calls["time_ns"][(calls["call"] >= self._gapless_from) & ~traits["creates_group"]]
        self.dropped_pause_ns = int((times[1:] - times[:-1]).max(initial=self.dropped_pause_ns))


def _newest_ns(slots: bytes, kinds: bytes, wanted: tuple[int, ...]) -> int:
    """The time of the last slot of one of these kinds; 0 if there is none."""
    position = max(map(kinds.rfind, wanted))
    if position < 0:
        return 0
    start = position * SLOT_SIZE
    return int.from_bytes(slots[start : start + _TIME_BYTES], "little")
