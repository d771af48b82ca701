"""Calls that are numbered apart from the other calls of their group."""

import pytest

from support import programs as p


@pytest.mark.parametrize(("size", "kind"), [(3, "order_mismatch"), (2, "deadlock")])
def test_a_skipped_call_on_symmetric_memory_is_put_on_the_minority(size, kind):
    step = [p.all_reduce(10, group=tuple(range(size)), algorithm="one_shot"), p.all_reduce(11)]
    programs = [step * 4] * (size - 1) + [step * 3 + step[1:]]
    finding = p.only_alarm(p.analyzed(programs, queued=p.Queued(1)))
    assert (finding.kind, finding.culprits) == (kind, (2,) if size == 3 else (0, 1))
