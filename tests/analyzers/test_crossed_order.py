"""Calls on different groups in opposite orders."""

import pytest

import colltrace
from colltrace.analyzers.divergence import crossed_order
from support.dumps import NcclJob, verdict


def enqueue(job, orders, pending=()):
    for rank, groups in enumerate(orders):
        for group in groups:
            job.call(group=group, ranks=[rank], pending=pending, line=30 + int(group))


def crossed_job(pending=(), world=2):
    job = NcclJob(world, range(world))
    job.steps(3)
    enqueue(job, ["01", *["10"] * (world - 1)], pending)
    return job


def test_opposite_orders_that_got_through_are_one_note(tmp_path):
    job = crossed_job(world=3)
    enqueue(job, ["01", "10", "10"])
    job.steps(2)
    [note] = colltrace.analyze(job.write(tmp_path)).findings
    assert (note.kind, note.severity, note.culprits) == ("crossed_order", "note", ())
    assert [(side.ranks, side.stack[-1].line) for side in note.sides] == [((0,), 30), ((1, 2), 31)]


@pytest.mark.parametrize("options", [{}, {"only_active": True}])
def test_opposite_orders_that_are_stuck_are_a_deadlock(tmp_path, options):
    report = colltrace.analyze(crossed_job(pending=True).write(tmp_path, **options))
    assert verdict(report) == [("deadlock", [0, 1])]
    assert len(report.findings) == 1


def test_a_cycle_through_three_groups_is_a_deadlock(tmp_path):
    job = NcclJob(4, [0, 1], [1, 2], [0, 2])
    job.steps(2)
    enqueue(job, ["130", "210", "320", "0"], pending=True)
    report = colltrace.analyze(job.write(tmp_path))
    assert verdict(report) == [("deadlock", [0, 1, 2])]
    assert report.findings[0].blocked == (3,)


def test_an_absent_member_is_the_cause_rather_than_the_order(tmp_path):
    job = NcclJob(3, range(3))
    job.steps(2)
    enqueue(job, ["01", "10"], pending=True)
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("rank_stuck", [2])]


def test_groups_that_share_one_rank_may_come_in_any_order(tmp_path):
    job = NcclJob(4, [0, 1], [2, 3], [0, 2], [1, 3])
    enqueue(job, ["13", "41", "23", "42"])
    assert colltrace.analyze(job.write(tmp_path)).findings == []


def test_ranks_with_different_stretches_of_history_are_compared_where_they_overlap(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(crossed_order, "_WINDOW", 8)
    job = NcclJob(3, range(3))
    job.steps(20)
    enqueue(job, ["01", "10", "10"])
    job.steps(2)
    for rank, ring in enumerate([2000, 3, 10]):
        job.write(tmp_path, ranks=[rank], ring=ring)
    [note] = colltrace.analyze(tmp_path).findings
    assert [side.ranks for side in note.sides] == [(0,), (2,)]
