"""Real Lightning, Accelerate and Transformers jobs on two ranks, where no majority helps.

`make test-frameworks` installs them and runs this file, whose name plain `pytest` passes over.
"""

import time
from pathlib import Path

import pytest

import colltrace
from colltrace.format.columns import user_frames
from support.launch import Job
from support.recorded import Recorded

pytestmark = pytest.mark.job


def start(framework, fault, trace):
    script = Path(__file__).with_name("jobs") / f"{framework}_fit.py"
    local = {rank: {"LOCAL_RANK": str(rank), "LOCAL_WORLD_SIZE": "2"} for rank in range(2)}
    return Job(script, 2, trace, args=[fault], env={"HF_HUB_OFFLINE": "1"}, rank_env=local)


def faults_in(trace):
    return [alarm for alarm in colltrace.analyze(trace).alarms if alarm.kind != "straggler"]


@pytest.mark.parametrize("framework", ["lightning", "accelerate", "transformers"])
def test_a_healthy_job_raises_no_alarm(tmp_path, framework):
    with start(framework, "none", tmp_path / "trace") as job:
        result = job.wait()
    assert result.codes == [0, 0], result.output
    gradients = [call for call in Recorded(result.trace).calls if call.purpose == "gradients"]
    assert {call.step for call in gradients} >= {0, 1, 2}
    assert faults_in(result.trace) == []


@pytest.mark.parametrize(
    ("framework", "fault", "says"),
    [
        ("lightning", "log", "is_global_zero"),
        ("lightning", "save", "is_global_zero"),
        ("accelerate", "log", "is_main_process"),
        ("accelerate", "save", "is_main_process"),
        ("transformers", "evaluate", "is_world_process_zero"),
        ("transformers", "callback", "rank 0 is in `evaluate`, rank 1 in `get_batch_samples`"),
    ],
)
def test_a_call_on_rank_0_only_is_blamed_on_it_at_the_users_line(tmp_path, framework, fault, says):
    trace = tmp_path / "trace"

    def has_ended_or_is_faulty():
        time.sleep(1)  # an analysis at every look would starve the job
        has_begun = len(list(trace.glob("processes/*"))) >= 2
        return None not in job.codes or (has_begun and faults_in(trace))

    with start(framework, fault, trace) as job:
        job.wait_until(has_ended_or_is_faulty)
        output = job.kill().output
    faults = faults_in(trace)
    assert [finding.culprits for finding in faults] == [(0,)], output
    [side] = [side for side in faults[0].sides if side.ranks == (0,)]
    assert user_frames(side.stack)[0].source.endswith(f"# {fault}")
    assert says in " ".join([*faults[0].details, faults[0].hint])


@pytest.mark.parametrize(
    ("fault", "names"), [("step_order", ("loss", "tokens")), ("epoch_order", ("error", "samples"))]
)
def test_lightning_metrics_that_are_logged_in_another_order_are_named(tmp_path, fault, names):
    with start("lightning", fault, tmp_path / "trace") as job:
        result = job.wait()
    assert result.codes == [0, 0], result.output
    [finding] = faults_in(result.trace)
    assert finding.kind == "order_mismatch"
    assert all(f"{name}'" in finding.summary for name in names), finding.summary
