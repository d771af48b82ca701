"""A dump of a hang, or of a healthy job that was asked for it?"""

import os

import colltrace
from support.dumps import MS, TIMEOUT_MS, NcclJob, as_gloo, hung_job, verdict

STUCK = [("rank_stuck", [2])]


def written_after(job, folder, delay_ms):
    for path in folder.iterdir():
        os.utime(path, ns=(0, job.now_ns + delay_ms * MS))
    return folder


def test_files_written_right_after_the_last_call_show_a_moving_job(tmp_path):
    job = hung_job()
    job.write(tmp_path)
    report = colltrace.analyze(written_after(job, tmp_path, 50))
    assert verdict(report) == []
    assert any("still moving" in line for line in report.unchecked)
    assert verdict(colltrace.analyze(written_after(job, tmp_path, 3000))) == STUCK


def test_a_job_with_long_steps_may_pause_as_long(tmp_path):
    job = NcclJob(4)
    for _ in range(5):
        job.now_ns += 4000 * MS
        job.call()
    job.call(ranks=[0, 1, 3], pending=True)
    job.write(tmp_path)
    assert verdict(colltrace.analyze(written_after(job, tmp_path, 3000))) == []
    assert verdict(colltrace.analyze(written_after(job, tmp_path, TIMEOUT_MS))) == STUCK


def test_dumps_taken_one_after_another_have_no_culprit(tmp_path):
    job = NcclJob(4)
    for rank in range(4):
        job.steps(2)
        job.entries[rank][-1] |= {"state": "scheduled", "retired": False}
        job.write(tmp_path, ranks=[rank])
    assert colltrace.analyze(tmp_path).findings == []


def test_a_completion_that_only_the_dump_noticed_dates_it(tmp_path):
    job = hung_job()
    for delay_ms, expected in ((20, []), (TIMEOUT_MS, STUCK)):
        noticed_ns = job.now_ns + delay_ms * MS
        job.entries[2][-1] |= {"retired": False, "time_discovered_completed_ns": noticed_ns}
        assert verdict(colltrace.analyze(job.write(tmp_path))) == expected


def test_a_call_that_an_abort_completed_has_timed_out(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call(ranks=[0, 1, 3], time_discovered_completed_ns=job.now_ns + 2 * TIMEOUT_MS * MS)
    report = colltrace.analyze(job.write(tmp_path))
    assert verdict(report) == STUCK
    assert "timed out after 10 min" in report.findings[0].details[0]


def test_gloo_calls_that_a_member_never_made_have_failed_if_they_took_the_timeout(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    for _ in range(3):
        job.call(ranks=[0, 1, 3])
    assert verdict(colltrace.analyze(job.write(tmp_path, encode=as_gloo))) == []
    assert verdict(colltrace.analyze(written_after(job, tmp_path, TIMEOUT_MS + 200))) == STUCK


def test_a_gloo_call_that_peers_have_retired_is_not_stuck(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call(pending=[1])
    assert verdict(colltrace.analyze(job.write(tmp_path, encode=as_gloo))) == []


def test_a_gloo_timeout_points_to_the_rank_without_a_dump(tmp_path):
    job = NcclJob(4)
    job.steps(2)
    job.call()
    assert verdict(colltrace.analyze(job.write(tmp_path, ranks=[0, 1, 3], encode=as_gloo))) == []
    report = colltrace.analyze(written_after(job, tmp_path, TIMEOUT_MS + 200))
    assert verdict(report) == [("rank_failed", [2])]
