"""Where a rank's log comes from."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from colltrace.format.exits import read_reaped
from colltrace.format.paths import JOURNAL, SegmentPaths, claim_path
from colltrace.format.pieces import has_pieces
from colltrace.format.records import Cut, End, Frame, Process, Stack
from colltrace.format.segment import Segment, last_process
from colltrace.format.sharing import share_signatures
from colltrace.trace import liveness
from colltrace.trace.assemble import assemble
from colltrace.trace.liveness import LockState, Probe
from colltrace.trace.log import RankLog
from colltrace.trace.segments import UNREADABLE, Forms, Listing, SegmentReader
from colltrace.trace.sigterm import sigterm_frames

_SIGTERM_STACK = -1  # a ref that no recorder uses


class Source(Protocol):
    """One process's log before it is read: small and picklable, so that others can read it."""

    @property
    def process(self) -> Process:
        """Who wrote it."""

    def read(self) -> RankLog:
        """The log as it is now. Damage is no error: it goes into the log's `problems`."""


@dataclass(frozen=True)
class MemorySource:
    """A process whose one segment is in memory."""

    process: Process
    segment: Segment

    def read(self) -> RankLog:
        """The segment as a log."""
        return assemble(self.process, [share_signatures(self.segment)])

    def in_memory(self) -> "MemorySource":
        """This source, as every importer's gives one."""
        return self


@dataclass
class _Reading:
    """The segments of a process that could be read, and what is wrong with the rest."""

    segments: list[Segment] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    lost_end: bool = False

    @property
    def ends_closed(self) -> bool:
        """Whether the newest segment was read, and its writer had closed it."""
        return not self.lost_end and self.segments[-1].closed


@dataclass(frozen=True)
class StoredSource:
    """A process's files."""

    process: Process
    segments: Listing  # oldest first
    reader: SegmentReader = field(default_factory=SegmentReader)

    @property
    def claim(self) -> Path:
        """The file that the process locks, and into which SIGTERM dumps its stack."""
        first = next(iter(self.segments))
        return claim_path(first.folder, first.name)

    @property
    def _folder(self) -> Path:
        """The trace's folder."""
        return next(iter(self.segments)).folder

    def read(self) -> RankLog:
        """Join the segments, and find out whether their writer still lives."""
        # Asked first: a process that is gone before the read can have written nothing after it.
        probe = None
        if any(forms.journal for forms in self.segments.values()):
            probe = liveness.probe(self.process, self.claim)
        reading = self._read_segments()
        process = self.process
        if probe and reading.segments:
            process = last_process(reading.segments[-1].lines) or process
        log = assemble(process, reading.segments)
        log.problems += reading.problems
        log.lost_end |= reading.lost_end
        if process.pid:  # else it was imported, and nothing beside its segment tells of it
            self._add_ending(log, reading, probe)
        return log

    def _read_segments(self) -> _Reading:
        """Read each segment, oldest first."""
        reading = _Reading()
        for paths, forms in self._with_newer_segments().items():
            try:
                reading.segments.append(share_signatures(self.reader.read(paths, forms)))
                reading.lost_end = False
            except UNREADABLE as error:
                reading.lost_end = True
                if reading.segments or not _was_dropped(paths, error):
                    reading.problems.append(unreadable(paths, forms, error))
        return reading

    def _with_newer_segments(self) -> Listing:
        """The listed segments, and those that the process has begun since."""
        segments = dict(self.segments)
        last = next(reversed(segments))
        while segments[last].journal:
            last = SegmentPaths(last.folder, last.name, last.number + 1)
            if not _exists(last):
                break
            segments[last] = Forms(journal=True)
        return segments

    def _add_ending(self, log: RankLog, reading: _Reading, probe: Probe | None) -> None:
        """Add what others know of the process's end, unless it has said that all went well."""
        end = log.end
        if not has_ended_well(log):
            add_sigterm(log, sigterm_frames(self.claim))
            self._add_liveness(log, reading, probe)
        if end is None:
            self._note_missing_end(log, reading)
        elif has_exited_with_0(log):
            return
        reaped = read_reaped(self._folder, log.process)
        if reaped and not log.surely_alive:  # it may outlive a script that its launcher stopped
            log.add_reaped(reaped)

    def _add_liveness(self, log: RankLog, reading: _Reading, probe: Probe | None) -> None:
        """Say whether the process lives, unless it has closed its log after its end."""
        if log.notes_of(End) and reading.ends_closed:
            return
        probe = probe or liveness.probe(self.process, self.claim)
        if not probe.is_gone:
            add_liveness(log, probe, liveness.time_since_ns(log.process, log.last_ns))

    def _note_missing_end(self, log: RankLog, reading: _Reading) -> None:
        """Say so if a process has no End record because its last records did not get here."""
        if log.notes_of(Cut):
            return
        if reading.ends_closed and not os.path.isdir(self._folder / JOURNAL):
            log.problems.append(f"its last calls were in {JOURNAL}/, which is missing")
            log.lost_end = True
        last = next(reversed(self.segments))
        if not log.running and has_pieces(last.journal):
            log.problems.append("its last seconds may not have reached the object store")


def has_ended_well(log: RankLog) -> bool:
    """Whether the process said that it exits, and none of its calls had failed."""
    end = log.end
    return end is not None and end.how == "exit" and log.broke_ns is None


def has_exited_with_0(log: RankLog) -> bool:
    """Whether the process said that it exits with status 0."""
    end = log.end
    return end is not None and (end.how, end.code) == ("exit", 0)


def add_sigterm(log: RankLog, frames: tuple[Frame, ...] | None) -> None:
    """Note the SIGTERM that a process got, if its claim file shows a stack for one."""
    if frames is not None:
        log.stacks[_SIGTERM_STACK] = Stack(_SIGTERM_STACK, frames)
        log.sigterm = End(log.last_ns, "signal", "SIGTERM", stack=_SIGTERM_STACK)


def add_liveness(log: RankLog, probe: Probe, silent_ns: int) -> None:
    """Say whether a process that is not proven gone lives, and whether its program still runs."""
    log.silent_ns = silent_ns
    log.liveness = probe.liveness(silent_ns)
    log.surely_alive = probe.lock is LockState.HELD
    if not log.notes_of(End):
        log.running = probe.may_be_running(silent_ns, got_sigterm=log.sigterm is not None)


def _exists(paths: SegmentPaths) -> bool:
    """Whether a segment is there in either form."""
    return os.path.exists(paths.journal) or os.path.exists(paths.calls)


def _was_dropped(paths: SegmentPaths, error: Exception) -> bool:
    """Whether its writer has removed a segment, under the disk cap, since it was listed."""
    return isinstance(error, FileNotFoundError) and not _exists(paths)


def unreadable(paths: SegmentPaths, forms: Forms, error: Exception) -> str:
    """A line that says which file of a segment cannot be read, and why."""
    if isinstance(error, FileNotFoundError) and error.filename:
        missing = Path(error.filename)
        return f"{missing.parent.name}/{missing.name} is missing"
    path = paths.journal if forms.journal else paths.calls
    reason = error.strerror if isinstance(error, OSError) else error
    return f"{path.name} cannot be read ({reason})"
