"""Each rank's last calls on all its groups, with ranks that made the same ones folded."""

from dataclasses import dataclass

import numpy as np

from colltrace.analyzers.model.history import call_tokens
from colltrace.trace.log import ABSENT, Call, RankLog
from colltrace.trace.trace import Trace

_Variants = dict[tuple[object, ...], tuple[list[int], list[Call]]]


@dataclass(frozen=True)
class Listing:
    """As a fold: the last `count` calls that pass the filters."""

    count: int
    op: str | None = None
    group: str | None = None
    step: int | None = None

    def map(self, log: RankLog) -> _Variants:
        ids = {ref: group.id for ref, group in log.groups.items()}
        chosen = log.per_call(
            [
                self.op in (None, s.op) and self.group in (None, ids.get(s.group))
                for s in log.signatures
            ]
        )
        if self.step is not None:
            chosen &= log.calls.step == self.step
        positions = np.flatnonzero(chosen)[-self.count :]
        calls = [log.call(position) for position in positions.tolist()]
        tokens = call_tokens(log, with_sites=True)[positions].tobytes()
        own = [(c.group, c.seq, c.signature.peer, c.done_ns == ABSENT) for c in calls]
        return {(tokens, *own): ([log.rank], calls)}

    def merge(self, left: _Variants, right: _Variants) -> _Variants:
        for variant, (ranks, calls) in right.items():
            left.setdefault(variant, ([], calls))[0].extend(ranks)
        return left

    def of(self, trace: Trace, ranks: list[int]) -> list[tuple[list[int], list[Call]]]:
        return sorted(trace.fold(self, ranks).values(), key=lambda variant: variant[0])
