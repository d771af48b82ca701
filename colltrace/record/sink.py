"""What the parts that every framework shares need of a journal."""

from typing import Protocol

from colltrace.format.journal import text
from colltrace.format.lines import to_line
from colltrace.format.records import Group, Record, Signature, Stack

Definition = Group | Stack | Signature


class Sink(Protocol):
    def append(self, slots: bytes) -> None:
        """Write whole slots, together."""

    def define(self, record: Definition) -> None:
        """Write a definition, here and in every later segment that may use it."""


def slots_of(record: Record) -> bytes:
    return text(to_line(record))
