"""Reading the text that a failed job printed as a trace of its failed calls. See docs/logs.md."""

import re
from functools import partial
from pathlib import Path

from colltrace.trace.importers.job_logs.lines import read_lines
from colltrace.trace.importers.job_logs.parsing import LogParser
from colltrace.trace.importers.job_logs.reports import LogFile
from colltrace.trace.importers.job_logs.sources import job_sources
from colltrace.trace.importers.search import FoundFile, Search
from colltrace.trace.sources import MemorySource
from colltrace.trace.unpacking import UnpackedTrace

# A log has no mark at its start, and a folder may hold terabytes of other text.
_LOG_NAME = re.compile(r"(\.(out|err|txt|[oe]\d+)\b|std(out|err)|log)[^/]*$", re.IGNORECASE)
_BINARY = re.compile(rb"[\x01-\x06\x10-\x19]")


def find_logs(
    path: Path, trace: UnpackedTrace | None = None
) -> tuple[list[MemorySource], list[str]]:
    """A source for each rank that the logs at a path tell of, if any failed; and what is amiss."""
    search = Search(path, partial(_read_log, path.name), trace)
    files = list(search.results())
    return job_sources(files, search.problems), search.problems


def _read_log(given_name: str, file: FoundFile) -> LogFile | None:
    """What a file says of a job. None unless it is text that was given, or is named like a log."""
    if file.name != given_name and not _LOG_NAME.search(file.name):
        return None
    if _BINARY.search(file.stream.head):
        return None
    parser = LogParser(LogFile(file.name, file.modified_ns))
    for line in read_lines(file.stream):
        parser.read(line)
    if parser.file.is_empty:
        return None
    return parser.file
