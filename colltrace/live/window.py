"""What a tail held at one moment, as a source for the checks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from colltrace.format.journal import SLOT_SIZE
from colltrace.format.records import End, Process
from colltrace.format.segment import decode
from colltrace.format.sharing import share_signatures
from colltrace.live.definitions import Definitions
from colltrace.live.news import Vitals
from colltrace.trace.assemble import assemble
from colltrace.trace.liveness import Liveness, LockState, Probe
from colltrace.trace.log import RankLog
from colltrace.trace.sources import add_liveness, add_sigterm, has_ended_well, has_exited_with_0

UNREACHED = Vitals(Probe(LockState.UNAVAILABLE, is_gone=False))
_CODEC = pa.Codec("lz4_raw")  # a quarter of the memory, for a tenth of a look's time


class Chunk(NamedTuple):
    """Some slots, compressed: their first bytes, then their second, since those are most alike."""

    data: bytes
    size: int

    @classmethod
    def of(cls, slots: bytes) -> "Chunk":
        """The chunk that holds these slots."""
        columns = np.frombuffer(slots, np.uint8).reshape(-1, SLOT_SIZE).tobytes("F")
        # A copy of the right size: the codec's own bytes are shrunk, and leave holes in the heap.
        return cls(bytes(memoryview(_CODEC.compress(columns, asbytes=True))), len(slots))

    def slots(self) -> bytes:
        """The slots that it holds."""
        columns = _CODEC.decompress(self.data, self.size, asbytes=True)
        return np.frombuffer(columns, np.uint8).reshape(SLOT_SIZE, -1).tobytes("F")


def slots_in(chunks: Iterable[Chunk]) -> bytes:
    """The slots of these chunks, end to end."""
    return b"".join(map(Chunk.slots, chunks))


@dataclass(frozen=True)
class Window:
    """One process's kept slots and records, and what its host last said of it."""

    process: Process
    chunks: tuple[Chunk, ...]
    definitions: Definitions
    notes: list[bytes]
    vitals: Vitals
    read_wall_ns: int
    dropped_calls: int
    dropped_pause_ns: int
    closed: bool
    problems: tuple[str, ...]
    unheard_ns: int  # for how long its host has not answered; 0 if it does

    def read(self) -> RankLog:
        """The log of the calls that are kept."""
        segment = decode(slots_in(self.chunks))
        lines = self.definitions.lines_for(segment.calls.signature) + self.notes
        segment = replace(segment, lines=lines, truncated=False)
        log = assemble(self.process, [share_signatures(segment)])
        log.dropped_calls, log.dropped_pause_ns = self.dropped_calls, self.dropped_pause_ns
        log.problems += self.problems
        if not has_ended_well(log):
            add_sigterm(log, self.vitals.sigterm)
            self._add_liveness(log)
        if self.vitals.reaped and not has_exited_with_0(log):
            log.add_reaped(self.vitals.reaped)
        return log

    def _add_liveness(self, log: RankLog) -> None:
        """Say whether the process lives, as far as its host has told."""
        if self.vitals.probe.is_gone or (self.closed and log.notes_of(End)):
            return
        if not self.unheard_ns:
            last_wall_ns = self.process.started_wall_ns + log.last_ns - self.process.started_ns
            add_liveness(log, self.vitals.probe, max(0, self.read_wall_ns - last_wall_ns))
            return
        add_liveness(log, UNREACHED.probe, self.unheard_ns)
        log.liveness = Liveness.UNKNOWN
        log.lost_end = True  # it may have gone on, so it is never blamed for being absent
        log.problems.append("its host does not answer")
