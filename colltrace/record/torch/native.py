"""Loading the compiled kernels, and the functions that they call. Ranks never compile."""

import importlib.util
import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from colltrace.record.config import is_on
from colltrace.record.hook import warn_once
from colltrace.record.stacks import Places
from colltrace.record.torch import sites
from colltrace.record.torch.build import MODULE, library_path
from colltrace.record.torch.functional import begin_wait, end_wait, note_storages
from colltrace.record.torch.operators import position_of, schemas
from colltrace.record.torch.session import Kernels, give_up
from colltrace.record.torch.sites import report_failure
from colltrace.record.torch.tickets import Site

__all__ = ["begin_wait", "describe", "end_wait", "give_up", "note_storages", "report_failure"]


def new_kernels() -> Kernels | None:
    """None where the Python kernels are to serve."""
    module = _module()
    return module.Kernels(sys.modules[__name__]) if module else None


def describe(name: str, args: Sequence[Any]) -> tuple[Site, Places]:
    return sites.describe(name, args, sys._getframe().f_back)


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
    return module


def _load(path: Path) -> Any:
    spec: Any = importlib.util.spec_from_file_location(MODULE, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
