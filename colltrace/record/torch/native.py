"""Choosing between the compiled kernels and the Python ones. Ranks never compile."""

import ctypes
import importlib.util
import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.distributed import ProcessGroup, Work

from colltrace.record.config import is_on
from colltrace.record.stacks import Places, is_own
from colltrace.record.torch import functional, refusals, sites, work
from colltrace.record.torch.build import MODULE, library_path
from colltrace.record.torch.device.runtime import Runtime
from colltrace.record.torch.flags import Site
from colltrace.record.torch.kernels import PythonKernels
from colltrace.record.torch.operators import position_of, schemas
from colltrace.record.torch.session import Kernels, attempt, give_up, live
from colltrace.record.warning import warn_once

_RUNTIME_FUNCTIONS = ("EventCreateWithFlags", "EventRecord", "StreamIsCapturing", "GetLastError")


class Callbacks:
    """All the Python that the native kernels call. What any of it raises is the job's own."""

    def describe(self, name: str, args: Sequence[Any], in_method: bool) -> tuple[Site, Places]:
        """The site of a call that the kernel has not seen before."""
        return sites.describe(name, args, sys._getframe().f_back, in_method)

    def with_subject(self, ref: int) -> int:
        """The ref of a site's signature with the subject of this thread's call."""
        session = live.session
        if session is None:
            return ref
        return attempt(session.with_subject, ref, sys._getframe().f_back) or ref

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

    def note_storages(self, call_id: int, storages: list[int]) -> None:
        """Remember the outputs of a functional collective."""
        attempt(functional.note_storages, call_id, storages)

    def begin_tensor_wait(self, storage: int) -> int:
        """Record a `wait_tensor`, and return the id of the call that it waits for, or 0."""
        return attempt(functional.begin_wait, storage) or 0

    def end_tensor_wait(self, call_id: int, message: str | None) -> None:
        """Record how a `wait_tensor` ended: with an error's message, or well."""
        attempt(functional.end_wait, call_id, None if message is None else RuntimeError(message))

    def give_up(self, message: str) -> None:
        """Stop recording, because of an error in the native code."""
        give_up(RuntimeError(message))


def choose_kernels(runtime: Runtime | None) -> tuple[Kernels, str]:
    """The kernels for a new session, and the name of their path: "native" or "python"."""
    module = _module()
    if module is None:
        return PythonKernels(runtime), "python"
    return module.Kernels(Callbacks(), _addresses(runtime)), "native"


def _addresses(runtime: Runtime | None) -> list[int]:
    """The functions that csrc/markers.h calls. The build links to no GPU library."""
    if runtime is None:
        return []
    library = "libtorch_hip.so" if torch.version.hip else "libtorch_cuda.so"
    torch_library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / library))
    functions = [runtime.function(name) for name in _RUNTIME_FUNCTIONS]
    functions.append(torch_library.aoti_torch_get_current_cuda_stream)
    return [ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions]


@cache
def _module() -> Any:
    """The native build, with its kernels registered for the life of the process; else None."""
    if sys.platform != "linux" or not is_on("COLLTRACE_NATIVE", default=True):
        return None
    path = library_path()
    if not os.path.isfile(path):
        return None
    try:
        module = _load(path)
    except ImportError as error:
        warn_once(f"recording on the Python path, since the native build does not load: {error}")
        return None
    operators = []
    for name, schema in schemas().items():
        group_at = position_of("process_group", schema)
        operators.append((name, group_at, position_of("reduce_op", schema)))
    module.register_kernels(operators)
    if not work.OPERATORS_LACK_ASYNC_OP:
        _speed_up_patches(module)
    return module


def _speed_up_patches(module: Any) -> None:
    """Replace the Python patches on the way of a blocking call by native ones."""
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


def _load(path: Path) -> Any:
    """The extension module in a file."""
    spec: Any = importlib.util.spec_from_file_location(MODULE, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
