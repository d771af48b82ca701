"""Giving one shared signature to a segment's many signatures that differ only in their sizes.

A writer may define a signature for every call, if its sizes never repeat. Parsing each as a record
would take a hundred times as long as reading the call, so the lines are compared as text.
"""

import re
from collections import defaultdict
from dataclasses import replace
from hashlib import blake2b
from itertools import count
from typing import NamedTuple

import numpy as np

from colltrace.format.layouts import SIZE_FIELDS, split_sizes
from colltrace.format.lines import from_line, to_line
from colltrace.format.records import Signature
from colltrace.format.segment import Ints, Segment
from colltrace.format.sizes import CallSizes, narrowed

MANY_LINES = 500  # fewer are parsed quickly enough, and mostly once for all ranks
MIN_FAMILY = 16  # signatures; a table of fewer would cost more than it saves

_NAMES = "|".join(("ref", *SIZE_FIELDS)).encode()
_NUMERIC_FIELD = re.compile(rb'("(?:%b)":[][\d,]*[]\d])' % _NAMES)
_DIGITS = b"0123456789"
_ONLY_DIGITS = bytes(byte if byte in _DIGITS else ord(" ") for byte in range(256))


class _Family(NamedTuple):
    """Signatures that differ only in their sizes, with a row for each."""

    shared: Signature
    refs: Ints
    numbers: Ints


def share_signatures(segment: Segment) -> Segment:
    """A segment that says the same, with each large family of signatures shared."""
    if len(segment.lines) < MANY_LINES or segment.sizes is not None:
        return segment
    families = []
    shared_rows: set[int] = set()
    for members in _by_form(segment.lines):
        family = _family(segment.lines, members)
        if family is not None:
            families.append(family)
            shared_rows.update(members)
    if not families:
        return segment
    lines = [line for row, line in enumerate(segment.lines) if row not in shared_rows]
    lines += [to_line(family.shared) for family in families]
    refs, sizes = _calls_of(families, segment.calls.signature)
    return replace(segment, calls=segment.calls._replace(signature=refs), lines=lines, sizes=sizes)


def _by_form(lines: list[bytes]) -> list[dict[int, bytes]]:
    """Sets of lines that differ only in their refs and sizes: those fields, by the line's row."""
    forms: defaultdict[tuple[bytes, ...], dict[int, bytes]] = defaultdict(dict)
    for row, line in enumerate(lines):
        if line.startswith(b'{"type":"signature"'):
            parts = _NUMERIC_FIELD.split(line)
            numeric = b"".join(parts[1::2])
            brackets = numeric.replace(b"[]", b"()").translate(None, _DIGITS)  # [] is not [7]
            forms[(brackets, *parts[::2])][row] = numeric
    return [members for members in forms.values() if len(members) >= MIN_FAMILY]


def _family(lines: list[bytes], members: dict[int, bytes]) -> _Family | None:
    """The family of some lines of one form; None if they are damaged, or no layout fits them."""
    # A signature that has 0, 1, 2, ... for its numbers shows which of them is which.
    ordinals = count()
    parts = _NUMERIC_FIELD.split(lines[next(iter(members))])
    for index in range(1, len(parts), 2):
        parts[index] = re.sub(rb"\d+", lambda _: b"%d" % next(ordinals), parts[index])
    try:
        sample = from_line(b"".join(parts))
    except ValueError:
        return None
    if not isinstance(sample, Signature) or sample.layout is not None:
        return None
    shared, order = split_sizes(sample)
    width = next(ordinals)
    if not order or sorted([sample.ref, *order]) != list(range(width)):
        return None
    numbers = np.fromstring(b" ".join(members.values()).translate(_ONLY_DIGITS), np.int64, sep=" ")
    if len(numbers) != width * len(members):
        return None
    matrix = numbers.reshape(-1, width)
    return _Family(_with_own_ref(shared), matrix[:, sample.ref], matrix[:, order])


def _with_own_ref(shared: Signature) -> Signature:
    """A shared signature under a ref that no writer uses, and that it has in every segment."""
    digest = blake2b(to_line(replace(shared, ref=0)), digest_size=7).digest()
    return replace(shared, ref=~int.from_bytes(digest, "little"))


def _calls_of(families: list[_Family], refs: Ints) -> tuple[Ints, CallSizes]:
    """For calls with these refs: the refs once these families are shared, and their numbers."""
    shared_refs, counts = refs.copy(), np.zeros(len(refs), np.int64)
    found = []
    for family in families:
        order = np.argsort(family.refs)
        rows = order.take(family.refs[order].searchsorted(refs), mode="clip")
        calls = np.flatnonzero((family.refs[rows] == refs) & (counts == 0))
        shared_refs[calls], counts[calls] = family.shared.ref, family.numbers.shape[1]
        found.append((calls, family.numbers[rows[calls]]))
    starts, numbers = counts.cumsum() - counts, np.empty(counts.sum(), np.int64)
    for calls, matrix in found:
        numbers[starts[calls, np.newaxis] + np.arange(matrix.shape[1])] = matrix
    return shared_refs, CallSizes(narrowed(counts), narrowed(numbers))
