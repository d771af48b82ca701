"""The Python kernels. Each records its operator's call, and passes it on to the backend.

csrc/kernels.cpp does the same without the GIL.
"""

import sys
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from types import FrameType
from typing import Any

import torch
from torch.distributed import Work

from colltrace.format.layouts import flatten
from colltrace.record.stacks import Places, stack_key
from colltrace.record.torch import functional
from colltrace.record.torch.device.markers import PythonMarkers
from colltrace.record.torch.device.runtime import Runtime
from colltrace.record.torch.flags import (
    CAPTURED,
    CHECKED,
    COALESCED,
    FOLLOWED,
    FROM_PYTHON,
    FUNCTIONAL,
    IN_HANDLER,
    INDEX_SHIFT,
    MAX_FORMS,
    MAX_SHAPES,
    MAX_SIZE,
    USES_EVENTS,
    USES_FUTURE,
    Site,
)
from colltrace.record.torch.keys import Caller, Key, KeyMaker
from colltrace.record.torch.operators import (
    by_name,
    operator_of,
    schemas,
    size_facts,
)
from colltrace.record.torch.session import Session, attempt, attempt_shallow, live
from colltrace.record.torch.sites import describe, report_failure
from colltrace.record.writer import PythonWriter

_MAX_SITES = _MAX_AWAITED = 1 << 12
_KEY = torch._C.DispatchKey
_LATER_KEYS = torch._C._dispatch_keyset_full_after(_KEY.BackendSelect)
_plain_tensors = torch._C.DisableTorchFunction
_UNRECORDED = Site(), 0
_USES_MARKERS, _NEEDS_FOLLOW_UP = USES_EVENTS | USES_FUTURE, FOLLOWED | FUNCTIONAL
_NO_NUMBERS: Sequence[int] = ()
_libraries: list[Any] = []  # their kernels last as long as they do


class _Route:
    """What a call's dispatch keys say."""

    def __init__(self, keys: Any) -> None:
        self.later_keys = keys & _LATER_KEYS  # with which to pass it on
        self.is_real = not keys.has(_KEY.Meta)  # not traced with fake tensors
        self.is_on_cuda = keys.has(_KEY.CUDA)


_routes: dict[int, _Route] = {}  # by the keys' bits


class _Issued(threading.local):
    """The calls that this thread has just made."""

    from_python = 0  # the id of the last, until the method's patch takes it
    latest = 0  # the id of the last, whoever made it


class PythonKernels:
    """The state of the Python kernels in one session. `Kernels` describes the methods."""

    writer = PythonWriter

    def __init__(self, runtime: Runtime | None) -> None:
        self.markers = PythonMarkers(runtime)
        self.callers: dict[Hashable, Caller] = {}  # by the keys of their stacks
        self.sites: dict[Hashable, tuple[Site, Places]] = {}
        self.shapes: Counter[int] = Counter()  # how many sites each form has had, by its hash
        self.issued = _Issued()
        self._awaited: dict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_MAX_AWAITED))

    def start(self) -> None:
        """Register the kernels, which then stay for the life of the process."""
        if not _libraries:
            _register()

    def stop(self) -> None:
        """Do nothing: the kernels look for the session themselves."""

    def forget(self) -> None:
        """Have every call described anew."""
        self.callers, self.sites = {}, {}

    def add_caller(self, stack: Hashable, frame: FrameType | None) -> Caller:
        """The caller for a stack that has not been seen before."""
        if len(self.callers) > _MAX_SITES:
            self.forget()
        return self.callers.setdefault(stack, Caller(frame))

    def take_issued(self) -> int:
        """The id of the call that this thread just made from Python, once; else 0."""
        issued = self.issued
        call_id, issued.from_python = issued.from_python, 0
        return call_id

    def add_awaited(self, awaiter: int, call_id: int) -> None:
        """Note a call whose wait is seen later: of a scope, a backward pass or a side stream."""
        self._awaited[awaiter].append(call_id)

    def take_awaited(self, awaiter: int) -> list[int]:
        """The ids that were noted for an awaiter since the last time."""
        held = self._awaited[awaiter]
        return [held.popleft() for _ in range(len(held))]

    def end_awaited(self, awaiter: int) -> None:
        """Take an awaiter's ids, and record that C++ has waited for those calls."""
        if session := live.session:
            session.waited_earlier(self.take_awaited(awaiter))

    def take_handle(self, work: Any) -> None:
        """Give nothing: every Work has its handle in Python."""

    def release_lost_handles(self) -> None:
        """Do nothing, for the same reason."""

    def set_scope(self, token: int) -> None:
        """Do nothing: the kernels read the scope itself."""

    def set_origin(self, token: int) -> None:
        """Do nothing: the kernels read the origin itself."""

    def stack_key(self, frame: FrameType | None = None) -> Hashable:
        """A cheap key for this thread's stack."""
        return stack_key(frame or sys._getframe())


class _Operator:
    """The kernel of one c10d operator."""

    def __init__(self, name: str, schema: Any) -> None:
        self._name = name
        self._redispatch = getattr(torch.ops.c10d, name).default._handle.redispatch_boxed
        self._key = KeyMaker(schema).key

    def kernel(self, keys: Any, *args: Any) -> Any:
        """Record a call, make it, and note what follows from it."""
        route = _routes.get(keys.raw_repr()) or _new_route(keys)
        session = live.session
        if session is None or not route.is_real:
            return self._redispatch(route.later_keys, *args)
        kernels: Any = session.kernels
        frame, before = sys._getframe().f_back, kernels.issued.latest
        try:
            site, call_id = (
                attempt_shallow(self._record, session, route, args, frame) or _UNRECORDED
            )
            if call_id & _USES_MARKERS:
                call_id = attempt(_begin_following, kernels, call_id, site.counter) or 0
        except BaseException:
            if kernels.issued.latest != before:  # a signal handler raised, and the call is off
                attempt(session.withdraw, kernels.issued.latest)
            raise
        try:
            result = self._redispatch(route.later_keys, *args)
        except Exception as error:
            report_failure(call_id, error)
            raise
        if site.awaiter or call_id & _NEEDS_FOLLOW_UP:
            attempt_shallow(_follow_up, session, site, call_id, args, result)
        return result

    def _record(
        self, session: Session, route: _Route, args: Any, frame: FrameType | None
    ) -> tuple[Site, int]:
        """Write a call's record, and return its site and its id, or 0 if it is not recorded."""
        kernels: Any = session.kernels
        stack = stack_key(frame)
        caller = kernels.callers.get(stack) or kernels.add_caller(stack, frame)
        key = self._key(session, route, caller, args, frame)
        known, numbers = kernels.sites.get(key), _NO_NUMBERS
        if known is None:
            known, numbers = self._find_by_form(kernels, key, args, frame)
        site = known[0]
        if not site.signature:
            return _UNRECORDED
        if site.flags & IN_HANDLER:
            session.note_handling()
        issued, signature = kernels.issued, site.signature
        if site.has_subject:
            signature = session.with_subject(signature, frame)
        call_id = session.writer.issue(signature, site.counter, numbers) << INDEX_SHIFT | site.flags
        if call_id & CHECKED and session.values:
            tensors = args[operator_of(self._name).input]
            call_id = session.values.check_input(call_id, site.signature, tensors, False)
        issued.latest = call_id
        if call_id & FROM_PYTHON:
            issued.from_python = call_id
        return site, call_id

    def _find_by_form(
        self, kernels: PythonKernels, key: Key, args: Any, frame: FrameType | None
    ) -> tuple[tuple[Site, Places], Sequence[int]]:
        """The site of a call with new sizes, and their numbers if its signature is shared."""
        with _plain_tensors():
            facts = size_facts(operator_of(self._name), by_name(self._name, args))
        layout, numbers = flatten(facts)
        form = key[:-1], layout, facts.get("dtype"), facts.get("out_dtype")
        if _admit_shape(kernels.shapes, hash(form)) or not _fit_slots(numbers):
            return self._learn(kernels, key, args, frame, False), ()
        return kernels.sites.get(form) or self._learn(kernels, form, args, frame, True), numbers

    def _learn(
        self, kernels: PythonKernels, key: Key, args: Any, frame: FrameType | None, shared: bool
    ) -> tuple[Site, Places]:
        """Describe a call that has not been seen before."""
        if len(kernels.sites) > _MAX_SITES:
            kernels.forget()
        sites = kernels.sites  # if it is forgotten meanwhile, so is this
        found = describe(self._name, args, frame, False, shared)
        if not found[0].flags & CAPTURED:
            sites[key] = found
        return found


def _admit_shape(shapes: Counter[int], form: int) -> bool:
    """Count a new site of a form. False if it has had enough, so that its sizes are numbers."""
    if len(shapes) > MAX_FORMS:
        shapes.clear()
    shapes[form] += 1
    return shapes[form] <= MAX_SHAPES


def _fit_slots(numbers: list[int]) -> bool:
    """Whether there are numbers, and none is negative or absurd, as in a refused call."""
    return bool(numbers) and min(numbers) >= 0 and max(numbers) < MAX_SIZE


def _begin_following(kernels: PythonKernels, call_id: int, counter: int) -> int:
    """Leave the marker before a queued call, and return the call's id with the flags for that."""
    issued = kernels.issued
    call_id = issued.latest = kernels.markers.before_call(call_id, counter)
    if call_id & FROM_PYTHON:
        issued.from_python = call_id
    return call_id


def _follow_up(session: Session, site: Site, call_id: int, args: Any, result: Any) -> None:
    """Tell those who will learn of a call's end that it has been made."""
    if call_id & (FOLLOWED | COALESCED) == FOLLOWED:
        session.markers.launched(call_id, _work_in(result))
    if site.awaiter:
        session.kernels.add_awaited(site.awaiter, call_id)
    if call_id & FUNCTIONAL:
        functional.note_tensors(session, call_id, args[0])


def _work_in(result: Any) -> Any:
    """The Work that an operator returns, alone or after its tensors. None if it gave none."""
    boxed = result[-1] if type(result) is tuple else result
    if boxed is None:
        return None
    return Work.unbox(boxed)


def _register() -> None:
    """Put a kernel on every operator, ahead of the backends' own."""
    c10d = torch.library.Library("c10d", "IMPL")
    waits = torch.library.Library("_c10d_functional", "IMPL")
    _libraries.extend((c10d, waits))
    for name, schema in schemas().items():
        c10d.impl(name, _Operator(name, schema).kernel, "BackendSelect", with_keyset=True)
    waits.impl("wait_tensor", _wait_tensor_kernel(), "BackendSelect", with_keyset=True)


def _new_route(keys: Any) -> _Route:
    """The route of dispatch keys that have not been seen before."""
    return _routes.setdefault(keys.raw_repr(), _Route(keys))


def _wait_tensor_kernel() -> Callable[..., Any]:
    """The kernel that records the wait for a functional collective."""
    redispatch = torch.ops._c10d_functional.wait_tensor.default._handle.redispatch_boxed

    def kernel(keys: Any, tensor: Any) -> Any:
        route = _routes.get(keys.raw_repr()) or _new_route(keys)
        session = live.session
        if session is None or not route.is_real:
            return redispatch(route.later_keys, tensor)
        call_id = attempt_shallow(functional.begin_wait_for, session, tensor, sys._getframe())
        if not call_id:
            return redispatch(route.later_keys, tensor)
        try:
            result = redispatch(route.later_keys, tensor)
        except Exception as error:
            attempt(functional.wait_failed, call_id, error)
            raise
        attempt_shallow(session.waited, call_id)
        if takeover := session.takeover:
            attempt(takeover, sys._getframe().f_back)
        return result

    return kernel
