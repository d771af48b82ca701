"""Stand-ins for functions of the standard library that the recorder has to hear of."""

from __future__ import annotations

TYPE_CHECKING = False  # importing `typing` would slow the start of every recorded process
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any


class StandIn:
    """Takes a function's place in its module, and calls `around(original, *arguments)`.

    Like a built-in function it is pickled by its name, and does not become a method in a class.
    """

    def __init__(self, module: ModuleType, name: str, around: Callable[..., Any]) -> None:
        self.__wrapped__ = getattr(module, name)
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__ = module.__name__, self.__wrapped__.__doc__
        self._around = around
        setattr(module, name, self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._around(self.__wrapped__, *args, **kwargs)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def follow(module: ModuleType, name: str, action: Callable[[], None]) -> None:
    """Run an action after each call of a module's function."""

    def around(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        action()
        return result

    StandIn(module, name, around)
