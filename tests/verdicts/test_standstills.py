"""Real jobs that are killed while they stand still, before any timeout."""

import signal

import pytest

import colltrace
from support.launch import Job, write_script

pytestmark = pytest.mark.job

START = """
import signal, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, x = dist.get_rank(), torch.ones(4)
for _ in range(3):
    dist.all_reduce(x)
print("ready", flush=True)
"""


def killed_after(source, folder, idle_s):
    """The trace of a job that was killed once no rank had made a call for so long."""

    def is_idle():
        trace = colltrace.load(job.trace)
        logs = map(trace.log, trace.ranks)
        return all(log.last_ns - log.calls.issued_ns[-1] > idle_s * 1e9 for log in logs)

    with Job(write_script(folder, START + source), 2, folder / "trace") as job:
        job.wait_for_output("ready")
        job.wait_until(is_idle)
        job.signal(signal.SIGSTOP)  # so that neither sees the other die
        job.kill()
    return job.trace


def test_a_first_checkpoint_is_undecided_and_shows_who_waits_for_whom(tmp_path):
    trace = killed_after("dist.barrier() if rank else signal.pause()\n", tmp_path, 6)
    report = colltrace.analyze(trace)
    assert (report.status, report.findings[0].kind) == ("undecided", "rank_late")
    assert [side.ranks for side in report.findings[0].sides] == [(0,), (1,)]
    assert colltrace.analyze(trace, stall_limit=5).alarms[0].culprits == (0,)


def test_all_ranks_stuck_outside_any_call_pass_the_stall_limit(tmp_path):
    trace = killed_after("signal.pause()\n", tmp_path, 2.5)
    [finding] = colltrace.analyze(trace, stall_limit=2).alarms
    assert (finding.kind, finding.culprits) == ("rank_stuck", ())
    assert finding.sides[0].stack[0].source == "signal.pause()"
