"""Running an action when the job imports a module."""

from __future__ import annotations

import sys

from colltrace.record.warning import warn_once

TYPE_CHECKING = False  # importing `typing` would slow the start of every recorded process
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_before: dict[str, Callable[[], None]] = {}
_after: dict[str, list[Callable[[], None]]] = {}


def listen() -> bool:
    """Start to watch imports. False if they are watched already."""
    if _Finder in sys.meta_path:
        return False
    sys.meta_path.insert(0, _Finder)
    return True


def before_import(name: str, action: Callable[[], None]) -> None:
    """Run an action just before a module is first imported."""
    _before[name] = action


def after_import(name: str, action: Callable[[], None]) -> None:
    """Run an action once a module has been imported."""
    if name in sys.modules:
        attempt(action)
    else:
        _after.setdefault(name, []).append(action)


def attempt(action: Callable[[], None]) -> None:
    """Run an action, and turn its failure into a warning."""
    try:
        action()
    except Exception as error:
        from colltrace.record.guard import is_the_jobs  # late, to keep Python's start quick

        if is_the_jobs(error):
            raise
        warn_once(f"cannot record this job, which runs on: {type(error).__name__}: {error}")


class _Finder:
    """Finds nothing itself; it only learns when a watched module is imported."""

    _searching: tuple[str, ...] = ()

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """The spec that the other finders give for a watched module, with our loader in it."""
        if name in _before:
            attempt(_before.pop(name))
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
        """Run the module, and then what waits for it."""
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for action in _after.pop(name, ()):
            attempt(action)
