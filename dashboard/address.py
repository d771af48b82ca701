"""What the page shows, which is all in its URL."""

import typing
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any
from urllib.parse import parse_qsl, urlencode

from colltrace.analyzers.finding import Finding, Report
from colltrace.analyzers.queries.findings import findings_by_key

# Makes a URL from fields of `Address`. Gives None where the page, being an export, has no such URL.
Link = Callable[..., str | None]

_MAX_NUMBER = 1 << 62  # larger ones would overflow numpy's integers
_ANY_TEXT = "surrogatepass"  # a folder's name need not be valid Unicode


@dataclass(frozen=True)
class Address:
    """The parameters of a URL.

    `?view=alignment&group=tp&rank=2&seq=20` is `Address(view="alignment", group="tp", rank=2,
    seq=20)`: the Alignment tab on the group tp, with rank 2's call 20 open.
    """

    trace: str = ""
    run: str = ""
    launch: int = 0  # see RunKey
    paused: int = 0  # 1: a running job is not followed
    view: str = "verdict"  # the tab
    finding: str = ""  # the key of the finding whose evidence this is
    group: str = ""
    lane: str = ""
    first: int | None = None  # the first seq or group that is shown
    tail: int = 0  # 1: the last calls are shown instead, as they come
    width: int | None = None  # how many of them
    unfold: int | None = None  # a rank of the row whose ranks are listed one by one
    rank: int | None = None  # whose call is open: the one with this `seq`, or this index
    seq: int | None = None
    call: int | None = None
    start: float | None = None  # seconds
    stop: float | None = None
    delays: int = 0  # 1: `step` is as the figures on delay count them
    page: int = 1  # of the grid
    sort: str = ""
    # These hold what the user typed, so that a bad entry can be shown with its message.
    goto: str = ""  # a call's number
    ranks: str = ""
    step: str = ""
    search: str = ""  # for a group
    filter: str = ""  # JSON: the text under each of the grid's headings

    @classmethod
    def parse(cls, search: str) -> "Address":
        """The address in a query string. Nonsense is ignored, so that a mangled link opens."""
        values = {}
        for name, text in _parameters(search):
            if name not in _TYPES:
                continue
            value = _convert(_TYPES[name], text)
            if value is not None:
                values[name] = value
        return cls(**values)

    def href(self, **changes: Any) -> str:
        """The URL of this address with some fields changed."""
        changed = replace(self, **changes)
        parameters = {}
        for field in fields(changed):
            value = getattr(changed, field.name)
            if value != field.default:
                parameters[field.name] = value
        return "?" + urlencode(parameters, safe=",:", errors=_ANY_TEXT)

    def fresh_href(self, **changes: Any) -> str:
        """The URL of the same trace and run with only these fields set."""
        return Address(self.trace, self.run, self.launch, self.paused).href(**changes)

    def finding_in(self, report: Report) -> Finding | None:
        """The finding or consequence that the address names, if the report has it."""
        return findings_by_key(report).get(self.finding)


# The type of each field, without its None.
_TYPES = {
    name: (typing.get_args(hint) or (hint,))[0]
    for name, hint in typing.get_type_hints(Address).items()
}


def _parameters(search: str) -> list[tuple[str, str]]:
    """The names and values in a query string; none if it cannot be decoded."""
    try:
        return parse_qsl(search.lstrip("?"), errors=_ANY_TEXT)
    except UnicodeDecodeError:
        return []


def _convert(kind: type, text: str) -> Any:
    """A text as a value of this type, or None if it is no such value."""
    if kind is str:
        return text
    try:
        number = kind(text)
    except ValueError:
        return None
    if abs(number) < _MAX_NUMBER:  # not true of NaN either
        return number
    return None
