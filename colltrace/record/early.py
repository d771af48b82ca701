"""The trace of a rank that fails before `init_process_group`, and so before its recording."""

import os
import sys
from collections.abc import Mapping
from pathlib import PurePath
from time import monotonic_ns
from typing import Any, NamedTuple

from colltrace.format.records import End
from colltrace.record import environment, identity
from colltrace.record.archive import seal_segments
from colltrace.record.config import Config, read_config
from colltrace.record.files import source_lines
from colltrace.record.guard import ignoring
from colltrace.record.journal import Journal
from colltrace.record.recording import Recording, new_process
from colltrace.record.stacks import Places, Stacks, places_of
from colltrace.record.warning import message_of

# The innermost launcher first: torchrun's ranks inherit the variables of the srun above it.
_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
# A process that has the same values of these as its parent was given no place of its own.
_PLACE_VARIABLES = (*dict(_RANK_VARIABLES), "WORLD_SIZE", "LOCAL_RANK", "TORCHELASTIC_RUN_ID")
_LAUNCHER_MODULES = ("torch.distributed.run", "deepspeed.launcher.launch")


class GivenRank(NamedTuple):
    """The place that a launcher gave a process."""

    rank: int
    world_size: int


class _Spawn:
    """What torch's launchers have done in this process."""

    has_started_ranks = False
    index: int | None = None  # of this process among those that torch.multiprocessing started
    file = ""  # of the function that it was started to run


spawn = _Spawn()


def given_rank(environ: Mapping[str, str]) -> GivenRank | None:
    """The rank and world size that a launcher has put into an environment."""
    for rank_name, size_name in _RANK_VARIABLES:
        with ignoring(KeyError, ValueError):
            rank, world_size = int(environ[rank_name]), int(environ[size_name])
            if 0 <= rank < world_size:
                return GivenRank(rank, world_size)
    return None


def record_exception(error: BaseException, forked_with: Mapping[str, str] | None) -> None:
    """Write the trace of this process, which an exception ends, if it is a launcher's rank."""
    places = places_of(error.__traceback__)
    if isinstance(error, KeyboardInterrupt):
        _record(forked_with, places, how="signal", name="SIGINT")
        return
    name, message = type(error).__name__, message_of(error)
    _record(forked_with, places, how="exception", name=name, message=message)


def record_exit(code: int, places: Places, forked_with: Mapping[str, str] | None) -> None:
    """Write the trace of this process, which exits with an error, if it is a launcher's rank."""
    _record(forked_with, places, how="exit", code=code)


def _record(forked_with: Mapping[str, str] | None, places: Places, **end: Any) -> None:
    """Write this process's trace with the given end, if it is a launcher's rank."""
    config = read_config()
    if config is None or _has_own_trace() or _is_launcher():
        return
    starts = identity.ancestry(os.getpid())
    fields = identity.origin_fields(starts)
    given = _own_rank(starts, forked_with)
    if given:
        fields |= given._asdict()
    elif _is_spawned_rank():
        fields["local_rank"] = spawn.index
    else:
        return
    fields |= {"pid": os.getpid(), "capture": "python", "settings": environment.settings()}
    write_uninitialized(config, identity.job_id(), fields, end, places)


def write_uninitialized(
    config: Config, job: str, fields: dict[str, Any], end: dict[str, Any], places: Places = ()
) -> None:
    """Write a trace that holds only a Process and an End, given the fields of each."""
    name_rank = fields.get("rank", fields.get("local_rank", 0))
    process = new_process(config, job, name_rank, framework="torch", initialized=False, **fields)
    journal = Journal(config, process.name, lambda: process)
    journal.note(End(monotonic_ns(), stack=Stacks(journal).of_places(places), **end))
    journal.close()
    seal_segments(config.folder, process.name, range(1))


def _has_own_trace() -> bool:
    """Whether a recording has this process's end: torch's, or MPI's if MPI launched it."""
    if Recording.has_begun:
        return True
    return "mpi4py.MPI" in sys.modules and "RANK" not in os.environ


def _is_launcher() -> bool:
    """Whether this process starts ranks, and so fails when they do."""
    return spawn.has_started_ranks or any(name in sys.modules for name in _LAUNCHER_MODULES)


def _own_rank(
    starts: list[identity.ProcessStart], forked_with: Mapping[str, str] | None
) -> GivenRank | None:
    """The rank in the environment, if it was meant for this process and for torch."""
    given = given_rank(os.environ)
    if given is None:
        return None
    # Schedulers give ranks to any script, also to one that runs alone.
    looks_like_rank = "torch" in sys.modules and given.world_size > 1
    if not looks_like_rank and "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    if forked_with is not None and _place(forked_with) == _place(os.environ):
        return None
    if _inherits_from_python(starts):
        return None
    return given


def _place(environ: Mapping[str, str]) -> list[str | None]:
    """The variables that say where in a job a process is."""
    return list(map(environ.get, _PLACE_VARIABLES))


def _inherits_from_python(starts: list[identity.ProcessStart]) -> bool:
    """Whether a Python process above this one had its rank first. A shell script may pass it on."""
    for ancestor in starts[1:]:
        environ = {}
        for entry in environment.kernel_text(f"/proc/{ancestor.pid}/environ").split("\0"):
            name, _, value = entry.partition("=")
            environ[name] = value
        if _place(environ) != _place(os.environ):
            return False
        with ignoring(OSError):
            if PurePath(os.readlink(f"/proc/{ancestor.pid}/exe")).name.startswith("python"):
                return True
    return False


def _is_spawned_rank() -> bool:
    """Whether torch.multiprocessing started this process as a rank, and not for other work."""
    if spawn.index is None:
        return False
    if "MASTER_PORT" in os.environ:
        return True
    return "init_process_group" in "".join(source_lines(spawn.file))
