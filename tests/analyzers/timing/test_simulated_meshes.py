"""Seeded jobs with jitter and skew: the injected ranks, and their cost within 10%."""

from dataclasses import replace

import numpy as np
import pytest

import colltrace
from colltrace.analyzers.engine import judge
from colltrace.analyzers.evidence import Evidence
from colltrace.analyzers.model.timing import survey
from colltrace.analyzers.model.timing.clocks import corrected_clocks
from colltrace.analyzers.model.timing.delays import delays
from colltrace.analyzers.model.timing.gains import gains, sampled_replay
from colltrace.analyzers.model.timing.survey import sample
from support.loops import slowness_in
from support.mesh import Job, Slow, simulate

SKEWED = {"skew_s": 5, "drift_ppm": 100, "jitter": 0.05}
MESH = Job(4, 2, 4, ranks_per_host=2, **SKEWED)
STAGE = range(8, 16)


def verdict(job, *slow):
    """The one finding, and the true slowdown. A note may add the step from which a link is slow."""
    run = simulate(replace(job, slow=slow))
    finding, *notes = slowness_in(run.trace())
    onsets = [one.steps[0] for one in slow if one.link and one.steps]
    assert [(note.kind, note.step) for note in notes] == [("slowdown", step) for step in onsets]
    return finding, run.step_ns / simulate(job).step_ns


def assert_cost(finding, truth):
    assert finding.extra["slowdown"] - 1 == pytest.approx(truth - 1, rel=0.1)


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize(
    ("job", "ranks", "scope"),
    [
        (Job(2, ranks_per_host=1, **SKEWED), [0], "rank"),
        (Job(8, **SKEWED), [2, 5], "rank"),
        (Job(1, 1, 3, microbatches=4, ranks_per_host=1, **SKEWED), [1], "rank"),
        (Job(1, 1, 4, microbatches=4, ranks_per_host=1, **SKEWED), [3], "rank"),
        (Job(2, 1, 2, **SKEWED), [2, 3], "stage"),
        (MESH, [13], "rank"),
        (MESH, [0, 30], "rank"),
        (MESH, [4, 5], "host"),
        (MESH, STAGE, "stage"),
        (replace(MESH, one_clock=True), [13], "rank"),
        (Job(32, 8, 4, steps=14, **SKEWED), [777], "rank"),
    ],
)
def test_persistent(job, ranks, scope, marks):
    finding, truth = verdict(replace(job, marks=marks), Slow(ranks, 2.5))
    assert (finding.severity, finding.culprits) == ("warning", tuple(ranks))
    assert (finding.extra["pattern"], finding.extra["scope"]) == ("persistent", scope)
    assert_cost(finding, truth)


@pytest.mark.parametrize("marks", [True, False])
def test_intermittent(marks):
    finding, truth = verdict(replace(MESH, steps=102, marks=marks), Slow([9], 4, range(2, 102, 5)))
    assert (finding.culprits, finding.extra["period"]) == ((9,), 5)
    assert finding.extra["slow_steps"] == list(range(2, 101, 5))
    assert_cost(finding, truth)


def test_late_onset_is_measured_from_its_onset():
    finding, _ = verdict(replace(MESH, steps=100), Slow([9], 2, range(90, 100)))
    assert (finding.culprits, finding.extra["pattern"], finding.step) == ((9,), "late_onset", 90)
    assert_cost(finding, verdict(MESH, Slow([9], 2))[1])


def test_slow_steps_that_the_sample_misses_are_read_again(monkeypatch):
    monkeypatch.setattr(survey, "_SAMPLE_CALLS", 1)
    job, slow = replace(MESH, steps=102), Slow([9], 4, range(3, 102, 5))
    assert not set(survey.plan(Evidence(simulate(job).trace())).sample) & set(slow.steps)
    finding, truth = verdict(job, slow)
    assert "a replay of 3 of 100 steps" in finding.details[0]
    assert_cost(finding, truth)


def test_long_runs_pool_their_steps(monkeypatch):
    monkeypatch.setattr(survey, "_MAX_COLUMNS", 32)
    job = Job(4, steps=640, **SKEWED)
    assert Evidence(simulate(job).trace()).derive(delays).delay_ns.shape == (4, 32)
    finding, truth = verdict(job, Slow([1]))
    assert finding.culprits == (1,)
    assert_cost(finding, truth)


def test_a_step_too_large_to_replay_says_so(monkeypatch):
    monkeypatch.setattr(survey, "MAX_SAMPLE_CALLS", 200)
    monkeypatch.setattr(survey, "_SAMPLE_CALLS", 200)
    assert len(Evidence(simulate(MESH).trace()).derive(sample).op) <= 200
    finding, _ = verdict(MESH, Slow([13]))
    assert finding.culprits == (13,)
    assert "too large to replay" in finding.details[0]
    report = judge(Evidence(simulate(replace(MESH, work_ms=200, jitter=0.5)).trace()))
    assert any("imbalance and slow transfer were not sought" in line for line in report.unchecked)


def test_found_in_a_run_that_later_hung(tmp_path):
    simulate(replace(MESH, slow=[Slow([13])], odd_rank=6)).write(tmp_path)
    hang, straggler = colltrace.analyze(tmp_path).alarms
    assert (hang.culprits, straggler.kind, straggler.culprits) == ((6,), "straggler", (13,))


@pytest.mark.parametrize("marks", [True, False])
@pytest.mark.parametrize("job", [Job(4), Job(1, 1, 4), MESH, Job(16, 4, 2, **SKEWED)])
def test_healthy_jobs_are_not_replayed(job, marks):
    evidence = Evidence(simulate(replace(job, marks=marks)).trace())
    evidence._results[sampled_replay] = None  # any use of it would raise
    assert judge(evidence).findings == []


def test_imbalance_has_no_culprit():
    job = Job(16, 1, 2, work_ms=200, jitter=0)
    run = simulate(replace(job, jitter=0.4))
    [finding] = slowness_in(run.trace())
    assert (finding.severity, finding.extra["pattern"]) == ("warning", "imbalance")
    assert finding.culprits == ()
    mean_of_lognormal = np.exp(0.4**2 / 2)
    assert_cost(finding, run.step_ns / simulate(job).step_ns / mean_of_lognormal)


@pytest.mark.parametrize("factor", [1.3, 1.6])
@pytest.mark.parametrize(
    ("job", "stage"),
    [
        (Job(4, 1, 2, microbatches=8, **SKEWED), range(4, 8)),
        (Job(2, 1, 4, microbatches=8), range(2)),
        (Job(2, 1, 4, microbatches=8), range(6, 8)),
        (Job(2, 1, 2, microbatches=1), range(2, 4)),
    ],
)
def test_a_stage_that_is_slower_on_all_its_replicas(job, stage, factor):
    finding, truth = verdict(replace(job, jitter=0.02), Slow(stage, factor))
    assert (finding.severity, finding.culprits) == ("warning", tuple(stage))
    assert finding.extra["scope"] == "stage"
    assert_cost(finding, truth)


def test_a_stage_that_costs_little_is_not_reported():
    job = Job(4, 1, 2, microbatches=8, slow=[Slow(range(4, 8), 1.08)])
    assert slowness_in(simulate(job).trace()) == []


def test_stages_that_differ_less_than_their_replicas_are_not_blamed():
    job = Job(32, 1, 2, work_ms=400, jitter=0.4, slow=[Slow(range(32, 64), 1.5)])
    [finding] = slowness_in(simulate(job).trace())
    assert (finding.extra["pattern"], finding.culprits) == ("imbalance", ())


def test_a_light_stage_among_heavy_ones_is_only_a_note():
    job = Job(2, 1, 4, microbatches=16, steps=12, **SKEWED)
    finding, _ = verdict(job, Slow(range(2), 0.1))
    assert (finding.severity, finding.extra["pattern"]) == ("note", "uneven_stages")


@pytest.mark.parametrize(
    ("job", "steps", "ranks"),
    [(MESH, None, (9, 11, 13, 15)), (Job(10, ranks_per_host=2), range(10, 30), tuple(range(10)))],
)
def test_slow_transfer_has_no_culprit(job, steps, ranks):
    finding, truth = verdict(job, Slow([9], 250, steps, link=True))
    assert (finding.severity, finding.extra["pattern"]) == ("warning", "slow_transfer")
    assert (finding.culprits, finding.sides[0].ranks) == ((), ranks)
    assert_cost(finding, truth)


def test_each_rank_is_ranked_by_its_own_gain():
    job = replace(MESH, slow=[Slow([13], 3), Slow([24], 1.5)])
    run = simulate(job)
    first, second, *_ = Evidence(run.trace()).derive(gains)
    assert (first.ranks, second.ranks) == ((13,), (24,))
    truth = simulate(replace(job, slow=job.slow[1:])).step_ns
    assert first.mended_step_ns == pytest.approx(truth, rel=0.02)


def test_unchanged_durations_replay_as_recorded():
    evidence = Evidence(simulate(replace(MESH, slow=[Slow([13])])).trace())
    assert evidence.derive(sampled_replay).saving() == pytest.approx(0, abs=10)


@pytest.mark.parametrize("one_clock", [False, True])
@pytest.mark.parametrize("layout", [MESH, replace(MESH, data=1, tensor=1, ranks_per_host=1)])
def test_clocks_are_recovered(layout, one_clock):
    run = simulate(replace(layout, steps=60, one_clock=one_clock, slow=[Slow([1])]))
    trace = run.trace()
    clocks = Evidence(trace).derive(corrected_clocks)
    own = [trace.log(rank).calls.issued_ns for rank in trace.ranks]
    errors = [
        clocks.shared(r, own[r])[[0, -1]] - run.true_issued_ns(r)[[0, -1]] for r in trace.ranks
    ]
    assert np.ptp(errors, axis=0).max() < 200_000  # drift alone would give over ten times that
    assert clocks.measured.all()
