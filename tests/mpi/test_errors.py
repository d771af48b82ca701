"""The errors that MPI itself finds are reported with their call, their line and MPI's message."""

import re

import pytest

import colltrace
from colltrace.format.records import MpiError
from support.mpi import (
    MPICH,
    MPICH_FORTRAN,
    OPEN_MPI,
    STANDARD_ABI,
    MpiJob,
    assert_healthy,
    build,
    line_of,
    lines_in,
    on,
    run_alone,
    run_mpi,
    stand_in,
)

pytestmark = pytest.mark.job

# The summary, and a pattern for what MPICH or Open MPI says.
INVALID = {
    "unfit_op": ("makes an invalid all_reduce call", "not defined for this datatype|MPI_ERR_OP"),
    "uncommitted_type": ("makes an invalid send call", "not been committed|MPI_ERR_TYPE"),
    "unwrapped": ("makes an invalid MPI_Type_contiguous call", "Negative count|MPI_ERR_COUNT"),
    "null_request": ("makes an invalid MPI_Wait call", "Null pointer|MPI_ERR_REQUEST"),
    "outside_epoch": ("makes an invalid MPI_Win_unlock call", "Wrong synch|MPI_ERR_RMA_SYNC"),
}
TRUNCATED = {"truncated": 4, "truncated_wildcards": 4, "truncated_claim": 2}


def errors(mpi, *arguments):
    return [build(mpi.compiler, "errors.c"), *arguments]


def has_message(report):
    return any("MPI says" in line for alarm in report.alarms for line in alarm.details)


def verdict(mpi, command, trace, condition=has_message):
    """The only alarm. A launcher may return while the ranks that it has killed still die."""
    with MpiJob(mpi, command, 2, trace) as job:
        job.wait()
        (finding,) = job.wait_for_report(condition).alarms
    return finding


def message_in(finding):
    (message,) = (line for line in finding.details if line.startswith("MPI says: "))
    return message


@on(MPICH, OPEN_MPI)
@pytest.mark.parametrize("name", INVALID)
def test_an_invalid_argument(mpi, name, tmp_path):
    finding = verdict(mpi, errors(mpi, name), tmp_path)
    summary, message = INVALID[name]
    assert (finding.kind, finding.culprits) == ("invalid_request", (1,))
    assert finding.summary == f"rank 1 {summary}"
    assert re.search(message, message_in(finding))
    assert finding.sides[0].stack[0].line == line_of("errors.c", f"@{name} ")


@pytest.mark.parametrize(
    ("mpi", "arguments"), [(STANDARD_ABI, ()), (MPICH, ("aborts",))], ids=["abi", "own_handler"]
)
def test_other_ways_to_end_over_an_argument(mpi, arguments, tmp_path):
    finding = verdict(mpi, errors(mpi, "unfit_op", *arguments), tmp_path)
    assert (finding.kind, finding.culprits) == ("invalid_request", (1,))
    assert line_of("errors.c", "@unfit_op ") in lines_in(finding)


@on(MPICH, OPEN_MPI)
@pytest.mark.parametrize(
    "arguments", [*TRUNCATED, "truncated returns", "truncated_wildcards returns"]
)
def test_a_truncated_receive_is_shown_with_its_send(mpi, arguments, tmp_path):
    name, *handler = arguments.split()
    finding = verdict(mpi, errors(mpi, name, *handler), tmp_path)
    expected = f"rank 0 sends float64[8] to rank 1, which expects float64[{TRUNCATED[name]}]"
    assert (finding.kind, finding.summary) == ("argument_mismatch", expected)
    assert "essage truncated" in message_in(finding)
    assert {line_of("errors.c", "@too much"), line_of("errors.c", f"@{name} ")} <= lines_in(finding)


def test_nothing_is_recorded_after_an_abort_that_returns(tmp_path):
    program = build("cc", "stand_ins.c", "-DOUTLIVES_ABORT", stand_in("LONE_MPI"))
    assert run_alone([program], tmp_path, STAND_IN_RANK="0").returncode == 0
    log = colltrace.load(tmp_path).log(0)
    assert [signature.op for signature in log.signatures] == ["init", "abort"]
    assert (log.end.how, log.problems) == ("abort", [])


def test_a_truncated_receive_in_fortran(tmp_path):
    finding = verdict(MPICH_FORTRAN, [build(MPICH_FORTRAN.compiler, "errors.F90")], tmp_path)
    assert message_in(finding) == "MPI says: Message truncated"
    assert line_of("errors.F90", "@truncated") in lines_in(finding)


@on(MPICH, OPEN_MPI)
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("before_init", "MPI_Comm_rank before MPI_Init"),
        ("sends_before_init", "MPI_Send before MPI_Init"),
        ("after_finalize", "MPI_Comm_size after MPI_Finalize"),
    ],
)
def test_a_call_while_mpi_is_not_running(mpi, name, words, tmp_path):
    finding = verdict(mpi, errors(mpi, name), tmp_path, lambda report: report.alarms)
    assert finding.kind == "invalid_request"
    assert finding.summary.endswith(words)
    assert finding.sides[0].stack[0].line == line_of("errors.c", f"@{name} ")


def test_a_crash_inside_mpi_shows_the_call_and_no_frame_of_the_recorder(tmp_path):
    finding = verdict(MPICH, errors(MPICH, "wild_buffer"), tmp_path, lambda report: report.alarms)
    line = line_of("errors.c", "@wild_buffer ")
    assert finding.summary == f"rank 1 was ended by SIGSEGV inside MPI at errors.c:{line}"
    assert not any("libcolltrace" in frame.module for frame in finding.sides[0].stack)


@pytest.mark.parametrize(
    "arguments", ["unfit_op", "unfit_op aborts", "unfit_op complains", "unwrapped", "before_init"]
)
def test_the_job_ends_as_it_does_without_recording(arguments, tmp_path):
    def ending(trace):
        ended = run_alone(errors(MPICH, *arguments.split()), trace)
        return ended.returncode, ended.stdout, re.sub(r"0x\w+|Abort\(\d+", "", ended.stderr)

    assert ending(tmp_path) == ending(None)
    assert colltrace.load(tmp_path).log(0).notes_of(MpiError)


@on(MPICH, OPEN_MPI)
def test_errors_that_all_ranks_handle_raise_no_alarm_and_are_noted_once(mpi, tmp_path):
    assert_healthy(run_mpi(mpi, errors(mpi, "tries", "returns"), 2, tmp_path), tmp_path)
    noted = colltrace.load(tmp_path).log(1).notes_of(MpiError)
    assert [error.api for error in noted] == ["MPI_Type_contiguous", "MPI_Allreduce"]


def test_a_message_that_a_probe_claimed_and_nothing_received(tmp_path):
    command = errors(OPEN_MPI, "unreceived_claim")
    finding = verdict(OPEN_MPI, command, tmp_path, lambda report: report.alarms)
    assert finding.summary == "rank 0 sends a message that rank 1 never received"
    assert line_of("errors.c", "@unreceived_claim ") in lines_in(finding)


def test_an_object_too_large_for_irecv_is_no_deadlock(tmp_path):
    with MpiJob(MPICH, ["errors.py", "too_large"], 2, tmp_path) as job:
        finding = job.wait_for_report(has_message).alarms[0]
    assert finding.kind == "argument_mismatch"
    assert line_of("errors.py", "@too_large") in lines_in(finding)


def test_an_exception_of_mpi4py_is_shown_at_the_programs_line(tmp_path):
    with MpiJob(MPICH, ["errors.py", "unwrapped"], 2, tmp_path) as job:
        finding = job.wait_for_report().alarms[0]
    assert finding.culprits == (1,)
    assert finding.summary.endswith(f"at errors.py:{line_of('errors.py', '# @unwrapped')}")
    assert "Negative count" in finding.sides[0].what


def test_the_healthy_mpi4py_twin(tmp_path):
    assert_healthy(run_mpi(MPICH, ["errors.py", "healthy"], 2, tmp_path), tmp_path)
