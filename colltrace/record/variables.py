"""Reading one variable of a running frame, without changing anything for the job.

Before Python 3.13, `frame.f_locals` copies all variables into a dict that the frame keeps. That
would keep deleted tensors alive, and rewrite a dict that the job got from `locals()`.
"""

import ctypes
import functools
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from colltrace.record.guard import ignoring

Reader = Callable[[FrameType], object]  # gives None for a variable that has no value

_MAX_SEARCHED_KEYS = 64  # each costs a comparison in every call
_WORD = ctypes.sizeof(ctypes.c_void_p)
_HAS_INTERPRETER_FRAMES = sys.version_info >= (3, 11)
# CPython 3.11 and 3.12: a frame object ends in six words of its own and the head of an interpreter
# frame, which the variables follow. Its fourth word points to the interpreter frame in use.
_INTERPRETER_FRAME_AT = 3 * _WORD
_VARIABLES_AT = FrameType.__basicsize__ - 6 * _WORD
# All of memory, as words. They begin at the second, since a null pointer cannot be indexed.
_words = ctypes.cast(_WORD, ctypes.POINTER(ctypes.c_size_t))
_objects = ctypes.cast(_WORD, ctypes.POINTER(ctypes.py_object))


class Variable(NamedTuple):
    """A variable of the frame that is `depth` callers above a call's innermost."""

    depth: int
    code: CodeType
    name: str
    read: Reader

    def value_above(self, innermost: Any) -> object:
        """The value, for a call with the same stack as that in which the variable was found."""
        depth, _, _, read = self
        while depth:
            innermost, depth = innermost.f_back, depth - 1
        return read(innermost)


def reader_of(code: CodeType, name: str) -> Reader | None:
    """The reader of a variable in frames of this code, and of no other; None if it has none."""
    is_function = code.co_flags & inspect.CO_OPTIMIZED
    if not is_function and name not in code.co_varnames:
        return lambda frame: frame.f_globals.get(name)
    cells = code.co_cellvars + code.co_freevars
    if name not in code.co_varnames + cells:
        return None
    if sys.version_info >= (3, 13):
        return lambda frame: frame.f_locals.get(name)
    if sys.implementation.name != "cpython" or hasattr(sys, "getobjects"):
        return None  # its objects have another layout
    return _slot_reader(slot_of(code, name) * _WORD, name in cells)


def key_reader(code: CodeType, path: str, read_value: Reader) -> Reader:
    """The reader of the one key under which a dict holds what a variable does.

    The dict is found by a path such as `self.meters`. None of the job's code is run for that.
    """
    name, *attributes = path.split(".")
    read_owner = reader_of(code, name) or (lambda frame: frame.f_globals.get(name))

    def read(frame: FrameType) -> object:
        found: Any = functools.reduce(stored_attribute, attributes, read_owner(frame))
        if not issubclass(type(found), dict) or dict.__len__(found) > _MAX_SEARCHED_KEYS:
            return None
        value = read_value(frame)
        keys = [key for key, held in list(dict.items(found)) if held is value]
        return keys[0] if len(keys) == 1 else None

    return read


def stored_attribute(owner: object, name: str) -> object:
    """An attribute that an object holds itself; None for a property or a missing one."""
    with ignoring(AttributeError):
        return object.__getattribute__(owner, "__dict__").get(name)
    return None


def slot_of(code: CodeType, name: str) -> int:
    """The index of a variable among a frame's."""
    cells = code.co_cellvars + code.co_freevars
    if sys.version_info < (3, 11) and name in cells:
        return code.co_nlocals + cells.index(name)
    own = tuple(dict.fromkeys(code.co_varnames + code.co_cellvars))
    return (own + code.co_freevars).index(name)


def _slot_reader(offset: int, is_cell: bool) -> Reader:
    """The reader of the variable at an offset from a frame's first."""

    def read(frame: FrameType) -> object:
        if _HAS_INTERPRETER_FRAMES:
            first = _words[(id(frame) + _INTERPRETER_FRAME_AT) // _WORD - 1] + _VARIABLES_AT
        else:
            first = id(frame) + FrameType.__basicsize__ - _WORD
        try:
            value: Any = _objects[(first + offset) // _WORD - 1]
            return value.cell_contents if is_cell else value
        except (ValueError, AttributeError):
            return None

    return read
