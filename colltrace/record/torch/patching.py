"""Watching torch's functions without changing what they do, also under torch.compile."""

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C._dynamo import eval_frame

from colltrace.record.stacks import is_own
from colltrace.record.torch.session import attempt, live

F = TypeVar("F", bound=Callable[..., Any])
_is_traced = torch.compiler.is_dynamo_compiling


class Outcome(NamedTuple):
    result: Any = None
    error: BaseException | None = None


# An observer takes the session and the call's arguments. Where it yields, the call is made.
Observation = Generator[None, Outcome, None]


def observe(
    owner: Any, name: str, observer: Callable[..., Observation], *, always: bool = False
) -> None:
    """Patch a function or a method. With `always`, the observer runs without a session, too."""
    original = vars(owner)[name]

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_traced() or live.broken or not (live.session or always):
            return original(*args, **kwargs)
        observation = _begin(observer, args, kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            attempt(_end, observation, Outcome(error=error))
            raise
        attempt(_end, observation, Outcome(result))
        return result

    replace(owner, name, wrapper)


def _begin(observer: Callable[..., Observation], args: Any, kwargs: Any) -> Observation | None:
    try:
        observation = observer(live.session, *args, **kwargs)
    except TypeError:
        return None  # the caller's mistake, which the original is about to report
    attempt(next, observation, None)
    return observation


def _end(observation: Observation | None, outcome: Outcome) -> None:
    try:
        if observation:
            observation.send(outcome)
    except StopIteration:
        return


def replace(owner: Any, name: str, wrapper: Any) -> None:
    """Also in the modules of its package that have imported the original by name."""
    original = vars(owner)[name]
    setattr(owner, name, wrapper)
    if not isinstance(owner, type):
        package = ".".join(owner.__name__.split(".")[:2])
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith(package) and vars(module).get(name) is original:
                setattr(module, name, wrapper)


def patch_methods(cls: Any, makers: dict[str, Callable[[Any], Any]]) -> None:
    """Wrap methods of a class that pybind11 made, leaving out those that this torch lacks."""
    originals = {name: vars(cls)[name] for name in makers if name in vars(cls)}
    for name in originals:
        wrapper = functools.wraps(getattr(cls, name))(makers[name](getattr(cls, name)))
        # pybind11 takes a Python function for an override, unless one of that name is the caller.
        wrapper.__code__ = wrapper.__code__.replace(co_name=name)  # type: ignore[attr-defined]
        wrapper._torchdynamo_disable = True  # type: ignore[attr-defined]
        _skip(wrapper.__code__)  # type: ignore[attr-defined]
        setattr(cls, name, wrapper)
    wrappers = {name: vars(cls)[name] for name in originals}

    def keep_originals(subclass: type, /, **_: Any) -> None:
        for name, original in originals.items():
            if getattr(subclass, name) is wrappers[name]:
                setattr(subclass, name, original)

    cls.__init_subclass__ = classmethod(keep_originals)


def without_dynamo(function: F) -> F:
    """For slow paths that call into the standard library, which torch.compile might compile."""

    @functools.wraps(function)
    def wrapper(*args: Any) -> Any:
        prior = eval_frame.set_eval_frame(None)
        try:
            return function(*args)
        finally:
            eval_frame.set_eval_frame(prior)

    return wrapper  # type: ignore[return-value]


def hide_from_dynamo() -> None:
    """torch.compile tries to compile every frame that runs beneath a compiled function."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("colltrace.record", "colltrace.format")):
            for code in _codes_in(module):
                _skip(code)


def _codes_in(holder: Any, depth: int = 0) -> Iterator[CodeType]:
    if isinstance(holder, CodeType):
        yield holder
        members = [const for const in holder.co_consts if isinstance(const, CodeType)]
    elif isinstance(holder, FunctionType):
        members = [holder.__code__] if is_own(holder.__code__) else []
    elif depth == 0 or (isinstance(holder, type) and holder.__module__.startswith("colltrace")):
        members = list(vars(holder).values()) if depth < 2 else []
    else:
        members = []
    for member in members:
        yield from _codes_in(member, depth + 1)


def _skip(code: CodeType) -> None:
    if hasattr(eval_frame, "set_code_exec_strategy"):
        action = eval_frame._FrameAction
        strategy = eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        eval_frame.set_code_exec_strategy(code, strategy)
    else:
        eval_frame.skip_code(code)  # type: ignore[attr-defined]
