"""What the parts that every framework shares need of a journal."""

from typing import Protocol

from colltrace.format.journal import text
from colltrace.format.lines import to_line
from colltrace.format.records import Group, Note, ParameterNames, Record, Signature, Stack

Definition = Group | Stack | Signature | ParameterNames


class Sink(Protocol):
    """A journal, be it Python's or the MPI library's."""

    def append(self, slots: bytes) -> None:
        """Write whole slots, together."""

    def note(self, record: Note) -> None:
        """Write a record that is no definition."""

    def define(self, record: Definition) -> None:
        """Write a definition, here and in every later segment that may use it."""


def slots_of(record: Record) -> bytes:
    """A record as the slots that hold its line."""
    return text(to_line(record))
