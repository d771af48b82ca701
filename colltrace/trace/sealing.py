"""Sealing the journals that processes left behind."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from colltrace.errors import DamagedFileError
from colltrace.format.lines import masked_line, to_line
from colltrace.format.paths import CALLS, EVENTS, SegmentPaths, claim_path
from colltrace.format.records import Stack
from colltrace.format.seal import SealResult, seal_segment
from colltrace.format.segment import parse_lines
from colltrace.trace import liveness
from colltrace.trace.catalog import find_segments
from colltrace.trace.liveness import LockState
from colltrace.trace.progress import track
from colltrace.trace.segments import UNREADABLE, Forms, read_process
from colltrace.trace.sources import unreadable
from colltrace.trace.symbols import resolve_frames

_ABANDONED_AFTER_S = 3600  # no sealer takes so long over one file
_JOURNAL = Forms(journal=True)


@dataclass
class Sealed:
    """What became of a folder's journals."""

    sealed: int = 0
    running: int = 0  # left alone
    kept: int = 0  # of those sealed, how many stay because their process may still live
    problems: list[str] = field(default_factory=list)


def seal_folder(root: Path, *, ended: bool = False) -> Sealed:
    """Seal the journals under a folder. `ended` is the user's word that no writer is left."""
    outcome = Sealed()
    with _one_at_a_time(root):
        journals = [paths for paths, forms in find_segments(root).items() if forms.journal]
        for paths in track(sorted(journals), "Sealing"):
            try:
                _seal(paths, outcome, ended)
            except FileNotFoundError:
                pass  # its own process or another sealer has dealt with it meanwhile
            except UNREADABLE as error:
                outcome.problems.append(_why_not_sealed(paths, error))
        for folder in {paths.folder for paths in journals}:
            _remove_partial_files(folder)
    return outcome


def _seal(paths: SegmentPaths, outcome: Sealed, ended: bool) -> None:
    """Seal one journal, unless its process surely runs, and count what became of it."""
    if liveness.try_lock(claim_path(paths.folder, paths.name)) is LockState.HELD:
        outcome.running += 1
        return
    has_exited = liveness.has_exited(read_process(paths, _JOURNAL))
    result = seal_segment(paths, ended=ended or has_exited, rewrite=_for_keeping)
    if result is SealResult.PUT_OFF:
        outcome.running += 1
        return
    outcome.sealed += 1
    if result is SealResult.MAY_GROW:
        outcome.kept += 1


def _why_not_sealed(paths: SegmentPaths, error: Exception) -> str:
    """A line for a journal that could not be read, or whose Parquet could not be written."""
    if isinstance(error, DamagedFileError):
        return unreadable(paths, _JOURNAL, error)
    return f"{paths.journal.name} cannot be sealed ({error})"


def _remove_partial_files(folder: Path) -> None:
    """Remove what processes left that were killed as they sealed."""
    for partial in (*folder.glob(f"{CALLS}/.*.parquet.*"), *folder.glob(f"{EVENTS}/.*.parquet.*")):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_S:
                partial.unlink()


def _for_keeping(lines: list[bytes]) -> list[bytes]:
    """The records with credentials masked, and native frames resolved while the program is here."""
    return [_resolved(masked_line(line)) for line in lines]


def _resolved(line: bytes) -> bytes:
    """One record, with the files and lines of its native frames if it is a stack."""
    records, _ = parse_lines([line])
    for record in records:
        if isinstance(record, Stack):
            frames = resolve_frames(record.frames)
            if frames != record.frames:
                return to_line(replace(record, frames=frames))
    return line


@contextmanager
def _one_at_a_time(root: Path) -> Iterator[None]:
    """Hold a lock on the folder. Two sealers are safe without it, but do the work twice."""
    folder = os.open(root, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
