"""Loading the compiled kernels, and the functions that they call. Ranks never compile."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from torch.distributed import ProcessGroup, Work

from colltrace.record.config import is_on
from colltrace.record.stacks import Places, is_own
from colltrace.record.torch import refusals, sites, work
from colltrace.record.torch.build import MODULE, library_path
from colltrace.record.torch.functional import begin_wait, end_wait, note_storages
from colltrace.record.torch.operators import position_of, schemas
from colltrace.record.torch.session import Kernels, attempt, give_up, live
from colltrace.record.torch.sites import report_failure
from colltrace.record.torch.tickets import Site
from colltrace.record.warning import message_of, warn_once

__all__ = ["begin_wait", "describe", "end_wait", "give_up", "note_storages", "report_failure"]


def new_kernels() -> Kernels | None:
    """None where the Python kernels are to serve."""
    module = _module()
    return module.Kernels(sys.modules[__name__]) if module else None


def describe(name: str, args: Sequence[Any], in_method: bool) -> tuple[Site, Places]:
    return sites.describe(name, args, sys._getframe().f_back, in_method)


def follow(its_work: Any, ticket: int, pg: Any) -> None:
    if session := live.session:
        attempt(work.follow, session, its_work, ticket, pg)


def method_refused(error: BaseException, method: Any, pg: Any) -> None:
    if (session := live.session) and isinstance(error, Exception):
        attempt(refusals.refused, session, method.__name__, pg, message_of(error))


def wait_failed(error: BaseException, ticket: int) -> None:
    if (session := live.session) and isinstance(error, Exception):
        attempt(work.wait_failed, session, ticket, error)


@cache
def _module() -> Any:
    """Decided once, since a kernel stays registered for the life of the process."""
    if not is_on("COLLTRACE_NATIVE", default=True) or is_on("COLLTRACE_DEVICE_TIMING"):
        return None
    if sys.platform != "linux" or not os.path.isfile(path := library_path()):
        return None
    try:
        module = _load(path)
    except ImportError as error:
        warn_once(f"recording on the Python path, since the native build does not load: {error}")
        return None
    module.register_kernels(
        [
            (name, position_of("process_group", schema), position_of("reduce_op", schema))
            for name, schema in schemas().items()
        ]
    )
    if not work.IS_LEGACY:
        _speed_up_patches(module)
    return module


def _speed_up_patches(module: Any) -> None:
    for name in refusals.METHODS:
        if patched := _own_patch(ProcessGroup, name):
            setattr(ProcessGroup, name, module.issuing(patched.__wrapped__))
    if patched := _own_patch(Work, "wait"):
        Work.wait = module.waiting(patched.__wrapped__, patched)


def _own_patch(cls: type, name: str) -> Any:
    """None if the job has since put a patch of its own over it."""
    method = getattr(cls, name)
    return method if hasattr(method, "__code__") and is_own(method.__code__) else None


def _load(path: Path) -> Any:
    spec: Any = importlib.util.spec_from_file_location(MODULE, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
