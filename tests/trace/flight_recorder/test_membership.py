"""Gloo's dumps do not list a group's members, and some members may never have used it."""

import pytest

import colltrace
from support.dumps import NcclJob, as_gloo, verdict

pytestmark = pytest.mark.usefixtures("parsing_in_process")


def judged(job, folder):
    return verdict(colltrace.analyze(job.write(folder, encode=as_gloo)))


def test_a_deadlock_on_the_first_calls_of_two_groups(tmp_path):
    job = NcclJob(5, range(4), range(4))
    job.call()
    job.call(group="1", ranks=[0, 2], pending=True)
    job.call(group="2", ranks=[1, 3], pending=True)
    job.call(ranks=[4], pending=True)
    assert judged(job, tmp_path) == [("deadlock", [0, 1, 2, 3])]


def test_the_only_rank_that_is_in_no_call_is_the_missing_member(tmp_path):
    job = NcclJob(4, [2, 3])
    job.call()
    job.call(group="1", ranks=[2], pending=True)
    job.call(ranks=[0, 1], pending=True)
    assert judged(job, tmp_path) == [("rank_stuck", [3])]


def test_a_rank_that_waits_for_an_unknown_member_is_not_blamed(tmp_path):
    job = NcclJob(4, [2, 3], [0, 2])
    job.call()
    job.call(group="2")
    job.call(group="1", ranks=[2], pending=True)
    job.call(group="2", ranks=[0], pending=True)
    assert judged(job, tmp_path) == [("call_stalled", [])]
