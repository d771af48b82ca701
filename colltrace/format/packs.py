"""Several finished processes in one pair of Parquet files.

Opening a file costs more than reading a short log from it, so a trace of many imported ranks is
stored in packs. Their tables are those of the members, one after the other.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from colltrace.errors import DamagedFileError
from colltrace.format import parquet
from colltrace.format.journal import PACK_VERSION
from colltrace.format.lines import to_line
from colltrace.format.parquet import PACK_KEY, PROCESS_KEY, as_damage
from colltrace.format.paths import SegmentPaths
from colltrace.format.records import Process
from colltrace.format.segment import CallColumns, Events, Segment, last_process
from colltrace.format.tables import calls_table, events_table, lines_in, with_process


def can_pack(segment: Segment) -> bool:
    """Whether a pack can hold all that there is to say of a segment."""
    return segment.sizes is None and not (segment.damaged_slots or segment.truncated)


def write_pack(members: Sequence[tuple[Process, Segment]], paths: SegmentPaths, mode: int) -> None:
    """Write two or more processes, each of which has one segment, as one pair of files."""
    calls, events, counts = [], [], []
    for process, segment in members:
        calls.append(calls_table(segment, process))
        events.append(with_process(events_table(segment), process.name))
        counts.append([len(segment.calls.call), len(segment.lines), len(segment.events.kind)])
    footer = {
        PROCESS_KEY: b"\n".join(to_line(process) for process, _ in members),
        PACK_KEY: json.dumps(counts).encode(),
    }
    files = {
        paths.events: parquet.encode_table(_joined(events), footer, PACK_VERSION),
        paths.calls: parquet.encode_table(_joined(calls), {}, PACK_VERSION),
    }
    parquet.write_files(files, mode)


def _joined(tables: list[Any]) -> Any:
    """Tables end to end, with one dictionary for each column of text."""
    return pa.concat_tables(tables).unify_dictionaries().combine_chunks()


def read_members(paths: SegmentPaths) -> list[Process | None]:
    """The processes in a pair of files, from the footer alone: one, unless they are a pack."""
    with as_damage():
        lines = parquet.read_footer(paths.events)[PROCESS_KEY].split(b"\n")
        return [last_process([line]) for line in lines]


class Pack:
    """A pack's tables in memory. Reading them raises DamagedFileError, or FileNotFoundError."""

    def __init__(self, paths: SegmentPaths) -> None:
        self._paths = paths
        with as_damage():
            self._stored = parquet.read_tables(paths)
            calls, lines, events = np.array(json.loads(self._stored.footer[PACK_KEY]), np.int64).T
            self._line_counts = lines.tolist()
            self._call_starts = _starts(calls, len(self._stored.calls.call))
            self._row_starts = _starts(lines + events, len(self._stored.text))

    def holds(self, paths: SegmentPaths) -> bool:
        """Whether these paths name a member of this pack."""
        own = self._paths
        return (paths.folder, paths.name, paths.number) == (own.folder, own.name, own.number)

    def segment(self, member: int) -> Segment:
        """One member's segment, as a copy that does not keep the whole pack in memory."""
        if member >= len(self._line_counts):
            raise DamagedFileError("it holds fewer processes than it names")
        first_row, end_row = self._row_starts[member : member + 2]
        line_count = self._line_counts[member]
        call_rows = slice(*self._call_starts[member : member + 2])
        event_rows = slice(first_row + line_count, end_row)
        calls = CallColumns(*[column[call_rows].copy() for column in self._stored.calls])
        events = Events(*[column[event_rows].copy() for column in self._stored.events])
        with as_damage():
            return Segment(calls, events, lines_in(self._stored.text, first_row, line_count))


def _starts(counts: Any, row_count: int) -> list[int]:
    """The row of a table at which each member begins, and that at which the last ends."""
    if counts.min() < 0 or counts.sum() != row_count:
        raise DamagedFileError("it has another number of rows than it claims")
    return [0, *counts.cumsum().tolist()]
