"""Where a process's files lie in a trace's folder.

processes/NAME              claims the name; locked while the process lives; takes its SIGTERM dump
journal/NAME.N.journal      segment N, until it is sealed
calls/NAME.N.parquet        its calls; written last, so it marks the segment as sealed
events/NAME.N.parquet       its other events and its records
exits/NAME                  how a launcher saw its ranks end
"""

import re
from dataclasses import dataclass
from pathlib import Path

PROCESSES, JOURNAL, CALLS, EVENTS = "processes", "journal", "calls", "events"
EXITS = "exits"
PARTS = (PROCESSES, JOURNAL, CALLS, EVENTS, EXITS)
COMPRESSED_SUFFIXES = (".gz", ".zst", ".xz", ".bz2")

_CLAIM_FILE = re.compile(r"[\w-]+-[a-z][0-9a-f]+")
_SEGMENT_FILE = re.compile(r"(?P<name>[^.].*)\.(?P<number>[0-9]{1,18})\.(journal|parquet)")


def claim_path(folder: Path, name: str) -> Path:
    """The file by which a process claims its name."""
    return folder / PROCESSES / name


@dataclass(frozen=True, order=True)
class SegmentPaths:
    """The files of one segment of one process, whether or not they exist."""

    folder: Path
    name: str
    number: int
    member: int = -1  # which of their processes is meant, if the files are a pack

    @property
    def journal(self) -> Path:
        """The journal that the process writes."""
        # `/` would swallow a TypeError that a signal handler of the job raises meanwhile.
        return self.folder.joinpath(f"{JOURNAL}/{self.name}.{self.number}.journal")

    @property
    def calls(self) -> Path:
        """The Parquet file of its calls."""
        return self.folder / f"{CALLS}/{self.name}.{self.number}.parquet"

    @property
    def events(self) -> Path:
        """The Parquet file of its other events and its records."""
        return self.folder / f"{EVENTS}/{self.name}.{self.number}.parquet"

    @property
    def drafts(self) -> Path:
        """The folder in which Parquet is prepared while the journal may still grow."""
        return self.folder / f"{JOURNAL}/.{self.name}.{self.number}.drafts"


def is_claim_name(file_name: str) -> bool:
    """Whether a recorder could have given a process this name."""
    return _CLAIM_FILE.fullmatch(file_name) is not None


def uncompressed_name(file_name: str) -> str:
    """A file's name without the suffix that gzip or the like has added."""
    if file_name.endswith(COMPRESSED_SUFFIXES):
        return file_name.rpartition(".")[0]
    return file_name


def parse_segment(folder: Path, file_name: str) -> SegmentPaths | None:
    """The segment that a file belongs to by its name, or None for a hidden or foreign file."""
    match = _SEGMENT_FILE.fullmatch(uncompressed_name(file_name))
    if match is None:
        return None
    return SegmentPaths(folder, match["name"], int(match["number"]))
