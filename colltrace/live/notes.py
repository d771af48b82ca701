"""The notes of a followed process, of which only a bounded number stay."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass

from colltrace.format.records import Note, Sample, WindowSync
from colltrace.format.segment import parse_line

_MAX_STATES = 256  # of each process, beside the newest about each thing
_MAX_NOTES = 64  # the first and the newest so many
# Notes that healthy jobs write, each of which holds until the next with the same value in a field.
# Any other type calls for the checks.
_STATES: dict[type, str] = {Sample: "thread", WindowSync: "group"}


class Notes:
    """One process's records that define nothing, as lines of JSON."""

    def __init__(self) -> None:
        self._states: list[bytes] = []
        self._newest_states: dict[tuple[type, object], bytes] = {}
        self._others: list[bytes] = []

    def add(self, note: Note, line: bytes) -> bool:
        """Keep a note's line. True if it may show a fault."""
        subject = _STATES.get(type(note))
        if subject is None:
            self._others.append(line)
            return True
        self._states.append(line)
        self._newest_states[type(note), getattr(note, subject)] = line
        return False

    def lines(self) -> list[bytes]:
        """All that is kept."""
        return self._states + self._others

    def stacks(self) -> set[int]:
        """The refs of the stacks that the notes name."""
        return set(_stacks_in(tuple(map(parse_line, self.lines()))))

    def drop_old(self, keep: int) -> None:
        """Keep only the newest states, at most `keep`, and the first and newest other notes."""
        recent = self._states[-min(keep, _MAX_STATES) :]
        older = [line for line in self._newest_states.values() if line not in recent]
        self._states = older + recent
        del self._others[_MAX_NOTES:-_MAX_NOTES]


def _stacks_in(value: object) -> Iterator[int]:
    """The `stack` fields of some records, and of the records within them."""
    if isinstance(value, tuple):
        for part in value:
            yield from _stacks_in(part)
    elif is_dataclass(value):
        yield getattr(value, "stack", 0)
        yield from _stacks_in(tuple(getattr(value, field.name) for field in fields(value)))
