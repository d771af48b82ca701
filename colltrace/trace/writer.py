"""The public way to write a trace from another source of calls."""

import os
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from colltrace.errors import ColltraceError
from colltrace.format.journal import Kind
from colltrace.format.lines import to_line
from colltrace.format.parquet import write_segment
from colltrace.format.paths import SegmentPaths
from colltrace.format.ranks import MAX_RANKS
from colltrace.format.records import WRITER_CAPABILITIES, End, Frame, Process
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.sources import MemorySource

PRIVATE = 0o600
_MAX_NOTED = 8  # skipped files: every rank's header repeats them


def noting(source: MemorySource, problems: list[str]) -> MemorySource:
    """A source with the skipped files among its limits, for a trace that travels alone."""
    limits = (*source.process.limits, *problems[:_MAX_NOTED])
    process = replace(source.process, limits=limits)
    lines = [to_line(process), *source.segment.lines[1:]]  # the first is its Process record
    return MemorySource(process, replace(source.segment, lines=lines))


def store(source: MemorySource, folder: Path) -> None:
    """Write a whole process as one sealed segment, over nothing that is there."""
    write_segment(
        source.segment, source.process, new_segment_paths(source.process, folder), PRIVATE
    )


def new_segment_paths(process: Process, folder: Path) -> SegmentPaths:
    """The files for a whole process, which must not exist, in a folder that is made if need be."""
    paths = SegmentPaths(folder, re.sub(r"[^\w-]", "_", process.name), 0)
    if paths.calls.exists() or paths.journal.exists():
        raise ColltraceError(f"{folder} already holds {paths.name}. Choose another folder or run.")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return paths


def _plain(number: int | None) -> int | None:
    """A number as Python's own int, which numpy's are not."""
    if number is None:
        return None
    return int(number)


class TraceWriter:
    """Collects calls in memory, and writes them as Parquet when it is closed.

    The group "default" holds all ranks. Ranks on one host share a clock. The ranks' calls may
    start and end a few calls apart; windows.py lines them up when the trace is read.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        world_size: int,
        *,
        run: str = "imported",
        hosts: Mapping[int, str] | None = None,
    ) -> None:
        if not 0 < world_size <= MAX_RANKS:
            raise ColltraceError(f"world_size must lie between 1 and {MAX_RANKS}")
        self._folder, self._world_size, self._run = Path(folder), world_size, run
        self._hosts = hosts or {}
        self._started_wall_ns = time.time_ns()
        self._groups: dict[str, Sequence[int]] = {"default": range(world_size)}
        self._builders: dict[int, SegmentBuilder] = {}
        self._last_ns: dict[int, int] = {}
        self._unfinished: set[int] = set()

    def add_group(self, name: str, ranks: Iterable[int]) -> None:
        """Name a group of global ranks, for calls to use."""
        members = list(ranks)
        if name in self._groups:
            raise ColltraceError(f"there is already a group named {name}")
        if not members or not 0 <= min(members) <= max(members) < self._world_size:
            raise ColltraceError(f"group {name} needs ranks between 0 and {self._world_size - 1}")
        self._groups[name] = members

    def add_call(
        self,
        rank: int,
        op: str,
        *,
        issued_ns: int,
        done_ns: int | None,
        wait_ns: int | None = None,
        group: str = "default",
        step: int | None = None,
        nbytes: int | None = None,
        dtype: str | None = None,
        reduce_op: str | None = None,
        root: int | None = None,
        peer: int | None = None,
        tag: int | None = None,
        stack: Iterable[tuple[str, int, str]] = (),
    ) -> None:
        """Add a rank's next call.

        `done_ns` is None for a call that never completed. `wait_ns` makes it asynchronous.
        `stack` holds (file, line, function), innermost first.
        """
        self._check(rank, op, group, peer, issued_ns)
        builder = self._builder(rank)
        if step is not None and step != builder.step:
            builder.event(Kind.STEP, issued_ns, value=step)
        signature = builder.signature(
            op,
            group=builder.group(group, self._groups[group], name=group),
            stack=builder.stack(tuple(Frame(*frame) for frame in stack)),
            mode="blocking" if wait_ns is None else "managed",
            nbytes=_plain(nbytes),
            dtype=dtype,
            reduce_op=reduce_op,
            root=_plain(root),
            peer=_plain(peer),
            tag=_plain(tag),
        )
        call = builder.call(signature, issued_ns)
        for kind, time_ns in ((Kind.WAIT, wait_ns), (Kind.DONE, done_ns)):
            if time_ns is not None:
                builder.event(kind, time_ns, call)
        if done_ns is None:
            self._unfinished.add(rank)
        self._last_ns[rank] = int(max(self._last_ns.get(rank, 0), issued_ns, done_ns or 0))

    def close(self) -> None:
        """Write the files. A rank whose calls all completed is stored as having finished."""
        while self._builders:
            rank, builder = self._builders.popitem()
            if rank not in self._unfinished:
                builder.note(End(self._last_ns[rank], "exit"))
            store(builder.source(), self._folder)

    def __enter__(self) -> "TraceWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check(self, rank: int, op: str, group: str, peer: int | None, issued_ns: int) -> None:
        """Raise ColltraceError for a call that cannot have been made."""
        if group not in self._groups:
            raise ColltraceError(f"there is no group named {group}; call add_group first")
        if rank not in self._groups[group]:
            raise ColltraceError(f"rank {rank} is not a member of group {group}")
        if op in ("send", "recv") and peer is None:
            raise ColltraceError(f"a {op} needs a peer")
        if issued_ns < 0:
            raise ColltraceError("times must not be negative")

    def _builder(self, rank: int) -> SegmentBuilder:
        """The builder of one rank's segment."""
        if rank not in self._builders:
            host = self._hosts.get(rank, "")
            process = Process(
                name=f"{self._run}-r{rank}",
                framework="imported",
                run=self._run,
                job=self._run,
                started_wall_ns=self._started_wall_ns,
                started_ns=0,
                rank=int(rank),
                world_size=self._world_size,
                host=host,
                clock=host,
                capture="writer",
                capabilities=WRITER_CAPABILITIES,
            )
            self._builders[rank] = SegmentBuilder(process)
        return self._builders[rank]
