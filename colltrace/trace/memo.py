"""Remembering a function of a record that many ranks share."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])
_MAX_KNOWN = 1 << 14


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
