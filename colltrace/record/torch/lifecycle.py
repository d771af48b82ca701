"""The making and destroying of groups. The first initialization starts the recording."""

import contextlib
import operator
import os
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import torch
from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from colltrace.format.journal import Failure
from colltrace.format.ranks import to_ranges
from colltrace.record.config import is_on, read_config
from colltrace.record.identity import job_id
from colltrace.record.recording import RankInfo
from colltrace.record.torch import native
from colltrace.record.torch.failures import communication_failure
from colltrace.record.torch.kernels import PythonKernels
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.session import Session, live
from colltrace.record.warning import message_of

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_REFUSALS = (ValueError, TypeError, AssertionError)


def install() -> None:
    observe(c10d, "init_process_group", _init, always=True)
    observe(c10d, "_new_group_with_tag", _new_group)
    observe(c10d, "destroy_process_group", _destroy)
    if hasattr(c10d, "split_group"):
        observe(c10d, "split_group", _split_group)
    os.register_at_fork(after_in_child=_leave_to_parent)
    if c10d.is_initialized():
        _start(c10d.get_rank(), c10d.get_world_size(), "")


def _start(rank: int, world_size: int, rendezvous: str) -> Session | None:
    """The session for this rank, which is the present one if the rank has not changed."""
    if session := live.session:
        source = session.recording.source
        if (source.rank, source.world_size) == (rank, world_size):
            return session
        session.stop()
        session.recording.end()
    config = read_config()
    if config is None:
        return None
    timed = is_on("COLLTRACE_DEVICE_TIMING")
    kernels = native.new_kernels() or PythonKernels()
    capture = "python" if isinstance(kernels, PythonKernels) else "native"
    source = RankInfo("torch", capture, job_id(rendezvous), rank, world_size, _versions())
    live.session = Session(config, source, kernels, timed)
    kernels.start()
    return live.session


def _leave_to_parent() -> None:
    live.broken = False
    if session := live.session:
        session.stop()
        session.recording.abandon()


def _versions() -> dict[str, str]:
    versions = {"torch": torch.__version__, "cuda": torch.version.cuda, "hip": torch.version.hip}
    if c10d.is_nccl_available():
        with contextlib.suppress(Exception):
            versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return {name: str(version) for name, version in versions.items() if version}


def _init(
    session: Session | None,
    backend: Any = None,
    init_method: Any = None,
    timeout: Any = None,
    world_size: Any = -1,
    rank: Any = -1,
    *_: Any,
    **__: Any,
) -> Observation:
    if c10d.is_initialized():
        outcome = yield
        if session:
            default = session.groups.find(c10d._world.default_pg)
            ticket = session.issue("init", default, counted=False, api="init_process_group")
            _conclude(session, ticket, outcome.error)
        return
    if str(backend).lower() == "fake":  # one process that plays a part of a job
        return
    rendezvous = str(init_method or "")
    expected = _expected_place(rank, world_size, rendezvous)
    begun = expected and _begin_init(*expected, rendezvous, str(backend or ""))
    _, error = yield
    if error is None and (actual := (c10d.get_rank(), c10d.get_world_size())) != expected:
        begun = _begin_init(*actual, rendezvous, str(backend or ""))
    if begun:
        session, ticket, group = begun
        _conclude(session, ticket, error)
        if error is None:
            session.groups.adopt(c10d._world.default_pg, group, c10d.get_backend_config())
            session.recording.look_at_libraries()


def _begin_init(rank: int, world_size: int, rendezvous: str, backend: str) -> Any:
    session = _start(rank, world_size, rendezvous)
    if session is None:
        return None
    group = session.groups.plan_default(world_size, backend.lower())
    return session, session.issue("init", group, api="init_process_group"), group


def _expected_place(rank: Any, world_size: Any, rendezvous: str) -> tuple[int, int] | None:
    """The rank and world size that an initialization is about to have, if they can be told."""
    with contextlib.suppress(ValueError, TypeError):
        query = dict(parse_qsl(urlsplit(rendezvous).query))
        for rank_name, size_name in _RANK_VARIABLES:
            own = rank if rank != -1 else query.get("rank", os.environ.get(rank_name))
            size = world_size
            if size == -1:
                size = query.get("world_size", os.environ.get(size_name))
            if own is not None and size is not None and 0 <= int(own) < int(size):
                return int(own), int(size)
    return None


def _new_group(
    session: Session,
    ranks: Any = None,
    timeout: Any = None,
    backend: Any = None,
    backend_options: Any = None,
    pg_tag: Any = None,
    use_local_synchronization: Any = False,
    group_desc: Any = None,
    *_: Any,
    **options: Any,
) -> Observation:
    parent = session.groups.find(c10d._world.default_pg)
    members = _members(ranks, len(parent.ranks) if parent else 0)
    local = use_local_synchronization and parent and members
    if local and c10d.get_rank() not in (members or ()):
        return
    if local and parent and members:
        order = sorted(members) if options.get("sort_ranks", True) else members
        parent = session.groups.plan_local(order, group_desc, str(backend or parent.backend))
    listed = members and to_ranges(sorted(members))
    ticket = session.issue("new_group", parent, api="new_group", members=listed or None)
    pg, error = yield
    _conclude(session, ticket, error)
    if local and parent and isinstance(pg, ProcessGroup):
        session.groups.adopt(pg, parent, c10d.get_backend_config(pg))
    elif isinstance(pg, ProcessGroup):
        session.groups.find(pg)


def _members(ranks: Any, world_size: int) -> list[int] | None:
    """None for what torch will refuse, and for an iterator, which can be read only once."""
    if ranks is None:
        return list(range(world_size))
    try:
        members = [operator.index(rank) for rank in ranks] if len(ranks) else []
    except TypeError:
        return None
    return members if all(0 <= rank < world_size for rank in members) else None


def _split_group(session: Session, parent_pg: Any = None, *_: Any, **__: Any) -> Observation:
    parent = session.groups.find(parent_pg or c10d._world.default_pg)
    ticket = session.issue("split_group", parent, api="split_group")
    _conclude(session, ticket, (yield).error)


def _destroy(session: Session, group: Any = None) -> Observation:
    default = c10d._world.default_pg
    pg = default if group is None else group
    if pg is not None and not isinstance(pg, ProcessGroup):
        return  # a non-member's stand-in, which torch passes over
    op = "finalize" if pg is default else "destroy"
    ticket = session.issue(op, session.groups.find(pg), api="destroy_process_group")
    _conclude(session, ticket, (yield).error)
    if op == "finalize" and session.timer:
        session.timer.collect()


def _conclude(session: Session, ticket: int, error: BaseException | None) -> None:
    session.kernels.forget()
    if error is None:
        session.returned(ticket)
    elif isinstance(error, _REFUSALS):
        session.failed(ticket, Failure.REFUSED, message_of(error))
    elif isinstance(error, Exception):
        session.failed(
            ticket, communication_failure(message_of(error)) or Failure.BROKEN, message_of(error)
        )
