"""Where a divergence began. Equal calls can hide a skip for many steps."""

from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.divergence.sequence import PASSES, Sequence
from colltrace.analyzers.model.edits import skip_length
from colltrace.format.journal import Kind
from colltrace.format.segment import Ints

_MAX_TRIES = 64


@dataclass(frozen=True)
class Drift:
    """Before the call at `at`, the two sides did a different number of something."""

    at: int
    kind: Kind
    usual: int
    odd: int
    times: int  # at how many calls that happened
    habit: int  # the number on which they most often agreed


def first_drift(usual: Sequence, odd: Sequence, at: int) -> Drift | None:
    """Only calls from the same line are compared: other branches rightly do other work."""
    count = min(len(usual), len(odd), at + 1)
    comparable = usual.sited[:count] == odd.sited[:count]
    drifts = []
    for kind in PASSES:
        one, other = (np.diff(side.done_before(kind)[:count]) for side in (usual, odd))
        differing = np.flatnonzero((one != other) & comparable[1:] & comparable[:-1])
        # Ranks that never agreed in this have different roles, as a pipeline's stages do.
        by_role = kind is Kind.CALL and len(differing) * 2 > np.count_nonzero(one | other)
        if len(differing) and not by_role and one[differing].sum() != other[differing].sum():
            first = int(differing[0])
            drifts.append(
                Drift(
                    first + 1,
                    kind,
                    int(one[first]),
                    int(other[first]),
                    len(differing),
                    _commonest(one[one == other]),
                )
            )
    return min(drifts, key=lambda drift: drift.at, default=None)


def _commonest(counts: Ints) -> int:
    values, times = np.unique(counts, return_counts=True)
    return int(values[times.argmax()]) if len(values) else 0


def hidden_shift(usual: Sequence, odd: Sequence, at: int) -> tuple[int, int] | None:
    """An earlier skip that only the call sites show: where, and how many calls the odd side lacks.

    The count is negative for calls that it added.
    """
    one, other = usual.sited, odd.sited
    count = min(len(one), len(other), at)
    for start in np.flatnonzero(one[:count] != other[:count])[:_MAX_TRIES].tolist():
        for sign, full, lacking in ((1, one, other), (-1, other, one)):
            skipped, agreed = skip_length(full, lacking, start)
            if skipped and start + skipped + agreed >= min(at + 1, len(full)):
                return start, sign * skipped
    return None
