"""Where the user is, which is all in the URL."""

import math
import typing
from dataclasses import dataclass, fields, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from colltrace.analyzers.finding import Finding, Report

_MAX_NUMBER = 1 << 62


@dataclass(frozen=True)
class Place:
    trace: str = ""
    run: str = ""
    paused: int = 0  # not following a running job
    view: str = "verdict"
    finding: int | None = None  # whose evidence this is
    group: str = ""
    lane: str = ""
    first: int | None = None  # the first seq or group that is shown
    width: int | None = None  # how many of them
    unfold: int | None = None  # a rank of the row whose ranks are listed one by one
    rank: int | None = None  # whose call is open: the one with this `seq`, or this index
    seq: int | None = None
    call: int | None = None
    ranks: str = ""
    start: float | None = None  # seconds
    stop: float | None = None
    filter: str = ""  # the grid's own JSON
    sort: str = ""

    @classmethod
    def parse(cls, search: str) -> "Place":
        """What makes no sense is left at its default, so that a mangled link still opens."""
        given = parse_qsl(search.lstrip("?"))
        values = {name: _read(_TYPES[name], text) for name, text in given if name in _TYPES}
        return cls(**{name: value for name, value in values.items() if value is not None})

    def href(self, **changes: Any) -> str:
        """A link within this view."""
        place = replace(self, **changes)
        pairs = ((field, getattr(place, field.name)) for field in fields(place))
        return "?" + urlencode({f.name: v for f, v in pairs if v != f.default}, safe=",:")

    def link(self, **changes: Any) -> str:
        """A link to a fresh view of the same trace."""
        return Place(self.trace, self.run, self.paused).href(**changes)

    def finding_in(self, report: Report) -> Finding | None:
        numbered = enumerate([*report.findings, *report.consequences])
        return next((finding for number, finding in numbered if number == self.finding), None)


_TYPES = {
    name: (typing.get_args(hint) or (hint,))[0]
    for name, hint in typing.get_type_hints(Place).items()
}


def _read(kind: type, text: str) -> Any:
    try:
        value = kind(text)
    except ValueError:
        return None
    return value if kind is str or (abs(value) < _MAX_NUMBER and math.isfinite(value)) else None
