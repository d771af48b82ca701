"""The line of the user's at which a call is made."""

from colltrace.format.columns import site_of
from colltrace.format.records import Frame
from colltrace.trace.symbols import resolve_frames


def site(frames: tuple[Frame, ...]) -> str:
    """Such as "train.py:32", or "" if there is no stack."""
    return site_of(resolve_frames(frames)) or ""
