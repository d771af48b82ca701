"""Taking a trace's files out of archives, into a private temporary folder."""

import errno
import os
import posixpath
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from colltrace.errors import ColltraceError, DamagedFileError
from colltrace.format.files import MAX_FILE_BYTES
from colltrace.format.paths import (
    CALLS,
    EVENTS,
    JOURNAL,
    PARTS,
    PROCESSES,
    is_claim_name,
    parse_segment,
    uncompressed_name,
)

_IN_TRACE = re.compile(
    rf"((?P<folder>.*)/)?(?P<part>{'|'.join(PARTS)}|{JOURNAL}/[\w.-]+\.pieces)/(?P<file>[^/.][^/]*)"
)
_COPY_BYTES = 1 << 20
_SHARE_OF_FREE_SPACE = 0.9  # others need the temporary folder too


class UnpackedTrace:
    """The files of traces that a search finds in archives, kept for as long as this object lives.

    A name in an archive never decides where a file is written. Each folder that holds a trace gets
    a number, so `../job/node1/calls/x.0.parquet.gz` may become `1/calls/x.0.parquet`.
    """

    def __init__(self) -> None:
        self.folder: Path | None = None  # made when the first file comes
        self.has_segments = False
        self.misplaced: str | None = None  # a segment's file that lies where no trace has it
        self._numbers: dict[str, int] = {}
        self._room = 0

    def take(self, name: str, stream: Any, *, is_packed: bool) -> bool:
        """Store a file if it is part of a packed trace, and say whether it was."""
        match = _IN_TRACE.fullmatch(uncompressed_name(name))
        is_segment = parse_segment(Path(), posixpath.basename(name)) is not None
        if is_packed and match and _belongs_in(match["part"], match["file"]):
            folder = self._folder_for(match["folder"] or "")
            self._store(folder / match["part"] / match["file"], stream)
            self.has_segments |= is_segment
            return True
        if is_segment and self.misplaced is None:
            self.misplaced = name
        return False

    def name_in_archive(self, relative: str) -> str:
        """What a path in the temporary folder was called in its archive."""
        number, _, rest = relative.partition("/")
        trace_folder = list(self._numbers)[int(number)]
        return posixpath.join(trace_folder, rest)

    def _folder_for(self, trace_folder: str) -> Path:
        """The temporary folder that stands for one in an archive."""
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix=".colltrace-unpacked-"))
            weakref.finalize(self, _remove, self.folder, os.getpid())
            self._room = int(shutil.disk_usage(self.folder).free * _SHARE_OF_FREE_SPACE)
        return self.folder / str(self._numbers.setdefault(trace_folder, len(self._numbers)))

    def _store(self, path: Path, stream: Any) -> None:
        """Write a stream to a file, which appears only if the whole stream could be read."""
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(".partial")
        try:
            with open(partial, "wb") as file:
                while data := stream.read(_COPY_BYTES):
                    self._room -= len(data)
                    if self._room < 0:
                        raise _no_room()
                    file.write(data)
                    if file.tell() > MAX_FILE_BYTES:
                        raise DamagedFileError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise _no_room() from None
            raise
        partial.replace(path)


def _belongs_in(part: str, file_name: str) -> bool:
    """Whether a trace has files of this name in this subfolder."""
    if part == PROCESSES:
        return is_claim_name(file_name)
    if part in (JOURNAL, CALLS, EVENTS):
        return parse_segment(Path(), file_name) is not None
    return True


def _no_room() -> ColltraceError:
    """The error for a temporary folder that is too small."""
    return ColltraceError(
        f"{tempfile.gettempdir()} has no room to unpack the trace. "
        "Set TMPDIR to a larger folder, or unpack the trace yourself."
    )


def _remove(folder: Path, owner: int) -> None:
    """Remove the temporary folder, unless this is only a forked child of its owner."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
