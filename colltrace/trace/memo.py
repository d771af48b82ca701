"""Remembering a function of a record that many ranks share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from colltrace.trace.log import RankLog

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])
_MAX_KNOWN = 1 << 14
_MAX_ROLES, _MAX_DEFINITIONS = 256, 1024  # so that what is remembered stays small


def by_identity(function: _F) -> _F:
    """Cache a pure function by which object its first argument is, and by its other arguments.

    Ranks share their parsed records, and hashing one costs more than most functions of it.
    """
    known: dict[tuple[Any, ...], tuple[object, Any]] = {}

    @wraps(function)
    def remembering(record: object, *rest: Any) -> Any:
        key = id(record), rest
        entry = known.get(key)
        if entry is None:
            if len(known) > _MAX_KNOWN:
                known.clear()
            # Holding the record keeps its id from being reused.
            entry = known[key] = record, function(record, *rest)
        return entry[1]

    return cast(_F, remembering)


def by_definitions(function: Callable[[RankLog], _T]) -> Callable[[RankLog], _T]:
    """Cache a function of only a log's signatures, stacks and intercommunicators.

    Ranks that play one role share those records. The result is shared too, so it must not change.
    """
    known: dict[tuple[int, ...], tuple[object, _T]] = {}

    @wraps(function)
    def remembering(log: RankLog) -> _T:
        records = [*log.signatures, *log.stacks.values()]
        records += [group for group in log.groups.values() if group.inter]
        if len(records) > _MAX_DEFINITIONS:
            return function(log)
        key = tuple(map(id, records))
        entry = known.get(key)
        if entry is None:
            if len(known) > _MAX_ROLES:
                known.clear()
            entry = known[key] = records, function(log)
        return entry[1]

    return remembering
