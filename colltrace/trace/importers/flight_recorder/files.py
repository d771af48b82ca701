"""Knowing a dump's file by its content."""

import re
from typing import NamedTuple

from colltrace.errors import DamagedFileError
from colltrace.trace.importers.search import FoundFile

MAX_DUMP_BYTES = 256 << 20

_MARKED_WITHIN = 1 << 16  # bytes from the start, in which a dump shows one of its keys
_PICKLE_OR_JSON = re.compile(rb"\x80[\x02-\x05]|(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{")
_MARK = re.compile(rb"pg_config|pg_status|profiling_name|collective_seq_id|nccl_comm_state")
_PROFILE_MARK = b'"distributedInfo"'  # torch.profiler's traces have a pg_config too


class DumpFile(NamedTuple):
    """A dump that has been found, and not yet parsed."""

    name: str  # relative to the path that was searched, with "/" between folders
    data: bytes
    modified_ns: int


def read_dump_file(file: FoundFile) -> DumpFile | None:
    """The whole of a file if it is a dump; None for any other, also another pickle or JSON."""
    if not _PICKLE_OR_JSON.match(file.stream.head):
        return None
    start = file.stream.read(_MARKED_WITHIN)
    letters = start.replace(b"\0", b"")  # UTF-16 has zeros between them
    if not _MARK.search(letters) or _PROFILE_MARK in letters:
        return None
    rest = file.stream.read(MAX_DUMP_BYTES + 1 - len(start))
    if len(start) + len(rest) > MAX_DUMP_BYTES:
        raise DamagedFileError(f"it is larger than {MAX_DUMP_BYTES >> 20} MiB")
    return DumpFile(file.name, start + rest, file.modified_ns)
