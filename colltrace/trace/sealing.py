"""Sealing the journals that processes left behind."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from colltrace.errors import DamagedFileError
from colltrace.format.lines import to_line
from colltrace.format.paths import CALLS, EVENTS, SegmentPaths, claim_path
from colltrace.format.records import Stack
from colltrace.format.seal import seal_segment
from colltrace.format.segment import last_process, parse_lines, read_journal
from colltrace.trace import liveness
from colltrace.trace.catalog import find_segments
from colltrace.trace.progress import track
from colltrace.trace.sources import unreadable
from colltrace.trace.symbols import resolve_frames

_ABANDONED_AFTER_S = 3600


@dataclass
class Sealed:
    """What became of a folder's journals."""

    sealed: int = 0
    running: int = 0  # left alone
    kept: int = 0  # sealed, and the journal kept because its process may live on another host
    problems: list[str] = field(default_factory=list)


def seal_folder(root: Path) -> Sealed:
    outcome = Sealed()
    with _one_at_a_time(root):
        journals = sorted(
            paths for paths, has_journal in find_segments(root).items() if has_journal
        )
        for paths in track(journals, "Sealing"):
            try:
                _seal(paths, outcome)
            except FileNotFoundError:
                pass  # its own process sealed or dropped it meanwhile
            except DamagedFileError as error:
                outcome.problems.append(unreadable(paths, True, error))
        for folder in {paths.folder for paths in journals}:
            _remove_partial_files(folder)
    return outcome


def _seal(paths: SegmentPaths, outcome: Sealed) -> None:
    if liveness.is_locked(claim_path(paths.folder, paths.name)):
        outcome.running += 1
        return
    segment = read_journal(paths.journal)
    process = last_process(segment.lines)
    may_grow = not segment.closed and bool(
        process and not liveness.lock_is_trusted(process, paths.folder)
    )
    seal_segment(paths, keep_journal=may_grow, enrich=_with_source_lines)
    outcome.sealed += 1
    outcome.kept += may_grow


def _remove_partial_files(folder: Path) -> None:
    """A process that was killed as it sealed leaves them. Nobody takes an hour over one."""
    for partial in (*folder.glob(f"{CALLS}/.*.parquet.*"), *folder.glob(f"{EVENTS}/.*.parquet.*")):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                partial.unlink()


def _with_source_lines(lines: list[bytes]) -> list[bytes]:
    """Native frames get their files and lines now, while the program is still at hand."""
    return [_resolved(line) if line.startswith(b'{"type":"stack"') else line for line in lines]


def _resolved(line: bytes) -> bytes:
    for stack in parse_lines([line])[0]:
        if isinstance(stack, Stack) and (frames := resolve_frames(stack.frames)) != stack.frames:
            return to_line(replace(stack, frames=frames))
    return line


@contextmanager
def _one_at_a_time(root: Path) -> Iterator[None]:
    """Two sealers are safe without this lock; it spares them doing the work twice."""
    folder = os.open(root, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
