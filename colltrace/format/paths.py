"""Where a process's files lie in a trace's folder.

processes/NAME              claims the name; locked while the process lives; takes its SIGTERM dump
journal/NAME.N.journal      segment N, until it is sealed
calls/NAME.N.parquet        its calls; written last, so it marks the segment as sealed
events/NAME.N.parquet       its other events and its records
"""

from dataclasses import dataclass
from pathlib import Path

PROCESSES, JOURNAL, CALLS, EVENTS = "processes", "journal", "calls", "events"


def claim_path(folder: Path, name: str) -> Path:
    return folder / PROCESSES / name


@dataclass(frozen=True, order=True)
class SegmentPaths:
    folder: Path
    name: str
    number: int

    @property
    def journal(self) -> Path:
        return self.folder / f"{JOURNAL}/{self.name}.{self.number}.journal"

    @property
    def calls(self) -> Path:
        return self.folder / f"{CALLS}/{self.name}.{self.number}.parquet"

    @property
    def events(self) -> Path:
        return self.folder / f"{EVENTS}/{self.name}.{self.number}.parquet"


def parse_segment(folder: Path, file_name: str) -> SegmentPaths | None:
    stem, _, suffix = file_name.rpartition(".")
    name, _, number = stem.rpartition(".")
    if suffix in ("journal", "parquet") and number.isdecimal() and name[:1] not in ("", "."):
        return SegmentPaths(folder, name, int(number))
    return None
