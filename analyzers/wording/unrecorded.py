"""Libraries whose calls are not recorded, in words."""

from collections.abc import Iterator
from dataclasses import replace

from colltrace.analyzers.finding import Finding
from colltrace.analyzers.model.unrecorded import named, unrecorded_libraries
from colltrace.format.records import Process

_HINT = (
    "It may only wait for a rank that skipped such a call, so no rank is blamed. Compare where "
    "the sides are, and check that all ranks make these calls alike."
)


def unrecorded_lines(process: Process) -> Iterator[str]:
    """The lines of `unchecked` about a process's unrecorded libraries."""
    libraries = unrecorded_libraries(process)
    if on_nccl := named(library for library in libraries if library.through_nccl):
        yield f"calls made through {on_nccl} are not recorded; set COLLTRACE_NCCL_PLUGIN=1"
    if others := named(library for library in libraries if not library.through_nccl):
        yield f"calls made through {others} are not recorded"


def unblamed(finding: Finding, library: str) -> Finding:
    """A finding without its culprits, who may be waiting in an unrecorded library."""
    return replace(
        finding,
        hint=_HINT,
        culprits=(),
        cause="undecided",
        details=(*finding.details, f"the trace does not show waits in {library}"),
    )
