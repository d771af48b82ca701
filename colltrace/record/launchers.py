"""What torchrun and torch.multiprocessing see of their ranks' ends, which a killed rank cannot say.

A launcher writes only when a rank ends with a signal or with a status other than 0.
"""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic_ns, time
from typing import Any

from colltrace.format.exits import exit_path, signal_name
from colltrace.format.lines import to_line
from colltrace.format.paths import PROCESSES
from colltrace.format.records import Reaped
from colltrace.record import early, environment, identity
from colltrace.record.config import Config, read_config
from colltrace.record.exit_hooks import note_fatal
from colltrace.record.guard import ignoring

_ATTRIBUTE = "_colltrace_ranks"
_FILE_TIME_SLACK_S = 0.02  # file times come from a coarser clock


@dataclass
class _Child:
    """A rank, as its launcher knows it."""

    starts: list[identity.ProcessStart]
    status: Callable[[], int | None]  # None while it runs; negative for a signal
    environ: Mapping[str, str]  # empty if the launcher did not give it its rank


class _Ranks:
    """The ranks of one launch whose ends are not yet recorded."""

    def __init__(self, children: list[_Child], started_s: float) -> None:
        self._children, self._started_s = children, started_s
        self._oom_kills = environment.oom_kills()
        self._is_stopping = False
        early.spawn.has_started_ranks = True

    def record_ends(self) -> None:
        """Record the ranks that have ended since the last time."""
        running = []
        for child in self._children:
            status = child.status()
            if status is None:
                running.append(child)
            elif status != 0:
                self._record(child, status)
        self._children = running

    def begin_stopping(self) -> None:
        """Record the ranks that ended by themselves, before the launcher stops the others."""
        self.record_ends()
        self._is_stopping = True

    def _record(self, child: _Child, status: int) -> None:
        """Write how one rank ended."""
        config = read_config()
        if config is None or not child.starts:
            return
        how: dict[str, Any] = {"code": status}
        if status < 0:
            how = {"signal": signal_name(-status)}
        oom_kills = environment.oom_kills() - self._oom_kills
        reaped = Reaped(monotonic_ns(), by_launcher=self._is_stopping, oom_kills=oom_kills, **how)
        given = early.given_rank(child.environ)
        if given and not self._has_trace(config, given.rank):
            _write_in_place_of(config, child, given, reaped)
        if (config.folder / PROCESSES).is_dir():  # otherwise its children were no ranks
            _write_reaped(config, child, reaped)

    def _has_trace(self, config: Config, rank: int) -> bool:
        """Whether a process has taken a name for this rank since the launch."""
        for path in (config.folder / PROCESSES).glob(f"*-r{rank}"):
            if path.stat().st_mtime > self._started_s - _FILE_TIME_SLACK_S:
                return True
        return False


def _write_reaped(config: Config, child: _Child, reaped: Reaped) -> None:
    """Write a rank's file in `exits`."""
    path = exit_path(config.folder, environment.clock_id(), child.starts[0].id)
    path.parent.mkdir(config.folder_mode, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, config.file_mode), "wb") as file:
        file.write(to_line(reaped) + b"\n")


def _write_in_place_of(
    config: Config, child: _Child, given: early.GivenRank, reaped: Reaped
) -> None:
    """Write the trace of a rank that ended without one, so that this attempt is not passed over."""
    fields = identity.origin_fields(child.starts, environ=child.environ) | given._asdict()
    fields |= {"pid": child.starts[0].pid, "capture": "launcher"}
    end: dict[str, Any] = {"how": "exit", "code": reaped.code}
    if reaped.signal:
        end = {"how": "signal", "name": reaped.signal}
    early.write_uninitialized(config, identity.job_id(environ=child.environ), fields, end)


def _around(
    owner: Any,
    name: str,
    before: Callable[..., object] | None = None,
    after: Callable[..., object] | None = None,
) -> None:
    """Run actions around a method, each with the method's first argument, if it has one."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        _attempt(before, args)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            _hide_frame(error)
            raise
        finally:
            _attempt(after, args)

    setattr(owner, name, wrapper)


def _attempt(action: Callable[..., object] | None, args: tuple[Any, ...]) -> None:
    """Run an action whose failure must not disturb the launcher."""
    if action:
        with ignoring(Exception):
            action(*args[:1])


def _hide_frame(error: BaseException) -> None:
    """Take the frame that has caught an exception out of its traceback."""
    if error.__traceback__:
        error.__traceback__ = error.__traceback__.tb_next


def watch_torchrun() -> None:
    """Patch the class by which torchrun runs its ranks."""
    context = sys.modules["torch.distributed.elastic.multiprocessing.api"].SubprocessContext
    _around(context, "_start", _note_start_time, _note_subprocesses)
    _around(context, "_close", _begin_stopping, _record_ends)


def _note_start_time(context: Any) -> None:
    """Note when torchrun begins to start ranks."""
    context._colltrace_started_s = time()


def _note_subprocesses(context: Any) -> None:
    """Note the ranks that torchrun has started."""
    children = []
    for local_rank, handler in context.subprocess_handlers.items():
        given = context.envs[local_rank]
        environ = {**os.environ, **given} if "RANK" in given else {}
        children.append(_Child(identity.ancestry(handler.proc.pid), handler.proc.poll, environ))
    setattr(context, _ATTRIBUTE, _Ranks(children, context._colltrace_started_s))


def _begin_stopping(context: Any) -> None:
    """Note that a launcher is about to stop its ranks."""
    getattr(context, _ATTRIBUTE).begin_stopping()


def _record_ends(context: Any) -> None:
    """Record the ends of a launcher's ranks."""
    getattr(context, _ATTRIBUTE).record_ends()


def watch_spawn() -> None:
    """Patch torch.multiprocessing.spawn, in the launcher and in its ranks."""
    module: Any = sys.modules["torch.multiprocessing.spawn"]
    _around(module.ProcessContext, "__init__", after=_note_processes)
    _around(module.ProcessContext, "join", after=_record_ends)
    module._wrap = _watching_rank(module._wrap)


def _note_processes(context: Any) -> None:
    """Note the ranks that torch.multiprocessing has started."""
    children = []
    for process in context.processes:
        children.append(_Child(identity.ancestry(process.pid), process._popen.poll, {}))
    ranks = _Ranks(children, time())
    setattr(context, _ATTRIBUTE, ranks)
    for process in context.processes:
        _around(process._popen, "terminate", before=ranks.begin_stopping)


def _watching_rank(original: Callable[..., Any]) -> Callable[..., Any]:
    """A version of the function that runs a spawned rank, which catches what the rank raises."""

    @functools.wraps(original)
    def run_rank(function: Callable[..., Any], index: int, *rest: Any) -> Any:
        early.spawn.index, early.spawn.has_started_ranks = index, False
        module = sys.modules.get(getattr(function, "__module__", "__main__"))
        early.spawn.file = str(getattr(module, "__file__", ""))

        def watched(*args: Any) -> None:
            try:
                function(*args)
            except (Exception, KeyboardInterrupt) as error:
                note_fatal(error)
                _hide_frame(error)
                raise

        return original(watched, index, *rest)

    return run_rank
