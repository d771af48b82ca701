"""Running the command line in this process, and writing traces for it to read."""

import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from colltrace.format import journal
from colltrace.format.journal import Kind
from colltrace.format.paths import SegmentPaths
from colltrace.trace.writer import store
from support.launch import job_environment

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_traces"
COLLTRACE = str(Path(sys.executable).with_name("colltrace"))


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str


@contextmanager
def started(*arguments, **variables):
    """A colltrace command in a process of its own, which is killed with its children on leaving."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [COLLTRACE, *map(str, arguments)], env=job_environment(None, **variables), **pipes
    ) as command:
        try:
            yield command
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(command.pid).children(recursive=True):
                    child.kill()
            command.kill()


def write_sealed(folder, builders):
    for builder in builders:
        store(builder.source(), folder)
    return folder


def journal_bytes(builder):
    """What a recorder would have left when it was killed."""
    segment = builder.source().segment
    calls = [
        (time_ns, journal.event(Kind.CALL, time_ns, call, seq + 1, ref))
        for call, ref, seq, _, time_ns in zip(*(c.tolist() for c in segment.calls), strict=True)
    ]
    rows = zip(*(column.tolist() for column in segment.events), strict=True)
    events = sorted(calls + [(row[1], journal.event(*row)) for row in rows], key=lambda e: e[0])
    slots = [*map(journal.text, segment.lines), *(slot for _, slot in events)]
    return journal.header() + b"".join(slots) + bytes(4 * journal.SLOT_SIZE)


def write_journals(folder, builders):
    paths = [SegmentPaths(folder, builder.process.name, 0).journal for builder in builders]
    for path, builder in zip(paths, builders, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(journal_bytes(builder))
    return paths
