"""Records as lines of JSON. Reading checks every type, so later code can trust a record."""

import dataclasses
import json
import types
import typing
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from colltrace.format import records
from colltrace.format.records import Record
from colltrace.format.secrets import DIGEST_FORMAT, MASK, mask_message

TYPES: dict[str, type] = {
    "process": records.Process,
    "group": records.Group,
    "stack": records.Stack,
    "signature": records.Signature,
    "parameter_names": records.ParameterNames,
    "sample": records.Sample,
    "window": records.WindowSync,
    "error": records.Error,
    "handling": records.Handling,
    "bad_request": records.BadRequest,
    "mpi_error": records.MpiError,
    "resumed": records.Resumed,
    "end": records.End,
    "signalled": records.Signalled,
    "reaped": records.Reaped,
    "cut": records.Cut,
}
_NAMES = {cls: name for name, cls in TYPES.items()}
_UNSIGNED_FIELDS = {"handle", "address", "offset"}

Reader = Callable[[Any], Any]


def to_line(record: Record) -> bytes:
    """A record as ASCII without a newline. Fields that have their default are left out."""
    fields = {"type": _NAMES[type(record)], **_changed_fields(record)}
    return json.dumps(fields, separators=(",", ":"), default=_changed_fields).encode()


def from_line(line: bytes) -> Record | None:
    """The record on a line, or None for a type that a later release added.

    Raises ValueError for a bad line.
    """
    try:
        fields = json.loads(line.decode(errors="replace"))
        cls = TYPES.get(fields["type"])
        if cls is None:
            return None
        record: Record = _reader(cls)(fields)
        return record
    except (TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(f"not a record: {error}") from None


def masked_line(line: bytes) -> bytes:
    """A stored line with its credentials masked, for copying an older trace's records.

    A line that needs no mask keeps its bytes, and so any fields that a later release added.
    """
    try:
        record = from_line(line)
    except ValueError:
        return mask_message(line.decode(errors="replace")).encode()
    if record is None:
        return line
    masked = to_line(record)
    if _count_masks(masked) == _count_masks(line):
        return line
    return masked


def _count_masks(line: bytes) -> int:
    """How many masks and digests a line holds."""
    digest_start = DIGEST_FORMAT.partition("%")[0]
    return line.count(MASK.encode()) + line.count(digest_start.encode())


def _changed_fields(record: Any) -> dict[str, Any]:
    """The fields of a record that do not have their default."""
    defaults = _defaults(record.__class__)
    return {name: value for name, value in vars(record).items() if value != defaults[name]}


@cache
def _defaults(cls: type) -> dict[str, Any]:
    """The default of each field of a type of record."""
    return {field.name: field.default for field in dataclasses.fields(cls)}


@cache
def _reader(hint: Any) -> Reader:
    """A function that checks a JSON value against a type hint, and converts it."""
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
    return simple.get(hint, partial(_exactly, hint))


def _record_reader(cls: Any) -> Reader:
    """A function that makes a record from a JSON object, passing over unknown fields."""
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(cls).items()}
    for name in _UNSIGNED_FIELDS & readers.keys():
        readers[name] = partial(_exactly, int)
    return lambda fields: cls(
        **{name: readers[name](value) for name, value in fields.items() if name in readers}
    )


def _exactly(cls: type, value: Any) -> Any:
    """The value, if it has this very type: a bool is no int."""
    if type(value) is not cls:
        raise TypeError(f"expected {cls.__name__}, found {type(value).__name__}")
    return value


def _integer(value: Any) -> int:
    """The value, if it is an integer of 64 bits."""
    if not -(1 << 63) <= _exactly(int, value) < 1 << 63:
        raise ValueError("a number does not fit in 64 bits")
    return int(value)


def _text(value: Any) -> str:
    """The value as printable text. A path that was not UTF-8 arrives with lone surrogates."""
    text: str = _exactly(str, value)
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()
