"""`--kill-on-hang` never ends a job that would have finished."""

import signal
import subprocess
import sys

import psutil
import pytest

from colltrace.analyzers.options import Options
from colltrace.live.confirmation import LAUNCHER_GRACE_S, HangConfirmation
from colltrace.live.monitor import Monitor
from colltrace.trace import liveness
from support import programs as p
from support.cli import COLLTRACE
from support.hosts import move_to_another_host
from support.launch import DEADLINE_S, Job, free_port, job_environment, write_script

pytestmark = pytest.mark.job

START = """
import atexit, ctypes, os, signal, sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
rank, x = dist.get_rank(), torch.ones(4)
dist.all_reduce(x)
print("ready")
"""
DESYNC = "dist.barrier() if rank else dist.all_reduce(x)\n"
WOULD_FINISH = {
    "holds the GIL": "dist.barrier() if rank == 0 else ctypes.PyDLL(None).pause()\n",
    # A watchdog that is stuck in fsync publishes nothing, just as this one does not.
    "is not heard": "dist.barrier() if rank == 0 else os.kill(os.getpid(), signal.SIGSTOP)\n",
    "saves as it exits": """
if rank:
    atexit.register(signal.pause)
    raise ValueError("bad batch")
dist.barrier()
""",
}
RESTARTING = """
import os, signal, time, torch, torch.distributed as dist
attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
signal.signal(signal.SIGTERM, lambda *_: None)
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", f"file://{os.getcwd()}/store{attempt}", rank=rank, world_size=2)
try:
    if (attempt, rank) == ("0", 1):
        os._exit(1)
    dist.all_reduce(torch.ones(4))
except RuntimeError:
    time.sleep(6)  # the checkpoint: three times what counts as a standstill
    os.write(1, b"saved ")
    raise
os.write(1, b"finished ")
dist.destroy_process_group()
"""


class Watcher:
    """Asks of each snapshot whether the job may be ended, on a clock that the test sets."""

    def __init__(self, job, **options):
        job.wait_for_output("ready")
        self.monitor, self.confirmation = Monitor(job.trace, Options(**options)), HangConfirmation()
        self.now_s, self.snapshot = 0, None

    def would_end(self):
        self.snapshot = self.monitor.snapshot()
        return self.confirmation.confirms(self.snapshot, self.now_s)

    def has_spared_it_for(self, seconds, rank=0):
        """Whether a rank has now waited so long. Fails if the job would be ended before."""
        assert not self.would_end(), [finding.summary for finding in self.snapshot.report.alarms]
        log = self.snapshot.evidence.trace.log(rank)
        return log.last_ns - log.calls.issued_ns[-1] > seconds * p.SECOND


@pytest.fixture
def far_and_impatient(monkeypatch):
    """On another host, whose patience with a silent rank runs out within two seconds."""
    move_to_another_host(monkeypatch)
    monkeypatch.setattr(liveness, "_HEARD_WITHIN_NS", 2 * p.SECOND)
    monkeypatch.setattr(liveness, "_PRESUMED_GONE_NS", 2 * p.SECOND)


@pytest.mark.usefixtures("far_and_impatient")
@pytest.mark.parametrize("name", WOULD_FINISH)
def test_a_rank_that_may_yet_come_keeps_the_job_alive(tmp_path, name):
    with Job(write_script(tmp_path, START + WOULD_FINISH[name]), 2, tmp_path / "trace") as job:
        watcher = Watcher(job)

        def is_spared():
            watcher.now_s += LAUNCHER_GRACE_S
            return watcher.has_spared_it_for(4)

        job.wait_until(is_spared)


def test_a_hang_is_ended_from_another_host_once_each_rank_is_heard_again(tmp_path, monkeypatch):
    move_to_another_host(monkeypatch)
    monkeypatch.setattr(liveness, "_HEARD_WITHIN_NS", DEADLINE_S * p.SECOND)
    with Job(write_script(tmp_path, START + DESYNC), 2, tmp_path / "trace") as job:
        job.wait_until(Watcher(job).would_end)
        job.signal(signal.SIGSTOP, [1])
        job.wait_until(lambda: psutil.Process(job.pids[1]).status() == psutil.STATUS_STOPPED)
        watcher = Watcher(job)
        assert not any(watcher.would_end() for _ in range(5))
        job.signal(signal.SIGCONT)
        job.wait_until(watcher.would_end)


def test_a_launcher_gets_time_to_restart_a_job_whose_rank_has_failed(tmp_path):
    """A child keeps the dead rank's sockets open, so its peer hangs as it would on NCCL."""
    source = """
if rank:
    os._exit(1) if os.fork() else signal.pause()
dist.barrier()
"""
    with Job(write_script(tmp_path, START + source), 2, tmp_path / "trace") as job:
        watcher = Watcher(job)
        job.wait_until(lambda: job.codes[1] and watcher.has_spared_it_for(3))
        watcher.now_s = LAUNCHER_GRACE_S
        job.wait_until(watcher.would_end)


def test_an_emergency_checkpoint_is_saved_and_torchrun_restarts_the_job(tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--max-restarts=1", f"--master-port={free_port()}"]
    run = subprocess.run(
        [COLLTRACE, "run", "--kill-on-hang", "--", *torchrun, write_script(tmp_path, RESTARTING)],
        cwd=tmp_path,
        env=job_environment(None),
        capture_output=True,
        text=True,
        timeout=DEADLINE_S,
    )
    assert (run.returncode, run.stdout.split()) == (0, ["saved", *["finished"] * 2]), run.stderr
