"""The making and destroying of groups. The first initialization starts the recording."""

import operator
import os
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import torch
from torch.distributed import ProcessGroup
from torch.distributed import distributed_c10d as c10d

from colltrace.format.journal import Failure
from colltrace.format.ranks import to_ranges
from colltrace.format.records import Group
from colltrace.record.config import is_on, read_config
from colltrace.record.guard import ignoring
from colltrace.record.identity import job_id
from colltrace.record.meeting import meet
from colltrace.record.recording import RankInfo
from colltrace.record.torch import native
from colltrace.record.torch.choice import PathKeeper, choose_path
from colltrace.record.torch.context import thread
from colltrace.record.torch.device.monitor import load_runtime
from colltrace.record.torch.failures import communication_failure, is_about_the_call
from colltrace.record.torch.patching import Observation, observe
from colltrace.record.torch.plugin_calls import relay_into
from colltrace.record.torch.session import Session, live
from colltrace.record.warning import message_of

_RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
)
_REFUSALS = (ValueError, TypeError, AssertionError)
_STORE_POSITION = 4  # among the arguments of _new_process_group_helper
_SHRINK_ABORT = 1  # the flag with which shrink_group ends the calls under way


class _Initialization(NamedTuple):
    """An `init_process_group` that has been recorded, and has not returned."""

    session: Session
    call_id: int
    group: Group


def install() -> None:
    """Patch the functions that make and destroy groups."""
    observe(c10d, "init_process_group", _init, always=True)
    observe(c10d, "_new_process_group_helper", _group_helper)
    observe(c10d, "_new_group_with_tag", _new_group)
    observe(c10d, "destroy_process_group", _destroy)
    newer = {"split_group": _split_group, "shrink_group": _shrink, "_abort_process_group": _abort}
    for name, observer in newer.items():
        if hasattr(c10d, name):
            observe(c10d, name, observer)  # type: ignore[arg-type]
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
    runtime = load_runtime()
    choice = choose_path()
    kernels = choice.kernels(runtime)
    job, versions = job_id(rendezvous), _versions()
    source = RankInfo(
        "torch", choice.capture, job, rank, world_size, versions, rendezvous, choice.reason
    )
    live.session = session = Session(config, source, kernels, runtime)
    relay_into(session.recording)
    kernels.start()
    if choice.module:
        native.register(choice.module)
    PathKeeper(session, choice, runtime).start()
    return session


def _leave_to_parent() -> None:
    """Drop the parent's session in a forked child, which may start one of its own."""
    live.broken = False
    if session := live.session:
        session.stop()
        session.recording.abandon()


def _versions() -> dict[str, str]:
    """The versions of torch and of the GPU libraries that it was built with."""
    versions = {"torch": torch.__version__, "cuda": torch.version.cuda, "hip": torch.version.hip}
    if c10d.is_nccl_available():
        with ignoring(Exception):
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
    """Observe `init_process_group`. It can hang, so recording starts before it if it can."""
    if c10d.is_initialized():
        yield from _init_again(session)
        return
    backends, rendezvous = str(backend or "").lower(), str(init_method or "")
    if backends == "fake":  # one process that plays a part of a job
        return
    begun = None
    expected = _expected_place(rank, world_size, rendezvous)
    if expected:
        begun = _begin_init(*expected, rendezvous, backends)
    _, error = yield
    if error is None:
        actual = c10d.get_rank(), c10d.get_world_size()
        if actual != expected:
            begun = _begin_init(*actual, rendezvous, backends)
    if begun is None:
        return
    _conclude(begun.session, begun.call_id, error)
    if c10d.is_initialized():
        begun.session.groups.adopt(c10d._world.default_pg, begun.group, c10d.get_backend_config())
        meet(begun.session.recording, c10d._get_default_store())
        begun.session.recording.look_at_libraries()
        if is_on("COLLTRACE_VALUES"):
            from colltrace.record.torch.values import hooks  # no other job pays for the import

            hooks.start(begun.session, c10d._get_default_store())


def _group_helper(session: Session, *args: Any, **_: Any) -> Observation:
    """Observe the making of the default group, which is when torch has just reached its store."""
    if not c10d.is_initialized() and len(args) > _STORE_POSITION:
        meet(session.recording, args[_STORE_POSITION])
    yield


def _init_again(session: Session | None) -> Observation:
    """Observe a second initialization, which torch is about to refuse."""
    _, error = yield
    if session:
        default = session.groups.find(c10d._world.default_pg)
        call_id = session.issue("init", default, False, api="init_process_group", in_handler=False)
        _conclude(session, call_id, error)


def _begin_init(rank: int, size: int, rendezvous: str, backends: str) -> _Initialization | None:
    """Start to record as this rank, with the initialization as the first call."""
    session = _start(rank, size, rendezvous)
    if session is None:
        return None
    group = session.groups.plan_default(size, backends)
    return _Initialization(session, session.issue("init", group, api="init_process_group"), group)


def _expected_place(rank: Any, world_size: Any, rendezvous: str) -> tuple[int, int] | None:
    """The rank and world size that an initialization is about to have, if they can be told."""
    with ignoring(ValueError, TypeError):
        query = dict(parse_qsl(urlsplit(rendezvous).query))
        for rank_name, size_name in _RANK_VARIABLES:
            own, size = rank, world_size
            if own == -1:
                own = query.get("rank", os.environ.get(rank_name))
            if size == -1:
                size = query.get("world_size", os.environ.get(size_name))
            if own is None or size is None:
                continue
            if 0 <= int(own) < int(size):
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
    """Observe `new_group`: a call on the default group, unless only its members make it."""
    groups = session.groups
    default = groups.find(c10d._world.default_pg)
    members = _members(ranks, len(default.ranks)) if default else []
    if default and members and use_local_synchronization:
        if c10d.get_rank() not in members:
            return
        if options.get("sort_ranks", True):
            members.sort()
        backends = str(backend or default.backend)
        planned = groups.plan_local(groups.original_ranks(members), group_desc, backends)
        yield from _make_locally(session, planned, "new_group")
        return
    listed = to_ranges(groups.original_ranks(sorted(members))) or None
    call_id = session.issue("new_group", default, api="new_group", members=listed)
    pg, error = yield
    _conclude(session, call_id, error)
    if isinstance(pg, ProcessGroup):
        groups.find(pg)


def _make_locally(session: Session, planned: Group, api: str) -> Observation:
    """Observe the making of a group by its members alone, as the first call on that group."""
    call_id = session.issue("new_group", planned, api=api, members=to_ranges(sorted(planned.ranks)))
    pg, error = yield
    _conclude(session, call_id, error)
    if isinstance(pg, ProcessGroup):
        session.groups.adopt(pg, planned, c10d.get_backend_config(pg))


def _members(ranks: Any, world_size: int) -> list[int]:
    """The ranks that a caller lists.

    Empty for what torch will refuse, and for an iterator, which can be read only once.
    """
    if ranks is None:
        return list(range(world_size))
    with ignoring(TypeError):
        members = list(map(operator.index, ranks)) if len(ranks) else []
        if all(0 <= rank < world_size for rank in members):
            return members
    return []


def _split_group(session: Session, parent_pg: Any = None, *_: Any, **__: Any) -> Observation:
    """Observe `split_group`, a call on the parent group."""
    parent = session.groups.find(parent_pg or c10d._world.default_pg)
    call_id = session.issue("split_group", parent, api="split_group")
    _conclude(session, call_id, (yield).error)


def _shrink(
    session: Session,
    ranks_to_exclude: Any,
    group: Any = None,
    shrink_flags: Any = 0,
    *_: Any,
    **__: Any,
) -> Observation:
    """Observe `shrink_group`, by which the ranks that remain replace a group with a smaller one."""
    default = c10d._world.default_pg
    pg = default if group is None else group
    parent = session.groups.find(pg) if isinstance(pg, ProcessGroup) else None
    if parent is None:
        return
    excluded = set(_members(ranks_to_exclude, len(parent.ranks)))
    if not excluded or pg.rank() in excluded:
        return  # torch refuses it
    survivors = [rank for place, rank in enumerate(parent.ranks) if place not in excluded]
    planned = session.groups.plan_local(survivors, f"{parent.name}:shrunk", parent.backend)
    if shrink_flags == _SHRINK_ABORT:
        session.monitor.note_abort(pg)
    try:
        thread.is_shrinking = True
        yield from _make_locally(session, planned, "shrink_group")
    finally:
        thread.is_shrinking = False
    if c10d._world.default_pg is not default:
        session.groups.note_shrunk_default(planned)


def _abort(session: Session, group: Any = None) -> Observation:
    """Observe `_abort_process_group`, after which a call's end says nothing of its success."""
    is_default = group is c10d._world.default_pg
    session.monitor.note_abort(None if is_default else group)
    yield


def _destroy(session: Session, group: Any = None) -> Observation:
    """Observe `destroy_process_group`, which waits for the group's calls and so can hang."""
    default = c10d._world.default_pg
    pg = default if group is None else group
    if thread.is_shrinking:
        return
    if pg is not None and not isinstance(pg, ProcessGroup):
        return  # a non-member's stand-in, which torch passes over
    op = "finalize" if pg is default else "destroy"
    call_id = session.issue(op, session.groups.find(pg), api="destroy_process_group")
    _conclude(session, call_id, (yield).error)


def _conclude(session: Session, call_id: int, error: BaseException | None) -> None:
    """Record how the making or destroying of a group ended."""
    session.kernels.forget()
    if error is None:
        session.returned(call_id)
        return
    if not is_about_the_call(error):
        return  # a signal broke in, and nothing tells how far torch had come
    message = message_of(error)
    if isinstance(error, _REFUSALS):
        session.failed(call_id, Failure.REFUSED, message)
    else:
        session.failed(call_id, communication_failure(message) or Failure.BROKEN, message)
