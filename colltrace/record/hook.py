"""What `colltrace.pth` runs at Python's start: it waits for the job to import its framework."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow the start of every recorded process
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_before: dict[str, Callable[[], None]] = {}
_after: dict[str, Callable[[], None]] = {}
_warned = False


def install() -> None:
    """Safe to call twice."""
    if _Finder in sys.meta_path:
        return
    sys.meta_path.insert(0, _Finder)
    _before["mpi4py.MPI"] = _start_mpi
    _attempt(_pin_folder)
    after_import("torch", _start_torch)


def after_import(name: str, action: Callable[[], None]) -> None:
    if name in sys.modules:
        _attempt(action)
    else:
        _after[name] = action


def warn_once(message: str) -> None:
    """Not through `warnings`, which a job may have turned into errors."""
    global _warned
    if not _warned:
        _warned = True
        try:
            os.write(2, f"colltrace: {message}\n".encode(errors="replace"))
        except OSError:
            return


def _pin_folder() -> None:
    """The job, or a child of it, may change its working directory."""
    if folder := os.environ.get("COLLTRACE_DIR"):
        os.environ["COLLTRACE_DIR"] = os.path.abspath(os.path.expanduser(folder))


def _start_torch() -> None:
    from colltrace.record.torch.capture import install

    install()


def _start_mpi() -> None:
    from colltrace.record.mpi.python import install

    install()


def _attempt(action: Callable[[], None] | None) -> None:
    try:
        if action:
            action()
    except Exception as error:
        warn_once(f"cannot record this job, which runs on: {type(error).__name__}: {error}")


class _Finder:
    """Finds nothing itself; it only learns when a watched module is imported."""

    _searching: tuple[str, ...] = ()

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        _attempt(_before.pop(name, None))
        if name not in _after or name in cls._searching:
            return None
        cls._searching += (name,)  # another import hook may ask every finder in its turn
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next(filter(None, specs), None)
        finally:
            cls._searching = tuple(other for other in cls._searching if other != name)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _attempt(_after.pop(name, None))
