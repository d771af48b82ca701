"""Real jobs on gloo. Their delays are long beside a busy machine's."""

import pytest

import colltrace
from support.launch import run_job

pytestmark = pytest.mark.job

JOBS = {
    "good": (2, ""),
    "twin": (2, ""),
    "turns slow": (2, "slow_from=10"),
    "changed": (3, "steps=10 slow_from=0 extra=1 width=128"),
}


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    traces = {}
    for name, (ranks, arguments) in JOBS.items():
        folder = tmp_path_factory.mktemp("steps") / "trace"
        result = run_job("changed_steps.py", ranks, folder, args=arguments.split())
        assert result.codes == [0] * ranks, result.output
        traces[name] = colltrace.load(folder)
    return traces


def test_a_loader_that_turns_slow_gets_its_step_and_line(traces):
    [note] = colltrace.analyze(traces["turns slow"]).findings
    assert (note.kind, note.step) == ("slowdown", 10)
    [side] = note.sides
    assert (side.ranks, side.stack[0].function) == ((0, 1), "load_batch")


def test_healthy_twins_get_no_note_and_do_not_differ(traces):
    for name in ("good", "twin"):
        report = colltrace.analyze(traces[name])
        assert "slowdown" not in {finding.kind for finding in report.findings}
        assert report.step_time.mean_ns > 15e6
    # Other tests may load the machine during one run, and not during the other.
    diff = colltrace.diff(traces["good"], traces["twin"], min_delay=0.05)
    assert (diff.status, diff.differences, diff.unchecked) == ("same", [], [])


def test_a_changed_job_on_more_ranks(traces):
    diff = colltrace.diff(traces["good"], traces["changed"])
    loader, *rest = diff.differences
    assert (diff.status, loader.kind, loader.stack[0].function) == ("slower", "work", "load_batch")
    assert loader.change_ns == pytest.approx(500e6, rel=0.2)
    others = {(one.kind, one.extra.get("op")) for one in rest if one.section != "times"}
    assert others == {("added", "broadcast"), ("resized", "all_reduce"), ("ranks", None)}
