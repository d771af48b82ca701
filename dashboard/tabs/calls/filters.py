"""What the user types under the grid's headings, as tests of Arrow columns."""

import re
from functools import reduce
from typing import Any

import pyarrow.compute as pc

from colltrace.dashboard.parts.typed import NUMBER, to_number, without_noun
from colltrace.errors import ColltraceError
from colltrace.report.text import plain

_COMPARISONS = {
    ">=": pc.greater_equal,
    "<=": pc.less_equal,
    "!=": pc.not_equal,
    "≥": pc.greater_equal,
    "≤": pc.less_equal,
    ">": pc.greater,
    "<": pc.less,
    "=": pc.equal,
    "": pc.equal,
}
_COMPARISON = re.compile(rf"({'|'.join(_COMPARISONS)})\s*({NUMBER})")
_RANGE = re.compile(rf"({NUMBER})\s*(?:-|\.\.|to)\s*({NUMBER})")


def matching_texts(texts: Any, typed: str) -> Any:
    """Which texts hold what was typed, in any case. "=x" is a whole text, and "!x" any other."""
    texts, wanted = pc.utf8_lower(texts), plain(typed).lower().strip()
    if wanted.startswith("="):
        return pc.equal(texts, wanted[1:].strip())
    if wanted.startswith("!"):
        return pc.invert(pc.match_substring(texts, wanted[1:].strip()))
    return pc.match_substring(texts, wanted)


def matching_numbers(numbers: Any, typed: str, *, are_ranks: bool) -> Any:
    """Which numbers meet a text such as "42,820", ">100", "2-5" or "1,3"; all meet "all".

    Ranks are printed without separators, so among them "1,024" is a list.
    """
    wanted = without_noun(typed)
    if wanted.lower() in ("", "all"):
        return pc.true_unless_null(numbers).fill_null(True)
    met = None if are_ranks and "," in wanted else _meeting(numbers, wanted)
    if met is not None:
        return met
    entries = [_meeting(numbers, entry.strip()) for entry in wanted.split(",")]
    if any(entry is None for entry in entries):
        raise ColltraceError(f'"{plain(typed)}" is no number. Write it like 12, >100, 2-5 or 1,3.')
    return reduce(pc.or_, entries)


def _meeting(numbers: Any, wanted: str) -> Any:
    """Which numbers meet one comparison or range; None if the text is neither.

    A blank is only ever "not equal".
    """
    comparison = _COMPARISON.fullmatch(wanted)
    if comparison:
        how, number = comparison.groups()
        return _COMPARISONS[how](numbers, to_number(number)).fill_null(how == "!=")
    ends = _RANGE.fullmatch(wanted)
    if ends is None:
        return None
    low, high = map(to_number, ends.groups())
    return pc.and_(pc.greater_equal(numbers, low), pc.less_equal(numbers, high)).fill_null(False)
