"""mpi4py needs only COLLTRACE_DIR, and its calls show Python lines."""

import sys

import pandas as pd
import pytest

import colltrace
from colltrace.format.records import Handling
from colltrace.record.mpi import library_path
from support.mpi import (
    MPICH,
    OPEN_MPI,
    PROGRAMS,
    MpiJob,
    assert_healthy,
    line_of,
    lines_in,
    mounted,
    on,
    run_alone,
    run_mpi,
)

pytestmark = pytest.mark.job

JOB = "with_mpi4py.py"


@on(MPICH, OPEN_MPI)
def test_calls_show_python_lines_and_are_sealed(mpi, tmp_path):
    assert_healthy(run_mpi(mpi, [JOB, "healthy"], 3, tmp_path), tmp_path)
    log = colltrace.load(tmp_path).log(1)
    init, first, second, *rest = map(log.call, range(len(log)))
    assert init.frames[-1].source == "from mpi4py import MPI"
    for call, mark in ((first, "@first"), (second, "@second")):
        assert [f.line for f in call.frames[:2]] == [line_of(JOB, "@reduces"), line_of(JOB, mark)]
        assert (call.signature.dtype, call.signature.nbytes, call.step) == ("float64", 8, 1)
    assert {call.signature.thread for call in rest} == {"", "worker"}
    assert (rest[-1].signature.op, rest[-1].frames) == ("finalize", ())
    sealed = pd.read_parquet(tmp_path / "calls")
    assert (sealed["rank"] == 1).sum() == len(log) - 1


def test_large_count_calls_work_where_nothing_is_recorded():
    preloaded = {rank: {"LD_PRELOAD": library_path()} for rank in range(3)}
    ended = run_mpi(OPEN_MPI, [JOB, "healthy"], 3, None, rank_env=preloaded)
    assert (ended.code, ended.output) == (0, "")


def test_a_preloaded_library_is_the_one_that_is_used(tmp_path):
    preloaded = {rank: {"LD_PRELOAD": library_path()} for rank in range(3)}
    assert_healthy(run_mpi(MPICH, [JOB, "healthy"], 3, tmp_path, rank_env=preloaded), tmp_path)
    assert colltrace.load(tmp_path).log(0).call(1).frames[0].line == line_of(JOB, "@reduces")


def test_an_exception_is_the_cause(tmp_path):
    with MpiJob(MPICH, [JOB, "raises"], 3, tmp_path) as job:
        finding = job.wait_for_report().alarms[0]
    assert (finding.kind, finding.culprits) == ("rank_failed", (1,))
    assert line_of(JOB, "@raises") in lines_in(finding)


def test_a_rank_that_is_elsewhere_shows_its_stack(tmp_path):
    def shows_it(report):
        return any(line_of(JOB, "@sleeps") in lines_in(finding) for finding in report.findings)

    with MpiJob(MPICH, [JOB, "stuck"], 3, tmp_path) as job:
        assert job.wait_for_report(shows_it).running


@pytest.mark.parametrize(
    ("method", "ranks", "odd", "fault"),
    [
        ("allreduce", 3, 2, "skips"),
        ("allreduce", 3, 0, "adds"),
        ("allreduce", 2, 1, "skips"),
        ("reduce", 4, 2, "skips"),
        ("scan", 3, 1, "adds"),
    ],
)
def test_a_reduction_of_objects_is_judged_as_one_collective(method, ranks, odd, fault, tmp_path):
    with MpiJob(MPICH, [JOB, "uneven_reductions", method, str(odd), fault], ranks, tmp_path) as job:
        (finding,) = job.wait_for_report().alarms
    assert (finding.kind, finding.culprits) == ("missing_call", (odd,))
    assert line_of(JOB, f"@{fault}") in lines_in(finding)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_rank_that_obeys_a_stop_signal_is_not_blamed_by_those_that_cannot(name, tmp_path):
    with MpiJob(MPICH, [JOB, "obeys_a_signal", name], 3, tmp_path) as job:
        job.wait_for_report(lambda report: report.calls >= 9)
        job.wait_until(lambda: _idle_ns(colltrace.load(tmp_path).log(0)) > 2e9)
    report = colltrace.analyze(tmp_path, stall_limit=1)
    assert [finding.kind for finding in report.findings] == ["interrupted"]


def _idle_ns(log):
    return log.last_ns - log.calls.issued_ns[-1]


def test_a_call_in_a_finally_block_keeps_the_exception_behind_it(tmp_path):
    def handled():
        log = colltrace.load(tmp_path).log(1)
        return log.notes_of(Handling) and log.call(len(log) - 1).signature.in_handler

    with MpiJob(MPICH, [JOB, "cleans_up"], 3, tmp_path) as job:
        job.wait_for_report()
        job.wait_until(handled)
    log = colltrace.load(tmp_path).log(1)
    (note,) = log.notes_of(Handling)
    assert (note.name, log.frames(note.stack)[0].line) == ("ValueError", line_of(JOB, "@cleans"))
    assert [s.op for s in log.signatures if s.in_handler] == ["barrier"]


def run_both_ways(name, trace, **options):
    command = [sys.executable, PROGRAMS / JOB, name]
    without = run_alone(command, None)
    recorded = run_alone(command, trace, COLLTRACE_MAX_MB="1", **options)
    assert (recorded.returncode, recorded.stdout, recorded.stderr) == (0, without.stdout, "")
    return colltrace.load(trace).log(0)


def test_calls_at_the_recursion_limit_raise_nothing_and_are_recorded(tmp_path):
    log = run_both_ways("calls_at_the_recursion_limit", tmp_path)
    assert len(log) == 22
    assert log.call(20).frames[0].line == line_of(JOB, "@shallow")


@pytest.mark.parametrize("mount", ["local", "strict_store"])
def test_the_job_meets_no_thread_and_no_child_of_the_recorder(mount, tmp_path):
    log = run_both_ways("joins_and_reaps_everything", tmp_path / "trace", preload=mounted(mount))
    assert (len(log), log.complete, log.problems) == (5002, True, [])
