"""Cutting long values short, such that those which differ still look different."""

from collections.abc import Iterable

_MAX_LENGTH = 300
_HEAD, _AROUND = 60, 40  # characters from the start, and on each side of a difference


def excerpt(value: str, others: Iterable[str] = ()) -> str:
    """A long value cut to its start and the text around its first difference from each of `others`.

    A short value stays whole.
    """
    if len(value) <= _MAX_LENGTH:
        return value
    places = set()
    for other in others:
        if other != value:
            places.add(_shared_length(value, other))
    if not places:
        return value[:_MAX_LENGTH] + "…"
    text, shown = value[:_HEAD], _HEAD
    for place in sorted(places):
        start = max(place - _AROUND, shown)
        if start > shown:
            text += "…"
        text += value[start : place + _AROUND]
        shown = max(shown, place + _AROUND)
    if shown < len(value):
        text += "…"
    return text


def _shared_length(one: str, other: str) -> int:
    """How many characters two texts share at their starts."""
    for place, (own, theirs) in enumerate(zip(one, other, strict=False)):
        if own != theirs:
            return place
    return min(len(one), len(other))
