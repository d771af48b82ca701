"""Real jobs on gloo and MPI. Their delays are long beside a busy machine's."""

import pytest

import colltrace
from support.launch import JOBS, run_job
from support.mpi import MPICH, build, run_mpi

pytestmark = pytest.mark.job


def alarms(how, tmp_path, ranks=3):
    result = run_job("slow_steps.py", ranks, tmp_path / "trace", args=[how])
    assert result.codes == [0] * ranks, result.output
    return colltrace.analyze(result.trace).alarms


def test_slow_loading_under_ddp(tmp_path):
    [finding] = alarms("loading", tmp_path)
    assert (finding.kind, finding.culprits) == ("straggler", (2,))
    culprit, others = finding.sides
    assert culprit.ranks == (2,)
    assert any("# loading" in frame.source or "backward" in frame.source for frame in culprit.stack)
    assert others.ranks == (0, 1)


def test_garbage_collection(tmp_path):
    [finding] = alarms("garbage", tmp_path)
    assert (finding.culprits, finding.extra["period"]) == ((1,), 3)
    assert "garbage collection" in finding.sides[0].what


def test_a_slow_stage_without_marked_steps(tmp_path):
    [finding] = alarms("pipeline", tmp_path)
    assert (finding.culprits, finding.extra["pattern"]) == ((1,), "persistent")


def test_regular_checkpoints_are_no_alarm(tmp_path):
    assert [finding for finding in alarms("checkpoint", tmp_path) if finding.culprits] == []


def test_no_word_in_the_source_excuses_a_straggler(tmp_path):
    [finding] = alarms("words", tmp_path, ranks=2)
    assert (finding.culprits, finding.extra["period"]) == ((1,), 3)


def test_rank_0_is_judged_like_any_other(tmp_path):
    [finding] = alarms("rank 0", tmp_path, ranks=2)
    assert (finding.culprits, finding.extra["period"]) == ((0,), 4)


def test_a_stage_that_is_slower_on_all_its_replicas(tmp_path):
    [finding] = alarms("stage", tmp_path, ranks=4)
    assert (finding.culprits, finding.extra["scope"]) == ((2, 3), "stage")


@pytest.mark.parametrize("messages", [3, 4, 5])
def test_a_few_late_messages_are_no_straggler(tmp_path, messages):
    program = build(MPICH.compiler, JOBS / "late_messages.c")
    ended = run_mpi(MPICH, [program, messages], 2, tmp_path / "trace")
    assert ended.code == 0, ended.output
    report = colltrace.analyze(tmp_path / "trace")
    assert report.calls >= 2 * messages
    assert report.findings == []
