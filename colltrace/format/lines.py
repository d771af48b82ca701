"""Records as lines of JSON. Reading checks every type, so later code can trust a record."""

import dataclasses
import json
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any

from colltrace.format import records
from colltrace.format.records import Record

TYPES: dict[str, type] = {
    "process": records.Process,
    "group": records.Group,
    "stack": records.Stack,
    "signature": records.Signature,
    "sample": records.Sample,
    "error": records.Error,
    "bad_request": records.BadRequest,
    "end": records.End,
    "cut": records.Cut,
}
_NAMES = {cls: name for name, cls in TYPES.items()}
_UNSIGNED_FIELDS = {"handle", "address", "offset"}

Reader = Callable[[Any], Any]


def to_line(record: Record) -> bytes:
    """ASCII without a newline. Fields that have their default are left out."""
    fields = {"type": _NAMES[type(record)], **_changed_fields(record)}
    return json.dumps(fields, separators=(",", ":"), default=_changed_fields).encode()


def from_line(line: bytes) -> Record | None:
    """None for a type of record that a later release added. Raises ValueError for a bad line."""
    try:
        fields = json.loads(line.decode(errors="replace"))
        cls = TYPES.get(fields["type"])
        return _reader(cls)(fields) if cls else None
    except (TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a record: {error}") from None


def _changed_fields(record: Any) -> dict[str, Any]:
    defaults = _defaults(record.__class__)
    return {name: value for name, value in vars(record).items() if value != defaults[name]}


@cache
def _defaults(cls: type) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


@cache
def _reader(hint: Any) -> Reader:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        present = _reader(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        item = _reader(arguments[0])
        return lambda value: tuple(map(item, _exactly(list, value)))
    if origin is dict:
        return lambda value: {_text(name): _text(text) for name, text in value.items()}
    if dataclasses.is_dataclass(hint):
        return _record_reader(hint)
    simple: dict[type, Reader] = {int: _integer, str: _text}
    return simple.get(hint) or (lambda value: _exactly(hint, value))


def _record_reader(cls: Any) -> Reader:
    readers = {
        name: (lambda value: _exactly(int, value)) if name in _UNSIGNED_FIELDS else _reader(hint)
        for name, hint in typing.get_type_hints(cls).items()
    }
    return lambda fields: cls(
        **{name: readers[name](value) for name, value in fields.items() if name in readers}
    )


def _exactly(cls: type, value: Any) -> Any:
    if type(value) is not cls:
        raise TypeError(f"expected {cls.__name__}, found {type(value).__name__}")
    return value


def _integer(value: Any) -> int:
    if not -(1 << 63) <= _exactly(int, value) < 1 << 63:
        raise ValueError("a number does not fit in 64 bits")
    return int(value)


def _text(value: Any) -> str:
    """A path that was not UTF-8 arrives with lone surrogates, which nothing can print."""
    text: str = _exactly(str, value)
    return text if text.isascii() else text.encode(errors="replace").decode()
