"""A dump of a hang, or of a healthy job that was asked for it?"""

import pytest

import colltrace
from support.dumps import (
    DAY_MS,
    MS,
    TIMEOUT_MS,
    NcclJob,
    as_gloo,
    as_hook,
    hung_job,
    undecided,
    verdict,
)

pytestmark = pytest.mark.usefixtures("parsing_in_process")
STUCK = [("rank_stuck", [2])]
AWAITED_AND_WAITING = [[2], [0, 1, 3]]


def analyzed(job, folder, after_ms, **options):
    return colltrace.analyze(job.write(folder, after_ms=after_ms, **options))


def job_with_pauses(pause_ms, steps=5):
    """Each step has a pause before its all_reduce, and rank 2 has yet to end the last one."""
    job = NcclJob(4)
    for step in range(steps):
        job.call("broadcast")
        job.now_ns += pause_ms * MS
        if step < steps - 1:
            job.call()
    job.call(ranks=[0, 1, 3], pending=True)
    return job


@pytest.mark.parametrize("encode", [None, as_gloo, as_hook])
def test_the_time_of_the_files_tells_a_moment_from_a_short_wait_and_a_timeout(tmp_path, encode):
    job = hung_job()
    report = analyzed(job, tmp_path, 50, encode=encode)
    assert report.findings == []
    assert any("still moving" in line for line in report.unchecked)
    assert undecided(analyzed(job, tmp_path, 3000, encode=encode)) == AWAITED_AND_WAITING
    report = analyzed(job, tmp_path, TIMEOUT_MS + 900, encode=encode)
    assert verdict(report) == STUCK
    assert "timed out after 10 min" in report.findings[0].details[0]


def test_a_job_with_long_steps_may_pause_as_long(tmp_path):
    job = job_with_pauses(4000)
    assert analyzed(job, tmp_path, 3000).findings == []
    assert verdict(analyzed(job, tmp_path, TIMEOUT_MS)) == STUCK


@pytest.mark.parametrize("encode", [as_gloo, as_hook])
@pytest.mark.parametrize("after_ms", [DAY_MS, -DAY_MS, TIMEOUT_MS // 2, 2 * TIMEOUT_MS])
def test_a_copy_without_its_times_is_undecided(tmp_path, encode, after_ms):
    report = analyzed(hung_job(), tmp_path, after_ms, encode=encode)
    assert undecided(report) == AWAITED_AND_WAITING
    assert any("cp -p" in line for line in report.unchecked)


@pytest.mark.parametrize("steps", [2, 3, 20])
def test_watchdogs_that_have_caught_up_show_a_standstill_only_in_a_brisk_job(tmp_path, steps):
    assert verdict(analyzed(job_with_pauses(5, steps), tmp_path, DAY_MS)) == STUCK
    assert undecided(analyzed(job_with_pauses(500, steps), tmp_path, DAY_MS)) == AWAITED_AND_WAITING


def test_long_pauses_elsewhere_in_the_step_excuse_nothing(tmp_path):
    job = job_with_pauses(500)
    for rank in (0, 1, 3):
        job.entries[rank][-1] |= {"state": "completed", "retired": True}
    job.call(ranks=[2])
    job.call("broadcast", ranks=[0, 1, 3], pending=True)
    job.write(tmp_path, after_ms=DAY_MS)
    assert not colltrace.load(tmp_path).log(2).process.may_be_moving


def test_a_slow_device_behind_a_host_that_runs_ahead_is_no_standstill(tmp_path):
    job = NcclJob(2)
    for step in range(1, 6):
        job.call(time_discovered_completed_ns=job.now_ns + step * 2000 * MS)
    job.call(pending=True)
    assert analyzed(job, tmp_path, DAY_MS).alarms == []


def test_a_status_that_trails_the_unfinished_entries_shows_no_standstill(tmp_path):
    job = NcclJob(4)
    job.steps(3)
    for _ in range(4):
        job.call(ranks=[0, 1, 3], pending=True)
    assert verdict(analyzed(job, tmp_path, DAY_MS, only_active=True)) == STUCK
    job.dump(1)["pg_status"]["0"]["last_completed_collective"] -= 1
    assert undecided(analyzed(job, tmp_path, DAY_MS, only_active=True)) == AWAITED_AND_WAITING


def test_a_later_entry_shows_that_a_wait_outlasted_its_timeout(tmp_path):
    job = NcclJob(4, [0, 1])
    job.steps(2)
    job.call(ranks=[0, 1, 3], pending=True)
    for may_be_moving in (True, False):
        job.now_ns += TIMEOUT_MS // 2 * MS
        job.call(group="1")
        trace = colltrace.load(job.write(tmp_path, encode=as_gloo, after_ms=DAY_MS))
        assert trace.log(0).process.may_be_moving == may_be_moving
    assert verdict(colltrace.analyze(trace)) == STUCK


@pytest.mark.parametrize("after_ms", [DAY_MS, 4000])
def test_dumps_of_only_the_waiting_ranks_were_written_on_their_timeout(tmp_path, after_ms):
    """Also on one that the job has lowered, which the entries do not show."""
    report = analyzed(hung_job(), tmp_path, after_ms, encode=as_hook, ranks=[0, 1, 3])
    assert verdict(report) == [("rank_failed", [2])]
    assert any("only a rank whose own call fails" in line for line in report.unchecked)
    assert analyzed(hung_job(), tmp_path, 50, encode=as_hook, ranks=[0, 1, 3]).alarms == []
    assert (
        analyzed(hung_job(), tmp_path / "half", DAY_MS, encode=as_hook, ranks=[0, 1]).alarms == []
    )


def test_dumps_taken_one_after_another_have_no_culprit(tmp_path):
    job = NcclJob(4)
    for rank in range(4):
        job.steps(2)
        job.entries[rank][-1] |= {"state": "scheduled", "retired": False}
        job.write(tmp_path, ranks=[rank], after_ms=DAY_MS)
    assert colltrace.analyze(tmp_path).findings == []


def test_a_completion_that_only_the_dump_noticed_dates_it(tmp_path):
    job = hung_job()
    for delay_ms, expected in ((20, []), (TIMEOUT_MS // 2, STUCK)):
        noticed_ns = job.now_ns + delay_ms * MS
        job.entries[2][-1] |= {"retired": False, "time_discovered_completed_ns": noticed_ns}
        assert verdict(analyzed(job, tmp_path, DAY_MS)) == expected


def test_with_timing_on_a_running_call_dates_the_dump(tmp_path):
    job = job_with_pauses(500)
    for delay_ms, expected in ((20, []), (TIMEOUT_MS // 2, STUCK)):
        noticed = {"state": "started", "time_discovered_started_ns": job.now_ns + delay_ms * MS}
        for rank in (0, 1, 3):
            job.entries[rank][-1] |= noticed
        report = analyzed(job, tmp_path, DAY_MS)
        assert verdict(report) == expected
    assert "waited 5 min" in report.findings[0].details[0]


def test_a_call_that_an_abort_completed_has_timed_out(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call(ranks=[0, 1, 3], time_discovered_completed_ns=job.now_ns + 2 * TIMEOUT_MS * MS)
    report = analyzed(job, tmp_path, DAY_MS)
    assert verdict(report) == STUCK
    assert "timed out after 10 min" in report.findings[0].details[0]


def test_gloo_calls_that_a_member_never_made_have_failed_if_they_took_the_timeout(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call(ranks=[0, 1, 3])
    assert undecided(analyzed(job, tmp_path, DAY_MS, encode=as_gloo)) == AWAITED_AND_WAITING
    for _ in range(2):
        job.call(ranks=[0, 1, 3])
    assert analyzed(job, tmp_path, DAY_MS, encode=as_gloo).findings == []
    assert verdict(analyzed(job, tmp_path, TIMEOUT_MS + 200, encode=as_gloo)) == STUCK


def test_a_gloo_call_that_peers_have_retired_is_not_stuck(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call(pending=[1])
    assert analyzed(job, tmp_path, TIMEOUT_MS, encode=as_gloo).findings == []


def test_a_gloo_timeout_points_to_the_rank_without_a_dump(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call()
    options = {"ranks": [0, 1, 3], "encode": as_gloo}
    assert verdict(analyzed(job, tmp_path, DAY_MS, **options)) == []
    assert verdict(analyzed(job, tmp_path, TIMEOUT_MS + 200, **options)) == [("rank_failed", [2])]
