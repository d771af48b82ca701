import pytest

from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.queries import timeline as module
from colltrace.analyzers.queries.timeline import timeline
from colltrace.format.journal import Kind
from support.loops import Loop
from support.mesh import Job, Slow, simulate
from support.programs import MS


def late_rank_2(style="blocking"):
    loop = Loop(4)
    for _ in loop.steps(10):
        loop.work(10, r2=49)
        loop.meet(style=style)
    return loop


@pytest.mark.parametrize("max_partners", [1, 4])
def test_waiting_is_for_a_rank_that_is_neither_shown_nor_in_range(monkeypatch, max_partners):
    monkeypatch.setattr(module, "_MAX_PARTNERS", max_partners)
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
