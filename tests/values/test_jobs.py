"""Real jobs whose values go wrong, and their healthy twins."""

import json
from typing import NamedTuple

import pytest

import colltrace
from colltrace.analyzers.options import Options
from colltrace.format.journal import DIGEST_BITS, Digested, Kind
from colltrace.live import following, tail
from support.cli import started
from support.launch import Job, run_job
from support.pages import analysis_of, tab, text
from support.replaying import followed

pytestmark = pytest.mark.job
NOISE = ["straggler", "slowdown"]  # the machine is busy
ALL = ["body.weight", "body.bias", "head.weight", "head.bias"]


class Case(NamedTuple):
    job: str  # its ranks, and its arguments
    verdict: str  # the severity and the kind
    culprits: tuple
    step: int
    line: str
    parameters: list | None = None
    says: str = ""


NOT_FINITE, DRIFT = "error not_finite", "error replica_drift"
ON_BOTH_PATHS = [
    Case("3 bad_sample 2 3", NOT_FINITE, (2,), 3, "# gradients", ALL, "into the parameters"),
    Case("2 local_scheduler 1 3", DRIFT, (1,), 4, "# gradients", ALL, "rates differ from step 3"),
    Case("3 wrong_result 1 3", "error result_mismatch", (1,), 3, "# sum"),
]
CASES = [
    Case("2 bad_layer 1 3", NOT_FINITE, (1,), 3, "# gradients", ["body.weight", "body.bias"]),
    Case("2 bad_sample_in_fsdp 1 3", NOT_FINITE, (1,), 3, "# gradients", says="gradients of head"),
    Case("3 bad_stage 1 3", NOT_FINITE, (1,), 3, "# activations"),
    Case("4 pipeline_of_replicas 2 3", NOT_FINITE, (2,), 3, "schedule.step(x)"),
    Case("2 bad_sum 1 3", NOT_FINITE, (1,), 0, "# sum", says="an all_reduce, at call 3"),
    Case("2 bad_metric 1 3", "warning not_finite", (1,), 3, "# metric"),
    Case("2 skipped_sample 1 3", "note not_finite", (1,), 3, "# gradients", says="got over it"),
    Case("2 bad_sample_under_scaler 0 5", "note not_finite", (0,), 3, "# gradients"),
    Case("2 stuck_scaler 0 5", NOT_FINITE, (0,), 3, "# gradients", says="skipped 13 steps"),
    Case("2 step_past_scaler 1 3", NOT_FINITE, (1,), 3, "# gradients", says="into the parameters"),
    Case("3 flipped_bit 0 3", DRIFT, (0,), 4, "# gradients", ["body.weight"], "equal in step 3"),
    Case("2 flipped_bit_when_compiled 1 3", DRIFT, (), 4, "# gradients", ["body.weight"]),
    Case("3 flipped_bit_without_ddp 1 3", DRIFT, (1,), 3, "# gradients", ["head.bias"]),
    Case("4 flipped_bit_in_hsdp 1 3", DRIFT, (), 3, "# gradients", ["head.weight"], "ranks 1,3"),
    Case("4 fsdp1 1 3", DRIFT, (), 9, "# gradients", ["head.weight"], "ranks 1,3"),
    Case("4 tensor_parallel 1 3", DRIFT, (1,), 3, "", ["head.bias"]),
    Case("2 step_without_sync 0 2", DRIFT, (), 3, "# gradients", ALL, "without a reduction"),
]
ONLY_HEALTHY = (
    "overflows sharded_overflows legal_values local_state local_sgd zero uneven_inputs "
    "hooks_and_closures static_and_copied interrupted_check freed_models"
)
TWINS = (
    "bad_sample bad_layer bad_sample_in_fsdp bad_stage bad_sum bad_metric skipped_sample "
    "local_scheduler flipped_bit_without_ddp flipped_bit_in_hsdp fsdp1 tensor_parallel "
    "step_without_sync wrong_result pipeline_of_replicas"
)


def record(folder, job, rank_env=None, **env):
    ranks, *args = job.split()
    env = {"COLLTRACE_VALUES": "1", "COLLTRACE_NATIVE": "0"} | env
    result = run_job(
        "wrong_values.py", int(ranks), folder / "trace", args=args, env=env, rank_env=rank_env
    )
    assert result.codes == [0] * int(ranks), result.output
    assert "colltrace:" not in result.output
    return result.trace


def analyze(trace):
    return colltrace.analyze(trace, ignore=NOISE)


def check(case, report):
    [finding] = report.findings
    assert f"{finding.severity} {finding.kind}" == case.verdict
    assert (finding.culprits, finding.step) == (case.culprits, case.step)
    assert any(frame.source.endswith(case.line) for frame in finding.sides[0].stack)
    if case.parameters:
        assert sorted(finding.extra["parameters"]) == sorted(case.parameters)
    assert case.says in str(finding.to_dict())


@pytest.fixture
def path_env(on_path):
    return {"COLLTRACE_NATIVE": "1"} | on_path


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.job.split()[1])
def test_a_fault_gets_its_rank_step_and_place(case, tmp_path):
    check(case, analyze(record(tmp_path, case.job)))


@pytest.mark.parametrize("case", ON_BOTH_PATHS, ids=lambda case: case.job.split()[1])
def test_both_paths_find_each_kind(case, tmp_path, capture, path_env):
    trace = colltrace.load(record(tmp_path, case.job, **path_env))
    assert trace.processes[0].capture == capture
    check(case, analyze(trace))


def test_healthy_jobs_get_no_finding(tmp_path, capture, path_env):
    names = (
        f"{ONLY_HEALTHY} {TWINS}"
        if capture == "native"
        else "overflows legal_values interrupted_check"
    )
    trace = colltrace.load(record(tmp_path, f"4 healthy {names}", **path_env))
    report = analyze(trace)
    assert (report.findings, report.unchecked) == ([], [])
    assert trace.log(1).has_events(Kind.NOT_FINITE)
    assert "values" in report.checks


def test_a_long_job_dates_a_drift_of_the_whole_model_and_brackets_one_of_a_part(tmp_path):
    whole = record(tmp_path / "whole", "2 local_scheduler 1 70", STEPS="82")
    check(Case("", DRIFT, (1,), 71, "", ALL, "equal in step 70"), analyze(whole))
    part = record(tmp_path / "part", "2 flipped_bit 1 70", STEPS="82")
    check(Case("", DRIFT, (), 80, "", ["body.weight"], "equal in step 64"), analyze(part))


def test_a_late_bucket_is_named_though_those_before_it_got_no_close_look(tmp_path, path_env):
    trace = record(tmp_path, "2 bad_layer 1 70", STEPS="72", **path_env)
    check(Case("", NOT_FINITE, (1,), 70, "", ["body.weight", "body.bias"]), analyze(trace))


def test_values_stay_unread_by_default(tmp_path):
    trace = colltrace.load(record(tmp_path, "2 bad_sample 1 3", COLLTRACE_VALUES=""))
    kinds = (Kind.NOT_FINITE, Kind.DIGEST, Kind.HEALTH)
    assert not any(trace.log(1).has_events(kind) for kind in kinds)
    assert analyze(trace).findings == []


def test_the_checks_add_no_call_and_their_digests_cannot_be_guessed(tmp_path):
    def digests(log):
        events = log.events_of(Kind.DIGEST)
        return set(events.value[events.detail == Digested.RESULT] % (1 << DIGEST_BITS))

    first, second, plain = (
        colltrace.load(record(tmp_path / name, "2 healthy bad_metric", COLLTRACE_VALUES=setting))
        for name, setting in (("first", "1"), ("second", "1"), ("plain", "0"))
    )
    assert first.calls().op.tolist() == plain.calls().op.tolist()
    assert digests(first.log(0)) == digests(first.log(1)) != set()
    assert digests(first.log(0)).isdisjoint(digests(second.log(0)))


def test_the_victims_of_an_unchecked_rank_are_not_blamed(tmp_path):
    trace = record(tmp_path, "3 bad_sample 2 3", {2: {"COLLTRACE_VALUES": "0"}})
    report = analyze(trace).to_dict()
    assert (report["findings"][0]["kind"], report["findings"][0]["culprits"]) == ("not_finite", [])
    assert report["unchecked"] == ["rank 2: values, since COLLTRACE_VALUES was not set there"]


def test_an_error_in_the_checks_ends_them_alone(tmp_path):
    env, args = {"COLLTRACE_VALUES": "1"}, ["healthy", "broken_checks"]
    result = run_job("wrong_values.py", 1, tmp_path / "trace", args=args, env=env)
    assert (result.codes, result.output.count("the checks of values stopped")) == ([0], 1)
    report = analyze(result.trace)
    assert report.calls == 8
    assert "values after an error" in report.unchecked[0]


@pytest.mark.parametrize(("fault", "step"), [("bad_sample", 100), ("local_scheduler", 101)])
def test_a_monitor_keeps_the_first_step_and_the_dashboard_shows_it(
    tmp_path, monkeypatch, fault, step
):
    trace = record(tmp_path, f"2 {fault} 1 100", STEPS="250")
    monkeypatch.setattr(following, "MAX_WINDOW", following.MIN_WINDOW)
    monkeypatch.setattr(tail, "MIN_GROWTH_BYTES", 0)
    [finding] = followed(trace, Options(ignore=NOISE), looks=12).findings
    assert (finding.culprits, finding.step) == ((1,), step)
    analysis = analysis_of(colltrace.load(trace))
    assert finding.summary[1:] in text(tab(analysis, "verdict"))
    assert "all_reduce" in text(tab(analysis, "calls", finding=f"{finding.kind}-1"))


def test_watch_tells_of_a_job_that_runs_on(tmp_path):
    env, trace = {"COLLTRACE_VALUES": "1", "GO_ON": "1"}, tmp_path / "trace"
    with Job("wrong_values.py", 2, trace, args=["bad_sample", 1, 3], env=env) as job:
        job.wait_for_output("trained")
        with started("watch", trace, "--json") as watch:
            report = json.loads(watch.stdout.readline())
    first = report["findings"][0]
    assert (first["kind"], first["culprits"], first["step"]) == ("not_finite", [1], 3)
    assert report["running"]
