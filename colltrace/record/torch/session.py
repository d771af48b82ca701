"""A recording of torch, and the switch by which every patch knows whether one is on."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from time import monotonic_ns
from types import FrameType
from typing import Any, Protocol, TypeVar

from colltrace.format.journal import Done, Failure, Kind, Release
from colltrace.format.records import Error, Group, Signature
from colltrace.record import steps
from colltrace.record.config import Config
from colltrace.record.guard import is_the_jobs, with_headroom
from colltrace.record.handling import is_handling
from colltrace.record.recording import RankInfo, Recording
from colltrace.record.stacks import Places, places_from
from colltrace.record.subjects import SubjectSignatures
from colltrace.record.torch.context import Origin, Scope, thread
from colltrace.record.torch.device.markers import Markers, Point
from colltrace.record.torch.device.monitor import DeviceMonitor
from colltrace.record.torch.device.runtime import Runtime
from colltrace.record.torch.flags import (
    BARRIER,
    BLOCKING,
    CHECKED,
    FOLLOWED,
    INDEX_SHIFT,
    QUEUED,
    RECORDED,
    TIMED,
    index_of,
)
from colltrace.record.torch.groups import Groups, counter_of
from colltrace.record.warning import warn_once
from colltrace.record.writer import NO_COUNTER, MakeRoom, SlotWriter, SuccessorWriter

T = TypeVar("T")
_MAX_MESSAGE_LENGTH = 2000
_MAX_ORIGINS = 1 << 10
# Plain numbers, since an enum's members are slow to look up and to add.
_DONE, _OBSERVED, _ENQUEUED = int(Kind.DONE), int(Done.OBSERVED), int(Done.ENQUEUED)
_WAIT, _UPPER_BOUND = int(Kind.WAIT), int(Done.UPPER_BOUND)
_AFTER_CALL, _AFTER_WAIT = int(Point.AFTER_CALL), int(Point.AFTER_WAIT)


class Kernels(Protocol):
    """What the Python kernels and the native ones both offer. One serves one session."""

    @property
    def markers(self) -> Markers:
        """The markers that the kernels leave around queued calls."""

    def writer(self, make_room: MakeRoom, lock: Any, /) -> SlotWriter:
        """Make the writer that the kernels will use."""

    def start(self) -> None:
        """Begin to record calls."""

    def stop(self) -> None:
        """Pass calls on without recording them."""

    def forget(self) -> None:
        """Have every call described anew."""

    def take_issued(self) -> int:
        """The id of the call that this thread just made from Python, once; else 0."""

    def add_awaited(self, awaiter: int, call_id: int, /) -> None:
        """Note a call whose wait is seen later: of a scope, a backward pass or a side stream."""

    def take_awaited(self, awaiter: int, /) -> list[int]:
        """The ids that were noted for an awaiter since the last time."""

    def end_awaited(self, awaiter: int, /) -> None:
        """Take an awaiter's ids, and record them as `Session.waited_earlier` does."""

    def take_handle(self, work: Any, /) -> tuple[int, bool] | None:
        """The call id of a Work that the kernels follow alone, and if it is owed a wait; once."""

    def release_lost_handles(self) -> None:
        """Record those of such Works that have died before anybody waited for them."""

    def set_scope(self, token: int, /) -> None:
        """Tell the kernels the hash of this thread's scope."""

    def set_origin(self, token: int, /) -> None:
        """Tell the kernels for which origin torch's own threads work."""

    def stack_key(self, frame: FrameType | None = None, /) -> Hashable:
        """A cheap key for this thread's stack. The frames within `frame` need not count."""


class NativeKernels(Kernels, Protocol):
    """The native kernels, which can go on where the Python ones have stopped."""

    def writer(self, make_room: MakeRoom, lock: Any, /) -> SuccessorWriter:
        """Make the writer that the kernels will use."""

    def add_outputs(self, call_id: int, storages: tuple[int, ...], /) -> None:
        """Remember the functional collective that fills the storages at these addresses."""


class Values(Protocol):
    """What the kernels ask of the value checks, in a job that has them on."""

    def plan(self, call: Signature, group: Group) -> int:
        """Prepare to check the calls of a signature, and return CHECKED; or 0, to leave them."""

    def check_input(self, call_id: int, ref: int, tensors: Any, is_finite: bool) -> int:
        """Check a call that is about to be made, and return its id. `is_finite`: that is known."""

    def check_result(self, call_id: int) -> None:
        """Check a call that is done, or that this thread's stream has been put behind."""


class Session:
    """One rank's recording, with all that the kernels and patches share."""

    def __init__(
        self, config: Config, source: RankInfo, kernels: Kernels, runtime: Runtime | None
    ) -> None:
        self.kernels, self.markers = kernels, kernels.markers
        self.recording = Recording(config, source, kernels.writer)
        self.journal, self.stacks = self.recording.journal, self.recording.stacks
        self.writer = self.journal.writer
        self.mark = self.writer.mark
        self.groups = Groups(lambda: self.kernels.forget())
        self.monitor = DeviceMonitor(self.recording, self.markers, runtime)
        self.values: Values | None = None
        self.origin = Origin()
        self.backwards: list[Origin] = []  # the passes under way, on any thread
        self.blocking: dict[int, int] = {}  # blocking calls' ids, by the id of their Work
        self.handles: dict[int, Any] = {}  # by the id of their Work
        self.lost_handles: deque[Any] = deque()  # those whose Work has died
        # Functional collectives' ids and all the storages that they fill, by each of those.
        self.unawaited: dict[int, tuple[int, tuple[int, ...]]] = {}
        self.subjects: dict[int, SubjectSignatures] = {}  # by the ref of a site's signature
        self.interned: dict[Hashable, Any] = {}  # what patches build from refs, forgotten with them
        # Set while a native build waits to be taken up. A patch calls it with its caller's frame.
        self.takeover: Callable[[FrameType | None], None] | None = None
        self._origins: dict[Hashable, Origin] = {}  # by the keys of their stack and thread
        self._refs = itertools.count(1)
        self._signatures: dict[Signature, int] = {}
        self.recording.tasks += [self.make_space, self.release_lost_handles]
        self.recording.before_close += [self.release_lost_handles, self.monitor.finish]
        steps.listeners.append(self.monitor.begin_step)
        self.journal.on_close = self._closed

    def stop(self) -> None:
        """Record no further call. It takes no lock, so a forked child may call it."""
        live.session = None
        self.kernels.stop()
        self.monitor.stop()
        if self.monitor.begin_step in steps.listeners:
            steps.listeners.remove(self.monitor.begin_step)

    def replace_kernels(self, kernels: NativeKernels) -> None:
        """Go on with the native kernels. No call may be under way."""
        self.journal.replace_writer(kernels.writer)
        self.writer, self.mark = self.journal.writer, self.journal.writer.mark
        self.monitor.replace_markers(kernels.markers)
        self.kernels, self.markers = kernels, kernels.markers
        self.set_origin(self.origin)
        for call_id, storages in sorted(set(self.unawaited.values())):
            kernels.add_outputs(call_id, storages)

    def _closed(self) -> None:
        """Stop for good: the journal was closed by a failure, or at the process's end."""
        if live.session is self:
            live.broken = True
            self.stop()

    def intern(
        self, signature: Signature, group: Group | None, places: Places, replay: Places = ()
    ) -> int:
        """The ref of a signature, given without its own, its group's and its stack's."""
        with self.journal.lock:
            self.make_space()
            group_ref = 0
            if group:
                self.journal.define(group)
                group_ref = group.ref
            key = replace(signature, group=group_ref, stack=self.stacks.of_places(places, replay))
            if key not in self._signatures:
                ref = next(self._refs)
                self.journal.define(replace(key, ref=ref))
                self._signatures[key] = ref
            return self._signatures[key]

    @property
    def signature_count(self) -> int:
        """How many signatures are defined."""
        return len(self._signatures)

    def with_subject(self, ref: int, frame: FrameType | None) -> int:
        """The ref of a site's signature with the subject of the call that a frame makes."""
        subjects = self.subjects.get(ref)
        if subjects is None:
            return ref
        return subjects.ref_for(frame) or ref

    def make_space(self) -> None:
        """Forget all definitions, if there are too many to repeat in each segment."""
        with self.journal.lock:
            if self.journal.crowded:
                self.journal.retire_definitions()
                self._signatures, self.subjects, self.interned = {}, {}, {}
                self.stacks.forget()
                self.kernels.forget()

    def issue(self, op: str, group: Group | None, counted: bool = True, **facts: Any) -> int:
        """Record a call that passes through no kernel, and return its id."""
        name, places = self.thread_and_stack(sys._getframe())
        signature = Signature(0, op, thread=name, **{"in_handler": is_handling(), **facts})
        ref = self.intern(signature, group, places)
        counter = NO_COUNTER
        if group and counted:
            counter = counter_of(group, op, facts.get("peer"))
        if signature.in_handler:
            self.note_handling()
        return self.writer.issue(ref, counter) << INDEX_SHIFT | RECORDED

    def note_handling(self) -> None:
        """Record the exception that this thread is handling, before a call."""
        self.recording.handled.note(self.thread_name())

    def thread_and_stack(self, frame: FrameType | None) -> tuple[str, Places]:
        """The thread and the stack to which a call is put down."""
        if thread.name is not None:
            return thread.name, places_from(frame)
        return self.thread_name(), places_from(frame) + self.origin.places

    def thread_name(self) -> str:
        """The name of this thread, or of the one for which it works."""
        if thread.name is not None:
            return thread.name
        if self.origin.thread is not None:
            return self.origin.thread
        return "callback"

    def stack_of(self, frame: FrameType) -> int:
        """The ref of this thread's stack, from the frame of a patch."""
        return self.stacks.recall(frame, self.kernels.stack_key(frame))[0]

    def origin_here(self) -> Origin:
        """This thread and its stack, as the origin of what torch's own threads do next."""
        key = self.kernels.stack_key(), thread.name
        origin = self._origins.get(key)
        if origin is None:
            if len(self._origins) > _MAX_ORIGINS:
                self._origins = {}
            places = places_from(sys._getframe())
            origin = self._origins[key] = Origin(hash(key), places, thread.name)
        return origin

    def set_origin(self, origin: Origin) -> None:
        """Put the calls of torch's own threads down to an origin."""
        self.origin = origin
        self.kernels.set_origin(origin.token)

    def set_scope(self, scope: Scope) -> None:
        """Put this thread's calls in a scope."""
        thread.scope = scope
        self.kernels.set_scope(hash(scope))

    def awaiter(self, purpose: str) -> int:
        """The key of this thread's "scope", or of its backward pass's "gradients"."""
        name = thread.name
        if name is None:
            name = self.thread_name()
        return hash((purpose, name)) or 1

    def begin_wait(self, call_id: int, frame: FrameType) -> None:
        """Record that this thread starts to wait for an asynchronous call."""
        self.mark(_WAIT, call_id >> INDEX_SHIFT, 0, self.stack_of(frame))
        if call_id & TIMED:
            self.markers.leave(Point.BEFORE_WAIT, call_id)

    def returned(self, call_id: int, source: int = -1) -> None:
        """Record that the host goes on. Of queued calls, only a barrier waits for the device."""
        is_only_enqueued = call_id & (QUEUED | BARRIER) == QUEUED
        done = _ENQUEUED if is_only_enqueued else _OBSERVED
        self.mark(_DONE, call_id >> INDEX_SHIFT, source + 1, 0, done)
        if call_id & CHECKED and self.values:
            self.values.check_result(call_id)

    def waited(self, call_id: int, source: int = -1) -> None:
        """Record the end of a wait, which puts the caller's stream behind the call."""
        self.returned(call_id, source)
        if call_id & FOLLOWED:
            self.markers.leave(_AFTER_CALL if call_id & BLOCKING else _AFTER_WAIT, call_id)

    def waited_earlier(self, call_ids: Iterable[int]) -> None:
        """Record that C++ has waited for these calls, at some time before now."""
        for call_id in call_ids:
            if call_id & QUEUED:
                self.waited(call_id)
            else:
                self.mark(_DONE, call_id >> INDEX_SHIFT, 0, 0, _UPPER_BOUND)
                if call_id & CHECKED and self.values:
                    self.values.check_result(call_id)

    def failed(self, call_id: int, failure: Failure, message: str) -> None:
        """Record that a call ended in an error."""
        index = index_of(call_id)
        thread.failure = message.partition("\n")[0]
        if failure == Failure.REFUSED:
            self.writer.give_back(index)
        if call_id & FOLLOWED:
            self.markers.leave(Point.WITHDRAWN, call_id)
        self.mark(Kind.FAILED, index, 0, 0, failure)
        self.journal.note(Error(monotonic_ns(), index, message[:_MAX_MESSAGE_LENGTH]))

    def withdraw(self, call_id: int) -> None:
        """Record that a call was written down, and then not made."""
        self.writer.give_back(index_of(call_id))
        if call_id & FOLLOWED:
            self.markers.leave(Point.WITHDRAWN, call_id)
        self.mark(Kind.FAILED, index_of(call_id), 0, 0, Failure.WITHDRAWN)

    def release_lost_handles(self) -> None:
        """Forget the handles whose Work has died, and record those that nobody had waited for."""
        with self.journal.lock:
            self.kernels.release_lost_handles()
            while self.lost_handles:
                handle: Any = self.lost_handles.popleft()
                key = handle.key
                if handle.is_owed:
                    handle.mark(Kind.RELEASE, detail=Release.DROPPED)
                if self.handles.get(key) is handle:
                    self.handles.pop(key)


class _Live:
    """The process's recording of torch."""

    session: Session | None = None
    broken = False  # a recording has ended or failed, and no other may follow


live = _Live()


def attempt(action: Callable[..., T], /, *args: Any, **kwargs: Any) -> T | None:
    """Run the recorder's code, so that an error in it stops the recording and not the job.

    What a signal handler of the job raises meanwhile passes through.
    """
    try:
        return with_headroom(action, *args, **kwargs)
    except Exception as error:
        # Only attributes are read here, since the stack may have no room for one more call.
        inner = error.__traceback__.tb_next  # type: ignore[union-attr]
        action_began = inner is not None and inner.tb_next is not None
        if error.__class__ is RecursionError and not action_began:
            raise  # the job has reached its limit
        if with_headroom(is_the_jobs, error):
            raise
        with_headroom(give_up, error)
        return None


def attempt_shallow(action: Callable[..., T], /, *args: Any) -> T | None:
    """`attempt`, for code that runs in every call or step and is only a few frames deep.

    It saves asking for headroom, which costs as much as such code. Where that is lacking, the
    action must not have recorded anything that it would record again.
    """
    try:
        return action(*args)
    except RecursionError:
        pass
    except Exception as error:
        if with_headroom(is_the_jobs, error):
            raise
        with_headroom(give_up, error)
        return None
    return attempt(action, *args)


def give_up(error: Exception) -> None:
    """Stop recording for good, because of an error of the recorder's."""
    live.broken = True
    if session := live.session:
        session.journal.cut(error)
    else:
        warn_once(f"cannot record this job, which runs on: {type(error).__name__}: {error}")
