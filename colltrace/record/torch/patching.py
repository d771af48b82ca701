"""Watching torch's functions without changing what they do, also under torch.compile."""

import functools
import sys
from collections.abc import Callable, Generator, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

import torch
from torch._C._dynamo import eval_frame

from colltrace.record.guard import ignoring
from colltrace.record.stacks import is_own
from colltrace.record.torch.session import attempt, live

F = TypeVar("F", bound=Callable[..., Any])
_is_traced = torch.compiler.is_dynamo_compiling


class CallResult(NamedTuple):
    """How a call of an observed function ended."""

    result: Any = None
    error: BaseException | None = None


# An observer takes the session and the call's arguments. Where it yields, the call is made.
Observation = Generator[None, CallResult, None]


def observe(
    owner: Any, name: str, observer: Callable[..., Observation], *, always: bool = False
) -> None:
    """Patch a function or a method. With `always`, the observer runs without a session, too."""
    original = vars(owner)[name]

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _is_traced() or live.broken:
            return original(*args, **kwargs)
        if live.session is None and not always:
            return original(*args, **kwargs)
        if live.session and (takeover := live.session.takeover):
            attempt(takeover, sys._getframe().f_back)
        observation = attempt(_begin, observer, args, kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            attempt(_end, observation, CallResult(error=error))
            raise
        attempt(_end, observation, CallResult(result))
        return result

    replace(owner, name, wrapper)


def _begin(observer: Callable[..., Observation], args: Any, kwargs: Any) -> Observation | None:
    """Run an observer up to where it yields."""
    observation = None
    with ignoring(TypeError):  # the caller's mistake, which the original is about to report
        observation = observer(live.session, *args, **kwargs)
    if observation:
        next(observation, None)
    return observation


def _end(observation: Observation | None, outcome: CallResult) -> None:
    """Tell an observer how the call ended, and run it to its end."""
    if observation is None:
        return
    try:
        observation.send(outcome)
    except StopIteration:  # one that a signal handler raised would come as a RuntimeError
        return


def replace(owner: Any, name: str, wrapper: Any) -> None:
    """Replace a function, also in the modules of its package that have imported it by name."""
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
    """Keep torch.compile from compiling the standard library beneath a slow path."""

    @functools.wraps(function)
    def wrapper(*args: Any) -> Any:
        prior = eval_frame.set_eval_frame(None)
        try:
            return function(*args)
        finally:
            eval_frame.set_eval_frame(prior)

    return wrapper  # type: ignore[return-value]


def hide_from_dynamo() -> None:
    """Have torch.compile skip the recorder's code: it tries every frame beneath a compiled one."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("colltrace.record", "colltrace.format")):
            for code in _codes_in(module):
                _skip(code)


def _codes_in(module: Any) -> Iterator[CodeType]:
    """The recorder's code objects in a module's functions and classes."""
    for member in vars(module).values():
        is_own_class = isinstance(member, type) and member.__module__.startswith("colltrace")
        functions = vars(member).values() if is_own_class else (member,)
        for function in functions:
            if isinstance(function, FunctionType) and is_own(function.__code__):
                yield from _with_nested(function.__code__)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    """A code object, and those of the functions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _skip(code: CodeType) -> None:
    """Have torch.compile leave one code object alone."""
    if hasattr(eval_frame, "set_code_exec_strategy"):
        action = eval_frame._FrameAction
        strategy = eval_frame._FrameExecStrategy(action.SKIP, action.DEFAULT)
        eval_frame.set_code_exec_strategy(code, strategy)
    else:
        eval_frame.skip_code(code)  # type: ignore[attr-defined]
