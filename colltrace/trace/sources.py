"""Where a rank's log comes from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from colltrace.errors import DamagedFileError
from colltrace.format.paths import SegmentPaths, claim_path
from colltrace.format.records import End, Process, Stack
from colltrace.format.segment import Segment, last_process
from colltrace.trace import liveness
from colltrace.trace.assemble import assemble
from colltrace.trace.log import RankLog
from colltrace.trace.segments import SegmentReader

_SIGTERM_STACK = -1  # a ref that no recorder uses


class Source(Protocol):
    """Small and picklable, so that another process or host can do the reading."""

    @property
    def process(self) -> Process: ...

    def read(self) -> RankLog:
        """Damage is no error: it goes into the log's `problems`."""


@dataclass(frozen=True)
class MemorySource:
    process: Process
    segment: Segment

    def read(self) -> RankLog:
        return assemble(self.process, [self.segment])


@dataclass(frozen=True)
class StoredSource:
    """A process's files."""

    process: Process
    segments: dict[SegmentPaths, bool]  # oldest first, each with whether it had a journal
    reader: SegmentReader = field(default_factory=SegmentReader)

    @property
    def claim(self) -> Path:
        first = next(iter(self.segments))
        return claim_path(first.folder, first.name)

    def read(self) -> RankLog:
        # Asked first: a process that is dead before the read can have written nothing after it.
        was_locked = any(self.segments.values()) and liveness.is_locked(self.claim)
        segments, problems, lost_end = self._read_segments()
        lines = segments[-1].lines if segments and any(self.segments.values()) else []
        log = assemble(last_process(lines) or self.process, segments)
        log.problems += problems
        log.lost_end |= lost_end
        end = log.end
        if end is None:
            log.running = was_locked or liveness.is_running(self.process, self.claim, log.last_ns)
        if end is None or end.how != "exit" or log.broke_ns is not None:
            self._add_sigterm(log)
        return log

    def _read_segments(self) -> tuple[list[Segment], list[str], bool]:
        segments, problems, lost_end = [], [], False
        for paths, has_journal in self._with_newer_segments().items():
            try:
                segments.append(self.reader.read(paths, has_journal=has_journal))
                lost_end = False
            except (DamagedFileError, OSError) as error:
                lost_end = True
                if segments or not _was_dropped(paths):
                    problems.append(unreadable(paths, has_journal, error))
        return segments, problems, lost_end

    def _with_newer_segments(self) -> dict[SegmentPaths, bool]:
        """The process may have rotated since the folder was listed."""
        segments = dict(self.segments)
        last = next(reversed(segments))
        while segments[last]:
            last = SegmentPaths(last.folder, last.name, last.number + 1)
            if not (last.journal.exists() or last.calls.exists()):
                break
            segments[last] = True
        return segments

    def _add_sigterm(self, log: RankLog) -> None:
        frames = liveness.sigterm_frames(self.claim)
        if frames is not None:
            log.stacks[_SIGTERM_STACK] = Stack(_SIGTERM_STACK, frames)
            log.sigterm = End(log.last_ns, "signal", "SIGTERM", stack=_SIGTERM_STACK)


def _was_dropped(paths: SegmentPaths) -> bool:
    """Under the disk cap, since the folder was listed."""
    return not paths.journal.exists() and not paths.calls.exists()


def unreadable(paths: SegmentPaths, has_journal: bool, error: Exception) -> str:
    path = paths.journal if has_journal else paths.calls
    reason = error.strerror if isinstance(error, OSError) else error
    return f"{path.name} cannot be read ({reason})"
