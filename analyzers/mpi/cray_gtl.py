"""Cray MPICH that is asked for GPU support without the library that gives it.

That library is the GPU transport layer, or GTL.
"""

import re
from collections.abc import Iterator

from colltrace.analyzers.evidence import Analyzer, Evidence
from colltrace.analyzers.finding import Finding, Precedence, Side
from colltrace.analyzers.model.rank_state import RankStates
from colltrace.analyzers.wording.calls import sides_of
from colltrace.format.records import Frame, Process
from colltrace.trace.log import RankLog

_SETTING = "MPICH_GPU_SUPPORT_ENABLED"
_CRAY_LIBRARY = re.compile(r"libmpi_(cray|gnu|nvidia|amd|aocc|intel)[._]")
_GTL_LIBRARY = re.compile(r"libmpi_gtl_[a-z]+")
_CURE = "Link with -lmpi_gtl_cuda or -lmpi_gtl_hsa, or add that library to LD_PRELOAD"
_JULIA_CURE = (
    "MPI.jl loads it if it is among MPIPreferences' preloads. With a craype-accel module loaded, "
    'run MPIPreferences.use_system_binary(vendor="cray", mpiexec="srun"), which adds it'
)


def find(evidence: Evidence) -> Iterator[Finding]:
    """One finding for all ranks that need a GTL library and have none."""
    loaded = {}
    for rank, process in evidence.trace.processes.items():
        if _needs_gtl(process):
            loaded[rank] = _gtl_of(process)
    lacking = tuple(sorted(rank for rank, library in loaded.items() if not library))
    if not lacking:
        return
    states = evidence.survey(RankStates)
    furthest = max(lacking, key=lambda rank: states[rank].calls)  # others may be killed before
    is_julia = "julia" in evidence.trace.processes[lacking[0]].versions
    yield Finding(
        kind="config_mismatch",
        severity="error",
        summary=f"{_SETTING}=1, but no GTL library is loaded on {evidence.names.subject(lacking)}",
        hint=f"Cray MPICH needs it before MPI_Init. {_JULIA_CURE if is_julia else _CURE}; or unset "
        f"{_SETTING} if no buffer is on a GPU.",
        culprits=lacking,
        sides=_sides(loaded, _init_frames(evidence.trace.log(furthest))),
        precedence=Precedence.INVALID,
        call_indices={rank: 0 for rank in lacking if not states[rank].finished},
    )


def _needs_gtl(process: Process) -> bool:
    """Whether a process runs Cray MPICH with GPU support switched on."""
    if process.settings.get(_SETTING, "").strip() != "1":
        return False
    if "CRAY MPICH" in process.versions.get("mpi", "").upper():
        return True
    return any(map(_CRAY_LIBRARY.match, process.libraries))


def _gtl_of(process: Process) -> str | None:
    """The name of the GTL library that a process has loaded."""
    for library in process.libraries:
        match = _GTL_LIBRARY.match(library)
        if match:
            return match[0]
    return None


def _init_frames(log: RankLog) -> tuple[Frame, ...]:
    """The stack of a rank's MPI_Init, if its log reaches back so far."""
    if len(log) and log.complete:
        return log.call(0).frames
    return ()


def _sides(loaded: dict[int, str | None], frames: tuple[Frame, ...]) -> tuple[Side, ...]:
    """The ranks, grouped by the GTL library that they have."""
    parties = []
    for rank, library in loaded.items():
        name = library or "no libmpi_gtl_cuda or libmpi_gtl_hsa"
        parties.append((rank, f"{name} loaded at MPI_Init", frames))
    return sides_of(parties)


ANALYZER = Analyzer(find)
