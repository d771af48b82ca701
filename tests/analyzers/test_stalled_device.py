"""Ranks whose device stops, in dumps and in colltrace's own traces."""

from pathlib import Path

import pytest

import colltrace
from colltrace.format.journal import Done, Kind
from colltrace.format.records import Process
from colltrace.trace.builder import SegmentBuilder
from colltrace.trace.runs import find_runs
from colltrace.trace.sources import StoredSource
from colltrace.trace.trace import Trace
from support.dumps import NcclJob, verdict

SECOND = 10**9


@pytest.mark.parametrize("options", [{}, {"only_active": True}, {"ring": 0}, {"ring": 1}])
def test_a_rank_that_enqueued_everything_but_stopped_completing(tmp_path, options):
    job = NcclJob(4, [0, 1], [2, 3])
    job.steps(3)
    job.call(group="2", pending=[3])
    job.call(group="2", pending=[3])
    job.call(pending=True)
    report = colltrace.analyze(job.write(tmp_path, **options), stall_limit=0)
    assert verdict(report) == [("device_stalled", [3])]
    assert [side.ranks for side in report.findings[0].sides] == [(3,), (2,)]
    assert report.findings[0].blocked == (0, 1)


def test_a_rank_whose_host_is_blocked_behind_the_stalled_one_is_a_victim(tmp_path):
    job = NcclJob(4, [0, 1], [1, 2], [2, 3])
    job.steps(2)
    job.call(group="1", pending=[0])
    job.call(group="1", pending=True)
    job.call(group="2", pending=True)
    job.call(group="3", ranks=[3], pending=True)
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("device_stalled", [0])]


def test_a_receiver_that_lags_a_broadcast_may_be_waiting_for_another(tmp_path):
    job = NcclJob(3, [0, 1], [1, 2])
    job.steps(2)
    job.call(group="2", ranks=[1], pending=True)
    job.call("broadcast", group="1", pending=[1])
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("rank_stuck", [2])]


def test_those_one_call_short_are_not_blamed_beside_one_further_behind(tmp_path):
    job = NcclJob(5)
    job.steps(2)
    job.call(pending=[4])
    job.call(pending=[0, 4])
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("device_stalled", [4])]


def test_a_mismatch_explains_why_some_did_not_complete(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call(ranks=[0, 1, 2], pending=[0])
    job.call(ranks=[3], shape=[2])
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("argument_mismatch", [3])]


def test_timing_shows_the_device_that_never_reached_the_call(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call(pending=True)
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("call_stalled", [])]
    for rank in (0, 2, 3):
        job.entries[rank][-1]["state"] = "started"
    assert verdict(colltrace.analyze(job.write(tmp_path))) == [("device_stalled", [1])]


def recorded(completed, stalled_s):
    """Each rank enqueues six calls, and its watchdog then sees this many complete."""
    sources = []
    for rank, count in enumerate(completed):
        builder = SegmentBuilder(Process(f"r{rank}", "torch", "run", "job", 0, 0, rank, 3))
        group = builder.group("default", range(3))
        signature = builder.signature("all_reduce", group=group, queued=True)
        for time_ns in range(6):
            call = builder.call(signature, time_ns)
            builder.event(Kind.DONE, time_ns, call, detail=Done.ENQUEUED)
        if count:
            builder.event(Kind.DONE, SECOND, count - 1, detail=Done.UPPER_BOUND)
        builder.event(Kind.HEARTBEAT, (stalled_s + 1) * SECOND)
        sources.append(builder.source())
    return Trace(Path(), find_runs(sources)[0])


@pytest.mark.parametrize(
    ("completed", "stalled_s", "expected"),
    [
        ((5, 2, 5), 60, [("device_stalled", [1])]),
        ((5, 2, 5), 0, []),
        ((5, 0, 5), 60, [("call_stalled", [])]),
        ((5, 5, 5), 60, [("call_stalled", [])]),
        ((0, 0, 0), 660, [("call_stalled", [])]),
    ],
)
def test_a_recorded_rank_is_blamed_only_once_its_watchdog_has_looked(
    completed, stalled_s, expected
):
    assert verdict(colltrace.analyze(recorded(completed, stalled_s))) == expected


def test_a_hang_in_which_no_device_lags_reads_each_rank_once(tmp_path, cli, monkeypatch):
    job = NcclJob(8)
    job.steps(4)
    job.call(pending=True)
    cli("convert", job.write(tmp_path / "dumps"), tmp_path / "trace")
    reads, read = [], StoredSource.read
    monkeypatch.setattr("colltrace.trace.trace._ALWAYS_KEPT_CALLS", 0)
    monkeypatch.setattr(StoredSource, "read", lambda s: reads.append(s.process.rank) or read(s))
    assert verdict(colltrace.analyze(tmp_path / "trace")) == [("call_stalled", [])]
    assert [reads.count(rank) for rank in (1, 2, 3, 5, 6)] == [1] * 5  # the rest give the steps
