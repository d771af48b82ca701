"""Unusual but legal programs do the same with the library as without it, and lose no call."""

import os
import random
import re
import zlib

import pytest

import colltrace
from colltrace.trace.liveness import LockState, try_lock
from support.mpi import MPICH, MpiJob, build, mounted, run_alone

pytestmark = pytest.mark.job

MOUNTS = ["local", "nfs", "strict_store"]
ACTIONS = [
    *("takes_descriptors", "closes_descriptors", "runs_out_of_descriptors", "changes_folder"),
    *("forks", "forks_a_child_that_crashes", "runs_a_command"),
    *("is_interrupted", "survives_a_fault", "has_small_threads", "cancels_a_thread", "recurses"),
]
ENDINGS = ["exits", "exits_at_once", "execs", "is_terminated", "aborts"]


def unusual(*actions):
    return [build(MPICH.compiler, "unusual.c", "-pthread"), *actions]


def outcome(actions, folder, trace, **options):
    """The status, the output and the files of a run in a folder of its own."""
    folder.mkdir()
    ended = run_alone(unusual(*actions), trace, cwd=folder, COLLTRACE_MAX_MB="1", **options)
    paths = filter(os.path.isfile, folder.rglob("*"))
    files = {path.relative_to(folder): zlib.crc32(path.read_bytes()) for path in paths}
    return ended.returncode, ended.stdout, ended.stderr, files


def run_both_ways(actions, tmp_path, mount="local", **options):
    """Gives the output, which must be the same."""
    without = outcome(actions, tmp_path / "off", None, **options)
    recorded = outcome(
        actions, tmp_path / "on", tmp_path / "trace", preload=mounted(mount), **options
    )
    assert recorded == without, actions
    return recorded[1]


def assert_has_newest_calls(trace, output):
    made = int(re.findall(r"^(\d+) calls$", output, re.MULTILINE)[-1])
    log = colltrace.load(trace).log(0)
    assert log.calls.call.tolist() == list(range(log.calls.call[0], made))
    assert len(log) >= min(made, 10_000)  # which fit under the cap


@pytest.mark.parametrize("mount", MOUNTS)
@pytest.mark.parametrize("seed", range(len(ENDINGS)))
def test_a_random_program(seed, mount, tmp_path):
    actions = [*ACTIONS, *["calls"] * 4]
    random.Random(f"{seed} {mount}").shuffle(actions)
    program = ["init", *actions, "finalize", "count", ENDINGS[seed]]
    assert_has_newest_calls(tmp_path / "trace", run_both_ways(program, tmp_path, mount))


@pytest.mark.parametrize("mount", MOUNTS)
@pytest.mark.parametrize("ending", ["exits", "aborts"])
def test_an_end_without_finalize_keeps_every_call(ending, mount, tmp_path):
    output = run_both_ways(["init", "calls", "count", ending], tmp_path, mount)
    assert_has_newest_calls(tmp_path / "trace", output)
    assert colltrace.load(tmp_path / "trace").log(0).end.finalized is False


def test_the_job_gets_the_descriptor_that_it_would_have(tmp_path):
    assert "descriptor" in run_both_ways(["init", "prints_next_descriptor", "finalize"], tmp_path)


def test_what_is_printed_to_a_closed_output_does_not_reach_the_trace(tmp_path):
    run_both_ways(["closes_stdout", "init", "count", "exits"], tmp_path)
    for path in (tmp_path / "trace").glob("*/*"):
        assert b"1 calls\n" not in path.read_bytes()


def test_a_warning_is_not_written_to_a_file_of_the_job(tmp_path):
    (tmp_path / "trace").touch()  # where no folder can be made
    run_both_ways(["replaces_stderr", "init", "finalize"], tmp_path)


def test_a_warning_that_nobody_reads_does_not_end_the_job(tmp_path):
    (tmp_path / "trace").touch()
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing) as pipe:
        assert run_both_ways(["init", "finalize", "count"], tmp_path, stderr=pipe) == "2 calls\n"


def test_a_job_whose_main_thread_leaves_ends_with_its_last_thread(tmp_path):
    run_both_ways(["leaves_the_job_to_a_thread"], tmp_path)
    assert len(colltrace.load(tmp_path / "trace").log(0)) == 2


def test_a_relative_folder_counts_from_where_the_rank_started(tmp_path):
    run_alone(unusual("changes_folder", "init", "finalize"), "trace", cwd=tmp_path)
    assert len(colltrace.load(tmp_path / "trace").log(0)) == 2


def test_a_rank_that_closes_its_files_is_still_known_to_run(tmp_path):
    command = unusual("init", "closes_descriptors", "count", "waits_to_be_told", "finalize")
    with MpiJob(MPICH, command, 1, tmp_path, env={"GO": str(tmp_path / "go")}) as job:
        job.wait_until(lambda: "1 calls" in job.output)
        (claim,) = tmp_path.glob("processes/*")
        assert try_lock(claim) is LockState.HELD
        (tmp_path / "go").touch()
        assert job.wait().code == 0
    assert try_lock(claim) is LockState.FREE


def test_a_call_makes_no_round_trip_to_a_file_server(tmp_path):
    command = unusual("init", "counts_round_trips", "finalize")
    assert run_alone(command, tmp_path, preload=mounted("nfs")).stdout == "0 round trips\n"


@pytest.mark.parametrize("mount", ["strict_store", "uploading_store"])
def test_a_running_job_can_be_read_from_an_object_store(mount, tmp_path):
    trace, go = tmp_path / "trace", tmp_path / "go"
    command = unusual("init", "calls", "waits_to_be_told", "finalize")
    with MpiJob(MPICH, command, 1, trace, env={"GO": str(go)}, preload=mounted(mount)) as job:
        job.wait_for_report(lambda report: report.calls == 2501)
        uploaded = {path: path.read_bytes() for path in trace.glob("journal/*.pieces/*")}
        go.touch()
        ended = job.wait()
    assert (ended.code, ended.output) == (0, "")
    assert uploaded
    assert all(path.read_bytes() == data for path, data in uploaded.items())
    report = colltrace.analyze(trace)
    assert (report.calls, report.alarms) == (2502, [])
