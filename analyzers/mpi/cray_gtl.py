"""Cray MPICH that is asked for GPU support without the library that gives it."""

import re
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.wording.calls import sides_of
from colltrace.format.records import Process

_SETTING = "MPICH_GPU_SUPPORT_ENABLED"
_CRAY_LIBRARY = re.compile(r"libmpi_(cray|gnu|nvidia|amd|aocc|intel)[._]")
_GTL_LIBRARY = re.compile(r"libmpi_gtl_[a-z]+")


def _wants_gtl(process: Process) -> bool:
    version = process.versions.get("mpi", "").upper()
    is_cray = "CRAY MPICH" in version or any(map(_CRAY_LIBRARY.match, process.libraries))
    return is_cray and process.settings.get(_SETTING, "").strip() == "1"


def _gtl_of(process: Process) -> str | None:
    return next((m[0] for m in map(_GTL_LIBRARY.match, process.libraries) if m), None)


def find(evidence: Evidence) -> Iterator[Finding]:
    loaded = {r: _gtl_of(p) for r, p in evidence.trace.processes.items() if _wants_gtl(p)}
    lacking = tuple(sorted(rank for rank, library in loaded.items() if not library))
    if not lacking:
        return
    first = evidence.trace.log(lacking[0])
    init = first.call(0).frames if len(first) and first.complete else ()
    yield Finding(
        kind="config_mismatch",
        severity="error",
        summary=f"{_SETTING}=1, but no GTL library is loaded on {evidence.names.subject(lacking)}",
        hint="Cray MPICH needs it before MPI_Init. Link with -lmpi_gtl_cuda or -lmpi_gtl_hsa, or "
        f"add that library to LD_PRELOAD; or unset {_SETTING} if no buffer is on a GPU.",
        culprits=lacking,
        sides=sides_of(
            (rank, f"{library or 'no libmpi_gtl_cuda or libmpi_gtl_hsa'} loaded at MPI_Init", init)
            for rank, library in loaded.items()
        ),
        precedence=Precedence.INVALID,
        at={rank: 0 for rank in lacking if not evidence.survey(RankStates)[rank].finished},
    )


ANALYZER = Analyzer(find)
