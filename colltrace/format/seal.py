"""Turning one journal segment into Parquet without ever losing a record.

No lock is relied on. Three rules make any order of writers, sealers and copies safe:

- A journal is removed only when it can grow no more, and its Parquet has been read back.
- Parquet is replaced only by Parquet that holds at least as much.
- A journal that may still grow is sealed through drafts, which are made before it is read. Every
  sealer first deletes all others' drafts, so one that read earlier can no longer put its in place.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

import numpy as np

from colltrace.errors import DamagedFileError
from colltrace.format import parquet
from colltrace.format.files import list_folder
from colltrace.format.paths import COMPRESSED_SUFFIXES, SegmentPaths
from colltrace.format.pieces import remove_pieces
from colltrace.format.records import Process
from colltrace.format.segment import Segment, is_same_process, last_process, read_journal
from colltrace.format.sizes import Numbers

Rewrite = Callable[[list[bytes]], list[bytes]]  # takes records as JSON, and gives as many back


class SealResult(Enum):
    """What became of a journal."""

    REMOVED = auto()
    MAY_GROW = auto()  # kept, since its process may still write to it
    PUT_OFF = auto()  # it may grow, and the file system cannot replace its Parquet safely
    KEPT = auto()  # it is damaged, or the file system does not let it be removed


def seal_segment(
    paths: SegmentPaths, *, ended: bool = False, rewrite: Rewrite = list
) -> SealResult:
    """Write a journal's Parquet files, and remove the journal if that is safe.

    `ended` says that the writer is known to be gone; otherwise only CLOSE shows that the journal
    is finished. Raises FileNotFoundError if someone else has sealed it meanwhile.
    """
    segment = read_journal(paths.journal)
    mode = _file_mode(paths)
    if not ended and not segment.closed:
        return _seal_open_journal(paths, mode, rewrite)
    _delete_drafts(paths)
    if _needs_writing(segment, paths):
        segment = replace(segment, lines=rewrite(segment.lines))
        parquet.write_segment(segment, _process_of(segment), paths, mode)
        _check_stored(segment, paths)
    if segment.damaged_slots:
        return SealResult.KEPT
    return _remove_journal(paths)


def _seal_open_journal(paths: SegmentPaths, mode: int, rewrite: Rewrite) -> SealResult:
    """Bring the Parquet up to what a journal holds so far, unless a later sealer overtakes."""
    try:
        with _drafts(paths, mode) as drafts:
            _delete_drafts(paths, keep=drafts)
            segment = read_journal(paths.journal)
            try:
                needs_writing = _needs_writing(segment, paths)
            except DamagedFileError:
                drafts[0].stat()  # gone if another sealer is at work, which explains the difference
                raise
            if needs_writing:
                segment = replace(segment, lines=rewrite(segment.lines))
                _write_through_drafts(segment, paths, drafts, mode)
    except OSError as error:
        if error.errno not in parquet.UNSUPPORTED:
            raise
        return SealResult.PUT_OFF
    return SealResult.MAY_GROW


def _file_mode(paths: SegmentPaths) -> int:
    """The permissions that a journal's Parquet gets: the journal's own."""
    for suffix in COMPRESSED_SUFFIXES:
        if os.path.exists(f"{paths.journal}{suffix}") and not os.path.exists(paths.journal):
            raise DamagedFileError("it is compressed; unpack it to seal it")
    return stat.S_IMODE(paths.journal.stat().st_mode) & 0o666 | 0o600


def _process_of(segment: Segment) -> Process:
    """The process that wrote a segment."""
    process = last_process(segment.lines)
    if process is None:
        raise DamagedFileError("it does not say which process wrote it")
    return process


def _needs_writing(segment: Segment, paths: SegmentPaths) -> bool:
    """Whether the Parquet lacks some of a journal. Raises if to replace it would lose records."""
    process = _process_of(segment)
    stored = parquet.stored_size(paths)
    if not any(stored):
        return True
    if stored.covers(segment.size) and _is_stored(segment, paths):
        return False
    if not segment.size.covers(stored):
        raise DamagedFileError("it and its Parquet each hold records that the other lacks")
    if _is_of_another_process(paths, process):
        raise DamagedFileError("the Parquet of its name is from another process")
    return True


def _is_of_another_process(paths: SegmentPaths, process: Process) -> bool:
    """Whether the Parquet is left from an earlier job that used the same name."""
    try:
        return not is_same_process(process, parquet.read_process(paths))
    except (FileNotFoundError, DamagedFileError):
        return False


def _check_stored(segment: Segment, paths: SegmentPaths) -> None:
    """Raise unless what has just been written reads back."""
    if not _is_stored(segment, paths):
        raise DamagedFileError("its Parquet did not read back as it was written")


def _is_stored(segment: Segment, paths: SegmentPaths) -> bool:
    """Whether the Parquet files read, and begin with all of a segment's calls and events."""
    try:
        stored = parquet.read_segment(paths)
    except (FileNotFoundError, DamagedFileError):
        return False
    if len(stored.lines) < len(segment.lines):
        return False
    ours: list[Numbers] = [*segment.calls, *segment.events]
    theirs: list[Numbers] = [*stored.calls, *stored.events]
    if segment.sizes is not None:
        if stored.sizes is None:
            return False
        ours += segment.sizes
        theirs += stored.sizes
    for own, other in zip(ours, theirs, strict=True):
        if not np.array_equal(own, other[: len(own)]):
            return False
    return True


@contextmanager
def _drafts(paths: SegmentPaths, mode: int) -> Iterator[tuple[Path, Path]]:
    """Two empty files, for the events and the calls, where other sealers will find them."""
    token = os.urandom(8).hex()
    drafts = paths.drafts / f"{token}.events", paths.drafts / f"{token}.calls"
    paths.drafts.mkdir(parquet.folder_mode(mode), exist_ok=True)
    try:
        for draft in drafts:
            os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode))
        yield drafts
    finally:
        for draft in drafts:
            with suppress(OSError):
                draft.unlink()
        with suppress(OSError):
            paths.drafts.rmdir()


def _write_through_drafts(
    segment: Segment, paths: SegmentPaths, drafts: tuple[Path, Path], mode: int
) -> None:
    """Fill the drafts and rename them. Raises FileNotFoundError if they have been deleted."""
    files = parquet.encode(segment, _process_of(segment), paths)
    for draft, (path, data) in zip(drafts, files.items(), strict=True):
        path.parent.mkdir(parquet.folder_mode(mode), exist_ok=True)
        parquet.write_synced(os.open(draft, os.O_WRONLY), data)
        os.replace(draft, path)


def _delete_drafts(paths: SegmentPaths, keep: tuple[Path, ...] = ()) -> None:
    """Take away the drafts of other sealers, which may have read less."""
    for name in list_folder(paths.drafts):
        draft = paths.drafts / name
        if draft in keep:
            continue
        try:
            draft.unlink(missing_ok=True)
        except OSError as error:
            if error.errno not in parquet.UNSUPPORTED:  # then it cannot be renamed either
                raise
    with suppress(OSError):
        paths.drafts.rmdir()


def _remove_journal(paths: SegmentPaths) -> SealResult:
    """Remove a journal, once the names of its Parquet files would outlast a power cut."""
    for path in (paths.events, paths.calls):
        _sync_folder(path.parent)
    try:
        paths.journal.unlink(missing_ok=True)
    except OSError as error:
        if error.errno not in parquet.UNSUPPORTED:
            raise
        return SealResult.KEPT
    remove_pieces(paths.journal)
    return SealResult.REMOVED


def _sync_folder(folder: Path) -> None:
    """Write a folder's entries to disk, on the file systems that can."""
    fd = os.open(folder, os.O_RDONLY)
    with suppress(OSError):
        os.fsync(fd)
    os.close(fd)
