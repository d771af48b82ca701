"""Loading the native build, putting its kernels in place, and the Python that they call."""

import ctypes
import importlib.util
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.distributed import ProcessGroup, Work

from colltrace.record.stacks import Places, is_own
from colltrace.record.torch import fsdp, functional, refusals, sites, work
from colltrace.record.torch.build import MODULE
from colltrace.record.torch.device.runtime import Runtime
from colltrace.record.torch.flags import Site
from colltrace.record.torch.operators import operator_of, position_of, schemas
from colltrace.record.torch.session import NativeKernels, attempt, give_up, live
from colltrace.record.variables import slot_of

registered: list[Any] = []  # the build whose kernels are in place, for the life of the process
_RUNTIME_FUNCTIONS = ("EventCreateWithFlags", "EventRecord", "StreamIsCapturing", "GetLastError")


class Callbacks:
    """All the Python that the native kernels call. What any of it raises is the job's own."""

    def describe(
        self, name: str, args: Sequence[Any], in_method: bool, shared: bool
    ) -> tuple[Site, Places]:
        """The site of a call that the kernel has not seen before."""
        frame = sys._getframe().f_back
        attempt(_tell_layers_apart, frame)
        return sites.describe(name, args, frame, in_method, shared)

    def describe_stack(self) -> tuple[int, Places]:
        """The ref and the places of a stack from which no wait has been seen."""
        session = live.session
        if session is None:
            return 0, ()
        frame, key = sys._getframe(), session.kernels.stack_key()
        return attempt(session.stacks.recall, frame, key) or (0, ())

    def with_subject(self, ref: int) -> int:
        """The ref of a site's signature with the subject of this thread's call."""
        session = live.session
        if session is None:
            return ref
        return attempt(session.with_subject, ref, sys._getframe().f_back) or ref

    def check_input(self, call_id: int, ref: int, tensors: Any, is_finite: bool) -> int:
        """Have the values of a call's input checked, and return its id."""
        session = live.session
        if session is None or session.values is None:
            return call_id
        return session.values.check_input(call_id, ref, tensors, is_finite)

    def check_result(self, call_id: int) -> None:
        """Have the values of a call's result checked."""
        session = live.session
        if session and session.values:
            session.values.check_result(call_id)

    def note_handling(self) -> None:
        """Record the exception that this thread is handling."""
        if session := live.session:
            attempt(session.note_handling)

    def call_failed(self, call_id: int, message: str) -> None:
        """Record the error that a backend raised as a call was made."""
        sites.report_failure(call_id, RuntimeError(message))

    def follow(self, its_work: Any, call_id: int, pg: Any) -> None:
        """Tie a call that is not a plain blocking one to its batch or its Work."""
        if session := live.session:
            attempt(work.follow, session, its_work, call_id, pg)

    def method_raised(self, error: BaseException, method: Any, pg: Any) -> None:
        """Record a call that ended before it reached a kernel."""
        if session := live.session:
            attempt(refusals.method_raised, session, method.__name__, pg, error)

    def wait_raised(self, error: BaseException, call_id: int) -> None:
        """Record a blocking call whose wait ended in an exception."""
        if session := live.session:
            attempt(work.wait_raised, session, call_id, error)

    def handle_wait_raised(self, error: BaseException, its_work: Any) -> None:
        """Record an asynchronous call whose wait ended in an exception."""
        if handle := work.handle_of(its_work):
            attempt(handle.wait_raised, its_work, error)

    def tensor_wait_raised(self, call_id: int, message: str) -> None:
        """Record a `wait_tensor` that ended in an error."""
        attempt(functional.wait_failed, call_id, RuntimeError(message))

    def give_up(self, message: str) -> None:
        """Stop recording, because of an error in the native code."""
        give_up(RuntimeError(message))


def _tell_layers_apart(frame: FrameType | None) -> None:
    """Have the variable that holds a call's layer, if there is one, count as part of a stack."""
    if variable := fsdp.layer_variable(frame):
        _, code, name, _ = variable
        registered[0].add_layer_variable(code, name, slot_of(code, name))


@cache
def load(path: Path) -> Any:
    """The extension module in a file. Loading it changes nothing in torch."""
    spec: Any = importlib.util.spec_from_file_location(MODULE, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def kernels_of(module: Any, runtime: Runtime | None) -> NativeKernels:
    """The native kernels' state for one session."""
    kernels: NativeKernels = module.Kernels(Callbacks(), _addresses(runtime))
    return kernels


def register(module: Any) -> None:
    """Put a build's kernels and patches in place, unless they are."""
    if registered:
        return
    registered.append(module)
    operators = []
    for name, schema in schemas().items():
        positions = position_of("process_group", schema), position_of("reduce_op", schema)
        operators.append((name, *positions, _side("in", name), _side("out", name)))
    module.register_kernels(operators)
    if not work.OPERATORS_LACK_ASYNC_OP:
        _speed_up_patches(module)


def _side(side: str, name: str) -> tuple[int, int, bool]:
    """The fields of a `Side` in csrc/sizes.h, for an operator's "in" or "out" side."""
    operator = operator_of(name)
    tensors_at = operator.input if side == "in" else operator.output
    if tensors_at is None:
        return -1, -1, False
    splits_at = position_of(f"{side}put_split_sizes", schemas()[name])
    return tensors_at, splits_at, side in operator.per_member


def _addresses(runtime: Runtime | None) -> list[int]:
    """The functions that csrc/markers.h calls. The build links to no GPU library."""
    if runtime is None:
        return []
    library = "libtorch_hip.so" if torch.version.hip else "libtorch_cuda.so"
    torch_library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / library))
    functions = [runtime.function(name) for name in _RUNTIME_FUNCTIONS]
    functions.append(torch_library.aoti_torch_get_current_cuda_stream)
    return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]


def _speed_up_patches(module: Any) -> None:
    """Replace the Python patches on the way of a call and of its wait by native ones."""
    for name in refusals.METHODS:
        if patched := _own_patch(ProcessGroup, name):
            setattr(ProcessGroup, name, module.issuing(patched.__wrapped__))
    if patched := _own_patch(Work, "wait"):
        Work.wait = module.waiting(patched.__wrapped__, patched)


def _own_patch(cls: type, name: str) -> Any:
    """The recorder's patch of a method. None if the job has since put one of its own over it."""
    method = getattr(cls, name)
    if hasattr(method, "__code__") and is_own(method.__code__):
        return method
    return None
