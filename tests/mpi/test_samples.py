"""A native rank that makes no calls shows where it is, and does not notice."""

import platform

import pytest

import colltrace
from colltrace.analyzers.model.threads import MAIN, find_threads
from colltrace.format.records import Sample
from colltrace.trace.symbols import resolve_sample
from support.mpi import MPICH, OPEN_MPI, MpiJob, build, line_of, run_alone

pytestmark = [
    pytest.mark.job,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 is sampled"),
]

SOURCE = "stuck.c"


def lines_of(*marks):
    return [line_of(SOURCE, f"@{mark} ") for mark in marks]


def own_lines(frames):
    return [frame.line for frame in frames if not frame.library]


@pytest.mark.parametrize(
    ("how", "level", "mpi"),
    [
        pytest.param("reads", "-O0", MPICH, id="reads"),
        pytest.param("locks", "-O2", OPEN_MPI, id="locks"),
        pytest.param("spins", "-O0", MPICH, id="spins"),
        pytest.param("naps", "-O2", MPICH, id="naps"),
    ],
)
def test_a_stuck_rank_shows_its_line(how, level, mpi, tmp_path):
    expected = lines_of(how, f"calls_{how}", "main")

    def has_moved_from_its_call(report):
        return report.alarms and "alive" in report.alarms[0].sides[0].what

    program = build(mpi.compiler, SOURCE, level, "-pthread")
    with MpiJob(mpi, [program, how], 2, tmp_path) as job:
        (finding,) = job.wait_for_report(has_moved_from_its_call, stall_limit=2).alarms
    assert (finding.kind, finding.culprits) == ("rank_stuck", (1,))
    assert f"stuck at {SOURCE}:{expected[0]}," in finding.summary
    assert own_lines(finding.sides[0].stack) == expected
    trace = colltrace.load(tmp_path)
    assert not find_threads(trace.log(1))[MAIN].moved_ns


def output_of(how, trace):
    return run_alone([build(MPICH.compiler, SOURCE, "-O0", "-pthread"), how], trace).stdout


def test_a_handler_of_the_programs_own_is_left_alone(tmp_path):
    assert output_of("handles", tmp_path) == "0 interruptions, 0 signals, own handler\n"


def test_samples_interrupt_nothing(tmp_path):
    assert output_of("works", tmp_path) == "0 interruptions, 0 signals, no handler\n"
    log = colltrace.load(tmp_path).log(0)
    stacks = [resolve_sample(log.frames(sample.stack)) for sample in log.notes_of(Sample)]
    assert any("works" in [frame.function for frame in stack] for stack in stacks)
