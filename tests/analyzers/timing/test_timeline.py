from dataclasses import replace
from random import Random
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing.clocks import sampled_times
from colltrace.analyzers.model.timing.survey import sample
from colltrace.analyzers.queries import arrivals
from colltrace.analyzers.queries.timeline import timeline
from colltrace.format.journal import Kind
from support.layouts import seeded
from support.loops import Loop
from support.mesh import Job, Slow, simulate
from support.programs import MS


def late_rank_2(style="blocking"):
    loop = Loop(4)
    for _ in loop.steps(10):
        loop.work(10, r2=49)
        loop.meet(style=style)
    return loop


def leaving_early(random):
    """Ranks come at random, and leave rooted calls whenever they like."""
    loop = Loop(6)
    for _ in loop.steps(5):
        for op in ("broadcast", "reduce"):
            for rank in loop.ranks:
                loop.now[rank] += random.uniform(1, 20)
                call = loop.issue(rank, op, 20, root=2)
                loop.now[rank] += random.uniform(0.1, 15)
                loop.event(rank, Kind.DONE, call)
        loop.meet()
    return loop.trace()


def skewed_mesh(random):
    job = Job(3, 2, 2, steps=4, jitter=0.3, skew_s=1, ranks_per_host=2, odd_rank=1)
    return simulate(replace(job, seed=random.randrange(100))).trace()


@seeded
@given(
    st.sampled_from([leaving_early, skewed_mesh]),
    st.integers(0, 1000).map(Random),
    st.sets(st.integers(0, 5), min_size=1),
    st.lists(st.integers(0, 1000), min_size=2, max_size=2).map(sorted),
    st.sampled_from([0, 1 << 20]),
)
def test_a_calls_split_depends_on_neither_the_ranks_nor_the_time_shown(
    make, random, ranks, window_ms, room
):
    evidence = Evidence(make(random))
    whole = timeline(evidence, evidence.trace.ranks)
    with patch.object(arrivals, "_MIN_ROOM", room):
        part = timeline(evidence, ranks, window_ms[0] * MS, window_ms[1] * MS)
    for rank, own in part.items():
        for name in ("start_ns", "ready_ns", "end_ns", "finished"):
            assert (getattr(own, name) == getattr(whole[rank], name)[own.position]).all()
    # It is also the split from which `stats` and the findings come.
    sampled, times = evidence.derive(sample), evidence.derive(sampled_times)
    for call in np.flatnonzero(times.ended):
        assert whole[sampled.rank[call]].ready_ns[sampled.calls.position[call]] == times.ready[call]


def test_waiting_is_for_a_rank_that_is_neither_shown_nor_in_range():
    spans = timeline(Evidence(late_rank_2().trace()), [0, 99], 101 * MS, 102 * MS)
    [own] = spans.values()
    assert own.position.tolist() == [2]
    assert [*own.start_ns, *own.ready_ns, *own.end_ns] == [100 * MS, 139 * MS, 140 * MS]


def test_a_call_that_hung_is_all_waiting():
    loop = late_rank_2()
    for rank in (0, 1, 3):
        loop.issue(rank, "barrier", 20)
        loop.now[rank] += 60_000
        loop.event(rank, Kind.HEARTBEAT)
    own = timeline(Evidence(loop.trace()), [0])[0]
    assert own.finished.tolist() == [True] * 10 + [False]
    assert own.ready_ns[-1] == own.end_ns[-1] == own.start_ns[-1] + 60_000 * MS


def test_enqueued_calls_have_no_length():
    own = timeline(Evidence(late_rank_2("enqueued").trace()), [0], max_calls=4)[0]
    assert (own.timed.tolist(), own.truncated) == ([False] * 4, True)
    assert (own.start_ns == own.end_ns).all()


def test_transfer_is_told_from_waiting_across_skewed_clocks():
    job = Job(4, 2, 2, skew_s=5, drift_ppm=100, ranks_per_host=1, slow=[Slow([3])])
    for own in timeline(Evidence(simulate(job).trace()), range(16)).values():
        assert (own.end_ns - own.ready_ns).max() == pytest.approx(4 * MS, rel=0.05)
