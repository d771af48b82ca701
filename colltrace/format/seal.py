"""Turning one journal segment into Parquet without ever losing it."""

import os
import stat
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from colltrace.errors import DamagedFileError
from colltrace.format.parquet import read_segment, write_segment
from colltrace.format.paths import SegmentPaths
from colltrace.format.segment import Segment, last_process, read_journal


def seal_segment(
    paths: SegmentPaths,
    *,
    keep_journal: bool = False,
    enrich: Callable[[list[bytes]], list[bytes]] | None = None,
) -> None:
    """Write the Parquet files, read them back, and only then remove the journal.

    The caller knows that nothing will write to the journal again, or else keeps it. `enrich` may
    add to the records. Raises FileNotFoundError if someone else has sealed it meanwhile.
    """
    mode = stat.S_IMODE(paths.journal.stat().st_mode) & 0o666 | 0o600
    segment = read_journal(paths.journal)
    process = last_process(segment.lines)
    if process is None:
        raise DamagedFileError("it does not say which process wrote it")
    if enrich:
        segment = replace(segment, lines=enrich(segment.lines))
    write_segment(segment, process, paths, mode)
    if not _same_events(segment, read_segment(paths)):
        raise DamagedFileError("its Parquet did not read back as it was written")
    if not keep_journal and not segment.damaged_slots:
        _sync_folders(paths)
        paths.journal.unlink(missing_ok=True)


def _same_events(written: Segment, read: Segment) -> bool:
    columns = zip((*written.calls, *written.events), (*read.calls, *read.events), strict=True)
    return len(written.lines) <= len(read.lines) and all(np.array_equal(*pair) for pair in columns)


def _sync_folders(paths: SegmentPaths) -> None:
    """After a power cut, the removal must not have outrun the renames."""
    for path in (paths.events, paths.calls):
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        except OSError:
            pass  # some file systems cannot sync a folder
        finally:
            os.close(folder)
