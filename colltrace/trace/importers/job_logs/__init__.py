"""Reading the text that a failed job printed as a trace of its failed calls. See docs/logs.md."""

import re
from pathlib import Path

from colltrace.trace.importers.job_logs.lines import read_blocks
from colltrace.trace.importers.job_logs.parsing import LogParser
from colltrace.trace.importers.job_logs.reports import LogFile
from colltrace.trace.importers.job_logs.sources import job_sources
from colltrace.trace.importers.profiles.stream import is_profile
from colltrace.trace.importers.search import FoundFile, Search
from colltrace.trace.importers.search_budget import BudgetSpentError
from colltrace.trace.sources import MemorySource
from colltrace.trace.unpacking import UnpackedTrace

MAX_FOREIGN_BYTES = 256 << 20  # of text in a row that tells of no job, in a folder or an archive

# A log has no mark at its start, and a folder may hold terabytes of other text.
_LOG_NAME = re.compile(r"(\.(out|err|txt|[oe]\d+)\b|std(out|err)|log)[^/]*$", re.IGNORECASE)
_BINARY = re.compile(rb"[\x01-\x06\x10-\x19]")


def find_logs(
    path: Path, trace: UnpackedTrace | None = None
) -> tuple[list[MemorySource], list[str]]:
    """A source for each rank that the logs at a path tell of, if any failed; and what is amiss."""
    search = Search(path, _LogReader(path).read, trace)
    files = list(search.results())
    return job_sources(files, search.problems), search.problems


class _LogReader:
    """Reads the logs that one search finds, and ends a search that meets only other text."""

    def __init__(self, path: Path) -> None:
        self._given_name = path.name
        self._foreign_bytes = 0  # since the last file that told of a job

    def read(self, file: FoundFile) -> LogFile | None:
        """What a file says of a job. None unless it is text that was given or is named as a log."""
        is_given = file.name == self._given_name
        if not (is_given or _LOG_NAME.search(file.name)) or _BINARY.search(file.stream.head):
            return None
        if is_profile(file):  # one that was refused; reading it as text would take minutes
            return None
        parser = LogParser(LogFile(file.name, file.modified_ns))
        for size, lines in read_blocks(file.stream):
            for line in lines:
                parser.read(line)
            self._foreign_bytes += size
            if is_given or not parser.file.is_empty:
                self._foreign_bytes = 0
            if self._foreign_bytes > MAX_FOREIGN_BYTES:
                raise BudgetSpentError
        return None if parser.file.is_empty else parser.file
