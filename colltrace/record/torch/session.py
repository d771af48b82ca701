"""A recording of torch, and the switch by which every patch knows whether one is on."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from time import monotonic_ns
from types import FrameType
from typing import Any, Protocol, TypeVar

from colltrace.format.journal import Done, Failure, Kind
from colltrace.format.records import Error, Group, Signature
from colltrace.record.config import Config
from colltrace.record.recording import RankInfo, Recording
from colltrace.record.sink import slots_of
from colltrace.record.stacks import Places, places_from
from colltrace.record.torch.context import Origin, Scope, thread
from colltrace.record.torch.device import DeviceProgress
from colltrace.record.torch.groups import Groups, counter_of
from colltrace.record.torch.tickets import BARRIER, QUEUED, RECORDED, SHIFT
from colltrace.record.torch.timing import DeviceTimer
from colltrace.record.warning import warn_once
from colltrace.record.writer import NO_COUNTER, MakeRoom, SlotWriter

T = TypeVar("T")
_MAX_MESSAGE_LENGTH = 2000
# Plain numbers, since an enum's members are slow to look up and to add.
_DONE, _OBSERVED, _UPPER_BOUND, _ENQUEUED = map(
    int, (Kind.DONE, Done.OBSERVED, Done.UPPER_BOUND, Done.ENQUEUED)
)


class Kernels(Protocol):
    """What the Python kernels and the native ones both offer. One serves one session."""

    def writer(self, make_room: MakeRoom, lock: Any, /) -> SlotWriter: ...

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def forget(self) -> None:
        """Have every call described anew."""

    def take(self) -> int:
        """The ticket of the call that this thread just made from Python, or 0."""

    def deposit(self, bin: int, ticket: int, /) -> None: ...

    def drain(self, bin: int, /) -> list[int]: ...

    def set_scope(self, token: int, /) -> None: ...

    def set_origin(self, token: int, /) -> None: ...

    def stack_key(self) -> Hashable: ...


class Session:
    def __init__(self, config: Config, source: RankInfo, kernels: Kernels, timed: bool) -> None:
        self.kernels = kernels
        self.recording = Recording(config, source, kernels.writer)
        self.journal, self.stacks = self.recording.journal, self.recording.stacks
        self.writer = self.journal.writer
        self.mark, self.take = self.writer.mark, kernels.take
        self.groups = Groups(kernels.forget)
        self.progress = DeviceProgress(self.writer, kernels.drain)
        self.timer = DeviceTimer(self.writer) if timed else None
        self.origin = Origin()
        self.backwards: list[Origin] = []
        self.handles: dict[int, Any] = {}  # by the id of their Work
        self.unawaited: dict[int, int] = {}  # functional collectives' tickets, by their storage
        self._refs = itertools.count(1)
        self._signatures: dict[Signature, int] = {}
        self.recording.chores += [self.progress.watch, self.make_space]
        self.journal.on_close = self._closed

    def stop(self) -> None:
        live.session = None
        self.kernels.stop()

    def _closed(self) -> None:
        """By a failure, or at the process's end. No other recording follows either."""
        if live.session is self:
            live.broken = True
            self.stop()

    def intern(self, signature: Signature, group: Group | None, places: Places) -> int:
        """The ref of a signature, given without its own, its group's and its stack's."""
        with self.journal.lock:
            self.make_space()
            if group:
                self.journal.define(group)
            stack = self.stacks.of_places(places)
            key = replace(signature, group=group.ref if group else 0, stack=stack)
            if key not in self._signatures:
                ref = next(self._refs)
                self.journal.define(replace(key, ref=ref))
                self._signatures[key] = ref
            return self._signatures[key]

    def make_space(self) -> None:
        with self.journal.lock:
            if self.journal.crowded:
                self.journal.retire_definitions()
                self._signatures = {}
                self.stacks.forget()
                self.kernels.forget()

    def issue(self, op: str, group: Group | None, counted: bool = True, **facts: Any) -> int:
        """Record a call that passes through no kernel, and return its ticket."""
        name, places = self.whereabouts(sys._getframe(1))
        ref = self.intern(Signature(0, op, thread=name, **facts), group, places)
        counter = counter_of(group, op, facts.get("peer")) if group and counted else NO_COUNTER
        return self.writer.issue(ref, counter) << SHIFT | RECORDED

    def whereabouts(self, frame: FrameType | None) -> tuple[str, Places]:
        """The thread and the stack to which a call is put down."""
        if thread.name is not None:
            return thread.name, places_from(frame)
        return self.thread_name(), places_from(frame) + self.origin.places

    def thread_name(self) -> str:
        name = self.origin.thread if thread.name is None else thread.name
        return "callback" if name is None else name

    def stack_here(self) -> int:
        return self.stacks.recall(sys._getframe(1), self.kernels.stack_key())[0]

    def origin_here(self) -> Origin:
        _, places = self.stacks.recall(sys._getframe(1), key := self.kernels.stack_key())
        return Origin(hash((key, thread.name)), places, thread.name)

    def set_origin(self, origin: Origin) -> None:
        self.origin = origin
        self.kernels.set_origin(origin.token)

    def set_scope(self, scope: Scope) -> Scope:
        """Returns the scope that it replaces."""
        outer, thread.scope = thread.scope, scope
        self.kernels.set_scope(hash(scope))
        return outer

    def bin(self, purpose: str) -> int:
        return hash((purpose, self.thread_name()))

    def returned(self, ticket: int, source: int = -1) -> None:
        """The host has waited for a call. NCCL's barrier alone waits for the device, too."""
        enqueued = ticket & (QUEUED | BARRIER) == QUEUED
        self.mark(_DONE, ticket >> SHIFT, source + 1, 0, _ENQUEUED if enqueued else _OBSERVED)
        if self.timer and enqueued:
            self.timer.finish(ticket)

    def settled(self, tickets: Iterable[int]) -> None:
        """C++ has waited for these calls, at some time before now."""
        for ticket in tickets:
            self.mark(_DONE, ticket >> SHIFT, 0, 0, _ENQUEUED if ticket & QUEUED else _UPPER_BOUND)
            if self.timer and ticket & QUEUED:
                self.timer.finish(ticket)

    def failed(self, ticket: int, failure: Failure, message: str) -> None:
        call, thread.failure = ticket >> SHIFT, message.partition("\n")[0]
        if failure == Failure.REFUSED:
            self.writer.give_back(call)
        self.mark(Kind.FAILED, call, 0, 0, failure)
        self.journal.append(slots_of(Error(monotonic_ns(), call, message[:_MAX_MESSAGE_LENGTH])))


class _Live:
    session: Session | None = None
    broken = False


live = _Live()


def attempt(action: Callable[..., T], /, *args: Any, **kwargs: Any) -> T | None:
    """Run the recorder's code, so that an error in it stops the recording and not the job."""
    try:
        return action(*args, **kwargs)
    except Exception as error:
        give_up(error)
        return None


def give_up(error: Exception) -> None:
    live.broken = True
    if session := live.session:
        session.journal.cut(error)
    else:
        warn_once(f"cannot record this job, which runs on: {type(error).__name__}: {error}")
