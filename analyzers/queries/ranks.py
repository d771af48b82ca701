"""Choosing ranks: from a list that the user typed, or as a sample of too many."""

import re

import numpy as np

from colltrace.analyzers.finding import Report
from colltrace.analyzers.rank_names import compact
from colltrace.errors import ColltraceError

_RANGE = re.compile(r"\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?")


def chosen_ranks(text: str, present: list[int]) -> list[int]:
    """The ranks of `present` that a list such as "0-7,12" names. No text, or "all", names all."""
    if text.strip() in ("", "all"):
        return present
    chosen: set[int] = set()
    for part in text.split(","):
        match = _RANGE.fullmatch(part)
        if match is None:
            raise ColltraceError(f'"{text}" is no list of ranks. Write it like 0-7,12.')
        low, high = int(match[1]), int(match[2] or match[1])
        chosen.update(rank for rank in present if low <= rank <= high)
    if not chosen:
        raise ColltraceError(
            f"the trace holds no file of rank {text}. It has only ranks {compact(present)}."
        )
    return sorted(chosen)


def blamed_ranks(report: Report) -> set[int]:
    """The culprits of all errors and warnings."""
    blamed: set[int] = set()
    for finding in report.alarms:
        blamed.update(finding.culprits)
    return blamed


def sampled_ranks(ranks: list[int], report: Report, limit: int) -> list[int]:
    """At most `limit` of the ranks: up to half that findings name, and others evenly spaced."""
    if len(ranks) <= limit:
        return ranks
    named: list[int] = []
    for finding in report.findings:
        named += finding.culprits[: limit // 4]
    for finding in report.findings:
        for side in finding.sides:
            named += side.ranks[:1]
    present = set(ranks)
    kept = [rank for rank in dict.fromkeys(named) if rank in present][: limit // 2]
    spaced = np.linspace(0, len(ranks) - 1, limit - len(kept)).round().astype(int)
    return sorted({*kept, *np.array(ranks)[spaced].tolist()})
