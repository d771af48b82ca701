"""How a process's end is recorded, and what the watchdog says while it lives."""

import fcntl
import signal
import textwrap

import pytest

from colltrace.format.journal import Kind
from colltrace.format.records import End, Error, Sample
from support.launch import Job, run_job, write_script
from support.recorded import Recorded

pytestmark = pytest.mark.job
START = """
import atexit, gc, os, signal, sys, threading, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
"""
SLEEP = "print('ready')\ntime.sleep(100)  # asleep"


def script(folder, body):
    return write_script(folder, START + textwrap.dedent(body))


@pytest.mark.parametrize(
    ("body", "status", "end"),
    [
        ("pass", 0, ("exit", "", 0)),
        ("sys.exit(3)", 3, ("exit", "", 3)),
        ("raise SystemExit(4)", 4, ("exit", "", None)),
        ("try: sys.exit(3)\nexcept SystemExit: pass", 0, ("exit", "", 0)),
        ("os._exit(5)", 5, ("exit", "", 5)),
        ("{}['batch']", 1, ("exception", "KeyError", None)),
        ("sys.excepthook = print\n1 / 0", 1, ("exception", "ZeroDivisionError", None)),
        ("raise KeyboardInterrupt", -signal.SIGINT, ("signal", "SIGINT", None)),
    ],
)
def test_an_end(tmp_path, body, status, end):
    result = run_job(script(tmp_path, body), 1, tmp_path / "trace")
    recorded = Recorded(result.trace)
    [seen] = recorded.all(End)
    assert (result.codes, (seen.how, seen.name, seen.code)) == ([status], end)
    assert any(result.trace.glob("calls/*")) == ("_exit" not in body)
    if seen.name:
        assert recorded.stacks[seen.stack][0].source == body.splitlines()[-1]


def test_a_call_from_the_jobs_own_exit_handler_is_recorded(tmp_path):
    path = script(tmp_path, "atexit.register(dist.destroy_process_group)")
    assert Recorded(run_job(path, 1, tmp_path / "trace").trace).calls[-1].op == "finalize"


def test_a_quiet_rank_is_sampled_once_and_sigterm_leaves_a_dump(tmp_path):
    trace = tmp_path / "trace"
    body = "litter = [[] for _ in range(300_000)]\ngc.collect()\ndist.barrier()\n" + SLEEP
    with Job(script(tmp_path, body), 1, trace) as job:
        job.wait_for_output("ready")
        job.wait_until(lambda: Recorded(trace).count(Kind.HEARTBEAT) >= 5)
        [claim] = trace.glob("processes/*")
        with open(claim) as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        job.signal(signal.SIGTERM)
        assert job.wait().codes == [-signal.SIGTERM]
    recorded = Recorded(trace)
    where = [(s.thread, recorded.stacks[s.stack][0].source) for s in recorded.all(Sample)]
    assert where.count(("", "time.sleep(100)  # asleep")) == 1
    assert recorded.count(Kind.PAUSE) >= 1
    assert 'job.py", line 8' in claim.read_text()
    assert not recorded.all(End)


def test_a_timeout_and_a_lost_peer_are_told_apart(tmp_path):
    body = """
        from datetime import timedelta
        other = dist.new_group()
        if dist.get_rank() == 1:
            dist.recv(torch.ones(1), 0)
            os._exit(0)
        dist.distributed_c10d._set_pg_timeout(timedelta(seconds=0.2), other)
        try:
            dist.all_reduce(torch.ones(1), group=other)  # times out
        except RuntimeError:
            dist.send(torch.ones(1), 1)
        dist.all_reduce(torch.ones(1))  # breaks
    """
    recorded = Recorded(run_job(script(tmp_path, body), 2, tmp_path / "trace").trace)
    assert recorded.one("times out").story == ["FAILED TIMEOUT"]
    assert recorded.one("breaks").story == ["FAILED BROKEN"]
    assert "Timed out" in recorded.all(Error)[0].message


def test_buckets_fail_with_their_backward(tmp_path, on_path):
    body = """
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
        dist.barrier()
        if dist.get_rank() == 1:
            os._exit(0)
        model(torch.ones(2)).sum().backward()  # breaks
    """
    recorded = Recorded(run_job(script(tmp_path, body), 2, tmp_path / "trace", env=on_path).trace)
    assert recorded.one("breaks").story == ["FAILED BROKEN"]
    assert recorded.count(Kind.BACKWARD) == 0
