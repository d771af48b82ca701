"""Choosing ranks: from a list that the user typed, or as a sample of too many."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from colltrace.analyzers.finding import Report
from colltrace.analyzers.rank_names import compact
from colltrace.errors import ColltraceError
from colltrace.trace.trace import Trace

_NUMBER = r"(\d{1,18})"
_EVERYONE = re.compile(r"(all( [\d,]+)?|both)?")
_NOUN = re.compile(r"^ranks?\s+|\s+ranks$", re.IGNORECASE)
_REMARK = re.compile(r"\s\(.*\)$", re.DOTALL)  # as in "0,2 (even)"
_HOST = re.compile(r"(?:all on )?host (.+)")
_EVERY = re.compile(rf"every {_NUMBER}(?:st|nd|rd|th) from {_NUMBER}")
_PARITIES = {"even": "every 2nd from 0", "odd": "every 2nd from 1"}
# One entry of a list, with the comma after it: "3,11,...,59", "0-7" or "12".
_ENTRY = re.compile(
    rf"\s*{_NUMBER}\s*(?:,\s*{_NUMBER}\s*,\s*\.\.\.\s*,\s*{_NUMBER}|-\s*{_NUMBER})?\s*(?:,(?=.)|$)"
)


def chosen_ranks(text: str, trace: Trace) -> list[int]:
    """The ranks with a file that a text names, in any of the ways in which reports name ranks.

    Such as "0-7,12", "ranks 0,2 (even)", "3,11,...,59", "every 8th from 3" or "all on host n12".
    No text, or "all", names all.
    """
    words = _REMARK.sub("", _NOUN.sub("", text.strip()))
    if _EVERYONE.fullmatch(words.lower()):
        return trace.ranks
    host = _HOST.fullmatch(words)
    if host:
        return _ranks_on(host[1], trace)
    chosen: set[int] = set()
    for named in _ranges(words.lower(), text, trace.world_size):
        chosen.update(filter(named.__contains__, trace.ranks))
    if not chosen:
        raise ColltraceError(
            f"the trace holds no file of rank {words}. It has only ranks {compact(trace.ranks)}."
        )
    return sorted(chosen)


def _ranks_on(host: str, trace: Trace) -> list[int]:
    """The ranks that ran on a host."""
    ranks = [rank for rank, process in trace.processes.items() if process.host == host]
    if not ranks:
        raise ColltraceError(f"no rank ran on a host {host}.")
    return ranks


def _ranges(words: str, typed: str, world_size: int) -> list[range]:
    """The ranges that a list or a pattern names. `typed` is the whole text, for the message."""
    every = _EVERY.fullmatch(_PARITIES.get(words, words))
    if every:
        return [range(int(every[2]), world_size, max(int(every[1]), 1))]
    ranges, position = [], 0
    while position < len(words):
        entry = _ENTRY.match(words, position)
        if entry is None:
            raise ColltraceError(f'"{typed}" is no list of ranks. Write it like 0-7,12.')
        first, second, last, high = entry.groups()
        if second:
            ranges.append(range(int(first), int(last) + 1, max(int(second) - int(first), 1)))
        else:
            ranges.append(range(int(first), int(high or first) + 1))
        position = entry.end()
    return ranges


def sampled_ranks(
    ranks: list[int], report: Report, limit: int, wanted: Iterable[int] = ()
) -> list[int]:
    """At most `limit` ranks: up to half `wanted` or in findings, and others evenly spaced."""
    if len(ranks) <= limit:
        return ranks
    present = set(ranks)
    named = dict.fromkeys([*wanted, *_named_ranks(report, limit // 4)])
    kept = [rank for rank in named if rank in present][: limit // 2]
    spaced = np.linspace(0, len(ranks) - 1, limit - len(kept)).round().astype(int)
    return sorted({*kept, *np.array(ranks)[spaced].tolist()})


def _named_ranks(report: Report, culprits_each: int) -> Sequence[int]:
    """Some culprits of each finding, and then the first rank of each side."""
    named: list[int] = []
    for finding in report.findings:
        named += finding.culprits[:culprits_each]
    for finding in report.findings:
        for side in finding.sides:
            named += side.ranks[:1]
    return named
